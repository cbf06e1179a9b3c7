"""The whole agent behind chat completions and responses.

Its episodes and tools run on threads, so a slow query holds up no other request. Only its turns go to the server's
event loop, where they share one batch and one token tree with the plain model's.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

from etude.core.episode import Message
from etude.core.errors import EtudeError
from etude.core.policy import Chat, Opening, Policy, Reply
from etude.evaluation.votes.voting import is_safe_to_repeat
from etude.policies.openai_api.bodies import Refusal
from etude.policies.openai_api.replies import Piece
from etude.policies.openai_api.requests import ChatRequest
from etude.serving.agent.asking import Asking

AGENT = "agent"
"""Its name as a model."""
MAX_QUESTION_CHARS = 8000

_QUESTIONS_AT_ONCE = 4


class ServedAgent:
    """Answers with `policy`, which must be playing on the loop that calls `answer`. Each task has these `fields`."""

    def __init__(self, asking: Asking, policy: Policy, fields: Mapping[str, Any]) -> None:
        self.votes = asking.setup.settings.votes
        self._asking = asking
        self._policy = policy
        self._fields = fields
        at_once = _QUESTIONS_AT_ONCE if is_safe_to_repeat(asking.setup) else 1
        self._threads = ThreadPoolExecutor(at_once, "etude-agent")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """At the block's end, wait for the episodes of abandoned requests to close."""
        try:
            yield
        finally:
            await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)

    async def answer(self, request: ChatRequest) -> Piece:
        """The whole reply. If it is cancelled, its episodes stop at their present turn."""
        question = _question(request)
        policy = _PolicyOnLoop(self._policy, asyncio.get_running_loop())
        try:
            return await asyncio.wrap_future(self._threads.submit(self._reply, policy, question))
        except EtudeError as error:
            # A client sends a request again after a 500, which would run the tools again.
            raise Refusal(str(error), status=422, code="agent_failed") from None
        finally:
            policy.abandon()

    def _reply(self, policy: Policy, question: str) -> Piece:
        answer = self._asking.ask(policy, question, self._fields)
        return Piece(
            index=0,
            text=answer.as_markdown(),
            finish="stop",
            prompt_tokens=answer.episode.prompt_tokens,
            completion_tokens=answer.episode.completion_tokens,
            extra={AGENT: answer.as_dict()},
        )


def _question(request: ChatRequest) -> str:
    """The last message. An option that asks for another form of reply is refused."""
    given = {
        "tools": bool(request.tools),
        **dict.fromkeys(request.shapes, True),
        request.thinking_field: bool(request.thinking),
        "logprobs": request.logprobs,
        "stop": bool(request.stop),
        "n": request.n > 1,
    }
    for name, is_given in given.items():
        if is_given:
            message = f"The model `agent` runs its own tools, and takes no {name}. Any other name is the plain model."
            raise Refusal(message, param=name, code="unsupported_parameter")
    last = request.messages[-1]
    if last.role != "user" or not last.content.strip():
        raise Refusal("The last message must be the user's question.", param="messages")
    if len(last.content) > MAX_QUESTION_CHARS:
        raise Refusal(f"A question has at most {MAX_QUESTION_CHARS:,} characters.", param="messages")
    return last.content


class _PolicyOnLoop(Policy):
    """Lets the episodes of one question, on any thread, use a policy that is playing on `loop`."""

    def __init__(self, policy: Policy, loop: asyncio.AbstractEventLoop) -> None:
        self.name = policy.name
        self.batched = policy.batched
        self.own = policy
        self.loop = loop
        self._turns: set[asyncio.Task[Reply]] = set()
        self._is_abandoned = False

    def chat(self, opening: Opening) -> Chat:
        return _ChatOnLoop(self, opening)

    async def turn(self, chat: Chat, messages: list[Message], max_tokens: int) -> Reply:
        """Take one turn. It runs on `loop`, as `abandon` does."""
        if self._is_abandoned:
            return Reply(finish="stopped")
        turn = asyncio.create_task(chat.reply(messages, max_tokens))
        self._turns.add(turn)
        await asyncio.wait([turn])
        return Reply(finish="stopped") if turn.cancelled() else turn.result()

    def abandon(self) -> None:
        """End each episode at its present turn, or else at its next."""
        self._is_abandoned = True
        for turn in self._turns:
            turn.cancel()


class _ChatOnLoop(Chat):
    def __init__(self, policy: _PolicyOnLoop, opening: Opening) -> None:
        self._policy = policy
        self._opening = opening
        self._chat: Chat | None = None

    async def reply(self, messages: list[Message], max_tokens: int) -> Reply:
        turn = asyncio.run_coroutine_threadsafe(self._reply_on_loop(messages, max_tokens), self._policy.loop)
        return await asyncio.wrap_future(turn)

    async def _reply_on_loop(self, messages: list[Message], max_tokens: int) -> Reply:
        if self._chat is None:  # it is opened here, since the tokenizer and the grammars belong to this thread
            self._chat = self._policy.own.chat(self._opening)
        reply = await self._policy.turn(self._chat, messages, max_tokens)
        self.traces = self._chat.traces
        return reply
