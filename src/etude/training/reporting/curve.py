"""The learning curve of a run, as an image."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from etude.evaluation.plot import write_png
from etude.training.reporting.metrics import Row


def draw_curve(rows: Sequence[Row], summary: Mapping[str, Any], file: Path) -> None:
    warm, rl = ([row for row in rows if row["phase"] == phase] for phase in ("warm_start", "rl"))
    validated = [row["validation"] | {"seconds": row["seconds"]} for row in rows if row.get("validation")]
    if start := summary["start_validation"]:
        validated.insert(0, start | {"seconds": 0})
    if closing := summary["closing_validation"]:
        validated.append(closing | {"seconds": rows[-1]["seconds"]})
    warm_end = warm[-1]["seconds"] / 60 if warm else 0
    figure = Figure(figsize=(12, 3.6), dpi=120, layout="constrained")
    rates, rewards, *others = figure.subplots(1, 3 if warm else 2, sharex=True)
    for axes, title in zip(figure.axes, ("Success", "Reward", "Imitation loss"), strict=False):
        if warm:
            axes.axvspan(0, warm_end, color="0.93", label="warm start")
        axes.set(title=title, xlabel="minutes")
        axes.spines[["top", "right"]].set_visible(False)
    for axes, name in (rates, "success"), (rewards, "reward"):
        _line(axes, rl, name, label="training episodes", color="C0", alpha=0.6)
        _line(axes, validated, name, label="validation", color="C1", marker="o")
    for axes in others:
        _line(axes, warm, "loss", color="C0", alpha=0.6)
        axes.set_ylim(bottom=0)
    _line(rates, rl, "tied", label="tied groups", color="0.55", linestyle=":")
    minutes = {"base": 0, "warm_start": warm_end, "final": summary["seconds"] / 60}
    greedy = summary.get("greedy") or summary  # validation doesn't vote, and is drawn beside them
    tested = [(stage, rate) for stage, rate in greedy["success"].items() if rate is not None]
    for number, (stage, rate) in enumerate(tested):
        low, high = greedy["ci95"][stage]
        label = None if number else "test, with 95% interval"
        rates.errorbar(minutes[stage], rate, [[rate - low], [high - rate]], fmt="ks", capsize=3, label=label)
    rates.set_ylim(-0.03, 1.03)
    rates.yaxis.set_major_formatter(PercentFormatter(1))
    handles, labels = rates.get_legend_handles_labels()
    if handles:
        figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    write_png(figure, file)


def _line(axes: Axes, rows: Sequence[Row], name: str, **style: Any) -> None:
    if points := [(row["seconds"] / 60, row[name]) for row in rows if row[name] is not None]:
        if len(points) == 1:  # a line through one point draws nothing
            style.setdefault("marker", "o")
        axes.plot(*zip(*points, strict=True), **style)
