"""Means over episodes and tasks, paired differences between them, and their 95% intervals."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev

from etude.core.episode import SKIPPED, Episode
from etude.evaluation.bounded_mean import BoundedSample
from etude.rewards.intervals import Z, wilson_interval
from etude.rewards.judges.judge import judge_failed

Interval = tuple[float, float]


def mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that exist, or None if none does."""
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def reward_or_zero(episode: Episode) -> float:
    """The episode's reward, or 0 if it is unscored."""
    return episode.reward or 0.0


def metric_values(episodes: Sequence[Episode]) -> dict[str, list[float]]:
    """By metric, its value in each episode that has it."""
    values: dict[str, list[float]] = {}
    for episode in episodes:
        for name, value in episode.metrics.items():
            values.setdefault(name, []).append(value)
    return values


def outcome(episode: Episode) -> bool | None:
    """Whether the episode succeeded. One that broke is a failure, and one without a gold answer gives None."""
    broke = episode.error and not (judge_failed(episode) or episode.error.startswith(SKIPPED))
    if episode.success is None and not broke:
        return None
    return bool(episode.success)


def outcomes(episodes: Sequence[Episode]) -> list[bool] | None:
    """The outcomes that count, or None where there is no such thing as success."""
    known = [result for result in map(outcome, episodes) if result is not None]
    return known if any(episode.success is not None for episode in episodes) else None


def success_rate(episodes: Sequence[Episode]) -> float | None:
    """The share of the outcomes that are successes, or None where there is no such thing as success."""
    return mean(outcomes(episodes) or ())


def wilson(results: Sequence[bool]) -> Interval:
    """Wilson's 95% interval for the share of these results that are true."""
    return wilson_interval(fmean(results), len(results))


def mean_interval(values: Sequence[float]) -> Interval | None:
    """Student's interval, for values that vary smoothly, such as one for each seed.

    It is too narrow where most values agree, so tasks get `task_interval` or `paired_difference`.
    """
    if len(values) < 2:
        return None
    centre = fmean(values)
    half = _student(len(values) - 1) * stdev(values) / math.sqrt(len(values))
    return centre - half, centre + half


def _student(freedom: int) -> float:
    """The 97.5th percentile of Student's t. From 5 degrees of freedom, its Cornish-Fisher series is right to 0.1%."""
    if freedom < 5:
        return (12.706, 4.303, 3.182, 2.776)[freedom - 1]
    terms = (Z**3 + Z) / 4, (5 * Z**5 + 16 * Z**3 + 3 * Z) / 96, (3 * Z**7 + 19 * Z**5 + 17 * Z**3 - 15 * Z) / 384
    return Z + sum(term / freedom**power for power, term in enumerate(terms, 1))


def value_range(values: Iterable[float]) -> Interval:
    """What a task is taken to be able to score: 0 to 1, widened to hold every value that was seen."""
    seen = [0.0, 1.0, *values]
    return min(seen), max(seen)


def task_interval(values: Sequence[float], possible: Interval | None = None) -> Interval | None:
    """The score interval for the mean of one value for each task. For values of 0 and 1 it is Wilson's."""
    if not values:
        return None
    return BoundedSample.of(values, *(possible or value_range(values))).interval()


def paired_sample(before: Sequence[float], after: Sequence[float], possible: Interval | None = None) -> BoundedSample:
    """Each task's change. Any task could have gone from one end of the `possible` values to the other."""
    low, high = possible or value_range([*before, *after])
    changes = [new - old for old, new in zip(before, after, strict=True)]
    return BoundedSample.of(changes, low - high, high - low, corrected=True)


def paired_difference(before: Sequence[float], after: Sequence[float]) -> tuple[float, Interval]:
    """The mean change on the same tasks, and its score interval. A value is an outcome, a reward, or a mean of some."""
    return fmean(new - old for old, new in zip(before, after, strict=True)), paired_sample(before, after).interval()


def paired_change(pairs: Iterable[tuple[float | None, float | None]]) -> tuple[float | None, Interval | None]:
    """`paired_difference` over the tasks that have a value on both sides. If no task has, both results are None."""
    known = [(old, new) for old, new in pairs if old is not None and new is not None]
    if not known:
        return None, None
    return paired_difference([old for old, _ in known], [new for _, new in known])
