"""A study's variants side by side: their figures, paired against the first, and the table of them."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from rich.console import Group
from rich.table import Table
from rich.text import Text

from etude.evaluation.report import rate_text, reward_text
from etude.evaluation.statistics import Interval, mean, mean_interval, paired_change, task_interval, value_range
from etude.training.study.results import RunResult, task_results

Values = dict[tuple[str, int], float]
"""Outcomes or rewards, by the task's id and the seed's position among the study's seeds."""

_WEIGHT_SETTINGS = ("reward", "weights", "schedule")


@dataclass(frozen=True)
class Arm:
    """One variant over all seeds, on the held-out tasks. `delta` and `reward_delta` are paired against the first.

    `seed_ci95` is over the seeds, and None if they all agree. Every other interval is over tasks, for these seeds.
    """

    name: str
    success: float | None
    ci95: Interval | None
    by_seed: list[float | None]
    seed_ci95: Interval | None
    delta: float | None
    delta_ci95: Interval | None
    slices: dict[str, dict[str, Any]]
    reward: float | None
    reward_ci95: Interval | None
    reward_by_seed: list[float | None]
    reward_delta: float | None
    """It is measured with both variants' episodes under the first one's reward weights."""
    reward_delta_ci95: Interval | None
    reward_note: str | None
    """Why `reward_delta` is missing, or is not the difference between the two rewards."""
    unscored: int
    """Test episodes that have no reward."""
    components: dict[str, float | None]
    """Each one's mean, before its weight. Unlike `reward`, they compare between variants."""
    tool_errors: float
    """The mean number of tool errors in a test episode."""
    violations: int
    training_violations: int
    latency_p50_s: float | None
    minutes: float
    flops: float | None
    """The compute of training, with that of a common start. It is None where a result doesn't record it."""
    peak_memory_mb: float | None


@dataclass(frozen=True)
class Study:
    """What `etude.study` returns. `arms` has the figures of each variant, and the folder `out` has the results."""

    arms: list[Arm]
    out: str
    results: Mapping[str, Sequence[RunResult]] = field(repr=False)

    @property
    def metric(self) -> Literal["success", "reward"]:
        """What the table and the curves show: success if every variant has it."""
        return "success" if all(arm.success is not None for arm in self.arms) else "reward"

    def as_dict(self) -> dict[str, Any]:
        """The figures as JSON values, which is what `etude study --json` prints."""
        return {"metric": self.metric, "arms": list(map(asdict, self.arms)), "out": self.out}

    def __rich__(self) -> Group:
        slices = list(dict.fromkeys(name for arm in self.arms for name in arm.slices))
        titles = [f"{self.metric} (95%)", "by seed", "change (95%)", *slices]
        titles += ["tool errors", "violations", "latency", "minutes", "FLOPs", "memory"]
        table = Table(box=None, pad_edge=False)
        for title in ("variant", *titles):
            table.add_column(Text(title), justify="left" if title == "variant" else "right", overflow="fold")
        result_cells = _success_cells if self.metric == "success" else _reward_cells
        for arm in self.arms:
            cells = [
                arm.name,
                *result_cells(arm, slices),
                f"{arm.tool_errors:.2f}",
                str(arm.violations),
                "" if arm.latency_p50_s is None else f"{arm.latency_p50_s:.2f} s",
                f"{arm.minutes:.1f}",
                "" if arm.flops is None else f"{arm.flops:.2g}",
                "" if arm.peak_memory_mb is None else f"{arm.peak_memory_mb:,.0f} MB",
            ]
            table.add_row(*map(Text, cells))
        return Group(table, *map(Text, self._notes()))

    def _notes(self) -> list[str]:
        if self.metric == "success":
            return []
        notes = [f"{arm.name}: {arm.reward_note}" for arm in self.arms if arm.reward_note]
        for arm in self.arms:
            if arm.unscored:
                notes.append(f"{arm.name}: {arm.unscored} test episodes have no reward, and are left out.")
        return notes

    def plot(self, file: str | os.PathLike[str]) -> None:
        """Write the metric by step and by compute as a PNG image: the mean over seeds, and its 95% interval."""
        from etude.training.study.curves import draw_curves  # importing matplotlib takes a second

        draw_curves(self.results, self.metric, Path(file), by_compute=all(arm.flops for arm in self.arms))


def _success_cells(arm: Arm, slices: Sequence[str]) -> list[str]:
    parts = [arm.slices.get(name, {}) for name in slices]
    return [
        rate_text(arm.success, arm.ci95),
        " ".join(f"{rate:.0%}" for rate in arm.by_seed if rate is not None),
        rate_text(arm.delta, arm.delta_ci95, "+"),
        *(rate_text(part.get("success"), part.get("ci95")) for part in parts),
    ]


def _reward_cells(arm: Arm, slices: Sequence[str]) -> list[str]:
    parts = [arm.slices.get(name, {}) for name in slices]
    return [
        reward_text(arm.reward, arm.reward_ci95),
        " ".join(f"{reward:.2f}" for reward in arm.reward_by_seed if reward is not None),
        reward_text(arm.reward_delta, arm.reward_delta_ci95, "+"),
        *(reward_text(part.get("reward"), part.get("reward_ci95")) for part in parts),
    ]


def compare(results: Mapping[str, Sequence[RunResult]], out: Path) -> Study:
    """Compare the variants with the first. Each has a result for each seed, in the same order."""
    first = next(iter(results.values()))
    arms = [_arm(name, own, () if own is first else first) for name, own in results.items()]
    return Study(arms, str(out), results)


