"""The next-token logits of growing sequences, on the token tree. They are the plain ones within float tolerance."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from etude.engine.activation_cache import ABSENT, ActivationCache
from etude.engine.distribution import few_allowed
from etude.engine.kv_cache import ROOT, KVCache, slot_bytes
from etude.engine.state_cache import StateCache
from etude.models.layers.attention import Branch, Indices
from etude.models.model import Model
from etude.rendering.grammar import Mask

_PASS_TOKENS = 1024


@dataclass(eq=False)
class Cursor:
    """A growing sequence, and how far a decoder has read it."""

    tokens: list[int]
    trainable: bool = False
    """Whether the learner may score these nodes, so that their activations are worth keeping."""
    draft: list[int] = field(default_factory=list)
    """Tokens that may come next, to be computed ahead."""
    mask: Mask | None = None
    """The tokens that may come next. No other token's logit is needed."""
    path: list[int] = field(default_factory=list)
    """The slots of its nodes in the KV cache. It holds while the cache's count of `evictions` is the same."""
    evictions: int = -1
    cache: Any = None
    """For the plain decoder: the model's own cache, which has `read` tokens."""
    read: int = 0


class Decoder(Protocol):
    """Computes next-token logits for the sampler."""

    computed: int
    """How many tokens have gone through the model."""

    def advance(self, cursors: Sequence[Cursor]) -> tuple[dict[Cursor, list[int]], Tensor]:
        """Do one pass, in which the first cursor makes progress.

        Returns logits, and their rows for each cursor that is read to its end: at that end, then along its draft.
        """

    def clear(self) -> None:
        """Forget all that was computed."""


class _Growth(NamedTuple):
    """A path through the KV cache, and the tokens of its last nodes, which are still to be computed."""

    path: list[int]
    new: list[int]


class TreeDecoder:
    """Feeds only nodes that no sequence has fed before.

    When the KV cache is full, the last cursors wait, and may lose their nodes. A cursor joins only while a quarter of
    the cache is spare. Otherwise it would be computed, pushed out as the others grow, and computed again.
    """

    def __init__(self, model: Model, cache_mb: int, activations: ActivationCache | None = None) -> None:
        self.model = model
        self.computed = 0
        self._activations = activations
        self._running: set[Cursor] = set()
        width = model.head.in_features
        capacity = max(cache_mb * 2**20 // slot_bytes(model.kv_shapes, width, model.dtype), model.context)
        self.kv_cache = KVCache(min(capacity, 2**18), model.head.weight[0], model.kv_shapes)
        self._activation_rows = np.full(self.kv_cache.capacity, ABSENT)
        """By slot, the node's row in the activation cache."""
        self._recurrent_states = StateCache(cache_mb * 2**20)

    def clear(self) -> None:
        self.kv_cache.clear()
        self._recurrent_states.clear()
        self._running.clear()
        self.model.drop_fused_lora()

    def advance(self, cursors: Sequence[Cursor]) -> tuple[dict[Cursor, list[int]], Tensor]:
        cache = self.kv_cache
        cache.begin_pass()
        fed: list[_Growth] = []
        ready = []
        budget = _PASS_TOKENS
        ran = self._running
        self._running = set()
        for cursor in cursors:
            if cursor.evictions != cache.evictions:
                cursor.path = []
            tokens = cursor.tokens + cursor.draft if cursor.draft else cursor.tokens
            cache.find(cursor.path, tokens)
            new = tokens[len(cursor.path) : len(cursor.path) + budget]
            cursor.evictions = cache.evictions
            spare = 0 if cursor in ran or cursor is cursors[0] else cache.capacity // 4
            if not cache.pin(np.array(cursor.path, np.int64), len(new), spare):
                break
            self._running.add(cursor)
            if new:
                cache.grow(cursor.path, new)
                fed.append(_Growth(cursor.path, new))
                budget -= len(new)
            if len(cursor.path) >= len(cursor.tokens):
                ready.append(cursor)
        if fed:
            self._feed(fed, any(cursor.trainable for cursor in cursors))
        rows: dict[int, int] = {}
        found = {}
        for cursor in ready:
            nodes = cursor.path[len(cursor.tokens) - 1 :]
            found[cursor] = [rows.setdefault(node, len(rows)) for node in nodes]
        for cursor in cursors:
            del cursor.path[len(cursor.tokens) :]
        return found, self._logits(cache.states[list(rows)], ready) if rows else torch.empty(0)

    def _logits(self, states: Tensor, cursors: Sequence[Cursor]) -> Tensor:
        model = self.model
        masks = [None if cursor.draft else cursor.mask for cursor in cursors]
        tokens = few_allowed(masks, model.vocabulary) if model.has_head_rows else None
        if tokens is None:
            return model.logits(states)
        logits = states.new_full((len(states), model.vocabulary), -torch.inf)
        return logits.index_copy_(1, torch.from_numpy(tokens).to(model.device), model.logits(states, tokens))

    def _feed(self, fed: list[_Growth], trainable: bool) -> None:
        fed.sort()  # paths that share a prefix become neighbours
        tokens = [token for _, new in fed for token in new]
        branches = [Branch(np.array(path), len(new)) for path, new in fed]
        slots = np.concatenate([branch.path[-branch.new :] for branch in branches])
        places = torch.from_numpy(slots).to(self.model.device)
        self._activation_rows[slots] = ABSENT
        recurrent = self._recurrent_states.for_pass(slots.tolist()) if self.model.mixers else None
        with self._recording(slots) if trainable else nullcontext():
            states = self.model.tree_states(tokens, branches, partial(self.kv_cache.write, places), recurrent)
        if recurrent:
            self._recurrent_states.keep(recurrent)
        self.kv_cache.states.index_copy_(0, places, states)
        self.computed += len(tokens)

    def _recording(self, slots: Indices) -> AbstractContextManager[None]:
        if self._activations is None:
            return nullcontext()
        rows = self._activations.reserve_rows(len(slots), self.model.adapter.version)
        self._activation_rows[slots] = rows
        edges = []
        for slot in slots:
            parent, token = self.kv_cache.edges[slot]
            edges.append((ROOT if parent == ROOT else int(self._activation_rows[parent]), token))
        return self._activations.recording(rows, edges)
