"""`etude serve`: the routes, and who may use them."""

import asyncio
import hmac
import logging
import signal
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import partial

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Mount, Route

from etude.policies.local import LocalPolicy
from etude.policies.openai_api.addresses import POLICY_PATH, names_loopback, url_of
from etude.policies.openai_api.bodies import Refusal, parse
from etude.policies.openai_api.exchange import HANDLERS, Exchange, Pieces, read_body
from etude.policies.openai_api.listening import listening
from etude.policies.openai_api.replies import CompletionAnswer
from etude.policies.openai_api.requests import ChatRequest, TextRequest
from etude.policies.openai_api.response_requests import ResponsesRequest
from etude.policies.openai_api.response_store import ResponseStore
from etude.serving.agent.page import question_page
from etude.serving.agent.served import AGENT, ServedAgent
from etude.serving.documents import PAGE_HEADERS
from etude.serving.generation import Generator

log = logging.getLogger("etude")

_GRACE_SECONDS = 10


class Server:
    """Serves one policy under OpenAI's protocol, and perhaps its whole `agent` beside it.

    With no `key`, it answers only requests that name this machine and come from no other site's page. With
    `why_no_agent`, a request for the agent is told that, and doesn't get the plain model's words as an answer.
    """

    def __init__(
        self,
        policy: LocalPolicy,
        name: str,
        key: str | None,
        queue: int,
        request_mb: float,
        temperature: float = 0,
        agent: ServedAgent | None = None,
        why_no_agent: str | None = None,
    ) -> None:
        self.policy = policy
        self._generator = Generator(policy, queue, temperature)
        self._responses = ResponseStore()
        self._key = key
        self._request_mb = request_mb
        self._name = name
        self._agent = agent
        self._why_no_agent = why_no_agent
        card = {"object": "model", "created": int(time.time()), "owned_by": "etude"}
        self._cards = {id: {"id": id} | card for id in ([name, AGENT] if agent else [name])}

    @asynccontextmanager
    async def running(self, bound: socket.socket) -> AsyncIterator[None]:
        """Serve on the socket while the block runs."""
        api = [
            Route("/chat/completions", partial(self._complete, ChatRequest), methods=["POST"]),
            Route("/completions", partial(self._complete, TextRequest), methods=["POST"]),
            Route("/responses", self._respond, methods=["POST"]),
            Route("/responses/{id}", self._stored_response, methods=["GET", "DELETE"]),
            Route("/models", self._models),
            Route("/models/{name:path}", self._models),
        ]
        routes = [
            Mount("/v1", routes=api),
            Mount(POLICY_PATH, routes=api),
            Route("/health", self._health),
            Route("/", self._page),
        ]
        app = Starlette(routes=routes, exception_handlers=HANDLERS)
        agent = self._agent.running() if self._agent else nullcontext()
        async with self.policy.playing(deterministic=False), agent, listening(app, bound, _GRACE_SECONDS):
            yield

    async def run(self, bound: socket.socket) -> None:
        """Serve on the socket until Ctrl-C or SIGTERM."""
        stop = asyncio.Event()
        loop = asyncio.get_running_loop()
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        async with self.running(bound):
            log.info("Serving %s at %s/v1", self._name, url_of(bound))
            if self._agent:
                who = "has the key" if self._key else "uses this machine"
                log.info("Whoever %s can ask the agent about its data, at %s/", who, url_of(bound))
            await stop.wait()

    async def _complete(self, kind: type[ChatRequest | TextRequest], http: Request) -> Response:
        self._admit(http)
        request = parse(kind, await read_body(http, self._request_mb))
        return Exchange(CompletionAnswer(request, self._name_for(request.model)), self._pieces(request))

    async def _respond(self, http: Request) -> Response:
        self._admit(http)
        request = parse(ResponsesRequest, await read_body(http, self._request_mb))
        chat, answer = self._responses.begin(request, self._name_for(request.model))
        return Exchange(answer, self._pieces(chat))

    async def _stored_response(self, http: Request) -> Response:
        self._admit(http)
        return self._responses.route(http)

    def _name_for(self, model: object) -> str:
        return AGENT if model == AGENT and self._agent else self._name

    def _pieces(self, request: ChatRequest | TextRequest) -> Pieces:
        if request.model == AGENT and self._agent:
            if not isinstance(request, ChatRequest):
                raise Refusal(
                    "The model `agent` answers only at /v1/chat/completions and /v1/responses.", param="model"
                )
            return self._agents_pieces(self._agent, request)
        if request.model == AGENT and self._why_no_agent and self._name != AGENT:
            raise Refusal(f"The agent is not offered. {self._why_no_agent}", status=404, code="model_not_found")
        return self._generator.pieces(request)

    async def _agents_pieces(self, agent: ServedAgent, request: ChatRequest) -> Pieces:
        """One piece, since no word of an answer is certain before its vote is over."""
        with self._generator.holding_places(agent.votes):
            piece = await agent.answer(request)
        yield piece

    async def _models(self, http: Request) -> Response:
        self._admit(http)
        if not http.path_params:
            return JSONResponse({"object": "list", "data": list(self._cards.values())})
        if http.path_params["name"] not in self._cards:
            names = " and ".join(map(repr, self._cards))
            raise Refusal(f"This server has only {names}.", status=404, code="model_not_found")
        return JSONResponse(self._cards[http.path_params["name"]])

    async def _page(self, http: Request) -> Response:
        if not self._key:  # a browser cannot send a key for a page, so the page itself asks for it
            self._admit(http)
        if not self._agent:
            raise Refusal("This server has no page, since it offers no agent. Its API is under /v1.", status=404)
        return HTMLResponse(question_page(), headers=PAGE_HEADERS)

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
