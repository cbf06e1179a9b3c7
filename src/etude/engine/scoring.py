"""The one token scorer: the log-probs of chosen tokens, and the gradient of a loss on them.

On the token tree, each distinct prefix is computed once, and no token after a row's last target is computed. A tree
over the budget is split at a trunk, which is a run of nodes that several sequences share. The trunk is computed first,
each bundle of branches sends gradient into the trunk's keys and values, and the trunk's own backward pass comes last.
Trunks keep their activations until then, up to half of the budget. Further trunks keep only their keys and values, and
are computed again for their backward pass.

The plain path takes one row at a time. Both give the same numbers within float tolerance.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from etude.engine.activation_cache import ActivationCache
from etude.engine.distribution import LabelLogProbs, adjust_logits, few_allowed, is_narrow, narrowed
from etude.models.layers.attention import Branch, Indices, shared_length
from etude.models.layers.recurrent import StatePart, States
from etude.models.model import Model
from etude.rendering.grammar import Mask

Loss = Callable[[Tensor, Tensor], Tensor]
"""Takes the numbers of some targets, counted through all rows, and their log-probs. Returns their part of the loss."""

_KeysAndValues = dict[int | StatePart, Tensor]
"""What one trunk leaves for its branches: each layer's table of its nodes, and the recurrent state at its end."""

_LOGITS_AT_ONCE = 2**23 - 1  # just under the size that glibc would map and unmap each time
_SHORTEST_TRUNK = 24  # a shorter one costs less to repeat than to give a pass of its own


@dataclass(frozen=True)
class ScoringRow:
    """A sequence, and the rising positions of its targets. `masks` has an entry for each target."""

    tokens: Sequence[int]
    targets: Sequence[int]
    temperature: float
    masks: Sequence[Mask | None]

    @classmethod
    def plain(cls, tokens: Sequence[int], targets: Sequence[int]) -> "ScoringRow":
        """A row that is scored at temperature 1, with no grammar."""
        return cls(tokens, targets, 1.0, [None] * len(targets))

    def with_start(self, start: Sequence[int], replaced: int) -> "ScoringRow":
        """The same targets, with `start` in place of the first `replaced` tokens."""
        targets = [target - replaced + len(start) for target in self.targets]
        return ScoringRow([*start, *self.tokens[replaced:]], targets, self.temperature, self.masks)


class TargetLogProbs(NamedTuple):
    """The log-prob of every target, row after row, and how many tokens went through the model for them."""

    logprobs: Tensor
    computed: int


@dataclass
class KeptPrefix:
    """The keys and values of one run of first tokens, kept between calls. They hold for one version of the adapter."""

    tokens: Indices = field(default_factory=lambda: np.zeros(0, np.int64))
    keys_and_values: _KeysAndValues = field(default_factory=dict)
    version: object = None


@dataclass(frozen=True)
class _Sequence:
    row: ScoringRow
    inputs: Indices
    """The row's tokens before its last target."""
    first_target: int
    """The number of the row's first target, counted through all rows."""
    cached: Indices
    """Each input's row in the activation cache."""


def score(
    model: Model,
    activations: ActivationCache,
    rows: Sequence[ScoringRow],
    budget: int,
    loss: Loss | None = None,
    kept: KeptPrefix | None = None,
) -> TargetLogProbs:
    """Score `rows` with about `budget` nodes at once. With a `loss`, its gradient is added to the adapter's."""
    sequences = []
    target_count = 0
    for row in rows:
        if row.targets:
            inputs = row.tokens[: row.targets[-1]]
            cached = activations.find(inputs, model.adapter.version)
            sequences.append(_Sequence(row, np.array(inputs), target_count, cached))
        target_count += len(row.targets)
    if model.uses_tree:
        sequences.sort(key=lambda sequence: sequence.inputs.tolist())
    # Inference mode is the sampler's: in it, layers use LoRA matrices that were fused earlier.
    with torch.inference_mode(False), torch.set_grad_enabled(loss is not None):
        work = _TreePass(model, activations, budget, loss, torch.zeros(target_count, device=model.device))
        if not model.uses_tree:
            for sequence in sequences:
                work.plain(sequence)
        elif model.sharded:
            work.in_lockstep(sequences)
        elif sequences and kept is not None:
            work.after_prefix(sequences, kept)
        elif sequences:
            work.tree(sequences, 0, [])
    return TargetLogProbs(work.logprobs, work.computed)


