"""A folder's figures against its steps. RL starts at step 1, so the warm start ends at step 0."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from statistics import fmean

from etude.evaluation.statistics import mean, success_rate
from etude.reward_design.trail import Trail
from etude.serving.viewer.folder import Folder, Json
from etude.serving.viewer.results import summary_of

Figures = dict[str, float | None]

_MOST_POINTS = 120
_START_VALIDATION = "eval/validation-0-start.jsonl"
_RL_FIGURES = {
    "success": "training success",
    "reward": "training reward",
    "tied": "tied groups",
    "entropy": "entropy",
    "tokens_per_second": "tokens per second",
    "turns": "turns",
    "loss": "loss",
    "kl": "KL",
    "found": "successes found by search",
    "replayed": "successes replayed",
}


def curves(folder: Folder) -> Json:
    """By its title, the points of each curve."""
    by_step: defaultdict[str, dict[int, float]] = defaultdict(dict)
    sources = {"run": _run_figures, "design": _design_figures}
    for step, figures in sources[folder.kind](folder) if folder.kind in sources else ():
        for title, value in figures.items():
            if value is not None and math.isfinite(value):
                by_step[title][step] = value
    return {"curves": {title: _thinned(curve) for title, curve in by_step.items()}}


def _run_figures(folder: Folder) -> Iterator[tuple[int, Figures]]:
    """Validation starts with the model that the run started from, and ends with the last step."""
    warm_start_steps = sum(1 for row in folder.rows if row["phase"] != "rl")
    if _START_VALIDATION in folder.files:
        played = [stored.episode for stored in folder.read(_START_VALIDATION)]
        start = {"success": success_rate(played), "reward": mean(episode.reward for episode in played)}
        yield -warm_start_steps, _prefixed("validation ", start)
    step = 0
    for row in folder.rows:
        if row["phase"] == "rl":
            step = row["step"]
            figures = {title: row.get(name) for name, title in _RL_FIGURES.items()}
            figures |= _prefixed("component: ", row["components"]) | _prefixed("metric: ", row.get("metrics"))
        else:
            step = row["step"] - warm_start_steps
            figures = {"warm-start loss": row["loss"]}
        yield step, _prefixed("validation ", row.get("validation")) | figures
    if summary := summary_of(folder):
        yield step, _prefixed("validation ", summary.get("closing_validation"))


def _design_figures(folder: Folder) -> Iterator[tuple[int, Figures]]:
    for check in Trail.read(folder.path).checks:
        yield check.steps, {"team success": check.success, "team reward": check.reward}


def _prefixed(prefix: str, figures: Figures | None) -> Figures:
    return {prefix + name: value for name, value in (figures or {}).items()}


def _thinned(curve: Mapping[int, float]) -> list[tuple[int, float]]:
    """A long curve keeps its first point, and then has the means of runs of steps."""
    steps = list(curve)
    size = math.ceil(len(steps) / _MOST_POINTS)
    runs = [steps[:1], *(steps[start : start + size] for start in range(1, len(steps), size))]
    return [(run[-1], fmean([curve[step] for step in run])) for run in runs]
