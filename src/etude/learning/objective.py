"""A step's loss, token by token. Its mean is over the whole step, so any part can be computed alone, in any process."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from etude.core.settings import Settings
from etude.learning import losses
from etude.learning.examples import Example


@dataclass(frozen=True)
class Objective:
    """Each tensor has an entry for each of the step's N targets."""

    settings: Settings
    weights_N: Tensor
    shares_N: Tensor
    behaviour_N: Tensor
    sampled_N: Tensor
    logged_N: Tensor
    reference_N: Tensor | None
    proximal_N: Tensor | None = None
    """The learner's own log-probs before the step, once its first epoch has found them."""

    @classmethod
    def of(cls, examples: Sequence[Example], reference: Tensor | None, settings: Settings) -> "Objective":
        reference = None if reference is None else reference.cpu()
        return cls(
            settings,
            weights_N=torch.tensor([weight for example in examples for weight in example.weights]),
            shares_N=torch.tensor([example.share for example in examples for _ in example.targets]),
            behaviour_N=_behaviour(examples, reference),
            sampled_N=torch.tensor([example.sampled for example in examples for _ in example.targets]),
            logged_N=torch.tensor([example.logged is not None for example in examples for _ in example.targets]),
            reference_N=reference,
        )

    def to(self, device: torch.device | str) -> "Objective":
        return replace(self, **{name: x.to(device) for name, x in vars(self).items() if isinstance(x, Tensor)})  # type: ignore[arg-type]

    def __call__(self, numbers: Tensor, logprobs: Tensor) -> Tensor:
        """The part of the loss that these targets make."""
        settings, weights, old = self.settings, self.weights_N[numbers], self.behaviour_N[numbers]
        clipped, corrected = losses.ppo if settings.loss == "ppo" else losses.cispo, weights
        if self.logged_N.any():
            clipped = losses.truncated
        elif settings.steps_ahead or settings.vllm:
            # The sampler was another policy. That is corrected by a weight, and clipping guards only this step's move.
            proximal = logprobs.detach() if self.proximal_N is None else self.proximal_N[numbers]
            corrected, old = weights * (proximal - old).exp().clamp(max=settings.importance_cap), proximal
        reinforced = clipped(logprobs, old, corrected, settings.clip_low, settings.clip_high)
        if self.reference_N is not None:
            reinforced = reinforced + settings.kl * losses.kl(logprobs, self.reference_N[numbers])
        each = torch.where(self.sampled_N[numbers] | self.logged_N[numbers], reinforced, -weights * logprobs)
        return each @ self.shares_N[numbers] / len(self.weights_N)


def _behaviour(examples: Sequence[Example], reference: Tensor | None) -> Tensor:
    """Each target's log-prob under the policy that wrote it.

    Where a log lacks that, the reference stands in, shifted evenly to any total that the log has for the turn.
    """
    old_N = torch.tensor([e.trace.logprobs[target] or 0.0 for e in examples for target in e.targets])
    first = 0
    for example in examples:
        if example.logged is not None and not example.sampled:
            assert reference is not None
            totals = dict(enumerate(example.logged))
            for span in example.trace.spans:
                turn = slice(*(first + bisect_left(example.targets, edge) for edge in (span.start, span.stop)))
                old_N[turn] = reference[turn]
                if (total := totals.get(span.turn)) is not None and turn.stop > turn.start:
                    old_N[turn] += (total - old_N[turn].sum()) / (turn.stop - turn.start)
        first += len(example.targets)
    return old_N
