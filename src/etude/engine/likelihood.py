"""Log-probs of chosen tokens, and the gradient of a loss on them.

The tree way computes each distinct prefix once, and no token after a row's last target. A tree over the budget is
split at a trunk: the trunk is computed once and kept, each bundle of branches sends gradient into the trunk's keys
and values, and the trunk's own backward pass comes last. Kept trunks get up to half of the budget. Others keep only
their keys and values, and are computed again for that pass. The plain way takes one row at a time. Both give the same
numbers within float tolerance.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby, pairwise

import numpy as np
import torch
from torch import Tensor

from etude.engine.distribution import LabelLogProbs, Mask, scores
from etude.models.layers.attention import Branch, Indices, shared_length
from etude.models.model import Model

Loss = Callable[[Tensor, Tensor], Tensor]
"""Takes the numbers of some targets, counted through all rows, and their log-probs. Returns their part of the loss."""

_Cache = dict[int, Tensor]
"""By layer, the keys and values of one trunk."""

_LOGITS_AT_ONCE = 2**23 - 1  # just under the size that glibc would map and unmap each time
_SHORTEST_TRUNK = 24  # a shorter one costs less to repeat than to give a pass of its own


@dataclass(frozen=True)
class Row:
    """A sequence, and the rising positions of its targets. `masks` has an entry per target."""

    tokens: Sequence[int]
    targets: Sequence[int]
    temperature: float
    masks: Sequence[Mask | None]


@dataclass(frozen=True)
class _Strand:
    row: Row
    inputs: Indices
    first: int
    """The number of the row's first target."""
    taped: Indices
    """Where each input is on the tape."""


def log_probs(model: Model, rows: Sequence[Row], budget: int, loss: Loss | None = None) -> tuple[Tensor, int]:
    """The log-prob of every target in order, and the count of tokens computed.

    With a `loss`, its gradient is added to the adapter's.
    """
    firsts = list(accumulate((len(row.targets) for row in rows), initial=0))
    strands = []
    for row, first in zip(rows, firsts, strict=False):
        if row.targets:
            inputs = row.tokens[: row.targets[-1]]
            strands.append(_Strand(row, np.array(inputs), first, model.tape.find(inputs, model.adapter.version)))
    work = _Work(model, budget, loss, torch.zeros(firsts[-1], device=model.device))
    with torch.set_grad_enabled(loss is not None):
        if not model.uses_tree:
            for strand in strands:
                work.plain(strand)
        elif model.sharded:
            work.in_step(sorted(strands, key=lambda strand: strand.inputs.tolist()))
        elif strands:
            work.tree(sorted(strands, key=lambda strand: strand.inputs.tolist()), 0, [])
    return work.results, work.computed


def _nodes(strands: Sequence[_Strand], depth: int) -> int:
    """How many distinct nodes sorted strands have below `depth`."""
    shared = sum(shared_length(a.inputs, b.inputs) - depth for a, b in pairwise(strands))
    return sum(len(strand.inputs) - depth for strand in strands) - shared


@dataclass
class _Layout:
    """The distinct nodes of one pass, and each strand's path through them."""

    tokens: list[int] = field(default_factory=list)
    taped: list[int] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)
    paths: list[Indices] = field(default_factory=list)


def _lay_out(strands: list[_Strand], depth: int, stop: int | None) -> _Layout:
    """The nodes of sorted strands from `depth` to `stop`."""
    layout = _Layout()
    previous, path = strands[0].inputs[:depth], np.arange(depth)
    for strand in strands:
        inputs = strand.inputs[:stop]
        shared = shared_length(previous, inputs)
        path = np.concatenate([path[:shared], depth + len(layout.tokens) + np.arange(len(inputs) - shared)])
        if len(inputs) > shared:
            layout.branches.append(Branch(path, len(inputs) - shared))
            layout.tokens += inputs[shared:].tolist()
            layout.taped += strand.taped[shared:stop].tolist()
        layout.paths.append(path)
        previous = inputs
    return layout


