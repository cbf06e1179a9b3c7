"""`etude.gate`: decides whether a candidate may replace a baseline. What cannot be shown to be good enough fails."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, Literal

from etude.core.episode import Episode
from etude.core.errors import EtudeError, unknown
from etude.core.settings.parts import GATE
from etude.evaluation.gate.change import Pair, PairedChange
from etude.evaluation.gate.checks import baseline_check, cost_check, evidence_checks, latency_check, safety_check
from etude.evaluation.gate.decision import GateCheck, GateDecision
from etude.evaluation.gate.provenance import provenance
from etude.evaluation.gate.results import Attempt, Evaluation, label, read_attempts
from etude.evaluation.statistics import value_range
from etude.rewards.groups import stored
from etude.rewards.judges.load import JudgeLike, load_judge
from etude.storage.sides import prompt_key
from etude.storage.task_keys import text_key

MARGIN = 0.05
MOST_SLICES = 50

Metric = Literal["success", "reward"]
Tasks = dict[str, list[Attempt]]
"""The attempts of one evaluation, by the id of their task."""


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
) -> GateDecision:
    """Decide whether `candidate` may replace `baseline`, and return the decision, with `passed`, `reasons` and
    `checks`.

    Each side is a run, a file of episodes, JSON Lines with `task_id` and `success` or `reward`, or a list of episodes.
    They are paired by task. The candidate passes if the 95% interval of its change lies above `-margin` on at least 30
    tasks, it has a result for each of the baseline's tasks, and it made no unsafe call.

    `metric` is success where both sides have it, and else reward. With a `judge`, it is that judge's score, and other
    keywords are the judge's settings. `max_latency` is a budget for the median seconds of an episode, and `max_cost`
    for the cost of 1,000 episodes. `slices` are task fields to report by, beside `slice`. `retention` is a second pair
    of evaluations, from outside the domain, whose success must hold too.
    """
    for name, value in {"margin": margin, "max_latency": max_latency, "max_cost": max_cost}.items():
        if value is not None and not 0 <= value < math.inf:
            raise EtudeError(f"{name} must be a number of 0 or more, not {value}.")
    GATE.check(settings)
    if (settings and not judge) or (metric and judge):
        raise EtudeError("A judge's score is the metric, and settings are for a judge. Give --judge or --metric.")
    if metric not in (None, "success", "reward"):
        raise unknown("metric", str(metric), ("success", "reward"))
    old = _by_task(read_attempts(baseline))
    new = _by_task(read_attempts(candidate))
    shared = [id for id in old if id in new and _same_task(old[id][0], new[id][0])]
    if not shared:
        raise EtudeError("The two evaluations have no task in common. Evaluate both policies on the same tasks.")
    if judge:
        _judge(old, new, shared, judge, settings)
    chosen = "reward" if judge else metric or _metric(old, new)
    if chosen == "success" and margin >= 1:
        raise EtudeError(f"A margin of {margin:g} would pass anything. It is a share: 0.05 is 5 points.")
    if chosen == "reward" and not judge:
        _require_one_scale(old, new, shared)
    before = _scores(old, chosen)
    after = _scores(new, chosen)
    pairs = {id: (before[id], after[id]) for id in shared if id in before and id in after}
    if not pairs:
        raise EtudeError(f"No task has a {chosen} in both evaluations.")
    possible = value_range(value for pair in pairs.values() for value in pair)
    change = PairedChange.of(list(pairs.values()), margin, possible)
    # A task that both played and that the baseline has no score for says nothing against the candidate.
    excused = set() if judge else set(shared) - before.keys()
    lacking = [id for id in old if id not in pairs and id not in excused]
    checks = [
        *evidence_checks(change, margin, "score" if judge else chosen, lacking),
        baseline_check(old, before, margin),
        *provenance(candidate, _all(new)),
        safety_check(_all(new)),
    ]
    if max_latency is not None:
        checks.append(latency_check(_all(new), max_latency))
    if max_cost is not None:
        checks.append(cost_check(_all(new), max_cost))
    parts = {name: PairedChange.of(part, margin, possible) for name, part in _slices(old, new, pairs, slices).items()}
    if retention:
        kept = _retention(*retention, margin if chosen == "success" else MARGIN)
        for check in kept.checks:
            checks.append(GateCheck(f"retention {check.name}", check.passed, f"Retention: {check.message}"))
        parts |= {"retention": kept.change} | {f"retention: {name}": part for name, part in kept.slices.items()}
    return GateDecision("judge" if judge else chosen, margin, change, checks, parts)


def _retention(baseline: Evaluation, candidate: Evaluation, margin: float) -> GateDecision:
    """The gate on tasks from outside the domain. A gain on one source must not hide the loss of another."""
    try:
        kept = gate(baseline, candidate, margin=margin, metric="success")
    except EtudeError as error:
        raise EtudeError(f"Retention: {error}") from None
    lost = [name for name, change in kept.slices.items() if change.ci95[1] < -margin]
    message = f"{len(lost)} sources fell by more than {margin:g}, beyond the interval."
    if lost:
        message += f" {', '.join(lost)}."
    return replace(kept, checks=[*kept.checks, GateCheck("sources", not lost, message)])


def _by_task(attempts: Sequence[Attempt]) -> Tasks:
    tasks: Tasks = {}
    for attempt in attempts:
        tasks.setdefault(attempt.task_id, []).append(attempt)
    return tasks


def _all(tasks: Tasks) -> list[Attempt]:
    return [attempt for attempts in tasks.values() for attempt in attempts]


def _same_task(old: Attempt, new: Attempt) -> bool:
    """An id may be a row number. So episodes must agree on the task fields that both have, or else on the prompt."""
    if not (old.episode and new.episode):
        return True
    names = old.fields.keys() & new.fields.keys() - {"id"}
    if not names:
        return prompt_key(old.episode) == prompt_key(new.episode)
    return all(text_key(old.fields[name]) == text_key(new.fields[name]) for name in names)


def _metric(*sides: Tasks) -> Metric:
    def has_success(attempt: Attempt) -> bool:
        return (attempt.episode or attempt).success is not None

    return "success" if all(any(map(has_success, _all(side))) for side in sides) else "reward"


def _judge(old: Tasks, new: Tasks, shared: list[str], judge: JudgeLike, settings: dict[str, Any]) -> None:
    """Replace the attempts at the `shared` tasks with copies whose reward is the judge's score."""
    if not all(attempt.episode and attempt.episode.messages for id in shared for attempt in old[id] + new[id]):
        raise EtudeError("A judge needs whole episodes on both sides, such as `etude eval` writes.")
    old_episodes = {id: _to_judge(old[id]) for id in shared}
    new_episodes = {id: _to_judge(new[id]) for id in shared}
    load_judge(judge, **settings).score([old_episodes[id] + new_episodes[id] for id in shared])
    for id in shared:
        old[id] = [Attempt.of(episode) for episode in old_episodes[id]]
        new[id] = [Attempt.of(episode) for episode in new_episodes[id]]


