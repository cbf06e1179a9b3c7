"""Runs a user's own agent against an endpoint on loopback. While it lasts, an episode has a secret URL there.

The endpoint and the policy have a thread of their own, so an agent that blocks on a sync client still gets its reply.
"""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import asynccontextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jinja2
import openai
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route

from etude.core.episode import REASONING, End, Episode
from etude.core.errors import EtudeError, describe
from etude.core.policy import Opening, Policy
from etude.core.settings import Settings
from etude.core.tools import as_text
from etude.policies.calling.async_calls import call_async
from etude.policies.calling.event_loop import run_to_end
from etude.policies.calling.machinery import machinery_fault
from etude.policies.openai_api.addresses import POLICY_PATH, POLICY_URL, bind, url_of
from etude.policies.openai_api.bodies import Refusal, parse, unsupported
from etude.policies.openai_api.exchange import HANDLERS, Exchange, Pieces, read_body
from etude.policies.openai_api.listening import listening
from etude.policies.openai_api.replies import CompletionAnswer, Piece, finish_reason
from etude.policies.openai_api.requests import ChatRequest
from etude.policies.openai_api.response_requests import ResponsesRequest
from etude.policies.openai_api.response_store import ResponseStore
from etude.rendering.signature import signature_of
from etude.rollout.own_agent.conversations import Conversations, Limit
from etude.rollout.own_agent.env import CUT_SHORT, RETURNED, OwnAgent
from etude.rollout.own_agent.routing import leave_unrouted, routed_to
from etude.rollout.strict_calls import BrokenCall, require_strict_calls
from etude.rollout.turns import Chats

_REQUEST_MB = 8
_MODEL = "etude"


class NeverCalled(Exception):
    """An agent with a client of its own never reached the policy. Its episode is unscored."""


@dataclass
class _HostedEpisode:
    conversations: Conversations
    thinking: bool
    responses: ResponseStore = field(default_factory=ResponseStore)
    has_called: bool = False
    has_broken_call: bool = False
    calls: set[asyncio.Task[object]] = field(default_factory=set)
    fault: EtudeError | None = None
    """An error that must stop the job, whatever the agent makes of the refusal."""


@dataclass
class _Endpoint:
    url: str
    client: openai.AsyncOpenAI
    episodes: dict[str, _HostedEpisode] = field(default_factory=dict)
    loop: Future[asyncio.AbstractEventLoop] = field(default_factory=Future)

    async def serve(self, bound: socket.socket, policy: Policy, over: Future[None]) -> None:
        leave_unrouted()
        api = [
            Route("/chat/completions", self.complete, methods=["POST"]),
            Route("/responses", self.respond, methods=["POST"]),
            Route("/responses/{id}", self.stored_response, methods=["GET", "DELETE"]),
        ]
        routes = [Mount("/{secret}" + POLICY_PATH, routes=api)]
        async with policy.playing(False), listening(Starlette(routes=routes, exception_handlers=HANDLERS), bound, 0):
            self.loop.set_result(asyncio.get_running_loop())
            await asyncio.wrap_future(over)

    async def close_episode(self, secret: str) -> Chats:
        hosted = self.episodes.pop(secret)
        for call in hosted.calls:
            call.cancel()
        return hosted.conversations.close()

    async def complete(self, http: Request) -> Response:
        request = parse(ChatRequest, await read_body(http, _REQUEST_MB))
        return Exchange(CompletionAnswer(request, _MODEL), self._pieces(http, request))

    async def respond(self, http: Request) -> Response:
        request = parse(ResponsesRequest, await read_body(http, _REQUEST_MB))
        chat, answer = self._episode(http).responses.begin(request, _MODEL)
        return Exchange(answer, self._pieces(http, chat))

    async def stored_response(self, http: Request) -> Response:
        return self._episode(http).responses.route(http)

    def _episode(self, http: Request) -> _HostedEpisode:
        hosted = self.episodes.get(http.path_params["secret"])
        if hosted is None:
            raise Refusal("No episode is in play at this URL. Use the client or URL of the task at hand.", status=404)
        return hosted

    async def _pieces(self, http: Request, request: ChatRequest) -> Pieces:
        hosted = self._episode(http)
        hosted.has_called = True
        _require_playable(request, hosted.thinking)
        call = asyncio.current_task()
        assert call is not None
        hosted.calls.add(call)
        # A trace holds the reasoning that its model wrote, and an endpoint may refuse the field.
        history = [{name: value for name, value in each.items() if name != REASONING} for each in request.history]
        opening = replace(
            hosted.conversations.opening, tools=request.schemas, allows_text=request.allows_text, form=request.form
        )
        pieces = []
        try:
            for index in range(request.n):
                reply, message = await hosted.conversations.reply(opening, history, request.max_tokens)
                require_strict_calls(_loosely_held(request), reply.calls, reply.finish == "length")
                finish = finish_reason(reply.finish == "length", reply.calls)
                calls = message.get("tool_calls", ())
                counts = reply.prompt_tokens, reply.completion_tokens
                piece = Piece(index, reply.text, [], calls, finish, *counts)
                pieces.append(replace(piece, reasoning=reply.reasoning, reasoning_tokens=reply.reasoning_tokens))
        except BrokenCall as broken:
            hosted.has_broken_call = True
            hosted.conversations.withhold(message, str(broken))
            raise
        except Limit as limit:
            code = "context_length_exceeded" if limit.end == "context_full" else limit.end
            raise Refusal(f"No reply: {limit}.", code=code) from None
        except jinja2.TemplateError as error:
            raise Refusal(f"The model's chat template refuses these messages: {error}", param="messages") from None
        except EtudeError as error:
            hosted.fault = error
            raise Refusal(str(error)) from None
        finally:
            hosted.calls.discard(call)
        for piece in pieces:
            yield piece


