"""Draws bar charts as a PNG image: a panel for each figure, and in it a bar for each policy."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from etude.evaluation.statistics import Interval
from etude.storage.atomic import write_bytes

_COLUMNS = 3
_LABEL_CHARS = 40


@dataclass(frozen=True)
class Panel:
    """One figure, with a value for each policy. A value of None gets no bar.

    `number_format` is a format specification, such as `.2f`. A panel with `intervals` shows rates, from 0 to 100%.
    """

    title: str
    number_format: str
    values: Sequence[float | None]
    intervals: Sequence[Interval | None] | None = None


def draw_comparison(policies: Sequence[str], panels: Sequence[Panel], file: Path) -> None:
    """Write the panels to a PNG file. A panel in which no policy has a value is left out."""
    panels = [panel for panel in panels if any(value is not None for value in panel.values)]
    rows = math.ceil(len(panels) / _COLUMNS)
    figure = Figure(figsize=(12, rows * (0.9 + 0.35 * len(policies))), dpi=120, layout="constrained")
    grid = figure.subplots(rows, _COLUMNS, sharey=True, squeeze=False)
    for axes, panel in zip(grid.flat, panels, strict=False):
        _draw_panel(axes, panel)
    for axes in grid.flat[len(panels) :]:
        axes.set_visible(False)
    grid[0, 0].set_yticks(range(len(policies)), [_label(policy) for policy in policies])
    grid[0, 0].set_ylim(len(policies) - 0.5, -0.5)
    write_png(figure, file)


def _draw_panel(axes: Axes, panel: Panel) -> None:
    for row, value in enumerate(panel.values):
        if value is None:
            continue
        interval = panel.intervals[row] if panel.intervals else None
        low, high = interval or (value, value)
        axes.barh(row, value, 0.6, color=f"C{row}")
        axes.hlines(row, low, high, color="black", linewidth=1)
        text = format(value, panel.number_format)
        axes.annotate(text, (max(high, 0), row), (4, 0), textcoords="offset points", va="center")
    axes.set(xticks=[], xmargin=0.15)
    title = panel.title
    if panel.intervals:
        title += " (95% interval)"
        axes.set_xlim(0, 1.15)
    axes.set_title(title, loc="left", fontsize=11)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.tick_params(left=False)


def _label(policy: str) -> str:
    """A long name keeps its end, where paths differ. A dollar sign would start a formula in Matplotlib."""
    if len(policy) > _LABEL_CHARS:
        policy = "..." + policy[3 - _LABEL_CHARS :]
    return policy.replace("$", r"\$")


def write_png(figure: Figure, file: Path) -> None:
    """Write the figure to a PNG file, atomically."""
    image = io.BytesIO()
    figure.savefig(image, format="png")
    write_bytes(file, image.getvalue())
