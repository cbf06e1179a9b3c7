"""A folder's figures against its steps. RL starts at step 1, so the warm start ends at step 0."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from etude.evaluation.statistics import mean, success_rate
from etude.reward_design.trail import Trail
from etude.serving.viewer.folder import Folder, Json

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
    "found": "episodes found by search",
    "replayed": "episodes replayed",
}


def curves(folder: Folder) -> Json:
    """By its title, the points of each curve."""
    if folder.kind != "run":
        return {"curves": _drawn(_design_curves(folder))}
    rl = _rl_rows(folder)
    found = _leading_run_curves(folder) | _rl_curves(rl, list(_RL_FIGURES))
    found |= _by_name("component: ", {step: row["components"] for step, row in rl.items()})
    found |= _by_name("metric: ", {step: row["metrics"] for step, row in rl.items()})
    return {"curves": _drawn(found)}


def leading_curves(folder: Folder) -> Json:
    """Only the curves that an overview chooses from, since a long run's others take time."""
    return {"curves": _drawn(_leading_run_curves(folder) if folder.kind == "run" else _design_curves(folder))}


def validations(folder: Folder) -> dict[int, Figures]:
    """By step, the figures of a run's validations, from the model that it started from to its last step."""
    warm_start = _warm_start_rows(folder)
    rows = warm_start | _rl_rows(folder)
    found: dict[int, Figures] = {}
    if start := _start_validation(folder):
        found[-len(warm_start)] = start
    found |= {step: row["validation"] for step, row in rows.items() if row.get("validation")}
    if closing := (folder.summary or {}).get("closing_validation"):
        found[max(rows, default=0)] = closing
    return found


def _start_validation(folder: Folder) -> Figures | None:
    """Until the run has a summary, the figures come from the episodes."""
    figures: Figures | None = (folder.summary or {}).get("start_validation")
    if figures or _START_VALIDATION not in folder.files:
        return figures
    played = [stored.episode for stored in folder.read(_START_VALIDATION)]
    return {"success": success_rate(played), "reward": mean(episode.reward for episode in played)}


def _leading_run_curves(folder: Folder) -> dict[str, Curve]:
    return {
        **_by_name("validation ", validations(folder)),
        "warm-start loss": {step: row["loss"] for step, row in _warm_start_rows(folder).items()},
        **_rl_curves(_rl_rows(folder), ["success", "reward"]),
    }


def _design_curves(folder: Folder) -> dict[str, Curve]:
    checks = Trail.read(folder.path).checks if folder.kind == "design" else []
    return _by_name("team ", {check.steps: {"success": check.success, "reward": check.reward} for check in checks})


def _rl_rows(folder: Folder) -> dict[int, Json]:
    return {row["step"]: row for row in folder.rows if row["phase"] == "rl"}


def _warm_start_rows(folder: Folder) -> dict[int, Json]:
    rows = [row for row in folder.rows if row["phase"] != "rl"]
    return {row["step"] - len(rows): row for row in rows}


def _rl_curves(rows: Mapping[int, Json], figures: Sequence[str]) -> dict[str, Curve]:
    return {_RL_FIGURES[name]: {step: row.get(name) for step, row in rows.items()} for name in figures}


def _by_name(prefix: str, by_step: Mapping[int, Figures]) -> dict[str, Curve]:
    """A curve for each name that the figures of any step have."""
    names = dict.fromkeys(name for figures in by_step.values() for name in figures)
    return {prefix + name: {step: figures.get(name) for step, figures in by_step.items()} for name in names}


def _drawn(found: Mapping[str, Curve]) -> dict[str, list[tuple[int, float]]]:
    """The points of each curve that has any."""
    thinned = {title: _thinned(curve) for title, curve in found.items()}
    return {title: points for title, points in thinned.items() if points}


def _thinned(curve: Curve) -> list[tuple[int, float]]:
    """Its known points. A long curve keeps the first, and then has the means of runs of steps."""
    known = {step: value for step, value in curve.items() if value is not None and math.isfinite(value)}
    steps = list(known)
    if not steps:
        return []
    size = math.ceil(len(steps) / _MOST_POINTS)
    runs = [steps[:1], *(steps[start : start + size] for start in range(1, len(steps), size))]
    return [(run[-1], fmean([known[step] for step in run])) for run in runs]
