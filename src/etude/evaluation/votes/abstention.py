"""The figures of an agent that answers only when enough of its votes agree."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from etude.core.episode import Episode
from etude.evaluation.statistics import Interval, outcomes, success_rate, wilson


@dataclass(frozen=True)
class Abstention:
    """At the threshold `min_agreement`: the share of `n` tasks that is `answered`, and the `accuracy` of those answers.

    `accuracy` is None if there is no answer, or no such thing as success.
    """

    min_agreement: float
    n: int
    answered: float
    answered_ci95: Interval
    accuracy: float | None
    accuracy_ci95: Interval | None

    @classmethod
    def of(cls, played: Sequence[Episode]) -> "Abstention | None":
        """From the episodes whose vote is held to a threshold. None if there are none."""
        held = [(e, e.vote.min_agreement) for e in played if e.vote and e.vote.min_agreement is not None]
        if not held:
            return None
        is_answered = [episode.is_answered(level) for episode, level in held]
        answers = [episode for episode, level in held if episode.is_answered(level)]
        results = outcomes(answers)
        return cls(
            min_agreement=held[0][1],
            n=len(held),
            answered=len(answers) / len(held),
            answered_ci95=wilson(is_answered),
            accuracy=success_rate(answers),
            accuracy_ci95=wilson(results) if results else None,
        )


def hold_to(episodes: Iterable[Episode], min_agreement: float) -> None:
    """Record in each episode's vote the threshold that its answer must reach."""
    for episode in episodes:
        if episode.vote:
            episode.vote.min_agreement = min_agreement
