"""Keeps what the frozen weights gave for each sampled node, so that the learner need not multiply by them again.

An on-policy update goes forward over the nodes that the sampler has just computed, with the same adapter. On the way
this cache stands in for the frozen matmuls, which are nearly all of the arithmetic. The adapter, the attention and the
output layer are computed anew, and the backward pass is the usual one. An entry is read only under the version of the
adapter that wrote it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from etude.engine.kv_cache import ROOT
from etude.models.layers.attention import Indices
from etude.models.layers.linear import FusedLinear, hooked
from etude.models.matmul import Kernel

ABSENT = -2
"""In place of the row of a node that isn't in the cache."""


class ActivationCache:
    """Caches the frozen matmuls of `layers`. It holds nothing until it is resized, and once full it takes no more."""

    def __init__(self, layers: Sequence[FusedLinear]) -> None:
        self.capacity = 0
        """The most nodes that it holds."""
        self.length = 0
        self._layers = layers
        self._version: object = None
        self._tables: dict[FusedLinear, Tensor] = {}
        self._children: dict[tuple[int, int], int] = {}
        """A node's row, by its parent's row and its token."""

    def resize(self, capacity: int) -> None:
        """Empty the cache, and let it hold `capacity` nodes."""
        self.capacity = capacity
        self._tables = {}
        self.clear()

    def clear(self) -> None:
        """Forget every node. The memory is kept for the next ones."""
        self._version = None
        self._children = {}
        self.length = 0

    def reserve_rows(self, count: int, version: object) -> Indices:
        """Rows for the next `count` nodes, which this `version` of the adapter computes."""
        if version is not self._version:
            self.clear()
            self._version = version
        rows = np.arange(self.length, self.length + count)
        return np.where(rows < self.capacity, rows, ABSENT)

    def find(self, tokens: Sequence[int], version: object) -> Indices:
        """The row of each node along `tokens`."""
        rows = np.full(len(tokens), ABSENT)
        if version is not self._version:
            return rows
        row = ROOT
        for index, token in enumerate(tokens):
            row = self._children.get((row, token), ABSENT)
            if row == ABSENT:
                break
            rows[index] = row
        return rows

    @contextmanager
    def recording(self, rows: Indices, edges: Sequence[tuple[int, int]]) -> Iterator[None]:
        """Wrap a pass for whose nodes `rows` were reserved. An edge is the row of a node's parent, and its token."""
        start = self.length
        count = int((rows != ABSENT).sum())
        if not count:
            yield
            return
        recorded: list[FusedLinear] = []

        def record(layer: FusedLinear, kernel: Kernel, inputs: Tensor) -> Tensor:
            outputs = kernel(inputs)
            if len(inputs) == len(rows):
                if layer not in self._tables:
                    self._tables[layer] = outputs.new_empty((self.capacity, outputs.shape[1]))
                self._tables[layer][start : start + count] = outputs[:count]
                recorded.append(layer)
            return outputs

        with hooked(self._layers, record):
            yield
        if len(recorded) == len(set(recorded)) == len(self._layers):
            self._children.update(zip(edges, range(start, start + count), strict=False))
            self.length += count
        else:  # a layer is used twice, or an expert sees only some nodes, so this model cannot use the cache
            self.resize(0)

    @contextmanager
    def replaying(self, rows: Indices, device: torch.device) -> Iterator[None]:
        """Wrap a pass whose nodes were found at `rows`. Those that are `ABSENT` are computed."""
        if (rows == ABSENT).all():
            yield
            return
        known = torch.from_numpy(rows.clip(min=0)).to(device)
        missing = torch.from_numpy(np.flatnonzero(rows == ABSENT)).to(device)

        def replay(layer: FusedLinear, kernel: Kernel, inputs: Tensor) -> Tensor:
            outputs = self._tables[layer].index_select(0, known)
            return outputs.index_copy_(0, missing, kernel(inputs[missing])) if len(missing) else outputs

        with hooked(self._layers, replay):
            yield
