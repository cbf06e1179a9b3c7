"""The comparison of policies on one set of tasks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from statistics import fmean
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from etude.core.episode import Episode
from etude.evaluation.statistics import Interval, mean, outcomes, paired_difference, success_rate, wilson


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
    ends: dict[str, int]
    latency_p50_s: float | None = None
    cost_per_1k: float | None = None
    episodes: str | None = None
    """The file that holds the episodes, if they were written."""
    played: Sequence[Episode] = field(default=(), repr=False)

    @classmethod
    def of(cls, policy: str, played: Sequence[Episode], baseline: Sequence[Episode] = (), **more: Any) -> "Score":
        results, before = outcomes(played), outcomes(baseline)
        delta, delta_ci95 = paired_difference(before, results) if before and results else (None, None)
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
            ends=dict(Counter(episode.end for episode in played)),
            played=played,
            **more,
        )

    def as_dict(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self) if item.name != "played"}


@dataclass(frozen=True)
class Report:
    """What `etude.evaluate` returns: a `Score` for each policy. Printing it gives the table."""

    policies: list[Score]

    @property
    def success(self) -> float | None:
        """The first policy's success rate."""
        return self.policies[0].success

    @property
    def ci95(self) -> Interval | None:
        return self.policies[0].ci95

    def as_dict(self) -> dict[str, Any]:
        return {"policies": [score.as_dict() for score in self.policies]}

    def __rich__(self) -> Table:
        columns = {
            "policy": [score.policy for score in self.policies],
            "n": [str(score.n) for score in self.policies],
            "success (95%)": [_rate(score.success, score.ci95, "") for score in self.policies],
            "change (95%)": [_rate(score.delta, score.delta_ci95, "+") for score in self.policies],
            "reward": [_number(score.reward, ".2f") for score in self.policies],
            "turns": [f"{score.turns:.1f}" for score in self.policies],
            "latency": [_number(score.latency_p50_s, ".2f", " s") for score in self.policies],
            "tokens in/out": [f"{score.prompt_tokens:.0f}/{score.completion_tokens:.0f}" for score in self.policies],
            "cost/1k": [_number(score.cost_per_1k, ".3g") for score in self.policies],
            "unscored": [str(score.unscored or "") for score in self.policies],
        }
        shown = {name: cells for name, cells in columns.items() if any(cells)}
        table = Table(box=None, pad_edge=False)
        for name in shown:
            table.add_column(name, justify="left" if name == "policy" else "right", overflow="fold")
        for row in zip(*shown.values(), strict=True):
            table.add_row(*map(Text, row))
        return table

    def __str__(self) -> str:
        console = Console(width=160, color_system=None, force_jupyter=False)
        with console.capture() as captured:
            console.print(self)
        return captured.get()


def _number(value: float | None, spec: str, unit: str = "") -> str:
    return "" if value is None else f"{value:{spec}}{unit}"


def _rate(value: float | None, interval: Interval | None, sign: str) -> str:
    if value is None or interval is None:
        return ""
    return f"{value:{sign}.1%} ({interval[0] * 100:{sign}.0f} to {interval[1] * 100:{sign}.0f})"
