"""What the learner trains on. Methods differ only in the examples that they make, and all share one learner."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, get_args

from etude.core.episode import Trace
from etude.core.errors import EtudeError, unknown

LossName = Literal["imitation", "policy_gradient", "offline"]


@dataclass(frozen=True)
class Example:
    """Some tokens of one trace, a weight for each, and the name of the loss that trains them.

    `targets` are rising positions in `trace.tokens`, such as `trace.sampled`. `loss` is one of:

    - `"imitation"`: cross-entropy, times the weight. It suits any tokens.
    - `"policy_gradient"`: the clipped loss of PPO or CISPO, as the setting `loss` chooses. The weight is the token's
      advantage. The policy in training must have sampled the token in this step.
    - `"offline"`: a policy gradient with a truncated importance weight, for tokens that another policy wrote. Where
      the trace has no log-probs, the KL reference stands in for that policy, shifted to each turn's total in
      `turn_logprobs` if that is known.

    Each loss is summed over its own examples, and divided by the sum of their `denominator`s. So adding examples of
    one loss to a batch never changes the gradient of another. By default an example's denominator is its number of
    targets, which makes the loss a mean over tokens.
    """

    trace: Trace
    targets: Sequence[int]
    weights: Sequence[float]
    loss: LossName = "imitation"
    denominator: float | None = None
    turn_logprobs: Sequence[float | None] = ()

    def __post_init__(self) -> None:
        try:  # arrays and tensors become lists
            object.__setattr__(self, "targets", [operator.index(target) for target in self.targets])
            object.__setattr__(self, "weights", [float(weight) for weight in self.weights])
        except (TypeError, ValueError) as error:
            raise EtudeError(f"An example needs whole numbers as targets, and numbers as weights: {error}.") from None
        if self.loss not in get_args(LossName):
            raise unknown("loss", str(self.loss), get_args(LossName))
        if len(self.weights) != len(self.targets):
            raise EtudeError(f"An example has {len(self.targets)} targets and {len(self.weights)} weights.")
        if not all(map(math.isfinite, self.weights)):
            raise EtudeError("An example's weights must be finite numbers.")
        if not all(before < after for before, after in pairwise([0, *self.targets, len(self.trace.tokens)])):
            raise EtudeError(f"An example's targets must be rising positions from 1 to {len(self.trace.tokens) - 1}.")
        if self.denominator is not None and not 0 < self.denominator < math.inf:
            raise EtudeError(f"An example's denominator must be above 0, and is {self.denominator}.")
        if self.loss == "policy_gradient" and not self.as_sampled:
            raise EtudeError(
                "The loss policy_gradient needs the log-prob that each target was sampled with, and a target has none. "
                "Take targets from `trace.sampled`, or use the loss imitation."
            )

    @property
    def as_sampled(self) -> bool:
        """Whether its targets are scored as they were sampled: at the trace's temperature and under its grammar."""
        return self.loss != "imitation" and all(self.trace.logprobs[target] is not None for target in self.targets)
