"""Keeps what the frozen weights gave for each sampled node, so that the learner need not multiply by them again.

An on-policy update goes forward over the nodes that the sampler has just computed, with the same adapter. On the way
the tape stands in for the frozen products, which are nearly all of the arithmetic. The adapter, the attention and the
output layer are computed anew, and the backward pass is the usual one. A tape is read only under the version of the
adapter that wrote it.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from etude.engine.kv_cache import ROOT
from etude.models.layers.attention import Indices

ABSENT = -2
"""In place of the row of a node that isn't on the tape."""

Kernel = Callable[[Tensor], Tensor]


class ActivationCache:
    """Holds nothing until it is given a `capacity`, in nodes. When it is full, later nodes are left off."""

    def __init__(self) -> None:
        self.capacity = self.length = 0
        self.products = 0
        """How many products a pass goes through."""
        self._version: object = None
        self._tables: dict[Hashable, Tensor] = {}
        self._children: dict[tuple[int, int], int] = {}
        self._through: Callable[[Hashable, Kernel, Tensor], Tensor] | None = None

    def reserve(self, capacity: int) -> None:
        self.capacity, self._tables = capacity, {}
        self.rewind(None)

    def rewind(self, version: object) -> None:
        self._version, self._children, self.length = version, {}, 0

    def allot(self, count: int, version: object) -> Indices:
        """Rows for the next nodes."""
        if version is not self._version:
            self.rewind(version)
        rows = np.arange(self.length, self.length + count)
        return np.where(rows < self.capacity, rows, ABSENT)

    def find(self, tokens: Sequence[int], version: object) -> Indices:
        """The row of each node along `tokens`."""
        rows, row = np.full(len(tokens), ABSENT), ROOT
        for index, token in enumerate(tokens if version is self._version else ()):
            if (row := self._children.get((row, token), ABSENT)) == ABSENT:
                break
            rows[index] = row
        return rows

    def multiply(self, product: Hashable, kernel: Kernel, rows: Tensor) -> Tensor:
        return self._through(product, kernel, rows) if self._through else kernel(rows)

    @contextmanager
    def recording(self, rows: Indices, edges: Sequence[tuple[int, int]]) -> Iterator[None]:
        """Around a pass whose nodes were allotted `rows`. An edge is the row of a node's parent, and its token."""
        start, count = self.length, int((rows != ABSENT).sum())
        seen: list[Hashable] = []

        def record(product: Hashable, kernel: Kernel, inputs: Tensor) -> Tensor:
            outputs = kernel(inputs)
            if len(inputs) == len(rows):
                if product not in self._tables:
                    self._tables[product] = outputs.new_empty((self.capacity, outputs.shape[1]))
                self._tables[product][start : start + count] = outputs[:count]
                seen.append(product)
            return outputs

        with self._using(record if count else None):
            yield
        if len(seen) == len(set(seen)) == self.products:
            self._children.update(zip(edges, range(start, start + count), strict=False))
            self.length += count
        elif count:  # a layer that is used twice, or an expert that sees only some nodes
            self.reserve(0)

    @contextmanager
    def replaying(self, rows: Indices, device: torch.device) -> Iterator[None]:
        """Around a pass whose nodes were found at `rows`. Those that weren't are computed."""
        known, missing = (torch.from_numpy(x).to(device) for x in (rows.clip(min=0), np.flatnonzero(rows == ABSENT)))

        def replay(product: Hashable, kernel: Kernel, inputs: Tensor) -> Tensor:
            outputs = self._tables[product].index_select(0, known)
            return outputs.index_copy_(0, missing, kernel(inputs[missing])) if len(missing) else outputs

        with self._using(replay if len(missing) < len(rows) else None):
            yield

    @contextmanager
    def _using(self, through: Callable[[Hashable, Kernel, Tensor], Tensor] | None) -> Iterator[None]:
        self._through = through
        try:
            yield
        finally:
            self._through = None
