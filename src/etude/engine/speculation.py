"""Speculative decoding: decides which guessed tokens are added to a pass.

A draft only computes nodes ahead of time. Every token is still drawn from the model's own distribution, with the
number that it would have had anyway, and a draft's node is used only if the drawn tokens lead there. So speculation
changes the time, and never a sample. Its choices rest on counts, never on the clock.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache

import numpy as np
import torch

from etude.engine.decoders import Cursor
from etude.engine.drafts import DraftModel, Guess, look_up

_LONGEST_DRAFT = 16
_HISTORY_TOKENS = 2**15
_BREAK = -1
_ANY_MODEL_GUESS = Guess(0, ("model",), 0.6)
_RETRY_EVERY = 32
# How many more rows double the time of a decoding pass. The figure for accelerators is an estimate.
_FREE_ROWS_CPU = 8
_FREE_ROWS_ACCELERATOR = 64

EarlierTurns = Callable[[], Iterable[Sequence[int]]]
"""Gives the ids of turns that were written before this process began."""


class Speculator:
    """Drafts tokens, and learns how often each kind of guess is right. `free_rows` more rows double a pass's time."""

    def __init__(self, free_rows: int, earlier_turns: EarlierTurns, draft_model: DraftModel | None = None) -> None:
        self.earlier_turns = earlier_turns
        self.draft_model = draft_model
        self.drafted = 0
        self.accepted = 0
        self._free_rows = free_rows
        self._earlier = cache(lambda: [token for turn in earlier_turns() for token in (*turn, _BREAK)])
        self.clear()

    @classmethod
    def for_device(
        cls, device: torch.device, earlier_turns: EarlierTurns = list, draft_model: DraftModel | None = None
    ) -> "Speculator":
        """One that knows what an extra row costs on `device`."""
        return cls(_FREE_ROWS_CPU if device.type == "cpu" else _FREE_ROWS_ACCELERATOR, earlier_turns, draft_model)

    def clear(self) -> None:
        """Forget what was played, so that a batch of episodes doesn't depend on those before it."""
        self._history: np.ndarray | None = None
        self._unjoined: list[int] = []
        self._tries = Counter[Hashable]()
        self._hits = Counter[Hashable]()
        self._guesses: dict[Cursor, list[list[Guess]]] = {}
        self._passes = 0
        if self.draft_model:
            self.draft_model.decoder.clear()

    def remember(self, turn: Sequence[int]) -> None:
        """Keep a finished turn, to look guesses up in."""
        self._unjoined += (*turn, _BREAK)
        del self._unjoined[:-_HISTORY_TOKENS]

    def draft(self, room: Mapping[Cursor, int]) -> None:
        """Give each cursor a draft of at most `room` tokens. In a full batch, no draft would save time."""
        self._guesses = {}
        self._passes += 1
        for cursor in room:
            cursor.draft = []
        if len(room) > 3 * self._free_rows:
            return
        # A token is drafted only when its chance of acceptance outweighs the cost of one more row in the batch.
        least = len(room) / (self._free_rows + len(room))
        own = {cursor: np.array(cursor.tokens) for cursor in room}
        chances = dict.fromkeys(room, 1.0)
        for length in range(_LONGEST_DRAFT):
            chances = {cursor: chance for cursor, chance in chances.items() if length < room[cursor]}
            found = {cursor: self._look_up(cursor, own[cursor]) for cursor in chances}
            self._ask_model(found, chances, least)
            for cursor, guesses in found.items():
                self._guesses.setdefault(cursor, []).append(guesses)
                best = max(guesses, key=self._rate, default=None)
                chance_so_far = chances.pop(cursor)
                if best is None:
                    continue
                chance = chance_so_far * self._rate(best)
                if chance >= least:
                    cursor.draft.append(best.token)
                    chances[cursor] = chance
            if not chances:
                return

    def observe(self, cursor: Cursor, written: Sequence[int]) -> None:
        """Learn from what a pass wrote. Guesses that weren't drafted count too, so that every rate stays current."""
        self.drafted += len(cursor.draft)
        for index, (guesses, token) in enumerate(zip(self._guesses.get(cursor, ()), written, strict=False)):
            for guess in guesses:
                kinds = [guess.kind, guess.kind[:1]]  # the second is for its source as a whole
                self._tries.update(kinds)
                if guess.token == token:
                    self._hits.update(kinds)
            if cursor.draft[index : index + 1] != [token]:
                return
            self.accepted += 1

    def _known(self) -> np.ndarray:
        if self._history is None:
            self._history = np.array(self._earlier()[-_HISTORY_TOKENS:], np.int64)
        if self._unjoined:
            self._history = np.append(self._history, self._unjoined)[-_HISTORY_TOKENS:]
            self._unjoined = []
        return self._history

    def _look_up(self, cursor: Cursor, own: np.ndarray) -> list[Guess]:
        ending = cursor.tokens[-_LONGEST_DRAFT:] + cursor.draft
        return list(filter(None, (look_up(own, ending, "own"), look_up(self._known(), ending, "history"))))

    def _ask_model(self, found: dict[Cursor, list[Guess]], chances: Mapping[Cursor, float], least: float) -> None:
        """Add the draft model's guess where its gain over the lookups outweighs its cost, and at times to test that."""
        if self.draft_model is None:
            return
        rate = self._rate(_ANY_MODEL_GUESS)
        retry = self._passes % _RETRY_EVERY == 0 and rate < _ANY_MODEL_GUESS.prior
        asking = []
        for cursor, guesses in found.items():
            without_model = max([least, *(chances[cursor] * self._rate(guess) for guess in guesses)])
            gain = chances[cursor] * rate - without_model
            if gain > self.draft_model.cost or (retry and not cursor.draft):
                asking.append(cursor)
        for cursor, guess in zip(asking, self.draft_model.guess([c.tokens + c.draft for c in asking]), strict=True):
            found[cursor].append(guess)

    def _rate(self, guess: Guess) -> float:
        """The chance that a guess is right. Its prior counts as four tries."""
        return (self._hits[guess.kind] + 4 * guess.prior) / (self._tries[guess.kind] + 4)