def _arm(name: str, results: Sequence[RunResult], first: Sequence[RunResult]) -> Arm:
    outcomes = _outcomes(results)
    rewards = _rewards(results)
    rates = list(_by_task(outcomes).values())
    earned = list(_by_task(rewards).values())
    by_seed = [result["success"]["final"] for result in results]
    delta, delta_ci95 = _change(_outcomes(first), outcomes)
    comparable, note = _comparable_rewards(results, first) if first else ({}, None)
    reward_delta, reward_delta_ci95 = _change(_rewards(first), comparable)
    return Arm(
        name=name,
        success=mean(rates),
        ci95=task_interval(rates),
        by_seed=by_seed,
        seed_ci95=_seed_interval([rate for rate in by_seed if rate is not None]),
        delta=delta,
        delta_ci95=delta_ci95,
        slices=_slices(results, _by_task(outcomes), _by_task(rewards)),
        reward=mean(earned),
        reward_ci95=task_interval(earned),
        reward_by_seed=[mean(_rewards([result]).values()) for result in results],
        reward_delta=reward_delta,
        reward_delta_ci95=reward_delta_ci95,
        reward_note=note,
        unscored=sum(len(result["tasks"]) for result in results) - len(rewards),
        components=_means([result.get("components", {}) for result in results]),
        tool_errors=fmean(result["tool_errors"] for result in results),
        violations=sum(result["violations"] for result in results),
        training_violations=sum(result["training_violations"] for result in results),
        latency_p50_s=mean(result["latency_p50_s"] for result in results),
        minutes=fmean(result["seconds"] for result in results) / 60,
        flops=mean(result.get("flops") for result in results),
        peak_memory_mb=mean(result.get("peak_memory_mb") for result in results),
    )


def _means(tables: Sequence[Mapping[str, float | None]]) -> dict[str, float | None]:
    return {name: mean(table.get(name) for table in tables) for name in dict.fromkeys(chain(*tables))}


def _slices(
    results: Sequence[RunResult], rates: Mapping[str, float], rewards: Mapping[str, float]
) -> dict[str, dict[str, Any]]:
    members: dict[str, list[str]] = {}
    tasks = {id: task for result in results for id, task in task_results(result).items()}
    for id, task in tasks.items():
        if task.slice is not None:
            members.setdefault(str(task.slice), []).append(id)
    slices = {}
    for name, ids in sorted(members.items()):
        solved = [rates[id] for id in ids if id in rates]
        earned = [rewards[id] for id in ids if id in rewards]
        slices[name] = {
            "tasks": len(solved or earned),
            "success": mean(solved),
            "ci95": task_interval(solved),
            "reward": mean(earned),
            "reward_ci95": task_interval(earned, value_range(rewards.values())),
        }
    return slices


def _outcomes(results: Sequence[RunResult]) -> Values:
    """An episode that broke is stored as a failure, even where there is no such thing as success."""
    if all(result["success"]["final"] is None for result in results):
        return {}
    return _values(results, "outcome")


def _rewards(results: Sequence[RunResult]) -> Values:
    return _values(results, "reward")


def _values(results: Sequence[RunResult], figure: Literal["outcome", "reward"]) -> Values:
    values = {}
    for seed, result in enumerate(results):
        for id, task in task_results(result).items():
            value = getattr(task, figure)
            if value is not None:
                values[id, seed] = float(value)
    return values


def _comparable_rewards(results: Sequence[RunResult], first: Sequence[RunResult]) -> tuple[Values, str | None]:
    """A variant's rewards on the first variant's scale, and a note if they aren't simply its own.

    A variant that only pays more for the same work must not look better.
    """
    own = results[0]["given"]
    other = first[0]["given"]
    if own.get("judge") or other.get("judge"):
        return {}, "a judge's scores don't compare between runs. Compare two runs with `etude gate --judge`."
    if any(own.get(key) != other.get(key) for key in ("env", "program")):
        return {}, "its reward is another function than the first variant's, so the two don't compare."
    if all(own.get(key) == other.get(key) for key in _WEIGHT_SETTINGS):
        return _rewards(results), None
    if not all("weights" in result for result in (*results, *first)):
        return {}, "its reward has other weights than the first variant's, and the results hold no components by task."
    reweighted = {}
    for id, seed in _rewards(results):
        weights = first[seed]["weights"]
        components = results[seed]["task_components"][id]
        if any(weight and name not in results[seed]["weights"] for name, weight in weights.items()):
            return {}, "its reward lacks a component of the first variant's, so the two don't compare."
        reweighted[id, seed] = math.fsum(weights.get(name, 0) * value for name, value in components.items())
    return reweighted, "its reward has other weights, so its change is measured with the first variant's."


def _change(before: Values, after: Values) -> tuple[float | None, Interval | None]:
    """A task counts once, with its mean over the seeds that scored it on both sides."""
    old = _by_task({key: value for key, value in before.items() if key in after})
    new = _by_task({key: value for key, value in after.items() if key in before})
    return paired_change((old[id], new[id]) for id in old)


def _by_task(values: Values) -> dict[str, float]:
    found: dict[str, list[float]] = {}
    for (id, _), value in values.items():
        found.setdefault(id, []).append(value)
    return {id: fmean(own) for id, own in found.items()}


def _seed_interval(rates: Sequence[float]) -> Interval | None:
    """Seeds that all agree would give an interval of no width, which is a certainty that they don't support."""
    interval = mean_interval(rates) if len(set(rates)) > 1 else None
    if interval is None:
        return None
    low, high = interval
    return max(low, 0.0), min(high, 1.0)
