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
from etude.serving.viewer.episodes import FilePosition, Json
from etude.serving.viewer.folders import Folder
from etude.storage.run import Run

_CURVES = ("success", "reward", "tied", "entropy", "tokens_per_second", "turns", "loss")


def answer(folders: Mapping[str, Folder], question: str, given: Mapping[str, str]) -> Any:
    """Answer one of the page's questions. `given` holds the parameters of its request, which are not trusted."""
    if question == "folders":
        listed = [{"name": folder.name, "kind": folder.kind} for folder in folders.values()]
        return {"folders": listed, "tags": list(episodes.TAGS)}
    name = given.get("folder", "")
    if name not in folders:
        raise unknown("folder", name, folders)
    folder = folders[name]
    folder.listing()  # refuses a folder with a link that leads out of it
    if question == "episodes":
        line = given.get("line", "")
        start = FilePosition(given.get("file", ""), int(line)) if line.isdecimal() and len(line) < 12 else None
        return episodes.search(folder, given.get("where", ""), given.get("tag", ""), given.get("words", ""), start)
    if question == "groups":
        return episodes.groups(folder, given.get("file", ""))
    if question not in FOLDER_QUESTIONS:
        raise EtudeError(f"There is no such page as {question!r}.")
    return FOLDER_QUESTIONS[question](folder)


def _curves(folder: Folder) -> Json:
    """The points of each curve, as steps and values. RL starts at step 1, so the warm start ends at step 0."""
    curves: dict[str, list[tuple[int, float]]] = {}
    if folder.kind == "design":
        for check in Trail.read(folder.path).checks:
            for name in "success", "reward":
                curves.setdefault(f"team {name}", []).append((check.steps, getattr(check, name)))
    rows = Run(folder.path).metrics() if folder.kind == "run" else []
    warm_start_steps = sum(1 for row in rows if row["phase"] != "rl")
    for row in rows:
        values = {f"validation {name}": value for name, value in row.get("validation", {}).items()}
        if row["phase"] == "rl":
            step = row["step"]
            values |= {name.replace("_", " "): row.get(name) for name in _CURVES}
            values |= {f"component: {name}": value for name, value in row["components"].items()}
        else:
            step = row["step"] - warm_start_steps
            values["warm-start loss"] = row["loss"]
        for name, value in values.items():
            if value is not None:
                curves.setdefault(name, []).append((step, value))
    return {"curves": curves, "episodes": sum(row["episodes"] for row in rows), "steps": len(rows) - warm_start_steps}


def _findings(folder: Folder) -> Json:
    if folder.kind != "run":
        return {"findings": [], "notes": ["Only a run is audited."]}
    found = audit(folder.path)
    findings = [
        finding.as_dict() | {"episodes": episodes.locate(folder, finding.episodes)} for finding in found.findings
    ]
    return {"findings": findings, "notes": found.notes}


def _trail(folder: Folder) -> Json | None:
    if folder.kind != "design":
        return None
    trail = Trail.read(folder.path)
    versions = []
    for version in trail.versions:
        whole_program = [f"  {line}" for line in str(version.program or "").splitlines()]
        fields = version.model_dump(mode="json", exclude={"program", "verdicts"})
        versions.append(fields | {"why": version.why, "difference": version.difference or whole_program})
    return {"goal": trail.job.get("goal"), "versions": versions, "notes": trail.notes}


def _scores(folder: Folder) -> list[Json]:
    """A score for each policy of an evaluation, or for each stage at which a run was tested."""
    scores = []
    for file in folder.episode_files():
        is_test = folder.kind == "evaluation" or (file.startswith("eval/") and "validation" not in file)
        played = list(episodes.read(folder, file).values()) if is_test else []
        if not played:
            continue
        stage = file.removeprefix("eval/").removesuffix(".jsonl")
        name = f"{folder.name}, {stage}" if folder.kind == "run" else played[0].policy
        if played[0].vote:
            name += f", {len(played[0].vote.ballots)} votes"
        # An episode's time is a latency only if it had the model to itself.
        latencies = [episode.seconds for episode in played if not episode.batched and episode.end != "error"]
        cost = mean(episode.cost for episode in played)
        score = Score.of(
            name,
            played,
            latency_p50_s=median(latencies) if latencies else None,
            cost_per_1k=None if cost is None else 1000 * cost,
        )
        scores.append(score.as_dict())
    return scores


FOLDER_QUESTIONS = {
    "curves": _curves,
    "tasks": episodes.side_by_side,
    "findings": _findings,
    "trail": _trail,
    "scores": _scores,
}
"""The questions about a whole folder."""
