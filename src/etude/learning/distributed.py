"""Several learners, through `torch.distributed`.

The first process runs the loop, and alone holds the optimiser and the run folder. For each pass over a step it sends
the others the adapter and a share of the tree, and sums what they find. So any number of learners can resume a run.
"""

import contextlib
import os
import signal
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from etude.core.errors import EtudeError
from etude.core.settings import Settings
from etude.learning.examples import Example
from etude.learning.gradients import Gradients
from etude.learning.launch import learners
from etude.learning.objective import Objective
from etude.models.layers.attention import shared_length
from etude.models.model import find_device, find_dtype
from etude.policies.local import LocalPolicy

_PATIENCE = timedelta(days=7)  # followers wait through all of a step's sampling, and every evaluation


@dataclass(frozen=True)
class _Share:
    examples: list[Example]
    numbers: list[int]
    """Each of their targets' places among the `total`."""
    total: int
    objective: Objective | None


class SharedGradients(Gradients):
    def log_probs(
        self, examples: Sequence[Example], objective: Objective | None = None, *, alone: bool = False
    ) -> tuple[Tensor, int]:
        firsts = list(accumulate((len(example.targets) for example in examples), initial=0))
        count, sent = dist.get_world_size(), objective and objective.to("cpu")
        parts = [list(range(len(examples))), *[[]] * (count - 1)] if alone else balance(examples, count)
        shares = [
            _Share([examples[n] for n in part], [t for n in part for t in range(*firsts[n : n + 2])], firsts[-1], sent)
            for part in parts
        ]
        return self.take_part(_scatter(shares))

    def take_part(self, share: _Share) -> tuple[Tensor, int]:
        """Every process calls this together."""
        adapter, device = self._model.adapter, self._model.device
        weights = list(adapter.weights.values())
        flat = torch.cat([weight.detach().flatten() for weight in weights])
        dist.broadcast(flat, 0)
        if dist.get_rank():
            adapter.restore(dict(zip(adapter.weights, _shaped_like(flat, weights), strict=True)))
        numbers = torch.tensor(share.numbers, dtype=torch.int64, device=device)
        objective = share.objective and share.objective.to(device)
        own, computed = self._compute(share.examples, objective and (lambda n, found: objective(numbers[n], found)))
        logprobs = torch.zeros(share.total, device=device).index_copy_(0, numbers, own)
        tokens = torch.tensor(computed, device=device)  # the program's own group may have NCCL alone
        dist.all_reduce(logprobs)
        dist.all_reduce(tokens)
        if objective:
            flat = torch.cat([(torch.zeros_like(w) if w.grad is None else w.grad).flatten() for w in weights])
            dist.all_reduce(flat)
            for weight, gradient in zip(weights, _shaped_like(flat, weights), strict=True):
                weight.grad = gradient
        return logprobs, int(tokens)


def balance(examples: Sequence[Example], count: int) -> list[list[int]]:
    """Their numbers, in `count` parts. Each is a run of the sorted tree, and the largest has as few nodes as can be."""
    inputs = {n: e.trace.tokens[: e.targets[-1]] for n, e in enumerate(examples) if e.targets}
    order = sorted(inputs, key=inputs.__getitem__)
    shared = [0, *(shared_length(np.array(inputs[a]), np.array(inputs[b])) for a, b in pairwise(order))]

    def cut(most: int) -> list[list[int]]:
        parts, size = list[list[int]](), 0
        for number, common in zip(order, shared, strict=False):
            size += len(inputs[number]) - common
            if size > most or not parts:
                parts.append([])
                size = len(inputs[number])
            parts[-1].append(number)
        return parts

    sizes = range(max(map(len, inputs.values()), default=0), sum(map(len, inputs.values())) + 1)
    parts = cut(sizes[bisect_left(sizes, True, key=lambda most: len(cut(most)) <= count)])
    return parts + [[] for _ in range(count - len(parts))]


@contextlib.contextmanager
def leading(settings: Settings, folder: Path) -> Iterator[tuple[LocalPolicy, Gradients]]:
    """The policy to train, and what computes its gradients. The followers are let go at the end."""
    if learners() == 1:
        policy = LocalPolicy(**settings.model_dump())
        yield policy, Gradients(policy, settings)
        return
    with _joined(settings):
        _scatter([(settings, folder)] * learners())
        yield _load(settings)
        _scatter([None] * learners())


def follow(settings: Settings) -> Path:
    """Compute for the first process until it has finished. Returns its run folder."""
    numbers = signal.SIGINT, signal.SIGTERM
    # The first process may refuse its input and never join. Python's own handlers cannot end that wait.
    handlers = [signal.signal(number, signal.SIG_DFL) for number in numbers]
    try:
        with _joined(settings):
            settings, folder = _scatter(None)
            for number in numbers:  # from now on, it needs this process to finish its step
                signal.signal(number, signal.SIG_IGN)
            gradients = _load(settings)[1]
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
    policy = LocalPolicy(**settings.model_dump() | on_cpu)
    if settings.fsdp:
        policy._model.shard(device)
    return policy, SharedGradients(policy, settings)


def _scatter(messages: Sequence[object] | None) -> Any:
    """The first process gives one for each. All get their own."""
    received = [None]
    try:
        dist.scatter_object_list(received, None if messages is None else list(messages), src=0)
    except RuntimeError:
        raise EtudeError("Another learner has stopped. Run the same command to go on.") from None
    return received[0]


def _shaped_like(flat: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
    parts = flat.split_with_sizes([weight.numel() for weight in weights])
    return [part.view_as(weight) for part, weight in zip(parts, weights, strict=True)]
