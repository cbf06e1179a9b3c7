"""Decides which guessed tokens ride along in a pass.

A draft only computes nodes ahead of time. Every token is still drawn from the model's own distribution, with the
number that it would have had anyway, and a draft's node is used only if the drawn tokens lead there. So speculation
changes the time, and never a sample. Its choices rest on counts, never on the clock.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache

import numpy as np

from etude.engine.decoders import Cursor
from etude.engine.drafts import DraftModel, Guess, look_up

_LONGEST_DRAFT = 16
_HISTORY_TOKENS = 2**15
_BREAK = -1
_ANY_MODEL_GUESS = Guess(0, ("model",), 0.6)
_RETRY_EVERY = 32


class Speculator:
    """`free_rows` is how many more rows double the time of a pass. `earlier` gives turns from before this process."""

    def __init__(
        self, free_rows: int, earlier: Callable[[], Iterable[Sequence[int]]], model: DraftModel | None = None
    ) -> None:
        self._free_rows, self._model = free_rows, model
        self._earlier = cache(lambda: [token for turn in earlier() for token in (*turn, _BREAK)])
        self.drafted = self.accepted = 0
        self.clear()

    def clear(self) -> None:
        """Forget what was played, so that a batch of episodes doesn't depend on those before it."""
        self._history: np.ndarray | None = None
        self._unjoined: list[int] = []
        self._tries, self._hits = Counter[Hashable](), Counter[Hashable]()
        self._guesses: dict[Cursor, list[list[Guess]]] = {}
        self._passes = 0
        if self._model:
            self._model.decoder.clear()

    def remember(self, turn: Sequence[int]) -> None:
        self._unjoined += (*turn, _BREAK)
        del self._unjoined[:-_HISTORY_TOKENS]

    def draft(self, room: Mapping[Cursor, int]) -> None:
        """Give each cursor the draft that pays, of at most `room` tokens. In a full batch that is none."""
        self._guesses, self._passes = {}, self._passes + 1
        for cursor in room:
            cursor.draft = []
        if len(room) > 3 * self._free_rows:
            return
        # A right guess saves its share of a pass's fixed time, and a wrong one wastes a row.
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
                if best and (chance := chances.pop(cursor) * self._rate(best)) >= least:
                    cursor.draft.append(best.token)
                    chances[cursor] = chance
                else:
                    chances.pop(cursor, None)
            if not chances:
                return

    def observe(self, cursor: Cursor, written: Sequence[int]) -> None:
        """Learn from what a pass wrote. Guesses that weren't drafted count too, so a kind can earn its way back."""
        self.drafted += len(cursor.draft)
        for index, (guesses, token) in enumerate(zip(self._guesses.get(cursor, ()), written, strict=False)):
            for guess in guesses:
                kinds = [guess.kind, guess.kind[:1]]  # the second is for its source as a whole
                self._tries.update(kinds)
                self._hits.update(kinds if guess.token == token else ())
            if cursor.draft[index : index + 1] != [token]:
                return
            self.accepted += 1

    def _known(self) -> np.ndarray:
        if self._history is None:
            self._history = np.array(self._earlier()[-_HISTORY_TOKENS:], np.int64)
        if self._unjoined:
            self._history, self._unjoined = np.append(self._history, self._unjoined)[-_HISTORY_TOKENS:], []
        return self._history

    def _look_up(self, cursor: Cursor, own: np.ndarray) -> list[Guess]:
        ending = cursor.tokens[-_LONGEST_DRAFT:] + cursor.draft
        return list(filter(None, (look_up(own, ending, "own"), look_up(self._known(), ending, "history"))))

    def _ask_model(self, found: dict[Cursor, list[Guess]], chances: Mapping[Cursor, float], least: float) -> None:
        """Only where its expected gain over the lookups repays its pass, and now and then to test that anew."""
        if self._model is None:
            return
        rate, retry = self._rate(_ANY_MODEL_GUESS), self._passes % _RETRY_EVERY == 0
        asking = [
            cursor
            for cursor, guesses in found.items()
            if chances[cursor] * rate - max([least, *(chances[cursor] * self._rate(guess) for guess in guesses)])
            > self._model.cost
            or (retry and not cursor.draft and rate < _ANY_MODEL_GUESS.prior)
        ]
        for cursor, guess in zip(asking, self._model.guess([c.tokens + c.draft for c in asking]), strict=True):
            found[cursor].append(guess)

    def _rate(self, guess: Guess) -> float:
        return (self._hits[guess.kind] + 4 * guess.prior) / (self._tries[guess.kind] + 4)
