"""Per-token losses. Every argument and result has one entry per trained token."""

import torch
from torch import Tensor


def cross_entropy(logprobs: Tensor, weights: Tensor) -> Tensor:
    """The loss of imitation."""
    return -weights * logprobs


def ppo(logprobs: Tensor, old: Tensor, advantages: Tensor, low: float, high: float) -> Tensor:
    """A token whose ratio has left the clip range in its advantage's favour gives no gradient."""
    ratio = (logprobs - old).exp()
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - low, 1 + high) * advantages)


def cispo(logprobs: Tensor, old: Tensor, advantages: Tensor, low: float, high: float) -> Tensor:
    """The clipped ratio is only a weight, so every token keeps a gradient."""
    return -(logprobs - old).detach().exp().clamp(1 - low, 1 + high) * advantages * logprobs


def truncated(logprobs: Tensor, old: Tensor, advantages: Tensor, low: float, high: float) -> Tensor:
    """For another policy's tokens: the importance weight has a cap, and a floor only under a positive advantage.

    So a good token is learned however unlikely it is, and a bad one is pushed down less as it fades.
    """
    ratio = (logprobs - old).detach().exp().clamp(max=1 + high)
    return -torch.where(advantages > 0, ratio.clamp(min=1 - low), ratio) * advantages * logprobs


def kl(logprobs: Tensor, reference: Tensor) -> Tensor:
    """An unbiased estimate of KL(policy, reference) from the policy's own samples. It is never negative."""
    difference = (reference - logprobs).clamp(max=20)
    return difference.expm1() - difference
