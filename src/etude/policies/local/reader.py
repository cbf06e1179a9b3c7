"""Asks a frozen model how likely each next token is. Nothing is sampled, and a shared start is computed once."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from etude.policies.local.decoders import Cursor, Decoder, PlainDecoder, TreeDecoder
from etude.policies.local.model import Model

_AT_ONCE = 32


class Reader:
    def __init__(self, model: Model, cache_mb: int) -> None:
        self._decoder: Decoder = TreeDecoder(model, cache_mb) if model.uses_tree else PlainDecoder(model)

    @property
    def computed(self) -> int:
        """How many tokens have gone through the model."""
        return self._decoder.computed

    @torch.no_grad()
    def read(self, prompts: Sequence[list[int]]) -> Iterator[tuple[int, Tensor]]:
        """In any order: each prompt's number, and the log-probs of the token after it."""
        waiting = {Cursor(prompt): number for number, prompt in enumerate(prompts)}
        while waiting:
            rows, logits = self._decoder.advance(list(waiting)[:_AT_ONCE])
            for cursor, (row,) in rows.items():
                yield waiting.pop(cursor), logits[row].float().log_softmax(-1)
