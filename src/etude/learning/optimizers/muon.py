"""Muon for an adapter's thin matrices: momentum, with every singular value of the step made equal.

A few directions dominate a transformer's gradients, and AdamW spends its early steps on those. Equal steps along all
of the adapter's directions learn more from few episodes. `torch.optim.Muon` iterates in bf16, a matrix at a time,
which is slow on most CPUs. For thin matrices the exact answer is cheap, from their small Gram matrices in one batch.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.7  # runs are short and the policy moves fast: the usual 0.9 learned less in a warm start
_FLOOR = 1e-5  # a direction with less than this share of the strongest one's energy is noise, and stays small


def orthogonalize(matrices: Tensor) -> Tensor:
    """A batch of matrices with the same singular vectors, and entries whose mean square is up to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    energies, directions = torch.linalg.eigh((matrices @ matrices.mT).cpu().double())
    gains = (energies.clamp(min=0) + _FLOOR * energies[:, -1:] + 1e-30).rsqrt() * math.sqrt(matrices.shape[2])
    whitening: Tensor = (directions * gains[:, None]) @ directions.mT
    return whitening.to(matrices.dtype).to(matrices.device) @ matrices


class Muon(torch.optim.Optimizer):
    """The Muon optimizer. `lr` is the typical change of an entry, as it is for AdamW."""

    def __init__(self, weights: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Move each weight that has a gradient. Those of one shape are orthogonalized in one batch."""
        [group] = self.param_groups
        alike: defaultdict[torch.Size, list[Tensor]] = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                alike[weight.shape].append(weight)
        for weights in alike.values():
            steps = orthogonalize(torch.stack([self._look_ahead(weight) for weight in weights]))
            for weight, step in zip(weights, steps, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(step, alpha=group["lr"])

    def _look_ahead(self, weight: Tensor) -> Tensor:
        """Nesterov's momentum."""
        assert weight.grad is not None
        momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
        momentum.mul_(_MOMENTUM).add_(weight.grad)
        return weight.grad.add(momentum, alpha=_MOMENTUM)
