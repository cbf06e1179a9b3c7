"""Next-token logits on the model's own attention and cache, for a model that cannot use the token tree."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from etude.engine.decoders import Cursor
from etude.models.model import Model
from etude.models.parity import changes_with_length

_MOST_SEQUENCES = 16


class PlainDecoder:
    """Writes up to 16 sequences at once, each with a cache of its own, and keeps 16 more caches for later turns.

    Sequences that need one more token are computed as one batch, if their caches hold plain keys and values.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.computed = 0
        self._is_steady = not changes_with_length(model.config, model.context)
        """Whether a token's keys are the same in a longer sequence, and so beside one or in a later turn."""
        self._running: list[Cursor] = []
        self._ended: deque[Cursor] = deque(maxlen=_MOST_SEQUENCES)

    def clear(self) -> None:
        self._running = []
        self._ended.clear()
        self.model.drop_fused_lora()

    def advance(self, cursors: Sequence[Cursor]) -> tuple[dict[Cursor, list[int]], Tensor]:
        self._ended.extend(cursor for cursor in self._running if cursor not in cursors)
        self._running = list(cursors[:_MOST_SEQUENCES])
        for cursor in self._running:
            if cursor.cache is None and self._is_steady:
                self._take_earlier_turns_cache(cursor)
        batch = [cursor for cursor in self._running if self._can_batch(cursor)]
        alone = [cursor for cursor in self._running if cursor not in batch]
        with self.model.plain() as network:
            logits = [self._read_rest(network, cursor) for cursor in alone]
            if batch:
                logits.append(self._read_one_each(network, batch))
        return {cursor: [row] for row, cursor in enumerate(alone + batch)}, torch.cat(logits)

    def _take_earlier_turns_cache(self, cursor: Cursor) -> None:
        def leads_here(ended: Cursor) -> bool:
            return ended.read < len(cursor.tokens) and cursor.tokens[: ended.read] == ended.tokens[: ended.read]

        if earlier := max(filter(leads_here, self._ended), key=lambda ended: ended.read, default=None):
            self._ended.remove(earlier)
            cursor.cache = earlier.cache
            cursor.read = earlier.read

    def _can_batch(self, cursor: Cursor) -> bool:
        if not self._is_steady or type(cursor.cache) is not transformers.DynamicCache:
            return False
        is_plain = all(type(layer) is transformers.DynamicLayer for layer in cursor.cache.layers)
        return is_plain and cursor.read == len(cursor.tokens) - 1

    def _read_rest(self, network: Any, cursor: Cursor) -> Tensor:
        ids = torch.tensor([cursor.tokens[cursor.read :]], device=self.model.device)
        output = network(input_ids=ids, cache=cursor.cache, use_cache=True, logits_to_keep=1)
        cursor.cache = output.get("cache")
        cursor.read = 0 if cursor.cache is None else len(cursor.tokens)
        self.computed += ids.shape[1]
        logits: Tensor = output.logits[0, -1:]
        return logits

    def _read_one_each(self, network: Any, cursors: list[Cursor]) -> Tensor:
        """The caches are padded on the left to one length, as `transformers` pads a batch of prompts."""
        device = self.model.device
        longest = max(cursor.read for cursor in cursors)
        pads = [longest - cursor.read for cursor in cursors]

        def padded(tensors: list[Tensor]) -> Tensor:
            return torch.cat([nn.functional.pad(own, (0, 0, pad, 0)) for own, pad in zip(tensors, pads, strict=True)])

        joined = transformers.DynamicCache()
        for number, layers in enumerate(zip(*(cursor.cache.layers for cursor in cursors), strict=True)):
            joined.update(padded([layer.keys for layer in layers]), padded([layer.values for layer in layers]), number)
        output = network(
            input_ids=torch.tensor([cursor.tokens[-1:] for cursor in cursors], device=device),
            position_ids=torch.tensor([[cursor.read] for cursor in cursors], device=device),
            attention_mask=torch.tensor([[0] * pad + [1] * (longest + 1 - pad) for pad in pads], device=device),
            cache=joined,
            use_cache=True,
        )
        for row, cursor in enumerate(cursors):
            cursor.read += 1
            for number, layer in enumerate(output.cache.layers):
                cursor.cache.update(layer.keys[row : row + 1, :, -1:], layer.values[row : row + 1, :, -1:], number)
        self.computed += len(cursors)
        logits: Tensor = output.logits[:, -1]
        return logits
