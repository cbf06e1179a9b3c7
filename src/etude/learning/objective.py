"""A batch's loss, token by token.

Each named loss is a mean over the whole batch's tokens of that loss. The denominators are fixed before any token is
computed, so any part of the batch can be computed alone, in any process.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from etude.core.errors import EtudeError
from etude.core.settings import Settings
from etude.learning import losses
from etude.learning.examples import Example, LossName

_CLIPPED = {"ppo": losses.ppo, "cispo": losses.cispo}


@dataclass(frozen=True)
class _Term:
    """One named loss. Its values are weighted by `scales_N`, which is 0 for other losses, and divided by `count`."""

    loss: LossName
    scales_N: Tensor
    count: int


@dataclass(frozen=True)
class Objective:
    """Each tensor has an entry for each of the batch's N targets."""

    settings: Settings
    terms: tuple[_Term, ...]
    weights_N: Tensor
    behaviour_N: Tensor
    """The log-probs under the policy that wrote the tokens."""
    reference_N: Tensor | None
    """The log-probs under the KL reference."""
    sampler_differs: bool
    """Whether the sampler may have been another policy than the learner's, as when it runs ahead."""
    proximal_N: Tensor | None = None
    """The learner's own log-probs before the update, once its first epoch has found them."""

    @classmethod
    def of(
        cls, examples: Sequence[Example], reference: Tensor | None, settings: Settings, sampler_differs: bool = False
    ) -> "Objective":
        reference = None if reference is None else reference.cpu()
        names = dict.fromkeys(example.loss for example in examples if example.targets)
        return cls(
            settings,
            terms=tuple(_term(name, examples) for name in names),
            weights_N=torch.tensor([float(weight) for example in examples for weight in example.weights]),
            behaviour_N=_behaviour(examples, reference),
            reference_N=reference,
            sampler_differs=sampler_differs,
        )

    def to(self, device: torch.device | str) -> "Objective":
        def moved(tensor: Tensor | None) -> Tensor | None:
            return None if tensor is None else tensor.to(device)

        return replace(
            self,
            terms=tuple(replace(term, scales_N=term.scales_N.to(device)) for term in self.terms),
            weights_N=self.weights_N.to(device),
            behaviour_N=self.behaviour_N.to(device),
            reference_N=moved(self.reference_N),
            proximal_N=moved(self.proximal_N),
        )

    def has_loss(self, *names: LossName) -> Tensor:
        """For each target, whether one of these losses trains it."""
        found_N = torch.zeros_like(self.weights_N, dtype=torch.bool)
        for term in self.terms:
            if term.loss in names:
                found_N |= term.scales_N > 0
        return found_N

    def __call__(self, numbers: Tensor, logprobs: Tensor) -> Tensor:
        """The part of the loss that the targets with these numbers make."""
        first, *others = (
            self._per_token(term.loss, numbers, logprobs) @ term.scales_N[numbers] / term.count for term in self.terms
        )
        return sum(others, first)

    def _per_token(self, loss: LossName, numbers: Tensor, logprobs: Tensor) -> Tensor:
        settings = self.settings
        weights = self.weights_N[numbers]
        if loss == "imitation":
            return losses.cross_entropy(logprobs, weights)
        old = self.behaviour_N[numbers]
        clipped = losses.truncated if loss == "offline" else _CLIPPED[settings.loss]
        if loss == "policy_gradient" and self.sampler_differs:
            # Decoupled PPO: a truncated importance weight to the sampler, and clipping against the policy before the
            # update.
            proximal = logprobs.detach() if self.proximal_N is None else self.proximal_N[numbers]
            weights = weights * (proximal - old).exp().clamp(max=settings.importance_cap)
            old = proximal
        values = clipped(logprobs, old, weights, settings.clip_low, settings.clip_high)
        if self.reference_N is None:
            return values
        return values + settings.kl * losses.kl(logprobs, self.reference_N[numbers])


def _term(loss: LossName, examples: Sequence[Example]) -> _Term:
    own = [example for example in examples if example.loss == loss]
    count = sum(len(example.targets) for example in own)
    scale = count / math.fsum(example.denominator or len(example.targets) for example in own)
    scales = [scale if example.loss == loss else 0.0 for example in examples for _ in example.targets]
    return _Term(loss, torch.tensor(scales), count)


def _behaviour(examples: Sequence[Example], reference: Tensor | None) -> Tensor:
    """Where a log lacks a token's log-prob, the reference stands in, shifted evenly to any total for the turn."""
    old_N = torch.tensor([example.trace.logprobs[target] or 0.0 for example in examples for target in example.targets])
    first = 0
    for example in examples:
        if example.loss == "offline" and not example.as_sampled:
            if reference is None:
                raise EtudeError("The loss offline needs the setting kl above 0 for a trace that has no log-probs.")
            totals = dict(enumerate(example.turn_logprobs))
            for span in example.trace.spans:
                start = first + bisect_left(example.targets, span.start)
                stop = first + bisect_left(example.targets, span.stop)
                old_N[start:stop] = reference[start:stop]
                total = totals.get(span.turn)
                if total is not None and stop > start:
                    old_N[start:stop] += (total - old_N[start:stop].sum()) / (stop - start)
        first += len(example.targets)
    return old_N
