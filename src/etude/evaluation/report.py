"""Reports that compare policies on one set of tasks. Every rate and every change comes with its 95% interval."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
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
from etude.evaluation.votes.abstention import Abstention


@dataclass(frozen=True)
class Score:
    """One policy's figures over `n` tasks.

    `success` is its success rate, and `ci95` is the 95% interval of that. `delta` and `delta_ci95` are the change in
    success from the first policy, paired by task. `reward`, `turns` and the counts of tokens are means over the tasks.
    `unscored` counts the episodes that have no reward, and `ends` counts the episodes by how they ended. `played` holds
    the episodes themselves. A figure that is not known is None.

    With `votes` above 1, the figures are those of each vote's winner, and the tokens, latency, cost and violations are
    those of the whole vote.
    """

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
    """How many calls the environment held to be unsafe."""
    ends: dict[str, int]
    metrics: dict[str, float]
    """The mean of each of the episodes' metrics."""
    rates: dict[str, Interval]
    """The 95% interval of each metric that the environment lists in its `rates`."""
    latency_p50_s: float | None = None
    cost_per_1k: float | None = None
    episodes: str | None = None
    """The file that holds the episodes, if they were written."""
    votes: int = 1
    greedy: "Score | None" = None
    """With votes: the figures of their greedy episodes alone."""
    vote_gain: float | None = None
    """With votes: the change in success from the greedy episode to the winner, paired by task."""
    vote_gain_ci95: Interval | None = None
    abstention: Abstention | None = None
    """With votes: the share of the tasks that is answered at the threshold, and the accuracy of those answers."""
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
        """Compute the figures of the episodes that a policy `played`.

        `baseline` holds another policy's episodes of the same tasks, in the same order. `rates` names the metrics that
        get an interval, and `more` gives the fields that episodes do not determine, such as the latency.
        """
        results = outcomes(played)
        delta, delta_ci95 = _change_in_success(baseline, played)
        figures = metric_values(played)
        if played[0].vote:
            greedy = greedy_episodes(played)
            more["votes"] = len(played[0].vote.ballots)
            more["greedy"] = cls.of(policy, greedy, greedy_episodes(baseline), rates)
            more["vote_gain"], more["vote_gain_ci95"] = _change_in_success(greedy, played)
            more["abstention"] = Abstention.of(played)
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
            unscored=sum(1 for episode in played if episode.reward is None),
            violations=sum(episode.violations for episode in played),
            ends=dict(Counter(episode.end for episode in played)),
            metrics={name: fmean(values) for name, values in figures.items()},
            rates={name: wilson(list(map(bool, figures[name]))) for name in rates if name in figures},
            played=played,
            **more,
        )

    def as_dict(self) -> dict[str, Any]:
        """The figures as JSON values, without the episodes. Each rate is also a key of its own."""
        own = {item.name: getattr(self, item.name) for item in fields(self) if item.name != "played"}
        own["greedy"] = self.greedy.as_dict() if self.greedy else None
        own["abstention"] = asdict(self.abstention) if self.abstention else None
        return {name: self.metrics[name] for name in self.rates} | own


def greedy_episodes(played: Sequence[Episode]) -> list[Episode]:
    """The episodes that these tasks got without the help of a vote."""
    return [episode.vote.greedy if episode.vote else episode for episode in played]


def _change_in_success(before: Sequence[Episode], after: Sequence[Episode]) -> tuple[float | None, Interval | None]:
    if not (outcomes(before) and outcomes(after)):
        return None, None
    return paired_change(zip(map(outcome, before), map(outcome, after), strict=True))


@dataclass(frozen=True)
class Retention:
    """The scores on one source of tasks from outside the domain. The first policy is the base."""

    source: str
    policies: list[Score]

    def reward_change(self, score: Score) -> tuple[float | None, Interval | None]:
        """The change in reward from the base, paired by task, and its 95% interval.

        It can show a loss even where both policies seldom succeed.
        """
        base = self.policies[0]
        if score is base:
            return None, None
        return paired_change((old.reward, new.reward) for old, new in zip(base.played, score.played, strict=True))

    def as_dict(self) -> dict[str, Any]:
        """The source's name and each policy's figures, as JSON values."""
        scores = []
        for score in self.policies:
            delta, interval = self.reward_change(score)
            scores.append(score.as_dict() | {"reward_delta": delta, "reward_delta_ci95": interval})
        return {"source": self.source, "policies": scores}


