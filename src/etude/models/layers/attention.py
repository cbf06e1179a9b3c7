"""Attention over a token tree: each node attends to its ancestors and itself, and to nothing else.

The nodes of a pass come as branches. Neighbouring branches form a block, which reads the prefix that they share
once and no key of any other block. So the cost follows the tree, where a dense mask would cost nodes squared.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

Indices = NDArray[np.int64]

Memory = Callable[[int, Tensor], Tensor]
"""Takes a layer's number and the pass's new keys and values, and returns the table that paths index."""

# Costs, in units of one query attending to one key. They decide only speed, never the result.
_BLOCK_COST = 3000
_READ_COST = 8
_MAX_QUERIES = 128


class Unsupported(Exception):
    """The model's attention does something that the tree doesn't."""


@dataclass(frozen=True)
class Branch:
    """A path from the root, as rows of the memory's table. Its last `new` nodes are computed in this pass."""

    path: Indices
    new: int


class Scoring(NamedTuple):
    """How one layer scores its keys."""

    scale: float | None = None
    window: int | None = None
    """A node sees only this many nodes, itself among them."""
    cap: float | None = None
    """Scores are squeezed between minus and plus this, by tanh."""
    sinks: Tensor | None = None
    """For each head, the score of one more key, which has no value."""


def shared_length(a: Indices, b: Indices) -> int:
    """The length of the longest common prefix."""
    length = min(len(a), len(b))
    differs = a[:length] != b[:length]
    return int(differs.argmax()) if differs.any() else length


@dataclass
class _Block:
    """Neighbouring branches, which one call of the attention kernel serves."""

    keys: list[Indices] = field(default_factory=list)
    key_count: int = 0
    query_count: int = 0
    columns: list[tuple[Indices, int]] = field(default_factory=list)
    """For each branch: where its path lies among the block's keys, and its count of queries."""

    def add(self, branch: Branch, shared: int) -> None:
        own = np.arange(self.key_count, self.key_count + len(branch.path) - shared)
        columns = own
        if shared:
            previous, _ = self.columns[-1]
            columns = np.concatenate([previous[:shared], own])
        self.columns.append((columns, branch.new))
        self.keys.append(branch.path[shared:])
        self.key_count += len(own)
        self.query_count += branch.new

    def mask(self, window: int | None) -> NDArray[np.float32]:
        mask = np.full((self.query_count, self.key_count), -np.inf, dtype=np.float32)
        row = 0
        for columns, new in self.columns:
            rows = mask[row : row + new]
            rows[:, columns[:-new]] = 0
            rows[:, columns[-new:]] = np.triu(np.full((new, new), -np.inf, np.float32), 1) if new > 1 else 0
            if window and len(columns) > window:
                depths = np.arange(len(columns))
                queries, keys = np.nonzero(depths[-new:, None] - depths >= window)
                rows[queries, columns[keys]] = -np.inf
            row += new
        return mask


def _pieces(branches: Sequence[Branch]) -> Iterator[Branch]:
    """The branches, with each long one cut into pieces of at most `_MAX_QUERIES` new nodes."""
    for branch in branches:
        for start in range(len(branch.path) - branch.new, len(branch.path), _MAX_QUERIES):
            path = branch.path[: start + _MAX_QUERIES]
            yield Branch(path, len(path) - start)


def _blocks(pieces: Sequence[Branch]) -> Iterator[_Block]:
    """The cheapest way to group neighbouring pieces into blocks, found by dynamic programming."""
    shared = np.array([0, *(shared_length(a.path, b.path) for a, b in pairwise(pieces))])
    keys = np.cumsum([0, *(len(piece.path) for piece in pieces)]) - np.cumsum([0, *shared])
    queries = np.cumsum([0, *(piece.new for piece in pieces)])
    least = np.zeros(len(keys))  # the lowest cost of the first n pieces
    starts = [0]  # where the last block then starts
    for stop in range(1, len(keys)):
        read = keys[stop] - keys[:stop] + shared[:stop]
        costs = least[:stop] + read * (_READ_COST + queries[stop] - queries[:stop]) + _BLOCK_COST
        starts.append(int(costs.argmin()))
        least[stop] = costs[starts[stop]]
    cuts = [len(pieces)]
    while cuts[-1]:
        cuts.append(starts[cuts[-1]])
    for start, stop in pairwise(reversed(cuts)):
        block = _Block()
        for number in range(start, stop):
            block.add(pieces[number], int(shared[number]) if number > start else 0)
        yield block


