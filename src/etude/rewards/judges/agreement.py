"""How often scores order two episodes of one group as their labels do."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from etude.core.episode import Episode
from etude.rewards.intervals import wilson_interval
from etude.rewards.judges.case import Lines, lines


@dataclass(frozen=True)
class Agreement:
    """`pairs` are of distinct episodes whose labels differ, in `groups` groups. A tied score counts a half."""

    rate: float
    ci95: tuple[float, float]
    pairs: int
    groups: int

    def __str__(self) -> str:
        low, high = self.ci95
        return f"{self.rate:.1%} ({low * 100:.0f} to {high * 100:.0f}) of {self.pairs} pairs in {self.groups} groups"


def agreement(groups: Iterable[Sequence[tuple[float, float]]]) -> Agreement | None:
    """Each group holds `(score, label)`. None if no labels differ.

    Pairs of one group share their episodes. So the interval is Wilson's, for the number of independent pairs that
    would give the spread seen between groups.
    """
    results = [[(a > b) + (a == b) / 2 for a, high in group for b, low in group if high > low] for group in groups]
    results = [group for group in results if group]
    if not results:
        return None
    pairs, count = sum(map(len, results)), len(results)
    rate = sum(map(sum, results)) / pairs
    variance = sum((sum(group) - rate * len(group)) ** 2 for group in results) / pairs**2 * count / max(count - 1, 1)
    n = min(rate * (1 - rate) / variance, pairs) if variance > 1e-12 else count
    return Agreement(rate, wilson_interval(rate, n), pairs, count)


def judge_agreement(episodes: Sequence[Episode]) -> Agreement | None:
    """Of the stored verdicts with success, within the groups that were judged together."""
    groups: dict[str, dict[Lines, tuple[float, float]]] = {}
    for episode in episodes:
        if episode.verdict and episode.success is not None:
            groups.setdefault(episode.verdict.group, {})[lines(episode)] = episode.verdict.score, episode.success
    return agreement(list(group.values()) for group in groups.values())
