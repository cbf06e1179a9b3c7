"""Guesses at the next token: from text that was seen before, or from a smaller model. A guess may be anything."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from etude.engine.decoders import Cursor, TreeDecoder
from etude.models.layers.attention import Indices

_LONGEST_MATCH = 12


@dataclass(frozen=True)
class Guess:
    """Guesses of one `kind` are right about equally often. `prior` stands in until that has been seen."""

    token: int
    kind: tuple[str | int, ...]
    prior: float


def look_up(text: Indices, ending: Sequence[int], source: str) -> Guess | None:
    """What most often follows, in `text`, the longest end of `ending` that occurs there. Negative ids are breaks."""
    places = np.flatnonzero(text[:-1] == ending[-1])
    places = places[text[places + 1] >= 0]
    if not len(places):
        return None
    length = 1
    while length < min(_LONGEST_MATCH, len(ending)):
        longer = places[(places >= length) & (text[places - np.minimum(length, places)] == ending[-1 - length])]
        if not len(longer):
            break
        places, length = longer, length + 1
    tokens, votes = np.unique(text[places + 1], return_counts=True)
    agreement = float(votes.max()) / (len(places) + 0.3)
    kind = (source, length.bit_length(), int(agreement * 5))
    return Guess(int(tokens[votes.argmax()]), kind, agreement * length / (length + 1))


class DraftModel:
    """A smaller model with the same tokenizer. `cost` is the time of its pass, as a share of the main model's."""

    def __init__(self, decoder: TreeDecoder, vocabulary: int, cost: float) -> None:
        self.decoder, self.cost = decoder, cost
        self._vocabulary = vocabulary

    def guess(self, sequences: Sequence[list[int]]) -> list[Guess]:
        cursors = [Cursor(sequence) for sequence in sequences]
        guesses: dict[Cursor, Guess] = {}
        while waiting := [cursor for cursor in cursors if cursor not in guesses]:
            rows, logits = self.decoder.advance(waiting)
            for cursor, (row,) in rows.items():
                chance, token = logits[row, : self._vocabulary].float().softmax(-1).max(-1)
                guesses[cursor] = Guess(int(token), ("model", int(chance * 4)), float(chance))
        return [guesses[cursor] for cursor in cursors]
