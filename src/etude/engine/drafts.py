"""Guesses at the next token: from text that was seen before, or from a smaller model. A guess may be anything."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from etude.core.errors import EtudeError
from etude.core.settings import Settings
from etude.engine.decoders import Cursor, TreeDecoder
from etude.models.layers.attention import Indices
from etude.models.model import Model
from etude.models.source import Source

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
        before = text[places - np.minimum(length, places)]
        longer = places[(places >= length) & (before == ending[-1 - length])]
        if not len(longer):
            break
        places = longer
        length += 1
    tokens, votes = np.unique(text[places + 1], return_counts=True)
    agreement = float(votes.max()) / (len(places) + 0.3)
    kind = (source, length.bit_length(), int(agreement * 5))
    return Guess(int(tokens[votes.argmax()]), kind, agreement * length / (length + 1))


class DraftModel:
    """A smaller model with the same tokenizer. `cost` is the time of its pass, as a share of the main model's."""

    def __init__(self, decoder: TreeDecoder, vocabulary: int, cost: float) -> None:
        self.decoder = decoder
        self.cost = cost
        self._vocabulary = vocabulary

    @classmethod
    def load(cls, name: str, main: Model, settings: Settings) -> "DraftModel":
        """Load the model `name`, to guess for `main`."""
        small = Model(Source.find(name), settings.but(engine="tree", lora_targets=()))
        if small.tokenizer.get_vocab() != main.tokenizer.get_vocab() or small.context < main.context:
            raise EtudeError(
                f"The draft_model {name} needs the tokenizer of {main.source.base}, and as long a context."
            )
        # A small model's pass is slower than its size suggests, since more of it is overhead.
        cost = 2 * small.size / main.size
        return cls(TreeDecoder(small, settings.cache_mb), main.vocabulary, cost)

    def guess(self, sequences: Sequence[list[int]]) -> list[Guess]:
        """The likeliest next token of each sequence."""
        cursors = [Cursor(sequence) for sequence in sequences]
        guesses: dict[Cursor, Guess] = {}
        while waiting := [cursor for cursor in cursors if cursor not in guesses]:
            rows, logits = self.decoder.advance(waiting)
            for cursor, (row,) in rows.items():
                chance, token = logits[row, : self._vocabulary].float().softmax(-1).max(-1)
                guesses[cursor] = Guess(int(token), ("model", int(chance * 4)), float(chance))
        return [guesses[cursor] for cursor in cursors]
