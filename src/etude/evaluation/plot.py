"""A comparison of policies, as an image: a panel for each figure, and a bar for each policy."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from etude.evaluation.statistics import Interval
from etude.storage.atomic import write_bytes

if TYPE_CHECKING:
    from etude.evaluation.report import Report

_COLUMNS = 3
_Panel = tuple[str, str, list[tuple[float | None, Interval | None]]]


def _panels(report: "Report") -> list[_Panel]:
    scores = report.policies
    panels: list[_Panel] = [
        ("Success", ".0%", [(s.success, s.ci95) for s in scores]),
        *(
            (name.replace("_", " ").capitalize(), ".0%", [(s.metrics.get(name), s.rates.get(name)) for s in scores])
            for name in report.rates
        ),
        ("Turns", ".1f", [(s.turns, None) for s in scores]),
        ("Median latency, seconds", ".3g", [(s.latency_p50_s, None) for s in scores]),
        ("Cost per 1,000 tasks", ".3g", [(s.cost_per_1k, None) for s in scores]),
    ]
    if all(score.success is None for score in scores):
        panels.insert(0, ("Reward", ".2f", [(s.reward, None) for s in scores]))
    return [panel for panel in panels if any(value is not None for value, _ in panel[2])]


def draw_comparison(report: "Report", file: Path) -> None:
    panels, names = _panels(report), [score.policy for score in report.policies]
    rows = -(-len(panels) // _COLUMNS)
    figure = Figure(figsize=(12, rows * (0.9 + 0.35 * len(names))), dpi=120, layout="constrained")
    grid = figure.subplots(rows, _COLUMNS, sharey=True, squeeze=False)
    for axes, (title, spec, bars) in zip(grid.flat, panels, strict=False):
        for row, (value, interval) in enumerate(bars):
            if value is not None:
                low, high = interval or (value, value)
                axes.barh(row, value, 0.6, color=f"C{row}")
                axes.hlines(row, low, high, color="black", linewidth=1)
                axes.annotate(f"{value:{spec}}", (max(high, 0), row), (4, 0), textcoords="offset points", va="center")
        axes.set_title(title + " (95% interval)" * spec.endswith("%"), loc="left", fontsize=11)
        axes.set(xticks=[], xmargin=0.15, **({"xlim": (0, 1.15)} if spec.endswith("%") else {}))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.tick_params(left=False)
    for axes in grid.flat[len(panels) :]:
        axes.set_visible(False)
    labels = [(name if len(name) <= 40 else f"...{name[-37:]}").replace("$", r"\$") for name in names]
    grid[0, 0].set_yticks(range(len(names)), labels)
    grid[0, 0].set_ylim(len(names) - 0.5, -0.5)
    write_png(figure, file)


def write_png(figure: Figure, file: Path) -> None:
    image = io.BytesIO()
    figure.savefig(image, format="png")
    write_bytes(file, image.getvalue())
