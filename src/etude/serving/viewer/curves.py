"""A folder's figures against its steps. RL starts at step 1, so the warm start ends at step 0."""

import math
from collections.abc import Mapping
from statistics import fmean

from etude.evaluation.statistics import mean, success_rate
from etude.reward_design.trail import Trail
from etude.serving.viewer.folder import Folder, Json
from etude.serving.viewer.results import summary_of

Figures = dict[str, float | None]
Curve = dict[int, float | None]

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
    found: dict[str, Curve] = {}
    if folder.kind == "run":
        found = _run_curves(folder)
    elif folder.kind == "design":
        checks = Trail.read(folder.path).checks
        found = _by_name("team ", {check.steps: {"success": check.success, "reward": check.reward} for check in checks})
    thinned = {title: _thinned(curve) for title, curve in found.items()}
    return {"curves": {title: points for title, points in thinned.items() if points}}


def _run_curves(folder: Folder) -> dict[str, Curve]:
    rl = {row["step"]: row for row in folder.rows if row["phase"] == "rl"}
    warm_start_steps = len(folder.rows) - len(rl)
    warm_start = {row["step"] - warm_start_steps: row for row in folder.rows if row["phase"] != "rl"}
    return {
        **_by_name("validation ", _validations(folder, warm_start | rl, -warm_start_steps)),
        "warm-start loss": {step: row["loss"] for step, row in warm_start.items()},
        **{title: {step: row.get(name) for step, row in rl.items()} for name, title in _RL_FIGURES.items()},
        **_by_name("component: ", {step: row["components"] for step, row in rl.items()}),
        **_by_name("metric: ", {step: row["metrics"] for step, row in rl.items()}),
    }


def _validations(folder: Folder, rows: Mapping[int, Json], first_step: int) -> dict[int, Figures]:
    """They start with the model that the run started from, and end with the last step."""
    found: dict[int, Figures] = {}
    if _START_VALIDATION in folder.files:
        played = [stored.episode for stored in folder.read(_START_VALIDATION)]
        found[first_step] = {"success": success_rate(played), "reward": mean(episode.reward for episode in played)}
    found |= {step: row["validation"] for step, row in rows.items() if row.get("validation")}
    if closing := (summary_of(folder) or {}).get("closing_validation"):
        found[max(rows, default=0)] = closing
    return found


def _by_name(prefix: str, by_step: Mapping[int, Figures]) -> dict[str, Curve]:
    """A curve for each name that the figures of any step have."""
    names = dict.fromkeys(name for figures in by_step.values() for name in figures)
    return {prefix + name: {step: figures.get(name) for step, figures in by_step.items()} for name in names}


def _thinned(curve: Curve) -> list[tuple[int, float]]:
    """Its known points. A long curve keeps the first, and then has the means of runs of steps."""
    known = {step: value for step, value in curve.items() if value is not None and math.isfinite(value)}
    steps = list(known)
    if not steps:
        return []
    size = math.ceil(len(steps) / _MOST_POINTS)
    runs = [steps[:1], *(steps[start : start + size] for start in range(1, len(steps), size))]
    return [(run[-1], fmean([known[step] for step in run])) for run in runs]