def _count_nodes(sequences: Sequence[_Sequence], depth: int) -> int:
    """How many distinct nodes sorted sequences have below `depth`."""
    shared = sum(shared_length(a.inputs, b.inputs) - depth for a, b in pairwise(sequences))
    return sum(len(sequence.inputs) - depth for sequence in sequences) - shared


@dataclass
class _Layout:
    """The distinct nodes of one forward pass, and each sequence's path through them."""

    tokens: list[int] = field(default_factory=list)
    cached: list[int] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)
    paths: list[Indices] = field(default_factory=list)


def _lay_out(sequences: list[_Sequence], depth: int, stop: int | None) -> _Layout:
    """The nodes of sorted sequences from `depth` to `stop`."""
    layout = _Layout()
    previous = sequences[0].inputs[:depth]
    path = np.arange(depth)
    for sequence in sequences:
        inputs = sequence.inputs[:stop]
        shared = shared_length(previous, inputs)
        path = np.concatenate([path[:shared], depth + len(layout.tokens) + np.arange(len(inputs) - shared)])
        if len(inputs) > shared:
            layout.branches.append(Branch(path, len(inputs) - shared))
            layout.tokens += inputs[shared:].tolist()
            layout.cached += sequence.cached[shared:stop].tolist()
        layout.paths.append(path)
        previous = inputs
    return layout


class _Prediction(NamedTuple):
    """One next-token distribution. All targets that follow the same node under the same rules share it."""

    node: int
    temperature: float
    mask: bytes | None

    @property
    def allowed(self) -> Mask | None:
        return None if self.mask is None else np.frombuffer(self.mask, np.uint8)


class _Target(NamedTuple):
    number: int
    token: int


