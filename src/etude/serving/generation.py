"""Turns requests into turns of the sampler, and those into pieces of text as they grow."""

import asyncio
import contextlib
import random
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import jinja2

from etude.core.allowed import REPLY
from etude.core.env import Env
from etude.core.errors import EtudeError, describe
from etude.core.policy import Opening, call_message
from etude.core.seeds import derive_seed
from etude.engine.sampler import TurnInProgress
from etude.policies.local import LocalPolicy
from etude.policies.openai_api.bodies import Refusal, unsupported
from etude.policies.openai_api.exchange import Pieces
from etude.policies.openai_api.replies import Piece, Token, finish_reason
from etude.policies.openai_api.requests import ChatRequest, Request, TextRequest
from etude.rendering.dialects import Schema
from etude.rendering.reasoning import Parts
from etude.rendering.renderer import Renderer
from etude.rollout.strict_calls import require_strict_calls


@dataclass(frozen=True)
class _EncodedRequest:
    """A request in the model's own tokens."""

    renderer: Renderer
    prompts: list[list[int]]
    grammar: str | None
    tools: Sequence[Schema]
    """Those whose calls are read from the text."""
    alternatives: int | None
    """None if no log-probs are wanted."""
    is_chat: bool = False
    strict_schemas: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    one_call: bool = False


