"""`etude serve`: the routes, and who may use them."""

import asyncio
import hmac
import logging
import signal
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from etude.policies.local import LocalPolicy
from etude.policies.openai_api.addresses import names_loopback, url_of
from etude.policies.openai_api.exchange import HANDLERS, Exchange, read_body
from etude.policies.openai_api.listening import listening
from etude.policies.openai_api.requests import ChatRequest, Refusal, TextRequest, parse
from etude.serving.generation import Generator

log = logging.getLogger("etude")

_GRACE_SECONDS = 10


class Server:
    """Serves one policy under OpenAI's protocol.

    With no `key`, it answers only requests that name this machine and come from no other site's page.
    """

    def __init__(
        self, policy: LocalPolicy, name: str, key: str | None, queue: int, request_mb: float, temperature: float = 0
    ) -> None:
        self.policy = policy
        self._generator = Generator(policy, queue, temperature)
        self._key = key
        self._request_mb = request_mb
        self._card = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "etude"}

    @asynccontextmanager
    async def running(self, bound: socket.socket) -> AsyncIterator[None]:
        """Serve on the socket while the block runs."""
        routes = [
            Route("/v1/chat/completions", partial(self._complete, ChatRequest), methods=["POST"]),
            Route("/v1/completions", partial(self._complete, TextRequest), methods=["POST"]),
            Route("/v1/models", self._models),
            Route("/v1/models/{name:path}", self._models),
            Route("/health", self._health),
        ]
        app = Starlette(routes=routes, exception_handlers=HANDLERS)
        async with self.policy.playing(deterministic=False), listening(app, bound, _GRACE_SECONDS):
            yield

    async def run(self, bound: socket.socket) -> None:
        """Serve on the socket until Ctrl-C or SIGTERM."""
        stop = asyncio.Event()
        loop = asyncio.get_running_loop()
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        async with self.running(bound):
            log.info("Serving %s at %s/v1", self._card["id"], url_of(bound))
            await stop.wait()

    async def _complete(self, kind: type[ChatRequest | TextRequest], http: Request) -> Response:
        self._admit(http)
        request: Any = parse(kind, await read_body(http, self._request_mb))
        return Exchange(request, str(self._card["id"]), self._generator.pieces(request))

    async def _models(self, http: Request) -> Response:
        self._admit(http)
        if http.path_params.get("name", self._card["id"]) != self._card["id"]:
            raise Refusal(f"The only model is {self._card['id']!r}.", status=404, code="model_not_found")
        return JSONResponse(self._card if http.path_params else {"object": "list", "data": [self._card]})

    async def _health(self, http: Request) -> Response:
        computed = self.policy.engine.decoded_tokens
        return JSONResponse({"status": "ok", "active": self._generator.active, "computed_tokens": computed})

    def _admit(self, http: Request) -> None:
        if self._key:
            scheme, _, given = http.headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode("latin-1"), self._key.encode()):
                raise Refusal("The API key is missing or wrong.", status=401, code="invalid_api_key")
            return
        origin = http.headers.get("origin", "//localhost").partition("//")[2]
        if not (names_loopback(http.headers.get("host", "")) and names_loopback(origin)):
            raise Refusal("Without an API key, this server answers only under a name such as localhost.", status=403)
