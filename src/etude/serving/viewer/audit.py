"""The audit's findings. A folder is called free of reward hacking only if it was looked at."""

from collections.abc import Sequence

from etude.core.episode import Episode
from etude.evaluation.audit.audit import audit
from etude.evaluation.audit.signs import EARLY_STEPS, LATE_STEPS
from etude.reward_design.trail import Trail
from etude.serving.viewer.folder import Folder, Json
from etude.serving.viewer.transcript import shown

_STEPS_FOR_A_TREND = 2 * EARLY_STEPS


def findings(folder: Folder) -> Json:
    """The findings, each with the episodes that it cites. `gap` says why having none would mean nothing."""
    found = []
    if folder.kind == "run":
        for finding in audit(folder.run).findings:
            found.append(finding.as_dict() | {"episodes": _located(folder, finding.episodes)})
    elif folder.kind == "design":
        for check in Trail.read(folder.path).checks:
            kind = f"the supervisor, after {check.steps:,} steps"
            found += [{"kind": kind, "evidence": text, "component": None, "episodes": []} for text in check.findings]
    return {"findings": found, "gap": audit_gap(folder)}


def audit_gap(folder: Folder) -> str | None:
    """Why the audit cannot vouch for this folder, or None if it can."""
    if folder.kind == "design":
        return "A design stores no episodes to audit. The checks of each of its rewards are in its trail."
    if folder.kind == "evaluation":
        return "The audit compares the early steps of RL with the late ones, and an evaluation has none."
    if "logged" in folder.run.manifest["tasks"]:
        return "The run learned from logs, so its episodes say nothing of what its own model now does."
    rl = [row for row in folder.rows if row["phase"] == "rl"]
    stages = [row.get("stage", 0) for row in rl]
    if len(stages) < _STEPS_FOR_A_TREND:
        return f"A trend takes {_STEPS_FOR_A_TREND} steps of RL to show, and the run has {len(stages)}."
    if len(set(stages[-_STEPS_FOR_A_TREND:])) > 1:
        return f"A trend takes {_STEPS_FOR_A_TREND} steps of RL to show, and the schedule's last stage has fewer."
    for name, steps in ("first", rl[:EARLY_STEPS]), ("last", rl[-EARLY_STEPS:]):
        if all(row["unscored"] == row["episodes"] for row in steps):
            return f"A trend takes scored episodes, and the {name} {EARLY_STEPS} steps have none."
    return None


def _located(folder: Folder, episodes: Sequence[Episode]) -> list[Json]:
    """A finding cites episodes of the last steps. One more step may have stored its episodes, and not yet its row."""
    last_steps = [file for file in folder.episode_files if file.startswith("episodes/rl-")][: LATE_STEPS + 1]
    stored = {_identity(one.episode): one for file in reversed(last_steps) for one in folder.read(file)}
    return [shown(stored[key]) for key in map(_identity, episodes) if key in stored]


def _identity(episode: Episode) -> tuple[str, str, float]:
    return episode.id, episode.task_id, episode.seconds
