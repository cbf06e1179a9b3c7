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
from starlette.routing import Route

from etude.core.episode import End, Episode
from etude.core.errors import EtudeError, describe
from etude.core.policy import Opening, Policy
from etude.core.settings import Settings
from etude.core.tools import as_text
from etude.policies.calling.async_calls import call_async
from etude.policies.calling.event_loop import run_to_end
from etude.policies.calling.machinery import machinery_fault
from etude.policies.openai_api.addresses import bind, url_of
from etude.policies.openai_api.exchange import HANDLERS, Exchange, Pieces, read_body
from etude.policies.openai_api.listening import listening
from etude.policies.openai_api.replies import Piece, finish_reason
from etude.policies.openai_api.requests import ChatRequest, Refusal, parse
from etude.rollout.own_agent.conversations import Conversations, Limit
from etude.rollout.own_agent.env import CUT_SHORT, RETURNED, OwnAgent
from etude.rollout.turns import Chats

_REQUEST_MB = 8


@dataclass
class _HostedEpisode:
    conversations: Conversations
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
        routes = [Route("/{secret}/v1/chat/completions", self.complete, methods=["POST"])]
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
        if request.logprobs:
            raise Refusal("While Etude plays an agent, its endpoint gives no `logprobs`.", param="logprobs")
        return Exchange(request, "etude", self._pieces(http.path_params["secret"], request))

    async def _pieces(self, secret: str, request: ChatRequest) -> Pieces:
        hosted = self.episodes.get(secret)
        call = asyncio.current_task()
        if hosted is None or call is None:
            raise Refusal("No episode is in play at this URL. Use the client or URL of the task at hand.", status=404)
        hosted.calls.add(call)
        opening = replace(
            hosted.conversations.opening, tools=request.schemas, allows_text=request.allows_text, form=request.form
        )
        pieces = []
        try:
            for index in range(request.n):
                reply, message = await hosted.conversations.reply(opening, request.history, request.max_tokens)
                finish = finish_reason(reply.finish == "length", reply.calls)
                calls = message.get("tool_calls", ())
                counts = reply.prompt_tokens, reply.completion_tokens
                pieces.append(Piece(index, reply.text, [], calls, finish, *counts, reasoning=reply.reasoning))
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

    If it raises after a limit of the run has cut it short, that is a failure. Any other exception is raised here.
    """
    host = _host.get()
    secret = secrets.token_urlsafe(16)
    conversations = Conversations(policy, opening, settings, episode)
    hosted = _HostedEpisode(conversations)
    host.episodes[secret] = hosted
    url = f"{host.url}/{secret}/v1"
    # The copy shares its connections with all the others, so an agent's `async with` must not close them.
    client = host.client.with_options(base_url=url)
    client.close = _stay_open  # type: ignore[method-assign]
    try:
        playing = partial(type(env).function, env.task, url if env.takes_url else client)
        env.hand_in(await call_async(playing, settings.agent_timeout))
    except Exception as error:
        if fault := hosted.fault or machinery_fault(error):
            raise fault from None
        limit = _limit_reached(conversations)
        if isinstance(error, EtudeError) or not limit:
            raise
        env.hand_in({RETURNED: 0.0})
        episode.error = f"{CUT_SHORT}{limit}: {as_text(describe(error))}"
    finally:
        closing = asyncio.run_coroutine_threadsafe(host.close_episode(secret), host.loop.result())
        chats = await asyncio.wrap_future(closing)
    if hosted.fault:
        raise hosted.fault
    last = conversations.last
    episode.end = _limit_reached(conversations) or ("final" if last.calls else "reply")
    episode.answer = env.answer or last.text or None
    if env.answer is not None and env.answer != last.text:
        episode.returned_answer = env.answer
    return chats


def _limit_reached(conversations: Conversations) -> End | None:
    if conversations.limit is None and conversations.last.finish == "length":
        return "max_tokens"
    return conversations.limit


async def _stay_open() -> None:
    pass
