"""Layers that carry a state from token to token, on the token tree: short convolutions, gated delta rules and Mamba.

Such a layer, a *mixer*, is run by its own code in `transformers`, one run of consecutive nodes at a time, and each run
goes on from its parent's state. A state can take megabytes, so only a few nodes keep theirs. Every node keeps the
mixer's input, from which any state can be computed again.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from etude.models.layers.attention import Branch, Indices, Memory

SHORTEST_SHARED_RUN = 24
"""Branches repeat a shorter run that they share, since a state of its own would cost them another call."""

_LONGEST_CHUNK = 64


class StatePart(NamedTuple):
    """Names one tensor of a node's state."""

    layer: int
    kind: str
    number: int


State = dict[StatePart, Tensor]
"""The state of all mixers after one node."""


@dataclass
class States:
    """The states that one pass may start from, and those that it leaves. Both are by row of the memory's table."""

    known: Mapping[int, State] = field(default_factory=dict)
    keeps_ends: bool = False
    """Whether the state at the end of each branch is wanted."""
    made: dict[int, State] = field(default_factory=dict)
    runs: list["Run"] = field(default_factory=list)
    """What the pass computed."""


class Run(NamedTuple):
    """Consecutive nodes, the row whose state they start from, and how many runs of this pass come before them."""

    rows: Indices
    start: int | None
    level: int

    @property
    def end(self) -> int:
        return int(self.rows[-1])


class _Batch(NamedTuple):
    """Runs that one call serves. `rows` is runs x nodes, and a shorter run is padded with its last node."""

    runs: list[Run]
    rows: Tensor
    keeps_ends: bool


class RecurrentPlan:
    """How one pass goes through the mixers. It is built once, and used by each of them."""

    def __init__(self, branches: Sequence[Branch], memory: Memory, states: States, device: torch.device) -> None:
        self._branches = branches
        self._memory = memory
        self._states = states
        self._device = device

    def mix(self, layer: int, mixer: Callable[[Tensor, "_RunCache"], Tensor], hidden: Tensor) -> Tensor:
        """The mixer's output for the new nodes. It and `hidden` are (1, nodes, width)."""
        table = self._memory(memory_key(layer), hidden[0])
        made: dict[int | None, State] = {}
        outputs = []
        for batch in self._batches:
            starts = [made.get(run.start) or self._known(run.start) for run in batch.runs]
            cache = _RunCache(starts)
            outputs.append(mixer(table[batch.rows], cache).flatten(0, 1))
            if batch.keeps_ends:
                made |= {run.end: cache.end_of(number) for number, run in enumerate(batch.runs)}
        if self._states.keeps_ends:
            for run in self._states.runs:  # a layer that is computed again for the backward pass changes nothing
                self._states.made[run.end] = made[run.end] | self._states.made.get(run.end, {})
        return torch.cat(outputs).index_select(0, self._order)[None]

    def _known(self, row: int | None) -> State:
        return {} if row is None else self._states.known[row]

    @cached_property
    def _batches(self) -> list[_Batch]:
        """Padding would spoil the state at a run's end, so runs that keep theirs are batched only at equal length."""
        runs = self._states.runs = list(_runs(self._branches, self._states))
        starts = {run.start for run in runs}

        def kind(run: Run) -> tuple[int, bool, bool, int]:
            keeps_end = self._states.keeps_ends or run.end in starts
            size = len(run.rows) if keeps_end else len(run.rows).bit_length()
            return run.level, run.start is None, keeps_end, size

        batches = []
        for (_, _, keeps_ends, _), members in groupby(sorted(runs, key=kind), key=kind):
            alike = list(members)
            longest = max(len(run.rows) for run in alike)
            rows = np.stack([np.pad(run.rows, (0, longest - len(run.rows)), "edge") for run in alike])
            batches.append(_Batch(alike, torch.from_numpy(rows).to(self._device), keeps_ends))
        return batches

    @cached_property
    def _order(self) -> Tensor:
        """Where each new node lies among the outputs of all batches."""
        places: dict[int, int] = {}
        place = 0
        for batch in self._batches:
            for run in batch.runs:
                places.update(zip(run.rows.tolist(), range(place, place + len(run.rows)), strict=True))
                place += batch.rows.shape[1]
        new_rows = np.concatenate([branch.path[-branch.new :] for branch in self._branches])
        return torch.tensor([places[row] for row in new_rows.tolist()], device=self._device)


