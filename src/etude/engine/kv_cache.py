"""The sampler's token tree: one slot of keys and values for each distinct prefix, within a fixed memory budget.

A node is marked whenever a path through it is used, so it is never older than its children. Evicting the oldest
nodes therefore removes whole subtrees, and never a node in use.
"""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from etude.models.allocator import return_freed_memory
from etude.models.layers.attention import Indices

ROOT = -1
_FREE = -1


class KVCache:
    """Holds up to `capacity` nodes. A node's slot indexes its keys and values in `tables`, and its row of `states`."""

    def __init__(self, capacity: int, like: Tensor, kv_shapes: Mapping[int, tuple[int, ...]]) -> None:
        """`like` gives the width, device and type of a hidden state."""
        self.capacity = capacity
        self._shapes = kv_shapes
        self.states = like.new_empty((capacity, like.shape[-1]))
        """Each node's last hidden state."""
        self.evictions = 0
        """Rises whenever slots change hands. A path found before that must be looked up again."""
        self.clear()

    def clear(self) -> None:
        """Forget every node. It also frees the tables, so that the learner can use their memory."""
        self.tables: dict[int, Tensor] = {}
        self.children: dict[tuple[int, int], int] = {}
        self.edges: list[tuple[int, int]] = [(ROOT, 0)] * self.capacity
        self._used = np.full(self.capacity, _FREE, np.int64)
        self._free = list(range(self.capacity - 1, -1, -1))
        self._clock = 0
        self._pinned = 0
        self._grown = 0
        self.evictions += 1

    def begin_pass(self) -> None:
        """Unpin everything."""
        self._clock += 1
        self._pinned = 0

    def find(self, path: list[int], tokens: list[int]) -> None:
        """Lengthen `path` by the nodes that already exist along `tokens`."""
        while len(path) < len(tokens):
            child = self.children.get((path[-1] if path else ROOT, tokens[len(path)]))
            if child is None:
                return
            path.append(child)

    def pin(self, path: Indices, room: int, spare: int = 0) -> bool:
        """Keep `path` through this pass and free `room` slots, or return False if that leaves less than `spare`."""
        unpinned = int((self._used[path] != self._clock).sum())
        if self._pinned + unpinned + room + spare > self.capacity:
            return False
        self._used[path] = self._clock
        self._pinned += unpinned
        if len(self._free) < room:
            self._evict(max(room - len(self._free), self.capacity // 8))
        return True

    def grow(self, path: list[int], tokens: list[int]) -> None:
        """Lengthen a pinned path by a new node for each token."""
        for token in tokens:
            slot = self._free.pop()
            self.edges[slot] = (path[-1] if path else ROOT, token)
            self.children[self.edges[slot]] = slot
            self._used[slot] = self._clock
            path.append(slot)
        self._pinned += len(tokens)
        # The allocator keeps what the learner freed. Once the cache is a quarter full, that would add to the peak.
        if self._grown <= self.capacity // 4 < self._grown + len(tokens) and self.states.is_cpu:
            return_freed_memory()
        self._grown += len(tokens)

    def write(self, slots: Tensor, layer: int, new: Tensor) -> Tensor:
        """Store one layer's new keys and values in `slots`, and return that layer's whole table."""
        if not self.tables:  # in one block, which goes back to the system whole and leaves no holes in the heap
            sizes = [self.capacity * math.prod(shape) for shape in self._shapes.values()]
            parts = zip(self._shapes.items(), new.new_empty(sum(sizes)).split_with_sizes(sizes), strict=True)
            self.tables = {number: part.view(self.capacity, *shape) for (number, shape), part in parts}
        return self.tables[layer].index_copy_(0, slots, new)

    def _evict(self, count: int) -> None:
        idle = (self._used != _FREE) & (self._used != self._clock)
        times = np.sort(self._used[idle])
        newest_evicted = times[min(count, len(times)) - 1]
        for slot in np.flatnonzero(idle & (self._used <= newest_evicted)).tolist():
            del self.children[self.edges[slot]]
            self._used[slot] = _FREE
            self._free.append(slot)
        self.evictions += 1


def slot_bytes(kv_shapes: Mapping[int, tuple[int, ...]], width: int, dtype: torch.dtype) -> int:
    """The memory that one node takes."""
    return (sum(map(math.prod, kv_shapes.values())) + width) * dtype.itemsize
