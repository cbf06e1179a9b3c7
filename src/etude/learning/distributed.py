"""Several learners, through `torch.distributed`.

Rank 0 runs the loop, and alone holds the optimizer and the run folder. For each pass over a step it sends
the others the adapter and a share of the tree, and sums what they find. So any number of learners can resume a run.
"""

import contextlib
import os
import signal
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from etude.core.errors import EtudeError
from etude.core.settings import Settings
from etude.core.settings.parts import LOCAL_POLICY
from etude.engine.scoring import TargetLogProbs
from etude.learning.examples import Example
from etude.learning.gradients import Gradients
from etude.learning.launch import learners
from etude.learning.objective import Objective
from etude.models.layers.attention import shared_length
from etude.models.model import find_device, find_dtype
from etude.policies.local import LocalPolicy, load_local

_PATIENCE = timedelta(days=7)  # followers wait through all of a step's sampling, and every evaluation


@dataclass(frozen=True)
class _Share:
    """One process's part of a pass over a step."""

    examples: list[Example]
    numbers: list[int]
    """The place of each of their targets among the step's `total`."""
    total: int
    objective: Objective | None


class SharedGradients(Gradients):
    """Splits the examples between all processes, and sums what they find."""

    def log_probs(
        self, examples: Sequence[Example], objective: Objective | None = None, *, alone: bool = False
    ) -> TargetLogProbs:
        """As `Gradients.log_probs`. Only rank 0 calls this."""
        target_numbers = []
        total = 0
        for example in examples:
            target_numbers.append(range(total, total + len(example.targets)))
            total += len(example.targets)
        count = dist.get_world_size()
        parts = [list(range(len(examples)))] if alone else balance(examples, count)
        parts += [[] for _ in range(count - len(parts))]
        sent = None if objective is None else objective.to("cpu")
        shares = []
        for part in parts:
            numbers = [number for index in part for number in target_numbers[index]]
            shares.append(_Share([examples[index] for index in part], numbers, total, sent))
        return self.take_part(_scatter(shares))

    def take_part(self, share: _Share) -> TargetLogProbs:
        """Compute one share with rank 0's adapter, and sum the results of all. Every process calls this together."""
        adapter = self._policy.engine.adapter
        device = self._policy.engine.device
        weights = list(adapter.weights.values())
        flat = torch.cat([weight.detach().flatten() for weight in weights])
        dist.broadcast(flat, 0)
        if dist.get_rank() > 0:
            adapter.restore(dict(zip(adapter.weights, _shaped_like(flat, weights), strict=True)))
        numbers = torch.tensor(share.numbers, dtype=torch.int64, device=device)
        if share.objective is None:
            own = self._score(share.examples, None)
        else:
            objective = share.objective.to(device)
            own = self._score(share.examples, lambda places, found: objective(numbers[places], found))
        logprobs = torch.zeros(share.total, device=device).index_copy_(0, numbers, own.logprobs)
        computed = torch.tensor(own.computed, device=device)  # the program's own group may have NCCL alone
        dist.all_reduce(logprobs)
        dist.all_reduce(computed)
        if share.objective is not None:
            _sum_gradients(weights)
        return TargetLogProbs(logprobs, int(computed))


def _sum_gradients(weights: Sequence[Tensor]) -> None:
    gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
    flat = torch.cat([gradient.flatten() for gradient in gradients])
    dist.all_reduce(flat)
    for weight, gradient in zip(weights, _shaped_like(flat, weights), strict=True):
        weight.grad = gradient


def balance(examples: Sequence[Example], count: int) -> list[list[int]]:
    """Split the examples' indices into `count` runs of the sorted tree, so that the largest has the fewest nodes."""
    inputs = {index: each.trace.tokens[: each.targets[-1]] for index, each in enumerate(examples) if each.targets}
    order = sorted(inputs, key=inputs.__getitem__)
    shared = [0, *(shared_length(np.array(inputs[a]), np.array(inputs[b])) for a, b in pairwise(order))]

    def cut(most_nodes: int) -> list[list[int]]:
        parts: list[list[int]] = []
        size = 0
        for index, common in zip(order, shared, strict=False):
            size += len(inputs[index]) - common
            if size > most_nodes or not parts:
                parts.append([])
                size = len(inputs[index])
            parts[-1].append(index)
        return parts

    lengths = [len(tokens) for tokens in inputs.values()]
    limits = range(max(lengths, default=0), sum(lengths) + 1)
    lowest = bisect_left(limits, True, key=lambda limit: len(cut(limit)) <= count)
    parts = cut(limits[lowest])
    return parts + [[] for _ in range(count - len(parts))]


@contextlib.contextmanager
def leading(settings: Settings, folder: Path) -> Iterator[tuple[LocalPolicy, Gradients]]:
    """The policy to train, and what computes its gradients. The followers are let go at the end."""
    if learners() == 1:
        policy = load_local(settings.model, settings)
        yield policy, Gradients(policy, settings)
        return
    with _joined(settings):
        _scatter([(settings, folder)] * learners())
        yield _load(settings)
        _scatter([None] * learners())


def follow(settings: Settings) -> Path:
    """Compute for rank 0 until it has finished. Returns its run folder."""
    numbers = signal.SIGINT, signal.SIGTERM
    # Rank 0 may refuse its input and never join. Python's own handlers cannot end that wait.
    handlers = [signal.signal(number, signal.SIG_DFL) for number in numbers]
    try:
        with _joined(settings):
            settings, folder = _scatter(None)
            for number in numbers:  # from now on, it needs this process to finish its step
                signal.signal(number, signal.SIG_IGN)
            _, gradients = _load(settings)
            while share := _scatter(None):
                gradients.take_part(share)
    finally:
        for number, handler in zip(numbers, handlers, strict=True):
            signal.signal(number, handler)
    return Path(folder)


@contextlib.contextmanager
def _joined(settings: Settings) -> Iterator[None]:
    """A process group that the program already has is used, and left open."""
    if dist.is_initialized():
        yield
        return
    on_cuda = find_device(settings.device).type == "cuda"
    if on_cuda:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
    dist.init_process_group("cpu:gloo,cuda:nccl" if on_cuda else "gloo", timeout=_PATIENCE)
    try:
        yield
    finally:
        dist.destroy_process_group()


def _load(settings: Settings) -> tuple[LocalPolicy, SharedGradients]:
    """A model that will be sharded is loaded on the CPU, so that no device ever holds all of it."""
    device = find_device(settings.device)
    precision = "bf16" if find_dtype(settings.precision, device) == torch.bfloat16 else "fp32"
    on_cpu = {"device": "cpu", "precision": precision, "engine": "tree"} if settings.fsdp else {}
    policy = load_local(settings.model, LOCAL_POLICY.pick(settings) | on_cpu)
    if settings.fsdp:
        policy.engine.model.shard(device)
    return policy, SharedGradients(policy, settings)


def _scatter(messages: Sequence[object] | None) -> Any:
    """Rank 0 gives a message for each process, and each gets its own."""
    received = [None]
    try:
        dist.scatter_object_list(received, None if messages is None else list(messages), src=0)
    except RuntimeError:
        raise EtudeError("Another learner has stopped. Run the same command to go on.") from None
    return received[0]


def _shaped_like(flat: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
    parts = flat.split_with_sizes([weight.numel() for weight in weights])
    return [part.view_as(weight) for part, weight in zip(parts, weights, strict=True)]
