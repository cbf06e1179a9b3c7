"""A candidate's change on paired tasks, and what that shows about a margin."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from etude.evaluation.statistics import Interval, paired_sample

FEWEST_TASKS = 30

Pair = tuple[float, float]
"""One task's value for the baseline, and for the candidate."""

ChangeVerdict = Literal["not_worse", "worse", "too_few_tasks"]


@dataclass(frozen=True)
class PairedChange:
    """Means over `tasks` paired tasks, and the 95% interval of their difference.

    The verdict is `not_worse` if enough tasks rule out a drop of the margin. It is `worse` if the candidate dropped by
    the margin or more and the interval lies below 0. Otherwise it is `too_few_tasks`, and `tasks_needed` is how many
    tasks with results like these would give one of the other two. That is None if no number would.
    """

    tasks: int
    baseline: float
    candidate: float
    delta: float
    ci95: Interval
    verdict: ChangeVerdict
    tasks_needed: int | None

    @classmethod
    def of(cls, pairs: Sequence[Pair], margin: float, possible: Interval) -> "PairedChange":
        """Measure the change over these pairs. `possible` is the range of values that a task can have."""
        before = [old for old, _ in pairs]
        after = [new for _, new in pairs]
        delta = fmean(new - old for old, new in pairs)
        sample = paired_sample(before, after, possible)
        low, high = sample.interval()
        verdict: ChangeVerdict = "too_few_tasks"
        needed = None
        if _is_within(delta, margin):
            if low > -margin and len(pairs) >= FEWEST_TASKS:
                verdict = "not_worse"
            elif size := sample.size_to_show_mean_above(-margin):
                needed = max(size, FEWEST_TASKS)
        elif high < 0:
            verdict = "worse"
        else:
            needed = sample.negated().size_to_show_mean_above(0)
        return cls(len(pairs), fmean(before), fmean(after), delta, (low, high), verdict, needed)

    def __str__(self) -> str:
        return f"{self.delta:+.3f} ({self.ci95[0]:+.3f} to {self.ci95[1]:+.3f})"

    def explain(self, margin: float) -> str:
        """The verdict, in sentences."""
        drop = f"a drop of {margin:g}" if margin else "any drop"
        if self.ci95[0] > -margin:
            return f"That rules out {drop}."
        if self.verdict == "worse":
            return f"The candidate is worse: the interval lies below 0, and the drop reaches the margin of {margin:g}."
        unknown = f"There are too few tasks to know, since the interval doesn't rule out {drop}."
        if self.tasks_needed is None:
            return f"{unknown} With results like these no number of tasks would, so give a larger margin."
        result = "pass" if _is_within(self.delta, margin) else "show a real drop"
        return f"{unknown} With results like these, {self.tasks_needed:,} tasks would {result}."


def _is_within(delta: float, margin: float) -> bool:
    """A drop that equals the margin, but for rounding, is not within it."""
    return delta > -margin * (1 - 1e-9)
