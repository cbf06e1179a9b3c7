"""GRPO: a policy gradient in which each episode's baseline is the mean reward of its group."""

from collections.abc import Iterable, Sequence
from typing import Literal

from etude.core.episode import Episode, Trace
from etude.core.errors import EtudeError
from etude.learning.advantages import assign_advantages, is_scored
from etude.learning.examples import Example
from etude.methods.method import Method
from etude.methods.step import Groups, Step


class GRPO(Method):
    """The default method."""

    def examples(self, groups: Groups, step: Step) -> list[Example]:
        settings = step.settings
        return grpo(
            groups,
            skip_ties=settings.skip_ties,
            scale=settings.advantage_scale,
            negative_weight=settings.negative_weight,
        )


def grpo(
    groups: Iterable[Sequence[Episode]],
    *,
    skip_ties: bool = True,
    scale: Literal["group", "step"] = "group",
    negative_weight: float = 1.0,
) -> list[Example]:
    """Examples of the loss `policy_gradient`, in which each sampled token is weighted by its turn's advantage.

    An advantage is the episode's reward less its group's mean, divided by the standard deviation of that `"group"` or
    of the whole `"step"`. One below 0 is multiplied by `negative_weight`. Each episode gets its `advantages`.

    With `skip_ties`, tokens of advantage 0 are left out, which saves their compute. They still count in the loss's
    denominator, so a step in which few groups disagree moves the policy little.
    """
    weighted: list[tuple[Trace, dict[int, float]]] = []
    sampled = 0
    for episode, by_turn in assign_advantages(list(groups), scale, negative_weight):
        if not is_scored(episode):
            continue
        if episode.turns and not episode.traces:
            raise EtudeError(
                f"The episode of task {episode.task_id} by {episode.policy} has no `traces`. "
                "RL needs the tokens that a local model sampled; `etude.imitation` takes any episode."
            )
        for trace in episode.traces:
            weights = {position: by_turn[turn] for position, turn in trace.turn_of_tokens(trace.sampled).items()}
            sampled += len(weights)
            if skip_ties:
                weights = {position: weight for position, weight in weights.items() if weight}
            if weights:
                weighted.append((trace, weights))
    trained = sum(len(weights) for _, weights in weighted)
    return [
        Example(trace, list(weights), list(weights.values()), "policy_gradient", len(weights) * sampled / trained)
        for trace, weights in weighted
    ]