def _to_judge(attempts: Sequence[Attempt]) -> list[Episode]:
    """Copies of their episodes, in which only the judge's score will count."""
    episodes = stored(attempt.episode for attempt in attempts if attempt.episode)
    for episode in episodes:
        episode.weights = dict.fromkeys(episode.weights, 0.0)
        if episode.end == "error":
            episode.reward = 0.0  # it broke, so it did nothing of worth
    return episodes


def _require_one_scale(old: Tasks, new: Tasks, shared: list[str]) -> None:
    for id in shared:
        scored = [attempt.episode for attempt in old[id] + new[id] if attempt.episode and attempt.reward is not None]
        if len({episode.verdict.group if episode.verdict else None for episode in scored}) > 1:
            raise EtudeError("A judge's rewards compare only within a group, and these don't compare. Give --judge.")
        weights = {pair for episode in scored for pair in episode.weights.items()}
        if len(weights) > len(dict(weights)):
            raise EtudeError("The two sides' rewards have different weights. Score both alike, as `etude replay` can.")


def _scores(tasks: Tasks, metric: Metric) -> dict[str, float]:
    """A task counts once, however often it was tried. It has no score if one of its tries has none."""
    values = {id: [getattr(attempt, metric) for attempt in attempts] for id, attempts in tasks.items()}
    return {id: fmean(own) for id, own in values.items() if None not in own}


def _slices(old: Tasks, new: Tasks, pairs: dict[str, Pair], names: Sequence[str]) -> dict[str, list[Pair]]:
    fields = {id: {**old[id][0].fields, **new[id][0].fields} for id in pairs}
    found: dict[str, list[Pair]] = {}
    if isinstance(names, str):
        names = [names]
    for name in dict.fromkeys(["slice", *names]):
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
