"""Continuous batching: turns join and leave between passes, so no episode waits for another's tool.

A turn's tokens depend on its prompt and its own random stream. What shares its passes moves only the last float bits.
"""

import asyncio
import random
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from etude.engine.decoders import Cursor, Decoder
from etude.engine.distribution import DeviceDistribution, Distribution, adjust_logits, keep_nucleus
from etude.engine.speculation import Speculator
from etude.rendering.grammar import GrammarState, only_token

_LEAD_IN = 4  # tokens of context that are remembered with a turn, so that its start can be looked up


@dataclass(eq=False)
class TurnInProgress:
    """One turn being written. `logprobs` has an entry per written token, None where the token was forced."""

    cursor: Cursor
    max_tokens: int
    temperature: float
    stream: random.Random
    constraint: GrammarState | None
    end: int
    stops: Collection[int]
    episode: int
    """Earlier episodes go first, so that one which has begun keeps its place in memory from turn to turn."""
    until: Callable[[list[int]], bool] | None = None
    """Is given the written tokens after each, and may end the turn there."""
    top_p: float = 1.0
    """Nucleus sampling is for serving alone, since the learner doesn't apply it."""
    alternatives: int = 0
    likeliest: dict[int, dict[int, float]] = field(default_factory=dict)
    """By the number of a sampled token, that many `alternatives` with their log-probs."""
    on_progress: Callable[[], object] | None = None
    """Is called between passes, when the turn stands still."""
    logprobs: list[float | None] = field(default_factory=list)
    ended: bool = False

    @property
    def done(self) -> bool:
        """Whether it has ended, or reached its limit."""
        return self.ended or len(self.logprobs) >= self.max_tokens

    @property
    def written(self) -> list[int]:
        """The turn's tokens so far, without the prompt."""
        return self.cursor.tokens[len(self.cursor.tokens) - len(self.logprobs) :]

    def write(self, token: int, logprob: float | None) -> None:
        """Append one token."""
        self.cursor.tokens.append(token)
        self.logprobs.append(logprob)
        self.ended = token in self.stops or bool(self.until and self.until(self.written))
        if self.constraint and not self.ended:
            with suppress(RuntimeError):  # its `error` ends this turn, and no other
                self.constraint.consume([token])

    def write_fixed_text(self) -> None:
        """Append the text that the grammar dictates next, and the end token if nothing else can follow."""
        while self.constraint and not self.done:
            fixed = [self.end] if self.constraint.complete else self.constraint.forced()
            if not fixed:
                return
            for token in fixed[: self.max_tokens - len(self.logprobs)]:
                if not self.ended:
                    self.write(token, None)


def _write_forced(turns: Iterable[TurnInProgress]) -> None:
    """Write all that the grammar leaves no choice about, which reaches the model in one pass, and find each mask."""
    while turns:
        for turn in turns:
            turn.write_fixed_text()
        asking = {turn: turn.constraint for turn in turns if turn.constraint and not turn.done}
        turns = []
        for turn, mask in zip(asking, GrammarState.masks(list(asking.values())), strict=True):
            turn.cursor.mask = mask
            if (token := only_token(mask)) is not None:
                turn.write(token, None)
                turns.append(turn)


