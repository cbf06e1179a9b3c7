"""Two ways to the next-token logits of growing sequences. They agree within float tolerance."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from etude.engine.activation_cache import ABSENT
from etude.engine.kv_cache import ROOT, Store, slot_bytes
from etude.models.layers.attention import Branch, Indices
from etude.models.model import Model

_PASS_TOKENS = 1024


@dataclass(eq=False)
class Cursor:
    """A growing sequence, and how far a decoder has read it."""

    tokens: list[int]
    trainable: bool = False
    """Whether the learner may come for these nodes."""
    draft: list[int] = field(default_factory=list)
    """Tokens that may come next, to be computed ahead."""
    path: list[int] = field(default_factory=list)
    evictions: int = -1
    cache: Any = None
    read: int = 0


class Decoder(Protocol):
    computed: int
    """How many tokens have gone through the model."""

    def advance(self, cursors: Sequence[Cursor]) -> tuple[dict[Cursor, list[int]], Tensor]:
        """Do one pass, in which the first cursor makes progress.

        Returns logits, and their rows for each cursor that is read to its end: at that end, then along its draft.
        """

    def clear(self) -> None:
        """Forget all that was computed."""


class TreeDecoder:
    """Feeds only nodes that no sequence has fed before.

    When the store is full, the last cursors wait, and may lose their nodes. A cursor joins only while a quarter of the
    store is spare. Otherwise it would be computed, pushed out as the others grow, and computed again.
    """

    def __init__(self, model: Model, cache_mb: int) -> None:
        self.model = model
        self.computed = 0
        self._running: set[Cursor] = set()
        width = model.head.in_features
        capacity = max(cache_mb * 2**20 // slot_bytes(model.kv_shapes, width, model.dtype), model.context)
        self.store = Store(min(capacity, 2**18), model.head.weight[0], model.kv_shapes)
        self._taped = np.full(self.store.capacity, ABSENT)
        """By slot, the node's row on the tape."""

    def clear(self) -> None:
        self.store.clear()
        self._running.clear()
        self.model.forget()

    def advance(self, cursors: Sequence[Cursor]) -> tuple[dict[Cursor, list[int]], Tensor]:
        store = self.store
        store.begin_pass()
        fed: list[tuple[list[int], list[int]]] = []
        ready = []
        budget, ran, self._running = _PASS_TOKENS, self._running, set()
        for cursor in cursors:
            if cursor.evictions != store.evictions:
                cursor.path = []
            tokens = cursor.tokens + cursor.draft if cursor.draft else cursor.tokens
            store.find(cursor.path, tokens)
            new = tokens[len(cursor.path) : len(cursor.path) + budget]
            cursor.evictions = store.evictions
            spare = 0 if cursor in ran or cursor is cursors[0] else store.capacity // 4
            if not store.pin(np.array(cursor.path, np.int64), len(new), spare):
                break
            self._running.add(cursor)
            if new:
                store.grow(cursor.path, new)
                fed.append((cursor.path, new))
                budget -= len(new)
            if len(cursor.path) >= len(cursor.tokens):
                ready.append(cursor)
        if fed:
            self._feed(fed, any(cursor.trainable for cursor in cursors))
        rows: dict[int, int] = {}
        found = {c: [rows.setdefault(node, len(rows)) for node in c.path[len(c.tokens) - 1 :]] for c in ready}
        for cursor in cursors:
            del cursor.path[len(cursor.tokens) :]
        return found, self.model.head(store.states[list(rows)]) if rows else torch.empty(0)

    def _feed(self, fed: list[tuple[list[int], list[int]]], trainable: bool) -> None:
        fed.sort()  # paths that share a prefix become neighbours
        tokens = [token for _, new in fed for token in new]
        branches = [Branch(np.array(path), len(new)) for path, new in fed]
        slots = np.concatenate([branch.path[-branch.new :] for branch in branches])
        places = torch.from_numpy(slots).to(self.model.device)
        self._taped[slots] = ABSENT
        with self._recording(slots) if trainable else nullcontext():
            states = self.model.tree_states(tokens, branches, partial(self.store.write, places))
        self.store.states.index_copy_(0, places, states)
        self.computed += len(tokens)

    def _recording(self, slots: Indices) -> AbstractContextManager[None]:
        tape, taped = self.model.tape, self._taped
        rows = taped[slots] = tape.allot(len(slots), self.model.adapter.version)
        edges = (self.store.edges[slot] for slot in slots)
        return tape.recording(rows, [(ROOT if up == ROOT else int(taped[up]), token) for up, token in edges])


class PlainDecoder:
    """One sequence at a time, on the model's own attention and cache."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.computed = 0

    def clear(self) -> None:
        self.model.forget()

    def advance(self, cursors: Sequence[Cursor]) -> tuple[dict[Cursor, list[int]], Tensor]:
        cursor = cursors[0]
        ids = torch.tensor([cursor.tokens[cursor.read :]], device=self.model.device)
        with self.model.plain() as network:
            output = network(input_ids=ids, cache=cursor.cache, use_cache=True, logits_to_keep=1)
        cursor.cache = output.get("cache")
        cursor.read = 0 if cursor.cache is None else len(cursor.tokens)
        self.computed += ids.shape[1]
        return {cursor: [0]}, output.logits[0, -1:]
