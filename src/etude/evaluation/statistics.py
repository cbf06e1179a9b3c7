"""95% intervals for success rates, and for paired differences between them."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev

from etude.core.episode import Episode
from etude.core.intervals import Z, wilson_interval
from etude.rewards.judge import judge_failed

Interval = tuple[float, float]


def mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that exist, or None if none does."""
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def reward_or_zero(episode: Episode) -> float:
    return episode.reward or 0.0


def metric_values(episodes: Sequence[Episode]) -> dict[str, list[float]]:
    """By metric, its value in each episode that has it."""
    names = dict.fromkeys(name for episode in episodes for name in episode.metrics)
    return {name: [episode.metrics[name] for episode in episodes if name in episode.metrics] for name in names}


def outcome(episode: Episode) -> bool | None:
    """An episode that broke counts as a failure. One of a task without a gold answer doesn't count."""
    broke = episode.error and not judge_failed(episode)
    return bool(episode.success) if episode.success is not None or broke else None


def outcomes(episodes: Sequence[Episode]) -> list[bool] | None:
    """The outcomes that count, or None where there is no such thing as success."""
    known = [result for result in map(outcome, episodes) if result is not None]
    return known if any(episode.success is not None for episode in episodes) else None


def success_rate(episodes: Sequence[Episode]) -> float | None:
    return mean(outcomes(episodes) or ())


def wilson(results: Sequence[bool]) -> Interval:
    return wilson_interval(fmean(results), len(results))


def mean_interval(values: Sequence[float]) -> Interval | None:
    """Student's interval for the mean of independent values, such as one for each task or each seed."""
    if len(values) < 2:
        return None
    centre, half = fmean(values), _student(len(values) - 1) * stdev(values) / math.sqrt(len(values))
    return centre - half, centre + half


def _student(freedom: int) -> float:
    """The 97.5th percentile. From 5 degrees of freedom, its Cornish-Fisher series is right to 0.1%."""
    if freedom < 5:
        return (12.706, 4.303, 3.182, 2.776)[freedom - 1]
    terms = (Z**3 + Z) / 4, (5 * Z**5 + 16 * Z**3 + 3 * Z) / 96, (3 * Z**7 + 19 * Z**5 + 17 * Z**3 - 15 * Z) / 384
    return Z + sum(term / freedom**power for power, term in enumerate(terms, 1))


def paired_difference(before: Sequence[bool], after: Sequence[bool]) -> tuple[float, Interval]:
    """The change in success on the same tasks, with Agresti and Min's interval: half a task is added to each cell."""
    gained = sum(new and not old for old, new in zip(before, after, strict=True))
    lost = sum(old and not new for old, new in zip(before, after, strict=True))
    n = len(before) + 2
    centre = (gained - lost) / n
    half = Z * math.sqrt(gained + lost + 1 - (gained - lost) ** 2 / n) / n
    return (gained - lost) / len(before), (max(centre - half, -1.0), min(centre + half, 1.0))
