"""Serves the page and its answers on loopback. No part of a request is ever used as a path."""

import contextlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from etude.core.errors import EtudeError
from etude.policies.openai_api.addresses import bind, names_loopback, url_of
from etude.serving.documents import PAGE_HEADERS
from etude.serving.viewer.answers import answer
from etude.serving.viewer.catalogue import Catalogue
from etude.serving.viewer.page import page


class Viewer(ThreadingHTTPServer):
    """The viewer's server. It asks its catalogue at each request, so a run that starts later appears."""

    def __init__(self, catalogue: Catalogue, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = bind("127.0.0.1", port)
        self.catalogue = catalogue
        self.url = url_of(self.socket)


class _Handler(BaseHTTPRequestHandler):
    server: Viewer
    timeout = 60

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if not names_loopback(self.headers.get("Host", "")):
            self._send(403, {"error": "The viewer answers only under a name such as localhost."})
        elif path.startswith("/api/"):
            try:
                self._send(200, answer(self.server.catalogue, path.removeprefix("/api/"), dict(parse_qsl(query))))
            except EtudeError as error:
                self._send(400, {"error": str(error)})
        else:  # at a wrong address, the page itself says so
            self._send(200 if path == "/" else 404, page(), "text/html")

    def _send(self, status: int, content: object, kind: str = "application/json") -> None:
        body = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        for name, value in PAGE_HEADERS.items():
            self.send_header(name, value)
        with contextlib.suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *arguments: object) -> None:
        pass
