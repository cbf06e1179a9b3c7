"""How often scores order two episodes of one group as their labels do."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import permutations

from etude.core.episode import Episode
from etude.rewards.intervals import wilson_interval
from etude.rewards.judges.case import Lines, lines


@dataclass(frozen=True)
class Agreement:
    """The `rate` at which scores order a pair of episodes as their labels do, with its 95% interval.

    `pairs` are of distinct episodes whose labels differ, in `groups` groups. A tied score counts a half.
    """

    rate: float
    ci95: tuple[float, float]
    pairs: int
    groups: int

    def __str__(self) -> str:
        low, high = self.ci95
        return f"{self.rate:.1%} ({low * 100:.0f} to {high * 100:.0f}) of {self.pairs} pairs in {self.groups} groups"


def agreement(groups: Iterable[Sequence[tuple[float, float]]]) -> Agreement | None:
    """Measure the agreement within groups of `(score, label)`. Return None if no labels differ.

    Pairs of one group share their episodes. So the interval is Wilson's, for the number of independent pairs that would
    give the spread seen between groups.
    """
    results = [outcomes for outcomes in map(_pair_outcomes, groups) if outcomes]
    if not results:
        return None
    pairs = sum(map(len, results))
    count = len(results)
    rate = sum(map(sum, results)) / pairs
    squared_errors = sum((sum(group) - rate * len(group)) ** 2 for group in results)
    variance = squared_errors / pairs**2 * count / max(count - 1, 1)
    independent_pairs = min(rate * (1 - rate) / variance, pairs) if variance > 1e-12 else count
    return Agreement(rate, wilson_interval(rate, independent_pairs), pairs, count)


def _pair_outcomes(group: Sequence[tuple[float, float]]) -> list[float]:
    """For each pair whose labels differ: 1 if the scores are in the same order, 0.5 if they tie, and 0 if not."""
    outcomes = []
    for (score, label), (other_score, other_label) in permutations(group, 2):
        if label > other_label:
            if score == other_score:
                outcomes.append(0.5)
            else:
                outcomes.append(1.0 if score > other_score else 0.0)
    return outcomes


def judge_agreement(episodes: Sequence[Episode]) -> Agreement | None:
    """Measure how the stored verdicts agree with success, within the groups that were judged together."""
    groups: dict[str, dict[Lines, tuple[float, float]]] = {}
    for episode in episodes:
        if episode.verdict and episode.success is not None:
            distinct = groups.setdefault(episode.verdict.group, {})
            distinct[lines(episode)] = episode.verdict.score, episode.success
    return agreement(list(group.values()) for group in groups.values())
