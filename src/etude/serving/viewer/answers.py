"""What the page can ask, and the answers as JSON values."""

from collections.abc import Mapping
from statistics import median
from typing import Any

from etude.core.errors import EtudeError, unknown
from etude.evaluation.audit.audit import audit
from etude.evaluation.report import Score
from etude.evaluation.statistics import mean
from etude.reward_design.trail import Trail
from etude.serving.viewer import episodes
from etude.serving.viewer.episodes import Json
from etude.serving.viewer.folders import Folder
from etude.storage.run import Run

_CURVES = ("success", "reward", "tied", "entropy", "tokens_per_second", "turns", "loss")


def answer(folders: Mapping[str, Folder], question: str, given: Mapping[str, str]) -> Any:
    if question == "folders":
        listed = [{"name": folder.name, "kind": folder.kind} for folder in folders.values()]
        return {"folders": listed, "tags": list(episodes.TAGS)}
    if not (folder := folders.get(given.get("folder", ""))):
        raise unknown("folder", given.get("folder", ""), folders)
    folder.listing()
    if question == "episodes":
        line = given.get("line", "")
        start = (given.get("file", ""), int(line)) if line.isdecimal() and len(line) < 12 else None
        return episodes.search(folder, given.get("where", ""), given.get("tag", ""), given.get("words", ""), start)
    if question == "groups":
        return episodes.groups(folder, given.get("file", ""))
    if question not in WHOLE:
        raise EtudeError(f"There is no such page as {question!r}.")
    return WHOLE[question](folder)


def _curves(folder: Folder) -> Json:
    """By name, points of a step and a value. A run's steps count from the start of RL, so the warm start's are to 0."""
    curves: dict[str, list[tuple[int, float]]] = {}
    if folder.kind == "design":
        for check in Trail.read(folder.path).checks:
            for name in "success", "reward":
                curves.setdefault(f"team {name}", []).append((check.steps, getattr(check, name)))
    rows = Run(folder.path).metrics() if folder.kind == "run" else []
    imitated = sum(row["phase"] != "rl" for row in rows)
    for row in rows:
        values = {f"validation {name}": value for name, value in row.get("validation", {}).items()}
        if row["phase"] == "rl":
            values |= {name.replace("_", " "): row.get(name) for name in _CURVES}
            values |= {f"component: {name}": value for name, value in row["components"].items()}
        else:
            values["warm-start loss"] = row["loss"]
        for name, value in values.items():
            if value is not None:
                curves.setdefault(name, []).append((row["step"] - imitated * (row["phase"] != "rl"), value))
    return {"curves": curves, "episodes": sum(row["episodes"] for row in rows), "steps": len(rows) - imitated}


def _findings(folder: Folder) -> Json:
    if folder.kind != "run":
        return {"findings": [], "notes": ["Only a run is audited."]}
    found = audit(folder.path)
    findings = [f.as_dict() | {"episodes": episodes.locate(folder, f.episodes)} for f in found.findings]
    return {"findings": findings, "notes": found.notes}


def _trail(folder: Folder) -> Json | None:
    if folder.kind != "design":
        return None
    trail = Trail.read(folder.path)
    versions = [
        version.model_dump(mode="json", exclude={"program", "verdicts"})
        | {"why": version.why, "difference": version.difference or [f"  {line}" for line in program.splitlines()]}
        for version in trail.versions
        for program in [str(version.program or "")]
    ]
    return {"goal": trail.job.get("goal"), "versions": versions, "notes": trail.notes}


def _scores(folder: Folder) -> list[Json]:
    """A time is a latency only where an episode had the model to itself."""
    scores = []
    for file in folder.episode_files():
        is_test = folder.kind == "evaluation" or (file.startswith("eval/") and "validation" not in file)
        if is_test and (played := list(episodes.read(folder, file).values())):
            stage = file.removeprefix("eval/").removesuffix(".jsonl")
            times = [episode.seconds for episode in played if not episode.batched and episode.end != "error"]
            cost = mean(episode.cost for episode in played)
            name = f"{folder.name}, {stage}" if folder.kind == "run" else played[0].policy
            figures = {"latency_p50_s": median(times) if times else None, "cost_per_1k": cost and 1000 * cost}
            scores.append(Score.of(name, played, (), (), **figures).as_dict())
    return scores


WHOLE = {"curves": _curves, "tasks": episodes.side_by_side, "findings": _findings, "trail": _trail, "scores": _scores}
"""The questions about a whole folder."""
