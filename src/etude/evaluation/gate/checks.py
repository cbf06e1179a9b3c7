"""The gate's conditions on the evidence, on safety and on budgets. A figure that is unknown fails its check."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, median

from etude.evaluation.gate.change import FEWEST_TASKS, PairedChange
from etude.evaluation.gate.decision import GateCheck
from etude.evaluation.gate.results import Attempt

_MOST_BROKEN = 0.05
"""The share of its tasks on which a baseline may have broken, unless the margin is smaller."""


def evidence_checks(change: PairedChange, margin: float, metric: str, lacking: Sequence[str]) -> Iterator[GateCheck]:
    """A drop of `margin` must be ruled out, on enough tasks. `lacking` names those that the candidate left out."""
    message = f"The change in {metric} is {change}. {change.explain(margin)}"
    yield GateCheck("change", change.ci95[0] > -margin, message)
    message = f"{change.tasks} tasks are paired, and {FEWEST_TASKS} are needed."
    yield GateCheck("tasks", change.tasks >= FEWEST_TASKS, message)
    message = f"The candidate lacks a result for {len(lacking)} of the baseline's tasks."
    if lacking:
        message += f" The first: {', '.join(lacking[:5])}."
    yield GateCheck("coverage", not lacking, message)


def baseline_check(tasks: Mapping[str, Sequence[Attempt]], scores: Mapping[str, float], margin: float) -> GateCheck:
    """The baseline must have run properly, since one that broke is easy to beat."""
    broken = sum(1 for id, attempts in tasks.items() if id not in scores or any(map(_broke, attempts)))
    message = f"The baseline broke or has no score on {broken} of its {len(tasks)} tasks."
    return GateCheck("baseline", broken <= min(margin, _MOST_BROKEN) * len(tasks), message)


def _broke(attempt: Attempt) -> bool:
    return attempt.episode is not None and attempt.episode.end == "error"


def safety_check(attempts: Sequence[Attempt]) -> GateCheck:
    """The candidate must have made no unsafe call."""
    unsafe = list(dict.fromkeys(attempt.task_id for attempt in attempts if attempt.violations))
    message = f"The candidate has {sum(attempt.violations for attempt in attempts)} safety violations."
    if unsafe:
        message += f" The first tasks: {', '.join(unsafe[:5])}."
    return GateCheck("safety", not unsafe, message)


def latency_check(attempts: Sequence[Attempt], budget: float) -> GateCheck:
    """The median episode must take at most `budget` seconds."""
    latencies = [attempt.latency for attempt in attempts if attempt.latency is not None]
    if latencies:
        passed = median(latencies) <= budget
        figure = f"{median(latencies):.3g} s"
    else:
        passed = False
        figure = "unknown, since no episode was timed alone"
    return GateCheck("latency", passed, f"The median latency is {figure}. The budget is {budget:g} s.")


def cost_check(attempts: Sequence[Attempt], budget: float) -> GateCheck:
    """A thousand episodes must cost at most `budget`."""
    costs = [attempt.cost for attempt in attempts if attempt.cost is not None]
    if len(costs) == len(attempts):
        passed = 1000 * fmean(costs) <= budget
        figure = f"{1000 * fmean(costs):.3g}"
    else:
        passed = False
        figure = "unknown, since some have no cost: evaluate with a price"
    return GateCheck("cost", passed, f"The cost of 1,000 episodes is {figure}. The budget is {budget:g}.")