class Sampler:
    """Writes all open turns together, a forward pass at a time."""

    def __init__(self, decoder: Decoder, speculator: Speculator | None = None) -> None:
        self.decoder = decoder
        self.speculator = speculator
        self._turns: dict[TurnInProgress, asyncio.Future[None]] = {}
        self._arrived = asyncio.Event()
        self._keeps_cache = False

    @property
    def turns(self) -> list[TurnInProgress]:
        """The turns in the batch."""
        return list(self._turns)

    @contextmanager
    def keeping_cache(self) -> Iterator[None]:
        """Let each batch find what those before it computed. The adapter must not change meanwhile."""
        self._clear()
        self._keeps_cache = True
        try:
            yield
        finally:
            self._keeps_cache = False
            self._clear()

    @asynccontextmanager
    async def running(self, deterministic: bool) -> AsyncIterator[None]:
        """Serve `write` on the current event loop, from an empty cache unless it is `keeping_cache`.

        A deterministic sampler computes on the loop itself, so the order of events never depends on the clock.
        Otherwise it computes on a thread, and async tools go on meanwhile.
        """
        self._turns = {}
        self._arrived = asyncio.Event()
        with ExitStack() as closing:
            if not self._keeps_cache:
                self._clear()
                closing.callback(self._clear)  # last, when the thread has finished its pass
            thread = closing.enter_context(ThreadPoolExecutor(1, "etude-sampler"))
            driver = asyncio.create_task(self._drive(None if deterministic else thread))
            try:
                yield
            finally:
                driver.cancel()
                await asyncio.wait([driver])

    async def write(self, turn: TurnInProgress) -> None:
        """Add a turn to the batch, and return when it is done."""
        _write_forced([turn])
        if not turn.done:
            self._turns[turn] = asyncio.get_running_loop().create_future()
            self._arrived.set()
            await self._turns[turn]

    def _clear(self) -> None:
        self.decoder.clear()
        if self.speculator:
            self.speculator.clear()

    async def _drive(self, thread: ThreadPoolExecutor | None) -> None:
        while True:
            await self._arrived.wait()
            for _ in range(3):  # an episode whose turn just ended runs its tool, and joins the next pass
                await asyncio.sleep(0)
            self._turns = {turn: future for turn, future in self._turns.items() if not future.done()}
            turns = sorted(self._turns, key=lambda turn: turn.episode)
            if not turns:
                self._arrived.clear()
                continue
            failure = None
            try:
                if thread is None:
                    self._advance(turns)
                else:
                    await asyncio.wrap_future(thread.submit(self._advance, turns))
            except Exception as error:
                self._clear()  # the failed pass left nodes with no keys
                failure = error
            for turn in turns:
                future = self._turns[turn]
                if future.done():  # its episode was cancelled meanwhile
                    continue
                if failure:
                    future.set_exception(failure)
                elif turn.done:
                    future.set_result(None)
                elif turn.on_progress:
                    turn.on_progress()

    @torch.inference_mode()
    def _advance(self, turns: list[TurnInProgress]) -> None:
        if self.speculator:
            self.speculator.draft({turn.cursor: turn.max_tokens - len(turn.logprobs) - 1 for turn in turns})
        rows, logits = self.decoder.advance([turn.cursor for turn in turns])
        starts = {turn: len(turn.cursor.tokens) for turn in turns if turn.cursor in rows}
        drawing = {turn: rows[turn.cursor][0] for turn in starts}
        reused = any(turn.cursor.draft for turn in starts)
        while drawing:
            _draw(drawing, logits, reused)
            # A turn that has written just what its draft guessed has its next logits already.
            accepted = {}
            for turn in drawing:
                written = turn.cursor.tokens[starts[turn] :]
                own_rows = rows[turn.cursor]
                if not turn.done and len(written) < len(own_rows) and written == turn.cursor.draft[: len(written)]:
                    accepted[turn] = own_rows[len(written)]
            drawing = accepted
        if self.speculator:
            for turn, start in starts.items():
                self.speculator.observe(turn.cursor, turn.cursor.tokens[start:])
                if turn.done:
                    self.speculator.remember(with_lead_in(turn.cursor.tokens, len(turn.logprobs)))


def with_lead_in(tokens: list[int], written: int) -> list[int]:
    """The turn at the end of `tokens`, as it is kept for lookups."""
    return tokens[-written - _LEAD_IN :]


class _DistributionKey(NamedTuple):
    """Turns at the same node, under the same temperature and mask, share one distribution."""

    row: int
    temperature: float
    top_p: float
    mask: bytes | None


def _draw(rows: dict[TurnInProgress, int], logits: Tensor, reused: bool) -> None:
    """Write each turn's next token from its row of `logits`, which are spoilt unless they will be `reused`."""
    keys = []
    for turn, row in rows.items():
        mask = None if turn.cursor.mask is None else turn.cursor.mask.tobytes()
        keys.append(_DistributionKey(row, turn.temperature, turn.top_p, mask))
    distinct = dict(zip(keys, rows, strict=True))
    order = [key.row for key in distinct]
    if reused or order != list(range(len(logits))):
        logits = logits[order]
    temperatures = [turn.temperature for turn in distinct.values()]
    masks = [turn.cursor.mask for turn in distinct.values()]
    scored = adjust_logits(logits, temperatures, masks)
    for row, turn in enumerate(distinct.values()):
        if turn.top_p < 1 and turn.temperature:
            keep_nucleus(scored[row], turn.top_p)
    distribution = Distribution(scored) if scored.is_cpu else DeviceDistribution(scored)
    place = {key: row for row, key in enumerate(distinct)}
    uniforms = [turn.stream.random() if turn.temperature else None for turn in rows]
    drawn = distribution.draw_all([place[key] for key in keys], uniforms)
    for turn, key, (token, logprob) in zip(rows, keys, drawn, strict=True):
        if turn.alternatives:
            turn.likeliest[len(turn.logprobs)] = distribution.likeliest(place[key], turn.alternatives)
        turn.write(token, logprob)
    _write_forced(rows)
