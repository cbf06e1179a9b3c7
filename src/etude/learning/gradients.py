"""The log-probs of examples, and the gradient of an objective on them, in this process."""

from collections.abc import Sequence

from etude.core.settings import Settings
from etude.engine.scoring import Loss, TargetLogProbs
from etude.learning.examples import Example
from etude.learning.objective import Objective
from etude.policies.local import LocalPolicy
from etude.rendering.grammar import Mask


class Gradients:
    """Hands a learner's examples to the policy's engine, which it prepares for learning."""

    def __init__(self, policy: LocalPolicy, settings: Settings) -> None:
        self._policy = policy
        policy.engine.tree_tokens = settings.tree_tokens
        policy.engine.prepare_for_learning(settings.reuse_mb)

    def log_probs(
        self, examples: Sequence[Example], objective: Objective | None = None, *, alone: bool = False
    ) -> TargetLogProbs:
        """Every target's log-prob in order, and the count of tokens computed.

        With an `objective`, its gradient becomes the adapter's. With `alone`, no other process takes a share.
        """
        return self._score(examples, objective)

    def _score(self, examples: Sequence[Example], loss: Loss | None) -> TargetLogProbs:
        known_masks: dict[bytes, Mask] = {}
        rows = [self._policy.row(each.trace, each.targets, each.as_sampled, known_masks) for each in examples]
        return self._policy.engine.score(rows, loss)