class Generator:
    """At most `queue` choices are being written or wait at once. They share one batch and one tree of prefixes."""

    def __init__(self, policy: LocalPolicy, queue: int, temperature: float) -> None:
        """`temperature` is for requests that give none."""
        self.policy = policy
        self._temperature = temperature
        self._queue = queue
        self.active = 0

    async def pieces(self, request: ChatRequest | TextRequest) -> Pieces:
        """The pieces of all choices of a request, as they are written. A choice's last piece has its `finish`."""
        prompt_count = len(request.prompt) if isinstance(request, TextRequest) else 1
        count = request.n * prompt_count
        with self.holding_places(count):
            async with contextlib.aclosing(self._pieces(request, count)) as pieces:
                async for piece in pieces:
                    yield piece

    @contextlib.contextmanager
    def holding_places(self, count: int) -> Iterator[None]:
        """Take this many places in the queue for a while, or refuse the request."""
        if count > self._queue:
            raise Refusal(f"The request asks for {count} choices, and the queue holds {self._queue}.", param="n")
        if self.active + count > self._queue:
            raise Refusal("The queue is full. Try again shortly.", status=429, code="queue_full")
        self.active += count
        try:
            yield
        finally:
            self.active -= count

    async def _pieces(self, request: ChatRequest | TextRequest, count: int) -> Pieces:
        ready: asyncio.Queue[Piece | Exception] = asyncio.Queue()
        job = self._chat_job(request) if isinstance(request, ChatRequest) else self._text_job(request)
        longest = max(map(len, job.prompts))
        context = self.policy.engine.context
        if longest >= context:
            message = f"This model's maximum context length is {context} tokens, and the prompt has {longest}."
            raise Refusal(message, code="context_length_exceeded")
        writers = [asyncio.create_task(self._write(request, job, index, ready)) for index in range(count)]
        try:
            unfinished = count
            while unfinished:
                piece = await ready.get()
                if isinstance(piece, Exception):
                    raise piece
                if piece.finish:
                    unfinished -= 1
                yield piece
        finally:
            for writer in writers:
                writer.cancel()

    def _chat_job(self, request: ChatRequest) -> _EncodedRequest:
        tools = request.schemas
        is_as_set = request.thinking in (None, self.policy.settings.thinking)
        renderer = self.policy.renderer if is_as_set else self._other_renderer
        with _blaming_the_request():
            prompt = renderer.template.opening(request.history, tools)
            grammar = renderer.after_reasoning(_grammar(renderer, request), prompt)
        may_reason = renderer.reasoning_tokens(prompt) > 0
        if request.thinking and not may_reason:
            raise unsupported(request.thinking_field, "This model has no reasoning.")
        # The effort `none` passes, since the OpenAI Agents SDK sends it unasked, and the model trained with reasoning.
        if request.chat_template_kwargs.enable_thinking is False and may_reason:
            raise unsupported(request.thinking_field, "This model always reasons.")
        alternatives = request.top_logprobs if request.logprobs else None
        callable_tools = () if request.form.tools == () else tools
        return _EncodedRequest(
            renderer,
            [prompt],
            grammar,
            callable_tools,
            alternatives,
            is_chat=True,
            strict_schemas=request.strict_schemas,
            one_call=request.form.one_call,
        )

    @cached_property
    def _other_renderer(self) -> Renderer:
        """For a request that asks for the opposite of the setting `thinking`."""
        own = self.policy.renderer
        settings = self.policy.settings.model_copy(update={"thinking": not self.policy.settings.thinking})
        other = Renderer(own.template.tokenizer, self.policy.engine.model.vocabulary, settings, own.template.stops)
        other.grammars = own.grammars
        return other

    def _text_job(self, request: TextRequest) -> _EncodedRequest:
        tokenizer = self.policy.renderer.template.tokenizer
        prompts = [tokenizer.encode(p, verbose=False) if isinstance(p, str) else p for p in request.prompt]
        if not all(prompt and min(prompt) >= 0 and max(prompt) < len(tokenizer) for prompt in prompts):
            raise Refusal("A prompt is empty, or has an id that is no token.", param="prompt")
        return _EncodedRequest(self.policy.renderer, prompts, None, (), request.logprobs)

    async def _write(
        self, request: Request, job: _EncodedRequest, index: int, ready: asyncio.Queue[Piece | Exception]
    ) -> None:
        policy = self.policy
        prompt = job.prompts[index // request.n]
        room = policy.engine.context - len(prompt)
        temperature = self._temperature if request.temperature is None else request.temperature
        stream = random.Random(None if request.seed is None else derive_seed(request.seed, index))
        try:
            limit = min(request.max_tokens or room, room)
            turn = policy.new_turn(prompt, limit, temperature, stream, job.grammar)
            turn.cursor.trainable = False
            turn.top_p = request.top_p
            turn.alternatives = job.alternatives or 0
            turn.until = policy.renderer.until(request.stop)
            text = _TextStream(job, request.stop, turn, index)
            turn.on_progress = partial(text.report, ready) if request.stream else None
            try:
                await policy.engine.generate(turn)
            finally:
                turn.on_progress = None  # a cycle, which would keep the turn's memory until a collection
            ready.put_nowait(text.last())
        except Exception as error:
            ready.put_nowait(Refusal(str(error)) if isinstance(error, EtudeError) else error)


class _TextStream:
    """Holds back text that may yet become a call, a stop or another character, so that nothing sent is taken back."""

    def __init__(self, job: _EncodedRequest, stop: Sequence[str], turn: TurnInProgress, index: int) -> None:
        self._renderer = job.renderer
        self._job = job
        self._stop = stop
        self._turn = turn
        self._index = index
        self._is_open = job.renderer.template.opens_reasoning(turn.cursor.tokens)
        self._sent = Parts("", "")
        self._sent_tokens = 0

    def report(self, ready: asyncio.Queue[Piece | Exception]) -> None:
        """Send the text that has become certain since the last piece."""
        text = self._renderer.said(self._turn.written, self._stop).rstrip("\ufffd")
        begun_stops = (size for stop in self._stop for size in range(1, len(stop)) if text.endswith(stop[:size]))
        certain = text[: len(text) - max(begun_stops, default=0)]
        words = self._words(certain, finished=False)
        if any(len(part) > len(sent) for part, sent in zip(words, self._sent, strict=True)):
            ready.put_nowait(self._piece(words))

    def last(self) -> Piece:
        """The rest of a finished turn, with its calls and its counts."""
        turn = self._turn
        text = self._renderer.said(turn.written, self._stop)
        calls = self._renderer.template.read(text, self._job.tools, self._is_open).calls
        is_cut = not turn.ended
        if self._job.one_call and len(calls) > 1:  # with grammar=false, nothing stopped the model after its first
            calls = calls[:1]
            is_cut = False
        require_strict_calls(self._job.strict_schemas, calls, is_cut)
        piece = self._piece(self._words(text, finished=True))
        piece.calls = [call_message(f"call_{uuid.uuid4().hex[:24]}", call) for call in calls]
        piece.finish = finish_reason(is_cut, calls)
        piece.completion_tokens = len(turn.logprobs)
        piece.reasoning_tokens = self._renderer.template.reasoning_length(turn.written, self._is_open)
        piece.prompt_tokens = len(turn.cursor.tokens) - len(turn.logprobs)
        return piece

    def _words(self, text: str, finished: bool) -> Parts:
        if not self._job.is_chat:
            return Parts("", text)
        return self._renderer.template.words(text, self._job.tools, self._is_open, finished)

    def _piece(self, words: Parts) -> Piece:
        written = self._turn.written
        numbers = () if self._job.alternatives is None else range(self._sent_tokens, len(written))
        tokens = [self._token(n, written[n]) for n in numbers if written[n] not in self._turn.stops]
        piece = Piece(self._index, words.rest[len(self._sent.rest) :], tokens)
        piece.reasoning = words.reasoning[len(self._sent.reasoning) :]
        self._sent = words
        self._sent_tokens = len(written)
        return piece

    def _token(self, number: int, id: int) -> Token:
        """A written token with its log-prob. One that the grammar forced was certain."""
        bytes_of = self._renderer.grammars.tokens.decode_bytes
        likeliest = self._turn.likeliest.get(number, {id: 0.0} if self._job.alternatives else {})
        alternatives = [Token(bytes_of([other]), logprob) for other, logprob in likeliest.items()]
        return Token(bytes_of([id]), self._turn.logprobs[number] or 0.0, alternatives)


def _grammar(renderer: Renderer, request: ChatRequest) -> str | None:
    if request.reply_mask is None:
        return renderer.grammar(request.schemas, request.allows_text, request.form)
    plain_reply = Opening(Env(), tools=[], allows_text=True, temperature=0, seed=0)
    grammar = renderer.grammar_of(plain_reply, {REPLY: {REPLY: request.reply_mask}})
    if grammar is None:
        raise unsupported(next(iter(request.shapes)), "This server runs with mask=false.")
    return grammar


@contextlib.contextmanager
def _blaming_the_request() -> Iterator[None]:
    """A schema is any JSON, and a template may refuse an order of roles."""
    try:
        yield
    except (jinja2.TemplateError, EtudeError, TypeError, AttributeError, LookupError, ValueError) as error:
        raise Refusal(f"The messages or schemas cannot be given to this model: {describe(error)}") from None
