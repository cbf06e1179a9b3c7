"""GRPO: a policy gradient in which each episode's baseline is the mean reward of its group."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

from etude.core.episode import Episode, Trace
from etude.core.errors import EtudeError
from etude.core.settings import Settings
from etude.learning.advantages import assign_advantages, is_scored
from etude.learning.examples import Example
from etude.methods.method import Method
from etude.methods.step import Groups, Step

_RUN_SETTINGS: ContextVar[Settings] = ContextVar("run_settings")


class GRPO(Method):
    """The default method where `explore` and `best_of` cannot search."""

    def examples(self, groups: Groups, step: Step) -> list[Example]:
        return grpo(groups)


@contextmanager
def following(settings: Settings) -> Iterator[None]:
    """While a run's method is called, `grpo` takes its defaults from that run's settings."""
    token = _RUN_SETTINGS.set(settings)
    try:
        yield
    finally:
        _RUN_SETTINGS.reset(token)


def grpo(
    groups: Iterable[Sequence[Episode]],
    *,
    skip_ties: bool | None = None,
    scale: Literal["group", "step"] | None = None,
    negative_weight: float | None = None,
) -> list[Example]:
    """Examples of the loss `policy_gradient`, in which each sampled token is weighted by its turn's advantage.

    An advantage is the episode's reward less its group's mean, divided by the standard deviation of that `"group"` or
    of the whole `"step"`. One below 0 is multiplied by `negative_weight`. Each episode gets its `advantages`.

    With `skip_ties`, tokens of advantage 0 are left out, which saves their compute. They still count in the loss's
    denominator, so a step in which few groups disagree moves the policy little.

    Inside a `Method`, the defaults are the run's `skip_ties`, `advantage_scale` and `negative_weight`. Elsewhere they
    are True, `"group"` and 1.
    """
    settings = _RUN_SETTINGS.get(None) or Settings.of()
    skip_ties = settings.skip_ties if skip_ties is None else skip_ties
    scale = settings.advantage_scale if scale is None else scale
    negative_weight = settings.negative_weight if negative_weight is None else negative_weight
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
