"""`etude.gate`: decides whether a candidate may replace a baseline. What cannot be shown to be good enough fails."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import Any, Literal

from etude.core.errors import EtudeError, unknown
from etude.evaluation.gate.change import FEWEST_TASKS, Change, Pair
from etude.evaluation.gate.decision import Check, Decision
from etude.evaluation.gate.provenance import provenance
from etude.evaluation.gate.results import Evaluation, Row, label, read_rows
from etude.evaluation.statistics import value_range
from etude.rewards.groups import stored
from etude.rewards.judges.load import JudgeLike, load_judge
from etude.storage.sides import prompt_key
from etude.storage.task_keys import text_key

MARGIN = 0.05
MOST_SLICES = 50

Metric = Literal["success", "reward"]
Tasks = dict[str, list[Row]]


def gate(
    baseline: Evaluation,
    candidate: Evaluation,
    *,
    margin: float = MARGIN,
    metric: Metric | None = None,
    max_latency: float | None = None,
    max_cost: float | None = None,
    slices: Sequence[str] = (),
    retention: tuple[Evaluation, Evaluation] | None = None,
    judge: JudgeLike | None = None,
    **settings: Any,
) -> Decision:
    """Pair two evaluations by task. The candidate passes if the 95% interval of its change lies above `-margin`.

    `metric` is success where both sides have it, and else reward. With a `judge`, it is that judge's score. The budgets
    are for the median seconds of an episode and the cost of 1,000. `slices` are task fields to report by, beside
    `slice`. `retention` is a second pair of evaluations, from outside the domain, whose success must hold
    too. Keywords are the judge's settings.
    """
    for name, value in {"margin": margin, "max_latency": max_latency, "max_cost": max_cost}.items():
        if value is not None and not 0 <= value < math.inf:
            raise EtudeError(f"{name} must be a number of 0 or more, not {value}.")
    if (settings and not judge) or (metric and judge):
        raise EtudeError("A judge's score is the metric, and settings are for a judge. Give --judge or --metric.")
    if metric not in (None, "success", "reward"):
        raise unknown("metric", str(metric), ("success", "reward"))
    old, new = _by_task(read_rows(baseline)), _by_task(read_rows(candidate))
    if not (shared := [id for id in old if id in new and _same_task(old[id][0], new[id][0])]):
        raise EtudeError("The two evaluations have no task in common. Evaluate both policies on the same tasks.")
    if judge:
        _judge(old, new, shared, judge, settings)
    chosen = "reward" if judge else metric or _metric(old, new)
    if chosen == "success" and margin >= 1:
        raise EtudeError(f"A margin of {margin:g} would pass anything. It is a share: 0.05 is 5 points.")
    if chosen == "reward" and not judge:
        _require_one_scale(old, new, shared)
    before, after = _scores(old, chosen), _scores(new, chosen)
    if not (pairs := {id: (before[id], after[id]) for id in shared if id in before and id in after}):
        raise EtudeError(f"No task has a {chosen} in both evaluations.")
    possible = value_range(value for pair in pairs.values() for value in pair)
    change = Change.of(list(pairs.values()), margin, possible)
    in_both = set(shared)
    lacking = [id for id in old if id not in pairs and (judge or id in before or id not in in_both)]
    checks = [
        *_evidence(change, margin, "score" if judge else chosen, lacking),
        _soundness(old, before, margin),
        *provenance(candidate, _all(new)),
        *_budgets(_all(new), max_latency, max_cost),
    ]
    parts = {name: Change.of(part, margin, possible) for name, part in _slices(old, new, pairs, slices).items()}
    if retention:
        kept = _retention(*retention, margin if chosen == "success" else MARGIN)
        checks += [Check(f"retention {c.name}", c.passed, f"Retention: {c.message}") for c in kept.checks]
        parts |= {"retention": kept.change} | {f"retention: {name}": part for name, part in kept.slices.items()}
    return Decision("judge" if judge else chosen, margin, change, checks, parts)


def _retention(baseline: Evaluation, candidate: Evaluation, margin: float) -> Decision:
    """A gain on one source must not hide the loss of another."""
    try:
        kept = gate(baseline, candidate, margin=margin, metric="success")
    except EtudeError as error:
        raise EtudeError(f"Retention: {error}") from None
    lost = [name for name, change in kept.slices.items() if change.ci95[1] < -margin]
    message = f"{len(lost)} sources fell by more than {margin:g}, beyond the interval."
    if lost:
        message += f" {', '.join(lost)}."
    return replace(kept, checks=[*kept.checks, Check("sources", not lost, message)])


def _by_task(rows: Sequence[Row]) -> Tasks:
    tasks: Tasks = {}
    for row in rows:
        tasks.setdefault(row.task_id, []).append(row)
    return tasks


def _all(tasks: Tasks) -> list[Row]:
    return [row for rows in tasks.values() for row in rows]


def _same_task(old: Row, new: Row) -> bool:
    """An id may be a row number. So episodes must agree on the task fields that both have, or else on the prompt."""
    if not (old.episode and new.episode):
        return True
    names = old.fields.keys() & new.fields.keys() - {"id"}
    if not names:
        return prompt_key(old.episode) == prompt_key(new.episode)
    return all(text_key(old.fields[name]) == text_key(new.fields[name]) for name in names)


def _metric(*sides: Tasks) -> Metric:
    def has_success(row: Row) -> bool:
        return (row.episode or row).success is not None

    return "success" if all(any(map(has_success, _all(side))) for side in sides) else "reward"


def _judge(old: Tasks, new: Tasks, shared: list[str], judge: JudgeLike, settings: dict[str, Any]) -> None:
    if not all(row.episode and row.episode.messages for id in shared for row in old[id] + new[id]):
        raise EtudeError("A judge needs whole episodes on both sides, such as `etude eval` writes.")
    copies = [{id: stored(row.episode for row in side[id] if row.episode) for id in shared} for side in (old, new)]
    groups = [copies[0][id] + copies[1][id] for id in shared]
    for episode in (episode for group in groups for episode in group):
        episode.weights = dict.fromkeys(episode.weights, 0.0)
        episode.reward = episode.reward if episode.end != "error" else 0.0  # it broke, so it did nothing of worth
    load_judge(judge, **settings).score(groups)
    for side, judged in zip((old, new), copies, strict=True):
        side |= {id: list(map(Row.of, episodes)) for id, episodes in judged.items()}


def _require_one_scale(old: Tasks, new: Tasks, shared: list[str]) -> None:
    for id in shared:
        scored = [row.episode for row in old[id] + new[id] if row.episode and row.reward is not None]
        if len({episode.verdict and episode.verdict.group for episode in scored}) > 1:
            raise EtudeError("A judge's rewards compare only within a group, and these don't compare. Give --judge.")
        weights = {pair for episode in scored for pair in episode.weights.items()}
        if len(weights) > len(dict(weights)):
            raise EtudeError("The two sides' rewards have different weights. Score both alike, as `etude replay` can.")


def _soundness(old: Tasks, scores: dict[str, float], margin: float) -> Check:
    """A baseline that broke is easy to beat."""
    lost = sum(
        id not in scores or any(r.episode and r.episode.end == "error" for r in rows) for id, rows in old.items()
    )
    message = f"The baseline broke or has no score on {lost} of its {len(old)} tasks."
    return Check("baseline", lost <= min(margin, 0.05) * len(old), message)


def _scores(tasks: Tasks, metric: Metric) -> dict[str, float]:
    """A task counts once, however often it was tried. It has no score if one of its tries has none."""
    values = {id: [getattr(row, metric) for row in rows] for id, rows in tasks.items()}
    return {id: fmean(own) for id, own in values.items() if None not in own}


def _evidence(change: Change, margin: float, metric: str, lacking: list[str]) -> Iterator[Check]:
    yield Check("change", change.ci95[0] > -margin, f"The change in {metric} is {change}. {change.explain(margin)}")
    yield Check(
        "tasks", change.tasks >= FEWEST_TASKS, f"{change.tasks} tasks are paired, and {FEWEST_TASKS} are needed."
    )
    first = f" The first: {', '.join(lacking[:5])}." if lacking else ""
    yield Check(
        "coverage", not lacking, f"The candidate lacks a result for {len(lacking)} of the baseline's tasks.{first}"
    )


def _budgets(rows: Sequence[Row], max_latency: float | None, max_cost: float | None) -> Iterator[Check]:
    unsafe = list(dict.fromkeys(row.task_id for row in rows if row.violations))
    first = f" The first tasks: {', '.join(unsafe[:5])}." if unsafe else ""
    yield Check(
        "safety", not unsafe, f"The candidate has {sum(row.violations for row in rows)} safety violations.{first}"
    )
    if max_latency is not None:
        latency = median(times) if (times := [row.latency for row in rows if row.latency is not None]) else None
        said = "unknown, since no episode was timed alone" if latency is None else f"{latency:.3g} s"
        holds = latency is not None and latency <= max_latency
        yield Check("latency", holds, f"The median latency is {said}. The budget is {max_latency:g} s.")
    if max_cost is not None:
        cost = 1000 * fmean(row.cost or 0 for row in rows) if all(row.cost is not None for row in rows) else None
        said = "unknown, since some have no cost: evaluate with a price" if cost is None else f"{cost:.3g}"
        holds = cost is not None and cost <= max_cost
        yield Check("cost", holds, f"The cost of 1,000 episodes is {said}. The budget is {max_cost:g}.")


def _slices(old: Tasks, new: Tasks, pairs: dict[str, Pair], names: Sequence[str]) -> dict[str, list[Pair]]:
    fields = {id: {**old[id][0].fields, **new[id][0].fields} for id in pairs}
    found: dict[str, list[Pair]] = {}
    for name in dict.fromkeys(["slice", *([names] if isinstance(names, str) else names)]):
        parts: dict[str, list[Pair]] = {}
        for id, pair in pairs.items():
            if (value := fields[id].get(name)) is not None:
                prefix = "" if name == "slice" else f"{name}: "
                part = prefix + label(value, f"The {name} of task {id}")
                parts.setdefault(part, []).append(pair)
        if not parts and name != "slice":
            raise unknown("task field", name, {key for own in fields.values() for key in own})
        largest = sorted(parts, key=lambda part: -len(parts[part]))[:MOST_SLICES]
        found |= {part: parts[part] for part in sorted(largest)}
    return found
