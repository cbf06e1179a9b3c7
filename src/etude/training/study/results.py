"""The small file that each finished run of a study leaves. One that no longer matches the plan is refused."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from etude.core.errors import EtudeError
from etude.core.redaction import redacted
from etude.core.task import fingerprint
from etude.evaluation.evaluate import evaluate
from etude.evaluation.statistics import outcome
from etude.storage.episodes import read_episodes
from etude.storage.run import Run
from etude.training.reporting.metrics import component_means

STUDY_FORMAT = 1

RunResult = Mapping[str, Any]
"""The content of a result file. Its `tasks` hold a `TaskResult` for each test task, as a list."""


class TaskResult(NamedTuple):
    """How one run did on one test task."""

    outcome: bool | None
    reward: float | None
    slice: Any


def task_results(result: RunResult) -> dict[str, TaskResult]:
    """A run's result on each test task, by the task's id."""
    return {id: TaskResult(*row) for id, row in result["tasks"].items()}


def storable(given: Mapping[str, Any]) -> dict[str, Any]:
    """A run's keywords without their secrets."""
    return {key: value if key in ("rubric", "program") else redacted(value, key) for key, value in given.items()}


def read_result(file: Path, now: Mapping[str, Any]) -> dict[str, Any]:
    """A stored result, which must be of the keywords that the plan has `now`. It is empty if there is none yet."""
    if not file.exists():
        return {}
    try:
        result: dict[str, Any] = json.loads(file.read_bytes())
        newer = result["format"] > STUDY_FORMAT
        before = storable(result["given"])
    except (ValueError, KeyError, TypeError) as error:
        raise EtudeError(f"{file} is damaged, or not Etude's: {error}.") from None
    if newer:
        raise EtudeError(f"{file} is from a newer Etude. Upgrade to open it.")
    if changed := sorted(key for key in before.keys() | now if before.get(key) != now.get(key)):
        raise EtudeError(
            f"{file} was run with another {changed[0]}. Rename the variant, or delete that file and its run."
        )
    return result


def require_current(result: Mapping[str, Any], digests: Mapping[str, str], file: Path) -> None:
    """Refuse a result whose tasks, logs or common start had other digests than these."""
    for key, digest in digests.items():
        if result.get("sha256", {}).get(key, digest) != digest:
            raise EtudeError(f"{file} was run before its {key} changed. Delete that file and its run, or restore them.")


def measure_run(run: Run, given: Mapping[str, Any], origin: Run | None) -> dict[str, Any]:
    """The figures and curves of a finished run. `given` are its keywords, and `origin` is the common start."""
    summary = run.summary
    final = list(read_episodes(run.path / "eval" / "final.jsonl"))
    if not final:
        raise EtudeError(f"{run.path} has no held-out task, so it cannot be compared. Give the study `eval_tasks`.")
    latency = None
    count = run.settings.latency_tasks
    if count and run.settings.judge is None:
        timing: dict[str, Any] = {"eval_limit": count, "latency_tasks": count, "votes": run.settings.votes}
        timed = evaluate(given["env"], policy=run, data=given.get("data"), **timing)
        latency = timed.policies[0].latency_p50_s
    rows = run.metrics()
    validated = [(_rl_step(row), row["validation"]) for row in rows if row.get("validation")]
    if summary["start_validation"] and not summary["warm_start_steps"]:
        validated.insert(0, (0, summary["start_validation"]))
    if summary["closing_validation"] and summary["steps"]:
        validated.append((summary["steps"], summary["closing_validation"]))
    earlier = origin.summary["flops"] if origin else 0
    flops_by_step = {0: earlier} | {_rl_step(row): earlier + row["flops"] for row in rows}
    return {
        **{key: summary[key] for key in ("steps", "kept_step", "seconds", "success", "peak_memory_mb")},
        "flops": earlier + summary["flops"],
        "flops_by_step": list(flops_by_step.items()),
        "latency_p50_s": latency,
        "test_digest": fingerprint([[episode.task_id, episode.task] for episode in final]),
        "tasks": {
            episode.task_id: TaskResult(outcome(episode), episode.reward, episode.task.get("slice"))
            for episode in final
        },
        "components": component_means(final),
        "weights": {name: weight for episode in final for name, weight in episode.weights.items()},
        "task_components": {episode.task_id: episode.components for episode in final},
        "tool_errors": sum(1 for episode in final for step in episode.steps if step.error) / len(final),
        "violations": sum(episode.violations for episode in final),
        "training_violations": sum(episode.violations for episode in run.episodes()),
        "validation": [[step, figures["success"]] for step, figures in validated],
        "training": [[row["step"], row["success"]] for row in rows if row["phase"] == "rl"],
        "validation_reward": [[step, figures["reward"]] for step, figures in validated],
        "training_reward": [[row["step"], row["reward"]] for row in rows if row["phase"] == "rl"],
    }


def _rl_step(row: Mapping[str, Any]) -> int:
    return int(row["step"]) if row["phase"] == "rl" else 0
