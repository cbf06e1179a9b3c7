"""A study's curves as an image: success or reward by step and by compute, as the mean over seeds with its interval."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from etude.evaluation import plot
from etude.evaluation.statistics import mean_interval
from etude.training.study.results import RunResult

_STEP = "RL step"
_COLOURS = 10
_LINE_STYLES = ("solid", "dashed", "dotted", "dashdot")


def draw_curves(variants: Mapping[str, Sequence[RunResult]], metric: str, file: Path, *, by_compute: bool) -> None:
    """Write a line for each variant to a PNG file. `metric` is `success` or `reward`."""
    suffix = "_reward" if metric == "reward" else ""
    every = [result for results in variants.values() for result in results]
    splits = ["validation", "training"] if any(result["validation"] for result in every) else ["training"]
    panels = [(split, _STEP) for split in splits]
    if by_compute:
        panels.append((splits[0], "TFLOP"))
    width = 4.4 * len(panels)
    legend_columns = max(1, min(6, int(width / (0.8 + 0.09 * max(map(len, variants))))))  # inches: a line and a name
    legend_rows = math.ceil(len(variants) / legend_columns)
    figure = Figure(figsize=(width, 3.6 + 0.22 * legend_rows), dpi=120, layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    drawn: list[float] = []
    for axes, (split, unit) in zip(row, panels, strict=True):
        values: list[float] = []
        for number, results in enumerate(variants.values()):
            values += _draw_variant(axes, results, split + suffix, unit, number)
        if not values:
            axes.text(0.5, 0.5, "The results hold no such curve.", ha="center", transform=axes.transAxes)
        axes.set(title=f"{metric.capitalize()} in {split}", xlabel=unit)
        axes.xaxis.set_major_locator(MaxNLocator(integer=unit == _STEP, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
        drawn += values
    if metric == "success":
        top = max([0.1, *drawn])  # low rates would be lost on a scale to 100%
        row[0].set_ylim(-0.03 * top, min(1.3 * top, 1.03))
        row[0].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    elif drawn:
        padding = 0.3 * (max(drawn) - min(drawn)) or 0.1  # a band over two seeds is wide enough to flatten the curves
        row[0].set_ylim(min(drawn) - padding, max(drawn) + padding)
    figure.legend(row[0].lines, list(variants), loc="outside lower center", ncols=legend_columns, frameon=False)
    plot.write_png(figure, file)


def _draw_variant(axes: Axes, results: Sequence[RunResult], curve: str, unit: str, number: int) -> list[float]:
    """Draw the steps that every seed has, and return each seed's values at them."""
    colour = f"C{number % _COLOURS}"
    style = _LINE_STYLES[number // _COLOURS % len(_LINE_STYLES)]
    curves = [{step: value for step, value in result.get(curve, ()) if value is not None} for result in results]
    steps = sorted(set.intersection(*map(set, curves)))
    values = [[own[step] for own in curves] for step in steps]
    places = steps if unit == _STEP else [_teraflops(results, step) for step in steps]
    axes.plot(places, list(map(fmean, values)), color=colour, linestyle=style, marker=".")
    if bands := [band for band in map(mean_interval, values) if band]:
        lows, highs = zip(*bands, strict=True)
        if not curve.endswith("_reward"):
            lows = tuple(max(low, 0.0) for low in lows)
            highs = tuple(min(high, 1.0) for high in highs)
        axes.fill_between(places, lows, highs, color=colour, alpha=0.12, linewidth=0)
    return [value for by_seed in values for value in by_seed]


def _teraflops(results: Sequence[RunResult], step: int) -> float:
    return fmean(dict(result["flops_by_step"])[step] for result in results) / 1e12