@dataclass(frozen=True)
class Report:
    """What `etude.evaluate` returns. Printing it gives the table that `etude eval` shows.

    `policies` holds a `Score` for each policy, in the order in which they were given. A score has `success` and its
    interval `ci95`, the paired change `delta` from the first policy and its `delta_ci95`, the mean `reward` and
    `turns`, `latency_p50_s`, `cost_per_1k`, and the episodes as `played`. `retention` holds such scores for each source
    of tasks from outside the domain.

    With `votes`, a score is that of the vote. It also has the `greedy` score, the paired `vote_gain` over that, and
    `abstention`: the share `answered` at the threshold `min_agreement`, and the `accuracy` of those answers.
    """

    policies: list[Score]
    retention: list[Retention] = field(default_factory=list)
    generated_tasks: int = 0
    """How many of the tasks a program wrote in the place of a user."""

    @property
    def success(self) -> float | None:
        """The first policy's success rate, or None if the environment defines no success."""
        return self.policies[0].success

    @property
    def ci95(self) -> Interval | None:
        """The 95% interval of the first policy's success rate."""
        return self.policies[0].ci95

    @property
    def rates(self) -> list[str]:
        """The names of the metrics that the environment reports as rates."""
        return list(dict.fromkeys(name for score in self.policies for name in score.rates))

    def plot(self, file: str | os.PathLike[str]) -> None:
        """Write the table's main figures to `file`, as bar charts in a PNG image."""
        from etude.evaluation.plot import Panel, draw_comparison  # importing matplotlib takes a second

        scores = self._rows()
        if any(score.success is not None for score in scores):
            panels = [Panel("Success", ".0%", [score.success for score in scores], [score.ci95 for score in scores])]
        else:
            panels = [Panel("Reward", ".2f", [score.reward for score in scores])]
        for name in self.rates:
            values = [score.metrics.get(name) for score in scores]
            intervals = [score.rates.get(name) for score in scores]
            panels.append(Panel(name.replace("_", " ").capitalize(), ".0%", values, intervals))
        panels += [
            Panel("Turns", ".1f", [score.turns for score in scores]),
            Panel("Median latency, seconds", ".3g", [score.latency_p50_s for score in scores]),
            Panel("Cost per 1,000 tasks", ".3g", [score.cost_per_1k for score in scores]),
        ]
        draw_comparison([score.policy for score in scores], panels, Path(file))

    def as_dict(self) -> dict[str, Any]:
        """The report as JSON values, which is what `etude eval --json` prints."""
        return {
            "policies": [score.as_dict() for score in self.policies],
            "retention": [source.as_dict() for source in self.retention],
            "generated_tasks": self.generated_tasks,
        }

    def __rich__(self) -> Group:
        parts: list[Table | str] = [self._comparison()]
        if self.generated_tasks:
            parts += ["", generated_notice(self.generated_tasks, self.policies[0].n)]
        if any(score.greedy for score in self.policies):
            parts += ["", self._votes()]
        if self.retention:
            parts += ["", self._retention()]
        return Group(*parts)

    def _rows(self) -> list[Score]:
        """A policy that voted has two: its greedy episodes, and its votes."""
        rows = []
        for score in self.policies:
            if score.greedy:
                rows.append(replace(score.greedy, policy=f"{score.policy}, greedy"))
                rows.append(replace(score, policy=f"{score.policy}, {score.votes} votes"))
            else:
                rows.append(score)
        return rows

    def _votes(self) -> Table:
        scores = [score for score in self.policies if score.greedy]
        held = [score.abstention for score in scores]
        return _table(
            {
                "policy": [score.policy for score in scores],
                "vote's gain (95%)": [rate_text(score.vote_gain, score.vote_gain_ci95, "+") for score in scores],
                "threshold": [f"{part.min_agreement:.3g}" if part else "" for part in held],
                "answered (95%)": [rate_text(part.answered, part.answered_ci95) if part else "" for part in held],
                "of those right (95%)": [rate_text(part.accuracy, part.accuracy_ci95) if part else "" for part in held],
            }
        )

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
        scores = self._rows()
        columns = _success_columns(scores)
        for name in self.rates:
            columns[name.replace("_", " ")] = [_number(score.metrics.get(name), ".1%") for score in scores]
        columns |= {
            "reward": [_number(score.reward, ".2f") for score in scores],
            "turns": [f"{score.turns:.1f}" for score in scores],
            "latency": [_number(score.latency_p50_s, ".2f", " s") for score in scores],
            "tokens in/out": [f"{score.prompt_tokens:.0f}/{score.completion_tokens:.0f}" for score in scores],
            "cost/1k": [_number(score.cost_per_1k, ".3g") for score in scores],
            "violations": [str(score.violations or "") for score in scores],
            "unscored": [str(score.unscored or "") for score in scores],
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
    """A table of these cells by column title. An empty column is left out."""
    shown = {name: cells for name, cells in columns.items() if any(cells)}
    table = Table(box=None, pad_edge=False)
    for name in shown:
        table.add_column(name, justify="left" if name in ("policy", "retention") else "right", overflow="fold")
    for row in zip(*shown.values(), strict=True):
        table.add_row(*map(Text, row))
    return table


def _number(value: float | None, spec: str, unit: str = "") -> str:
    return "" if value is None else f"{value:{spec}}{unit}"


def generated_notice(generated: int, tasks: int) -> str:
    """What must stand beside a result on test tasks of which some were generated."""
    return (
        f"{generated} of these {tasks} test tasks were generated, and not written by people. "
        "Expect a lower figure on people's own: test on some with --eval-tasks."
    )


def reward_text(value: float | None, interval: Sequence[float] | None, sign: str = "") -> str:
    """A reward and its interval, as in `0.50 (0.40 to 0.60)`. For a change, give `sign` as `"+"`."""
    if value is None or interval is None:
        return ""
    return f"{value:{sign}.2f} ({interval[0]:{sign}.2f} to {interval[1]:{sign}.2f})"


def rate_text(value: float | None, interval: Sequence[float] | None, sign: str = "") -> str:
    """A rate and its interval, as in `50.0% (40 to 60)`. For a change, give `sign` as `"+"`."""
    if value is None or interval is None:
        return ""
    return f"{value:{sign}.1%} ({interval[0] * 100:{sign}.0f} to {interval[1] * 100:{sign}.0f})"
