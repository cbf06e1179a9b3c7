"""Turns requests into turns of the sampler, and those into pieces of text as they grow."""

import asyncio
import contextlib
import random
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import jinja2

from etude.core.errors import EtudeError, describe
from etude.core.policy import call_message
from etude.core.seeds import derive_seed
from etude.engine.sampler import Turn
from etude.policies.local import LocalPolicy
from etude.policies.openai_api.exchange import Pieces
from etude.policies.openai_api.replies import Piece, Token, finish_reason
from etude.policies.openai_api.requests import ChatRequest, Refusal, Request, TextRequest
from etude.rendering.dialects import Schema


@dataclass(frozen=True)
class _Job:
    prompts: list[list[int]]
    grammar: str | None
    tools: Sequence[Schema]
    """Those whose calls are read from the text."""
    alternatives: int | None
    """None if no log-probs are wanted."""


class Generator:
    """At most `queue` choices are being written or wait at once. They share one batch and one tree of prefixes."""

    def __init__(self, policy: LocalPolicy, queue: int) -> None:
        self.policy, self._queue = policy, queue
        self.active = 0

    async def pieces(self, request: ChatRequest | TextRequest) -> Pieces:
        count = request.n * (len(request.prompt) if isinstance(request, TextRequest) else 1)
        if count > self._queue:
            raise Refusal(f"The request asks for {count} choices, and the queue holds {self._queue}.", param="n")
        if self.active + count > self._queue:
            raise Refusal("The queue is full. Try again shortly.", status=429, code="queue_full")
        ready: asyncio.Queue[Piece | Exception] = asyncio.Queue()
        job = self._chat_job(request) if isinstance(request, ChatRequest) else self._text_job(request)
        if (longest := max(map(len, job.prompts))) >= (context := self.policy._model.context):
            message = f"This model's maximum context length is {context} tokens, and the prompt has {longest}."
            raise Refusal(message, code="context_length_exceeded")
        writers = [asyncio.create_task(self._write(request, job, index, ready)) for index in range(count)]
        self.active += count
        try:
            for _ in writers:
                while isinstance(piece := await ready.get(), Piece) and not piece.finish:
                    yield piece
                if isinstance(piece, Exception):
                    raise piece
                yield piece
        finally:
            self.active -= count
            for writer in writers:
                writer.cancel()

    def _chat_job(self, request: ChatRequest) -> _Job:
        tools, form, spelling = request.schemas, request.form, self.policy._spelling
        with _blaming_the_request():
            prompt = spelling.template.opening(request.history, tools)
            grammar = spelling.grammar(tools, request.allows_text, form)
        alternatives = request.top_logprobs if request.logprobs else None
        return _Job([prompt], grammar, () if form.tools == () else tools, alternatives)

    def _text_job(self, request: TextRequest) -> _Job:
        tokenizer = self.policy._model.tokenizer
        prompts = [tokenizer.encode(p, verbose=False) if isinstance(p, str) else p for p in request.prompt]
        if not all(prompt and min(prompt) >= 0 and max(prompt) < len(tokenizer) for prompt in prompts):
            raise Refusal("A prompt is empty, or has an id that is no token.", param="prompt")
        return _Job(prompts, None, (), request.logprobs)

    async def _write(self, request: Request, job: _Job, index: int, ready: asyncio.Queue[Piece | Exception]) -> None:
        policy, prompt = self.policy, job.prompts[index // request.n]
        room = policy._model.context - len(prompt)
        temperature = policy.settings.eval_temperature if request.temperature is None else request.temperature
        stream = random.Random(None if request.seed is None else derive_seed(request.seed, index))
        try:
            limit = min(request.max_tokens or room, room)
            turn = policy._turn(prompt, limit, temperature, stream, job.grammar, next(policy._chats))
            turn.cursor.trainable, turn.top_p, turn.alternatives = False, request.top_p, job.alternatives or 0
            turn.until = policy._spelling.until(request.stop)
            reader = _Reader(policy, job, request.stop, turn, index)
            turn.on_progress = partial(reader.report, ready) if request.stream else None
            try:
                await policy._write(turn)
            finally:
                turn.on_progress = None  # a cycle, which would keep the turn's memory until a collection
            ready.put_nowait(reader.last())
        except Exception as error:
            ready.put_nowait(Refusal(str(error)) if isinstance(error, EtudeError) else error)


class _Reader:
    """Holds back text that may yet become a call, a stop or another character, so that nothing sent is taken back."""

    def __init__(self, policy: LocalPolicy, job: _Job, stop: Sequence[str], turn: Turn, index: int) -> None:
        self._spelling, self._job, self._stop, self._turn, self._index = policy._spelling, job, stop, turn, index
        self._characters = self._tokens = 0

    def report(self, ready: asyncio.Queue[Piece | Exception]) -> None:
        text = self._spelling.said(self._turn.written, self._stop).rstrip("\ufffd")
        held = (size for stop in self._stop for size in range(1, len(stop)) if text.endswith(stop[:size]))
        if len(words := self._words(text[: len(text) - max(held, default=0)], False)) > self._characters:
            ready.put_nowait(self._piece(words))

    def last(self) -> Piece:
        turn = self._turn
        text = self._spelling.said(turn.written, self._stop)
        piece, calls = self._piece(self._words(text, True)), self._spelling.template.read(text, self._job.tools)[1]
        piece.calls = [call_message(f"call_{uuid.uuid4().hex[:24]}", call) for call in calls]
        piece.finish, piece.completion_tokens = finish_reason(not turn.ended, calls), len(turn.logprobs)
        piece.prompt_tokens = len(turn.cursor.tokens) - len(turn.logprobs)
        return piece

    def _words(self, text: str, finished: bool) -> str:
        return self._spelling.template.syntax.words(text, self._job.tools, finished) if self._job.tools else text

    def _piece(self, words: str) -> Piece:
        written = self._turn.written
        numbers = () if self._job.alternatives is None else range(self._tokens, len(written))
        tokens = [self._token(n, written[n]) for n in numbers if written[n] not in self._turn.stops]
        piece = Piece(self._index, words[self._characters :], tokens)
        self._characters, self._tokens = len(words), len(written)
        return piece

    def _token(self, number: int, id: int) -> Token:
        """One that the grammar forced was certain."""
        spell = self._spelling.grammars.tokens.decode_bytes
        likeliest = self._turn.likeliest.get(number, {id: 0.0} if self._job.alternatives else {})
        alternatives = [Token(spell([other]), logprob) for other, logprob in likeliest.items()]
        return Token(spell([id]), self._turn.logprobs[number] or 0.0, alternatives)


@contextlib.contextmanager
def _blaming_the_request() -> Iterator[None]:
    """A schema is any JSON, and a template may refuse an order of roles."""
    try:
        yield
    except (jinja2.TemplateError, EtudeError, TypeError, AttributeError, LookupError, ValueError) as error:
        raise Refusal(f"The messages or schemas cannot be given to this model: {describe(error)}") from None