def _runs(branches: Sequence[Branch], states: States) -> Iterator[Run]:
    """Runs that cover the new nodes. One ends at each branch's end, and at each fork that is far from any state."""
    levels = dict.fromkeys(states.known, 0)
    forks = [(branch.path[: -branch.new], True) for branch in branches if len(branch.path) > branch.new]
    ends = [(branch.path, False) for branch in branches]
    for path, is_fork in sorted(ends + forks, key=lambda each: len(each[0])):
        rows = path.tolist()
        first = next((depth for depth in range(len(rows), 0, -1) if rows[depth - 1] in levels), 0)
        if len(rows) - first >= (SHORTEST_SHARED_RUN if is_fork else 1):
            start = rows[first - 1] if first else None
            level = 0 if start is None else levels[start]
            levels[rows[-1]] = level + 1
            yield Run(path[first:], start, level)


class _RunCache:
    """The part of a `transformers` cache that a mixer uses. All of its runs have a state to start from, or none has."""

    def __init__(self, starts: Sequence[State]) -> None:
        self._starts = starts
        self._ends: State = {}

    def end_of(self, run: int) -> State:
        """A copy, since a view would keep the whole batch's memory."""
        return {part: batched[run].clone() for part, batched in self._ends.items()}

    def get_conv_state(self, layer: int, state_idx: int = 0) -> None:
        """A mixer would change this state in place. Without one, it asks `update_conv_state`."""

    def update_conv_state(self, new: Tensor, layer: int, state_idx: int = 0, *, conv_kernel_size: int) -> Tensor:
        """The inputs of a convolution (runs x channels x nodes), after the earlier ones that it reaches."""
        part = StatePart(layer, "conv", state_idx)
        reach = conv_kernel_size - 1
        earlier = self._start(part)
        inputs = nn.functional.pad(new, (reach, 0)) if earlier is None else torch.cat([earlier, new], -1)
        self._ends[part] = inputs[..., new.shape[-1] :]
        return inputs

    def get_recurrent_state(self, layer: int, state_idx: int = 0) -> Tensor | None:
        return self._start(StatePart(layer, "recurrent", state_idx))

    def update_recurrent_state(self, state: Tensor, layer: int, state_idx: int = 0) -> Tensor:
        self._ends[StatePart(layer, "recurrent", state_idx)] = state
        return state

    def get_recurrent_states_to_keep(self, layer: int) -> int:
        return 0

    def _start(self, part: StatePart) -> Tensor | None:
        return torch.stack([state[part] for state in self._starts]) if self._starts[0] else None


def memory_key(layer: int) -> int:
    """The key of a mixer's inputs in the memory. It is negative, since the same layer may have keys and values too."""
    return -1 - layer


def hook_mixers(network: nn.Module) -> list[nn.Module]:
    """Find the mixers, and have each follow the `recurrent_plan` of a pass that has one."""
    mixers = [
        module
        for module in network.modules()
        if hasattr(module, "layer_idx") and any(isinstance(child, nn.Conv1d) for child in module.children())
    ]
    for mixer in mixers:
        mixer.forward = partial(_on_tree, mixer, mixer.forward)
    return mixers


def _on_tree(mixer: Any, forward: Callable[..., Tensor], hidden_states: Tensor, *rest: Any, **options: Any) -> Tensor:
    plan: RecurrentPlan | None = options.get("recurrent_plan")
    if plan is None:
        return forward(hidden_states, *rest, **options)

    def run(inputs: Tensor, cache: _RunCache) -> Tensor:
        if hasattr(mixer, "chunk_size"):  # Mamba pads each run to whole chunks, which changes only the time
            mixer.chunk_size = min(inputs.shape[1], _LONGEST_CHUNK)
        if inputs.shape[1] > 1 or not torch.is_grad_enabled():
            return forward(inputs, cache=cache)
        # For a single node, Mamba overwrites a tensor that its backward pass needs.
        with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.detach().clone(), lambda saved: saved):
            return forward(inputs, cache=cache)

    return plan.mix(mixer.layer_idx, run, hidden_states)