def _loosely_held(request: ChatRequest) -> dict[str, dict[str, Any]]:
    """The strict schemas that a grammar keeps only in part.

    Any other is broken only by a policy that has no grammar, such as a hosted baseline. That is never told of `strict`,
    so it must not lose its episode for it.
    """
    schemas = request.strict_schemas.items()
    return {name: each for name, each in schemas if signature_of(each).unsaid or not signature_of(each).is_possible}


def _require_playable(request: ChatRequest, thinking: bool) -> None:
    """Refuse what `etude serve` honours, and not every policy could."""
    if request.logprobs:
        raise unsupported("logprobs", "While Etude plays an agent, its endpoint gives no log-probs.")
    if request.reply_mask:
        raise unsupported(next(iter(request.shapes)), "While Etude plays an agent, give a JSON schema in its place.")
    if request.thinking not in (None, thinking):
        advice = f"It asks for the opposite of the setting thinking={str(thinking).lower()}. Change one of them."
        raise unsupported(request.thinking_field, advice)


_host: ContextVar[_Endpoint] = ContextVar("host")


@asynccontextmanager
async def hosting(policy: Policy) -> AsyncIterator[None]:
    """Keep the endpoint up around a batch of episodes. It takes the place of `policy.playing`."""
    transport = openai.DefaultAsyncHttpxClient(trust_env=False)  # a proxy could not reach this address
    async with openai.AsyncOpenAI(api_key="etude", max_retries=0, timeout=None, http_client=transport) as client:
        with bind("127.0.0.1", 0) as bound, ThreadPoolExecutor(1, "etude-endpoint") as thread:
            host = _Endpoint(url_of(bound), client)
            over = Future[None]()
            # With this context it counts as a call inside the batch, and gets another loop than the agents' own.
            serve = partial(run_to_end, host.serve(bound, policy, over))
            serving = thread.submit(copy_context().run, serve)
            try:
                starting: list[Future[Any]] = [serving, host.loop]
                next(as_completed(starting)).result()  # it raises what stopped the start
                _host.set(host)
                yield
            finally:
                over.set_result(None)


async def run_agent(env: OwnAgent, policy: Policy, opening: Opening, settings: Settings, episode: Episode) -> Chats:
    """Run the function on its task, record its calls in `episode`, and return its chats.

    If it raises after a limit of the run has cut it short, or after a call broke a strict schema, that is a failure.
    Any other exception is raised here.
    """
    host = _host.get()
    secret = secrets.token_urlsafe(16)
    conversations = Conversations(policy, opening, settings, episode)
    hosted = _HostedEpisode(conversations, settings.thinking)
    host.episodes[secret] = hosted
    url = f"{host.url}/{secret}{POLICY_PATH}"
    try:
        playing = partial(type(env).function, env.task, *_further_arguments(env, host, url))
        with routed_to(url):
            env.hand_in(await call_async(playing, settings.agent_timeout))
    except Exception as error:
        if fault := hosted.fault or machinery_fault(error):
            raise fault from None
        limit = _limit_reached(conversations) or ("of a strict schema" if hosted.has_broken_call else None)
        if isinstance(error, EtudeError) or not limit:
            raise
        env.hand_in({RETURNED: 0.0})
        episode.error = f"{CUT_SHORT}{limit}: {as_text(describe(error))}"
    finally:
        closing = asyncio.run_coroutine_threadsafe(host.close_episode(secret), host.loop.result())
        chats = await asyncio.wrap_future(closing)
    if hosted.fault:
        raise hosted.fault
    if env.takes == "nothing" and not hosted.has_called:
        # Its client may be at another model, whose results must not pass for the policy's.
        raise NeverCalled(f"The agent made no call to the policy. Give its client the base URL {POLICY_URL}.")
    last = conversations.last
    episode.end = _limit_reached(conversations) or ("final" if last.calls else "reply")
    episode.answer = env.answer or last.text or None
    if env.answer is not None and env.answer != last.text:
        episode.returned_answer = env.answer
    return chats


def _further_arguments(env: OwnAgent, host: _Endpoint, url: str) -> list[object]:
    if env.takes != "client":
        return [url] if env.takes == "base_url" else []
    # The copy shares its connections with all the others, so an agent's `async with` must not close them.
    client = host.client.with_options(base_url=url)
    client.close = _stay_open  # type: ignore[method-assign]
    return [client]


def _limit_reached(conversations: Conversations) -> End | None:
    if conversations.limit is None and conversations.last.finish == "length":
        return "max_tokens"
    return conversations.limit


async def _stay_open() -> None:
    pass
