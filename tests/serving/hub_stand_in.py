"""The part of the Hugging Face Hub's HTTP API that uploads and downloads use, on loopback."""

import base64
import contextlib
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_standin"


@dataclass
class Repository:
    private: bool
    files: dict[str, bytes] = field(default_factory=dict)

    @property
    def commit(self):
        return hashlib.sha1(repr(sorted(self.files.items())).encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.paths.append(path)
        if path == "/api/whoami-v2":
            return self.send({"name": "me"}) if self.is_owner else self.send({}, 401)
        if found := re.fullmatch(r"/((?:datasets/)?[^/]+/[^/]+)/resolve/[^/]+/(.+)", path):
            return self.send_file(self.repository(found[1]), found[2])
        found = re.fullmatch(r"/api/(?:models/)?((?:datasets/)?[^/]+/[^/]+)(?:/(revision|tree)/[^/]+/?(.*))?", path)
        repository = found and self.repository(found[1])
        if not repository:
            return self.send({}, 404, {"X-Error-Code": "RepoNotFound"})
        if found[2] == "tree":
            entries = [self.entry(name, data) for name, data in repository.files.items() if name.startswith(found[3])]
            return self.send(entries) if entries else self.send({}, 404, {"X-Error-Code": "EntryNotFound"})
        about = {"id": found[1].removeprefix("datasets/"), "sha": repository.commit, "private": repository.private}
        return self.send(about | {"siblings": [{"rfilename": name} for name in repository.files]})

    do_HEAD = do_GET

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        path = urlsplit(self.path).path
        if not self.is_owner:
            return self.send({}, 401)
        if path == "/api/repos/create":
            request = json.loads(body)
            name = f"{request['organization']}/{request['name']}"
            self.server.repositories[name] = Repository(request.get("visibility") == "private")
            return self.send({"url": f"{self.server.url}/{name}"})
        if "/preupload/" in path:
            files = json.loads(body)["files"]
            return self.send({"files": [file | {"uploadMode": "regular", "shouldIgnore": False} for file in files]})
        if found := re.fullmatch("/api/models/(.+)/commit/main", path):
            return self.commit(found[1], map(json.loads, body.splitlines()))
        return self.send({}, 200 if path == "/api/validate-yaml" else 404)

    def commit(self, name, operations):
        repository = self.server.repositories[name]
        for operation in operations:
            if operation["key"] == "file":
                repository.files[operation["value"]["path"]] = base64.b64decode(operation["value"]["content"])
            elif operation["key"] == "deletedFile":
                del repository.files[operation["value"]["path"]]
        self.send({"commitUrl": f"{self.server.url}/{name}/commit/{repository.commit}", "commitOid": repository.commit})

    @property
    def is_owner(self):
        return self.headers["Authorization"] == f"Bearer {TOKEN}"

    def repository(self, name):
        found = self.server.repositories.get(name)
        return found if found and (self.is_owner or not found.private) else None

    def entry(self, name, data):
        return {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}

    def send_file(self, repository, name):
        if not repository:
            return self.send({}, 404, {"X-Error-Code": "RepoNotFound"})
        headers = {"X-Repo-Commit": repository.commit}
        if name not in repository.files:
            return self.send({}, 404, headers | {"X-Error-Code": "EntryNotFound"})
        data = repository.files[name]
        return self.send(data, 200, headers | {"ETag": f'"{hashlib.sha1(data).hexdigest()}"'})

    def send(self, body, status=200, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def hub():
    """The server. Its `repositories` are by name, with `datasets/` before that of a dataset."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repositories, server.paths = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
