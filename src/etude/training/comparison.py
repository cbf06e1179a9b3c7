"""A study's variants side by side: a table, and curves."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.table import Table
from rich.text import Text

from etude.evaluation.report import rate_text
from etude.evaluation.statistics import Interval, mean, mean_interval

Result = Mapping[str, Any]
"""What one run of a study left."""


@dataclass(frozen=True)
class Arm:
    """One variant over all seeds, on the held-out tasks. `delta` is paired against the first variant.

    `ci95`, `delta_ci95` and the slices' intervals are over tasks, for these seeds. `seed_ci95` is over the seeds.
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
    components: dict[str, float | None]
    """Each one's mean, before its weight. Unlike `reward`, they compare between variants."""
    tool_errors: float
    """In an episode."""
    violations: int
    training_violations: int
    latency_p50_s: float | None
    minutes: float
    flops: float | None
    """Of training, with a common start's. None where a result doesn't record them."""
    peak_memory_mb: float | None


@dataclass(frozen=True)
class Study:
    """What `etude.study` returns. `out` holds the results and the curves."""

    arms: list[Arm]
    out: str
    results: Mapping[str, Sequence[Result]] = field(repr=False)

    def as_dict(self) -> dict[str, Any]:
        return {"arms": list(map(asdict, self.arms)), "out": self.out}

    def __rich__(self) -> Table:
        slices = list(dict.fromkeys(name for arm in self.arms for name in arm.slices))
        titles = [
            "success (95%)",
            "by seed",
            "change (95%)",
            *slices,
            "tool errors",
            "violations",
            "latency",
            "minutes",
            "FLOPs",
            "memory",
        ]
        table = Table(box=None, pad_edge=False)
        for title in ("variant", *titles):
            table.add_column(Text(title), justify="left" if title == "variant" else "right")
        for arm in self.arms:
            cells = [
                arm.name,
                rate_text(arm.success, arm.ci95),
                " ".join(f"{rate:.0%}" for rate in arm.by_seed if rate is not None),
                rate_text(arm.delta, arm.delta_ci95, "+"),
                *(rate_text(part.get("success"), part.get("ci95")) for part in (arm.slices.get(s, {}) for s in slices)),
                f"{arm.tool_errors:.2f}",
                str(arm.violations),
                "" if arm.latency_p50_s is None else f"{arm.latency_p50_s:.2f} s",
                f"{arm.minutes:.1f}",
                "" if arm.flops is None else f"{arm.flops:.2g}",
                "" if arm.peak_memory_mb is None else f"{arm.peak_memory_mb:,.0f} MB",
            ]
            table.add_row(*map(Text, cells))
        return table

    def plot(self, file: str | os.PathLike[str]) -> None:
        """Write success by step and by compute as a PNG image: the mean over seeds, and its 95% interval."""
        from matplotlib.figure import Figure  # importing it takes a second
        from matplotlib.ticker import MaxNLocator, PercentFormatter

        from etude.evaluation.plot import write_png

        validated = any(result["validation"] for results in self.results.values() for result in results)
        panels = [("validation", "RL step")] * validated + [("training", "RL step")]
        panels += [(panels[0][0], "TFLOP")] * all(arm.flops for arm in self.arms)
        top = 0.1  # low rates would be lost on a scale to 100%
        figure = Figure(figsize=(4.4 * len(panels), 3.8), dpi=120, layout="constrained")
        for axes, (curve, unit) in zip(
            figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], panels, strict=True
        ):
            for number, (name, results) in enumerate(self.results.items()):
                curves = [{step: rate for step, rate in result[curve] if rate is not None} for result in results]
                steps = sorted(set.intersection(*map(set, curves)))
                rates = [[own[step] for own in curves] for step in steps]
                places = steps if unit == "RL step" else [_teraflops(results, step) for step in steps]
                axes.plot(places, list(map(fmean, rates)), label=name, color=f"C{number}", marker=".")
                top = max([top, *(rate for own in rates for rate in own)])
                if bands := [band for band in map(_interval, rates) if band]:
                    lows, highs = zip(*bands, strict=True)
                    axes.fill_between(places, lows, highs, color=f"C{number}", alpha=0.12, linewidth=0)
            axes.set(title=f"Success in {curve}", xlabel=unit, ylim=(-0.03 * top, min(1.3 * top, 1.03)))
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            axes.spines[["top", "right"]].set_visible(False)
        figure.legend(axes.lines, list(self.results), loc="outside lower center", ncols=6, frameon=False)
        write_png(figure, Path(file))


def compare(results: Mapping[str, Sequence[Result]], out: Path) -> Study:
    """Each variant has a result for each seed, in one order."""
    first = next(iter(results.values()))
    return Study([_arm(name, own, () if own is first else first) for name, own in results.items()], str(out), results)


def _arm(name: str, results: Sequence[Result], first: Sequence[Result]) -> Arm:
    outcomes, others = _outcomes(results), _outcomes(first)
    rates = _by_task(outcomes)
    changes = _by_task({key: value - others[key] for key, value in outcomes.items() if key in others})
    rows = {id: row for result in results for id, row in result["tasks"].items()}
    slices = {
        part: [rate for id, rate in rates.items() if str(rows[id][2]) == part]
        for part in sorted({str(row[2]) for row in rows.values() if row[2] is not None})
    }
    by_seed = [result["success"]["final"] for result in results]
    return Arm(
        name=name,
        success=mean(rates.values()),
        ci95=_interval(list(rates.values())),
        by_seed=by_seed,
        seed_ci95=_interval([rate for rate in by_seed if rate is not None]),
        delta=mean(changes.values()),
        delta_ci95=mean_interval(list(changes.values())),
        slices={part: {"tasks": len(v), "success": mean(v), "ci95": _interval(v)} for part, v in slices.items()},
        reward=mean(row[1] for result in results for row in result["tasks"].values()),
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


def _teraflops(results: Sequence[Result], step: int) -> float:
    return fmean(dict(result["flops_by_step"])[step] for result in results) / 1e12


def _outcomes(results: Sequence[Result]) -> dict[tuple[str, int], float]:
    """By task, and by the seed's place."""
    rows = ((id, number, row[0]) for number, result in enumerate(results) for id, row in result["tasks"].items())
    return {(id, number): float(solved) for id, number, solved in rows if solved is not None}


def _by_task(values: Mapping[tuple[str, int], float]) -> dict[str, float]:
    found: dict[str, list[float]] = {}
    for (id, _), value in values.items():
        found.setdefault(id, []).append(value)
    return {id: fmean(own) for id, own in found.items()}


def _interval(rates: Sequence[float]) -> Interval | None:
    interval = mean_interval(rates)
    return interval and (max(interval[0], 0.0), min(interval[1], 1.0))
