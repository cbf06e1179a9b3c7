"""Asks a frozen model how likely given tokens are. Nothing is sampled, and a shared start is computed once."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from etude.engine.decoders import Cursor, Decoder, PlainDecoder, TreeDecoder
from etude.models.model import Model

_AT_ONCE = 32

Text = tuple[tuple[int, ...], tuple[int, ...]]
"""A start and a rest."""


class Reader:
    def __init__(self, model: Model, cache_mb: int) -> None:
        self._decoder: Decoder = TreeDecoder(model, cache_mb) if model.uses_tree else PlainDecoder(model)

    @property
    def computed(self) -> int:
        """How many tokens have gone through the model."""
        return self._decoder.computed

    @torch.no_grad()
    def read(self, texts: Sequence[Text]) -> Iterator[tuple[int, list[float], Tensor]]:
        """In any order: each text's number, the log-prob of each token of its rest, and those of the next token."""
        waiting = {Cursor(list(start), draft=list(rest)): number for number, (start, rest) in enumerate(texts)}
        found: dict[Cursor, list[float]] = {cursor: [] for cursor in waiting}
        while waiting:
            rows, logits = self._decoder.advance(list(waiting)[:_AT_ONCE])
            for cursor, own in rows.items():
                logprobs, passed = logits[own].float().log_softmax(-1), cursor.draft[: len(own)]
                found[cursor] += logprobs[range(len(passed)), passed].tolist()
                cursor.tokens, cursor.draft = cursor.tokens + passed, cursor.draft[len(own) :]
                if len(passed) < len(own):
                    yield waiting.pop(cursor), found.pop(cursor), logprobs[-1]