@dataclass
class _TreePass:
    """One call of `score`. It fills `logprobs`, and runs the backward pass of each part as soon as it can."""

    model: Model
    activations: ActivationCache
    budget: int
    loss: Loss | None
    logprobs: Tensor
    computed: int = 0
    held: int = 0
    """Nodes of trunks that keep their activations while their branches are computed."""

    @property
    def room(self) -> int:
        return self.budget - self.held

    def plain(self, sequence: _Sequence) -> None:
        """Compute one sequence with the model's own attention."""
        row = sequence.row
        device = self.model.device
        sources = torch.tensor(row.targets, device=device) - 1
        with self.model.plain() as network:
            ids = torch.from_numpy(sequence.inputs)[None].to(device)
            logits = network(input_ids=ids, use_cache=False, logits_to_keep=sources).logits[0]
        if len(logits) != len(sources):  # some architectures ignore `logits_to_keep`
            logits = logits[sources]
        logprobs = adjust_logits(logits.clone(), [row.temperature] * len(logits), row.masks).log_softmax(-1)
        numbers = sequence.first_target + torch.arange(len(logits), device=device)
        labels = [row.tokens[target] for target in row.targets]
        self._record_and_backward(numbers, logprobs[range(len(logits)), labels])
        self.computed += len(sequence.inputs)

    def tree(self, sequences: list[_Sequence], depth: int, past: list[_KeysAndValues]) -> None:
        """Compute sorted sequences below `depth`. They share all above it, whose keys and values are `past`."""
        fork = shared_length(sequences[0].inputs, sequences[-1].inputs)
        fork = min(fork, depth + max(self.budget // 2, _SHORTEST_TRUNK))
        longer = [sequence for sequence in sequences if len(sequence.inputs) > fork]
        if not longer or _count_nodes(sequences, depth) <= self.room:
            self._forward_and_backward(sequences, depth, None, past, [])
        elif fork - depth >= _SHORTEST_TRUNK:
            self._forward_and_backward(sequences, depth, fork, past, longer)
        else:
            for bundle in self._bundles(sequences, depth, fork):
                self.tree(bundle, depth, past)

    def after_prefix(self, sequences: list[_Sequence], kept: KeptPrefix) -> None:
        """Compute sorted sequences with no gradient. Their common start is taken from `kept`, and left in it."""
        # A node that a target follows is needed for its logits too, so the prefix ends before the first of those.
        first_source = min(sequence.row.targets[0] for sequence in sequences) - 1
        length = min(shared_length(sequences[0].inputs, sequences[-1].inputs), first_source)
        prefix = sequences[0].inputs[:length]
        depth = shared_length(kept.tokens, prefix) if kept.version is self.model.adapter.version else 0
        known = {layer: table[:depth] for layer, table in kept.keys_and_values.items()}
        past = [known] if depth else []
        for start in range(depth, length, self.budget):
            layout = _lay_out(sequences[:1], start, min(start + self.budget, length))
            past.append(self._forward(layout, past, keep=True)[1])
        if length > depth:
            layers = [layer for layer in past[0] if not isinstance(layer, StatePart)]
            kept.keys_and_values = {layer: torch.cat([part[layer] for part in past]) for layer in layers}
            kept.tokens = prefix
            kept.version = self.model.adapter.version
            past = [kept.keys_and_values]
        self.tree(sequences, length, past)

    def in_lockstep(self, sequences: list[_Sequence]) -> None:
        """Compute with sharded weights, which all processes gather together, so each makes as many passes.

        No trunk can then outlast its pass, and a sequence over the budget is a pass of its own.
        """
        bundles: list[list[_Sequence]] = []
        for sequence in sequences:
            if not bundles or _count_nodes([*bundles[-1], sequence], 0) > self.budget:
                bundles.append([])
            bundles[-1].append(sequence)
        most = torch.tensor(len(bundles), device=self.model.device)
        torch.distributed.all_reduce(most, torch.distributed.ReduceOp.MAX)
        for bundle in bundles:
            self._forward_and_backward(bundle, 0, None, [], [])
        for _ in range(int(most) - len(bundles)):
            idle = self.model.tree_states([0], [Branch(np.arange(1), 1)], lambda _, new: new)
            if self.loss is not None:
                idle.backward(torch.zeros_like(idle))

    def _bundles(self, sequences: list[_Sequence], depth: int, fork: int) -> Iterator[list[_Sequence]]:
        """Whole subtrees under the fork, gathered into even bundles that fit the budget where they can."""
        total = _count_nodes(sequences, depth)
        even_size = total / math.ceil(total / self.room)
        bundle: list[_Sequence] = []
        size = 0
        for _, members in groupby(sequences, key=lambda sequence: sequence.inputs[fork : fork + 1].tolist()):
            subtree = list(members)
            nodes = _count_nodes(subtree, depth)
            if bundle and (size + nodes > self.room or size >= even_size):
                yield bundle
                bundle = []
                size = 0
            bundle += subtree
            size += nodes
        yield bundle

    def _forward_and_backward(
        self,
        sequences: list[_Sequence],
        depth: int,
        stop: int | None,
        past: list[_KeysAndValues],
        below: list[_Sequence],
    ) -> None:
        """The forward pass over the nodes from `depth` to `stop`, the sequences `below` them, and the backward pass."""
        layout = _lay_out(sequences, depth, stop)
        learning = self.loss is not None
        holds_activations = not below or self.held + len(layout.tokens) <= self.budget // 2
        with torch.set_grad_enabled(learning and holds_activations):
            states, trunk = self._forward(layout, past, keep=bool(below))
        # Gradients gather in detached copies, so that one backward pass through these nodes serves all that follows.
        leaves = [output.detach().requires_grad_(learning) for output in (states, *trunk.values())]
        self._score_targets(sequences, layout.paths, depth, leaves[0])
        if below:
            held = len(layout.tokens) if holds_activations else 0
            self.held += held
            self.tree(below, len(layout.paths[0]), [*past, dict(zip(trunk, leaves[1:], strict=True))])
            self.held -= held
        if learning and not holds_activations:
            states, trunk = self._forward(layout, past, keep=True)
        outputs = []
        gradients = []
        for output, leaf in zip((states, *trunk.values()), leaves, strict=True):
            if output.requires_grad and leaf.grad is not None:
                outputs.append(output)
                gradients.append(leaf.grad)
        if outputs:
            torch.autograd.backward(outputs, gradients)

    def _forward(self, layout: _Layout, past: list[_KeysAndValues], *, keep: bool) -> tuple[Tensor, _KeysAndValues]:
        """The last hidden state of each node, and with `keep` their keys and values."""
        own: _KeysAndValues = {}

        def memory(layer: int, new: Tensor) -> Tensor:
            if keep:
                own.setdefault(layer, new)
            return torch.cat([*(trunk[layer] for trunk in past), new]) if past else new

        self.computed += len(layout.tokens)
        recurrent = States(keeps_ends=keep)
        if past and (state := {part: tensor for part, tensor in past[-1].items() if isinstance(part, StatePart)}):
            first = layout.branches[0]
            recurrent.known = {len(first.path) - first.new - 1: state}
        with self.activations.replaying(np.array(layout.cached), self.model.device):
            states = self.model.tree_states(layout.tokens, layout.branches, memory, recurrent)
        own.update(recurrent.made.get(int(layout.branches[-1].path[-1]), {}).items())
        return states, own

    def _score_targets(self, sequences: list[_Sequence], paths: list[Indices], depth: int, states: Tensor) -> None:
        """Compute logits only where a target follows, a chunk at a time."""
        targets: dict[_Prediction, list[_Target]] = {}
        for sequence, path in zip(sequences, paths, strict=True):
            row = sequence.row
            for index in range(bisect_left(row.targets, depth + 1), bisect_left(row.targets, len(path) + 1)):
                position = row.targets[index]
                mask = row.masks[index]
                node = int(path[position - 1]) - depth
                prediction = _Prediction(node, row.temperature, None if mask is None else mask.tobytes())
                targets.setdefault(prediction, []).append(_Target(sequence.first_target + index, row.tokens[position]))
        size = max(_LOGITS_AT_ONCE // self.model.vocabulary, 16)
        if not states.is_cpu:  # there, small chunks would spend their time reading the output layer's weights
            size = max(size, self.budget // 16)
        narrow = {each: is_narrow(each.allowed, self.model.vocabulary) for each in targets}
        for kind in True, False:
            predictions = [each for each in targets if narrow[each] == kind]
            for start in range(0, len(predictions), size):
                self._score_chunk({each: targets[each] for each in predictions[start : start + size]}, states)

    def _score_chunk(self, chunk: dict[_Prediction, list[_Target]], states: Tensor) -> None:
        """Where the masks allow few tokens, only their logits are computed."""
        masks = [each.allowed for each in chunk]
        labelled = np.array([(place, *target) for place, each in enumerate(chunk) for target in chunk[each]])
        tokens = few_allowed(masks, self.model.vocabulary) if self.model.has_head_rows else None
        if tokens is not None:
            tokens = np.union1d(tokens, labelled[:, 2])
            labelled[:, 2] = tokens.searchsorted(labelled[:, 2])
            masks = [narrowed(mask, tokens) for mask in masks if mask is not None]
        logits = self.model.logits(states[[each.node for each in chunk]], tokens)
        places, numbers, labels = torch.from_numpy(labelled).to(states.device).T
        temperatures = [each.temperature for each in chunk]
        self._record_and_backward(numbers, LabelLogProbs.apply(logits, temperatures, masks, places, labels))

    def _record_and_backward(self, numbers: Tensor, logprobs: Tensor) -> None:
        self.logprobs[numbers] = logprobs.detach()
        if self.loss is not None:
            self.loss(numbers, logprobs).backward()