class Plan(ABC):
    """How one pass attends, with one call for each block of its nodes. It is built once, and used by every layer."""

    query_counts: list[int]
    """The nodes in each block."""

    def __init__(self, branches: Sequence[Branch], memory: Memory, device: torch.device) -> None:
        self._memory = memory
        self._masks: dict[tuple[int | None, int], list[Tensor]] = {}
        self.scorings: dict[int, Scoring] = {}
        """What each layer has asked for."""
        positions = np.concatenate([np.arange(len(b.path) - b.new, len(b.path)) for b in branches])
        self.positions = torch.from_numpy(positions).to(device)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        """Inputs are (1, heads, nodes, width), and the output is (1, nodes, heads, width)."""
        _, heads, nodes, width = query.shape
        kv_heads = key.shape[1]
        sharing = heads // kv_heads
        self.scorings[layer] = scoring
        if (scoring.window, sharing) not in self._masks:
            self._masks[scoring.window, sharing] = self._make_masks(scoring.window, sharing, query)
        table = self._memory(layer, torch.cat([key.transpose(1, 2), value.transpose(1, 2)], dim=2)[0])
        # Heads that share a key head become extra query rows, so that each key is read once.
        query = query.view(1, kv_heads, sharing, nodes, width).transpose(2, 3).reshape(1, kv_heads, -1, width)
        by_block = query.split_with_sizes([count * sharing for count in self.query_counts], 2)
        parts = zip(by_block, *self._read(table, kv_heads), self._masks[scoring.window, sharing], strict=True)
        with attention_kernels(query.device):
            outputs = [_attention(queries, keys, values, mask, scoring) for queries, keys, values, mask in parts]
        output = torch.cat(outputs, dim=2) if len(outputs) > 1 else outputs[0]
        return output.reshape(kv_heads, nodes, sharing, width).transpose(0, 1).reshape(1, nodes, heads, width)

    @abstractmethod
    def _make_masks(self, window: int | None, sharing: int, like: Tensor) -> list[Tensor]:
        """What is added to each block's scores. Each node has `sharing` rows."""

    @abstractmethod
    def _read(self, table: Tensor, kv_heads: int) -> list[Sequence[Tensor]]:
        """Each block's keys, and each block's values."""


def attention_kernels(device: torch.device) -> AbstractContextManager[object]:
    """Leave out cuDNN's kernel. It builds a plan for each new shape, and most of a sampler's shapes are new."""
    if device.type != "cuda":
        return nullcontext()
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


def _attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scoring: Scoring) -> Tensor:
    if scoring.cap is None and scoring.sinks is None:
        return torch.nn.functional.scaled_dot_product_attention(queries, keys, values, mask, scale=scoring.scale)
    scores = queries @ keys.mT * (scoring.scale or queries.shape[-1] ** -0.5)
    if scoring.cap is not None:
        scores = (scores / scoring.cap).tanh() * scoring.cap
    scores = scores + mask
    if scoring.sinks is not None:
        by_key_head = scoring.sinks.view(keys.shape[1], -1)
        sinks = by_key_head.repeat(1, queries.shape[2] // by_key_head.shape[1])
        scores = torch.cat([scores, sinks[None, :, :, None].to(scores.dtype)], -1)
    return scores.softmax(-1, dtype=torch.float32)[..., : keys.shape[2]].to(values.dtype) @ values


class BlockPlan(Plan):
    """Divides the branches into the blocks that cost least on a CPU."""

    def __init__(self, branches: Sequence[Branch], memory: Memory, device: torch.device) -> None:
        super().__init__(branches, memory, device)
        self.blocks = list(_blocks(list(_pieces(branches))))
        self.query_counts = [block.query_count for block in self.blocks]
        keys = [np.concatenate(block.keys) for block in self.blocks]
        self._keys = torch.from_numpy(np.concatenate(keys)).to(device)
        # The blocks of one long chain each read a run of the table, which needs no copy.
        in_runs = all((np.diff(rows) == 1).all() for rows in keys)
        self._runs = [slice(rows[0], rows[-1] + 1) for rows in keys] if in_runs else None

    def _make_masks(self, window: int | None, sharing: int, like: Tensor) -> list[Tensor]:
        return [torch.from_numpy(block.mask(window).repeat(sharing, axis=0)).to(like) for block in self.blocks]

    def _read(self, table: Tensor, kv_heads: int) -> list[Sequence[Tensor]]:
        if self._runs:
            halves = table.transpose(0, 1)[None].split_with_sizes([kv_heads, kv_heads], 1)
            return [[half[:, :, run] for run in self._runs] for half in halves]
        halves = table.index_select(0, self._keys).transpose(0, 1)[None].split_with_sizes([kv_heads, kv_heads], 1)
        counts = [block.key_count for block in self.blocks]
        return [half.split_with_sizes(counts, 2) if len(counts) > 1 else [half] for half in halves]


def tree_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """The function that `transformers` calls in place of its own attention."""
    plan: Plan | None = options.get("tree_plan")
    if plan is None or attention_mask is not None:
        raise Unsupported("it builds its own attention mask")
    scoring = Scoring(*map(options.get, ("scaling", "sliding_window", "softcap", "s_aux")))
    return plan.attend(module.layer_idx, query, key, value, scoring), None
