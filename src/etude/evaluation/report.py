"""The comparison of policies on one set of tasks."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from etude.core.episode import Episode
from etude.evaluation.statistics import (
    Interval,
    mean,
    metric_values,
    outcome,
    outcomes,
    paired_change,
    success_rate,
    wilson,
)


@dataclass(frozen=True)
class Score:
    """One policy's figures. Turns and tokens are means per task. `delta` is paired against the first policy."""

    policy: str
    n: int
    success: float | None
    ci95: Interval | None
    delta: float | None
    delta_ci95: Interval | None
    reward: float | None
    turns: float
    prompt_tokens: float
    completion_tokens: float
    unscored: int
    violations: int
    """Unsafe calls."""
    ends: dict[str, int]
    metrics: dict[str, float]
    """The mean of each of the episodes' metrics."""
    rates: dict[str, Interval]
    """The 95% interval of each metric that the environment lists in its `rates`."""
    latency_p50_s: float | None = None
    cost_per_1k: float | None = None
    episodes: str | None = None
    """The file that holds the episodes, if they were written."""
    played: Sequence[Episode] = field(default=(), repr=False)

    @classmethod
    def of(
        cls,
        policy: str,
        played: Sequence[Episode],
        baseline: Sequence[Episode] = (),
        rates: Sequence[str] = (),
        **more: Any,
    ) -> "Score":
        results, delta, delta_ci95 = outcomes(played), None, None
        if results and outcomes(baseline):
            delta, delta_ci95 = paired_change(zip(map(outcome, baseline), map(outcome, played), strict=True))
        figures = metric_values(played)
        return cls(
            policy=policy,
            n=len(played),
            success=success_rate(played),
            ci95=wilson(results) if results else None,
            delta=delta,
            delta_ci95=delta_ci95,
            reward=mean(episode.reward for episode in played),
            turns=fmean(episode.turns for episode in played),
            prompt_tokens=fmean(episode.prompt_tokens for episode in played),
            completion_tokens=fmean(episode.completion_tokens for episode in played),
            unscored=sum(episode.reward is None for episode in played),
            violations=sum(step.violation for episode in played for step in episode.steps),
            ends=dict(Counter(episode.end for episode in played)),
            metrics={name: fmean(values) for name, values in figures.items()},
            rates={name: wilson(list(map(bool, figures[name]))) for name in rates if name in figures},
            played=played,
            **more,
        )

    def as_dict(self) -> dict[str, Any]:
        own = {item.name: getattr(self, item.name) for item in fields(self) if item.name != "played"}
        return {name: self.metrics[name] for name in self.rates} | own


@dataclass(frozen=True)
class Retention:
    """The scores on one source of tasks from outside the domain. The first policy is the base."""

    source: str
    policies: list[Score]

    def reward_change(self, score: Score) -> tuple[float | None, Interval | None]:
        """Against the base, paired by task. It can show a loss where both policies seldom succeed."""
        base = self.policies[0]
        if score is base:
            return None, None
        return paired_change((old.reward, new.reward) for old, new in zip(base.played, score.played, strict=True))

    def as_dict(self) -> dict[str, Any]:
        names = ("reward_delta", "reward_delta_ci95")
        scores = [score.as_dict() | dict(zip(names, self.reward_change(score), strict=True)) for score in self.policies]
        return {"source": self.source, "policies": scores}


@dataclass(frozen=True)
class Report:
    """What `etude.evaluate` returns: a `Score` for each policy. Printing it gives the table."""

    policies: list[Score]
    retention: list[Retention] = field(default_factory=list)

    @property
    def success(self) -> float | None:
        """The first policy's success rate."""
        return self.policies[0].success

    @property
    def ci95(self) -> Interval | None:
        return self.policies[0].ci95

    @property
    def rates(self) -> list[str]:
        return list(dict.fromkeys(name for score in self.policies for name in score.rates))

    def plot(self, file: str | os.PathLike[str]) -> None:
        """Write the table as a PNG image."""
        from etude.evaluation.plot import draw_comparison  # importing matplotlib takes a second

        draw_comparison(self, Path(file))

    def as_dict(self) -> dict[str, Any]:
        return {
            "policies": [score.as_dict() for score in self.policies],
            "retention": [source.as_dict() for source in self.retention],
        }

    def __rich__(self) -> Group:
        return Group(self._comparison(), "", self._retention()) if self.retention else Group(self._comparison())

    def _retention(self) -> Table:
        rows = [(part, score) for part in self.retention for score in part.policies]
        changes = [part.reward_change(score) for part, score in rows]
        return _table(
            {
                "retention": [part.source if score is part.policies[0] else "" for part, score in rows],
                **_success_columns([score for _, score in rows]),
                "reward": [_number(score.reward, ".2f") for _, score in rows],
                "its change (95%)": [reward_text(delta, interval, "+") for delta, interval in changes],
            }
        )

    def _comparison(self) -> Table:
        columns = {
            **_success_columns(self.policies),
            **{
                name.replace("_", " "): [_number(score.metrics.get(name), ".1%") for score in self.policies]
                for name in self.rates
            },
            "reward": [_number(score.reward, ".2f") for score in self.policies],
            "turns": [f"{score.turns:.1f}" for score in self.policies],
            "latency": [_number(score.latency_p50_s, ".2f", " s") for score in self.policies],
            "tokens in/out": [f"{score.prompt_tokens:.0f}/{score.completion_tokens:.0f}" for score in self.policies],
            "cost/1k": [_number(score.cost_per_1k, ".3g") for score in self.policies],
            "violations": [str(score.violations or "") for score in self.policies],
            "unscored": [str(score.unscored or "") for score in self.policies],
        }
        return _table(columns)

    def __str__(self) -> str:
        console = Console(width=200, color_system=None, force_jupyter=False)
        with console.capture() as captured:
            console.print(self)
        return captured.get()


def _success_columns(scores: Sequence[Score]) -> dict[str, list[str]]:
    return {
        "policy": [score.policy for score in scores],
        "n": [str(score.n) for score in scores],
        "success (95%)": [rate_text(score.success, score.ci95) for score in scores],
        "change (95%)": [rate_text(score.delta, score.delta_ci95, "+") for score in scores],
    }


def _table(columns: dict[str, list[str]]) -> Table:
    """An empty column is left out."""
    shown = {name: cells for name, cells in columns.items() if any(cells)}
    table = Table(box=None, pad_edge=False)
    for name in shown:
        table.add_column(name, justify="left" if name in ("policy", "retention") else "right", overflow="fold")
    for row in zip(*shown.values(), strict=True):
        table.add_row(*map(Text, row))
    return table


def _number(value: float | None, spec: str, unit: str = "") -> str:
    return "" if value is None else f"{value:{spec}}{unit}"


def reward_text(value: float | None, interval: Sequence[float] | None, sign: str = "") -> str:
    if value is None or interval is None:
        return ""
    return f"{value:{sign}.2f} ({interval[0]:{sign}.2f} to {interval[1]:{sign}.2f})"


def rate_text(value: float | None, interval: Sequence[float] | None, sign: str = "") -> str:
    if value is None or interval is None:
        return ""
    return f"{value:{sign}.1%} ({interval[0] * 100:{sign}.0f} to {interval[1] * 100:{sign}.0f})"