@dataclass
class _Work:
    model: Model
    budget: int
    loss: Loss | None
    results: Tensor
    computed: int = 0
    held: int = 0
    """Nodes of trunks that keep their activations while their branches are computed."""

    @property
    def room(self) -> int:
        return self.budget - self.held

    def plain(self, strand: _Strand) -> None:
        row, device = strand.row, self.model.device
        sources = torch.tensor(row.targets, device=device) - 1
        with self.model.plain() as network:
            ids = torch.from_numpy(strand.inputs)[None].to(device)
            logits = network(input_ids=ids, use_cache=False, logits_to_keep=sources).logits[0]
        if len(logits) != len(sources):  # some architectures ignore `logits_to_keep`
            logits = logits[sources]
        logprobs = scores(logits.clone(), [row.temperature] * len(logits), row.masks).log_softmax(-1)
        numbers = strand.first + torch.arange(len(logits), device=device)
        self._settle(numbers, logprobs[range(len(logits)), [row.tokens[target] for target in row.targets]])
        self.computed += len(strand.inputs)

    def tree(self, strands: list[_Strand], depth: int, past: list[_Cache]) -> None:
        """Compute sorted strands below `depth`. They share all above it, whose keys and values are `past`."""
        fork = shared_length(strands[0].inputs, strands[-1].inputs)
        fork = min(fork, depth + max(self.budget // 2, _SHORTEST_TRUNK))
        longer = [strand for strand in strands if len(strand.inputs) > fork]
        if not longer or _nodes(strands, depth) <= self.room:
            self._pass(strands, depth, None, past, [])
        elif fork - depth >= _SHORTEST_TRUNK:
            self._pass(strands, depth, fork, past, longer)
        else:
            for bundle in self._bundles(strands, depth, fork):
                self.tree(bundle, depth, past)

    def in_step(self, strands: list[_Strand]) -> None:
        """For sharded weights, which all processes gather together: each makes as many passes, one way and then back.

        So no trunk outlasts its pass, and a strand over the budget is a pass of its own.
        """
        bundles: list[list[_Strand]] = []
        for strand in strands:
            if not bundles or _nodes([*bundles[-1], strand], 0) > self.budget:
                bundles.append([])
            bundles[-1].append(strand)
        most = torch.tensor(len(bundles), device=self.model.device)
        torch.distributed.all_reduce(most, torch.distributed.ReduceOp.MAX)
        for bundle in bundles:
            self._pass(bundle, 0, None, [], [])
        for _ in range(int(most) - len(bundles)):
            idle = self.model.tree_states([0], [Branch(np.arange(1), 1)], lambda _, new: new)
            if self.loss is not None:
                idle.backward(torch.zeros_like(idle))

    def _bundles(self, strands: list[_Strand], depth: int, fork: int) -> Iterator[list[_Strand]]:
        """Whole subtrees under the fork, gathered into even bundles that fit the budget where they can."""
        total = _nodes(strands, depth)
        even = total / -(-total // self.room)
        bundle: list[_Strand] = []
        size = 0
        for _, members in groupby(strands, key=lambda strand: strand.inputs[fork : fork + 1].tolist()):
            subtree = list(members)
            nodes = _nodes(subtree, depth)
            if bundle and (size + nodes > self.room or size >= even):
                yield bundle
                bundle, size = [], 0
            bundle += subtree
            size += nodes
        yield bundle

    def _pass(
        self, strands: list[_Strand], depth: int, stop: int | None, past: list[_Cache], below: list[_Strand]
    ) -> None:
        """One pass over the nodes from `depth` to `stop`, then the strands `below` them, then the way back."""
        layout = _lay_out(strands, depth, stop)
        tokens, paths = layout.tokens, layout.paths
        learning = self.loss is not None
        holds = not below or self.held + len(tokens) <= self.budget // 2
        with torch.set_grad_enabled(learning and holds):
            states, cache = self._forward(layout, past, bool(below))
        cuts = [output.detach().requires_grad_(learning) for output in (states, *cache.values())]
        self._heads(strands, paths, depth, cuts[0])
        if below:
            self.held += holds * len(tokens)
            self.tree(below, len(paths[0]), [*past, dict(zip(cache, cuts[1:], strict=True))])
            self.held -= holds * len(tokens)
        if learning and not holds:
            states, cache = self._forward(layout, past, True)
        pairs = zip((states, *cache.values()), cuts, strict=True)
        if reached := [(output, cut.grad) for output, cut in pairs if output.requires_grad and cut.grad is not None]:
            torch.autograd.backward([output for output, _ in reached], [grad for _, grad in reached])

    def _forward(self, layout: _Layout, past: list[_Cache], cached: bool) -> tuple[Tensor, _Cache]:
        cache: _Cache = {}

        def memory(layer: int, new: Tensor) -> Tensor:
            if cached:
                cache.setdefault(layer, new)
            return torch.cat([*(trunk[layer] for trunk in past), new]) if past else new

        self.computed += len(layout.tokens)
        with self.model.tape.replaying(np.array(layout.taped), self.model.device):
            return self.model.tree_states(layout.tokens, layout.branches, memory), cache

    def _heads(self, strands: list[_Strand], paths: list[Indices], depth: int, states: Tensor) -> None:
        """Logits only where a target follows, a chunk at a time. Targets that follow one node share its logits."""
        edges: dict[tuple[int, float, bytes | None], list[tuple[int, int]]] = {}
        for strand, path in zip(strands, paths, strict=True):
            row = strand.row
            for index in range(bisect_left(row.targets, depth + 1), bisect_left(row.targets, len(path) + 1)):
                target, mask = row.targets[index], row.masks[index]
                key = (int(path[target - 1]) - depth, row.temperature, None if mask is None else mask.tobytes())
                edges.setdefault(key, []).append((strand.first + index, row.tokens[target]))
        keys = list(edges)
        size = max(_LOGITS_AT_ONCE // self.model.head.out_features, 16)
        if not states.is_cpu:  # there, small chunks would spend their time reading the output layer's weights
            size = max(size, self.budget // 16)
        for chunk in (keys[start : start + size] for start in range(0, len(keys), size)):
            logits = self.model.head(states[[node for node, _, _ in chunk]])
            masks = [None if mask is None else np.frombuffer(mask, np.uint8) for _, _, mask in chunk]
            temperatures = [temperature for _, temperature, _ in chunk]
            labelled = [(row, number, label) for row, key in enumerate(chunk) for number, label in edges[key]]
            rows, numbers, labels = torch.tensor(labelled, device=states.device).T
            self._settle(numbers, LabelLogProbs.apply(logits, temperatures, masks, rows, labels))

    def _settle(self, numbers: Tensor, logprobs: Tensor) -> None:
        self.results[numbers] = logprobs.detach()
        if self.loss is not None:
            self.loss(numbers, logprobs).backward()
