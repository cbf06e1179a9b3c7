"""What a run stores of its inputs: enough to refuse a resume on other ones, and to go on with no command at all."""

import hashlib
import importlib.metadata
import json
import os
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import etude
from etude.core.episode import Episode
from etude.core.errors import EtudeError
from etude.core.redaction import mark_missing_secrets
from etude.core.task import Task, fingerprint
from etude.evaluation.splits.splits import Splits
from etude.rollout.setup import Setup
from etude.storage.atomic import write_json_lines
from etude.storage.code_digest import code_sha256
from etude.storage.run import RUN_FORMAT, Run, data_name
from etude.storage.sides import SIDES, SIDES_FILE, sides_of

_SCORING_HOOKS = ("success", "constraints", "well_formed")
_MODEL_SETTINGS = ("model", "teacher", "judge", "draft_model")
_ALL_TASKS = "splits.jsonl"


def manifest_of(
    path: Path, setup: Setup, splits: Splits, logs: Sequence[Episode], log_files: Sequence[Any], generated: list[str]
) -> dict[str, Any]:
    """The content of `run.json`, but for the digests of the starting weights.

    `generated` names the splits that the environment generates now. A file's tasks may say that they are generated too.
    """
    settings = setup.settings
    generated = [side for side in SIDES if side in generated or has_generated(getattr(splits, side))]
    if Run.exists(path):  # a resume may take the tasks from the run's own copy
        generated = Run(path).manifest.get("generated", generated)
    digests: dict[str, Mapping[str, Any]] = {side: _digest(getattr(splits, side)) for side in SIDES}
    if logs:
        digests["logged"] = _logs_digest(logs)
    models = {name: getattr(settings, name) for name in _MODEL_SETTINGS}
    return {
        "env": setup.name,
        "data": data_name(setup.data),
        "logs": [data_name(file) for file in log_files],
        "allows_text": setup.allows_text,
        "label": setup.env.label,
        "settings": settings.stored(),
        "origins": settings.origins,
        "paths": {name: data_name(model) for name, model in models.items() if model and os.path.isdir(model)},  # noqa: PTH112
        "split": "seeded" if has_seeded_split(path) else "by_task",
        "tasks": digests,
        "generated": generated,
        "scoring_sha256": code_sha256(getattr(setup.env, name, None) for name in (*_SCORING_HOOKS, *setup.rewards)),
        "versions": {
            "etude": etude.__version__,
            "python": platform.python_version(),
            **{name: importlib.metadata.version(name) for name in ("torch", "transformers", "llguidance")},
        },
    }


def has_generated(tasks: Sequence[Task]) -> bool:
    """Whether any of the tasks says, in its field `generated`, that no person wrote it."""
    return any(task.get("generated") is True for task in tasks)


def has_seeded_split(path: Path) -> bool:
    """Whether the folder holds a run that release 0.1.0 began."""
    return Run.exists(path) and Run(path).manifest.get("split", "seeded") == "seeded"


def starting_weights(model: str, adapter_sha256: str, path: Path) -> dict[str, str]:
    """The digests of the model that training starts from. A run that began on other weights is refused."""
    from etude.models.source import Source  # importing `transformers` takes seconds

    source = Source.find(model)
    digests = {"base_sha256": source.base_sha256()}
    if source.adapter_folder:
        digests["start_sha256"] = adapter_sha256
    manifest = Run(path).manifest if Run.exists(path) else {}
    stored = {name: manifest[name] for name in ("base_sha256", "start_sha256") if name in manifest}
    if stored and stored != digests:
        raise EtudeError(
            f"{path} began on other weights than {model} has now. Restore them, or give --run a new folder."
        )
    return digests


def store_tasks(path: Path, splits: Splits) -> None:
    """The record of the sides, the test tasks as a task file, and all the tasks if JSON can hold them as they are."""
    folder = path / "tasks"
    splits.sides.write(folder / SIDES_FILE)
    write_json_lines(folder / "test.jsonl", (task.stored() | {"id": task.get("id", task.id)} for task in splits.test))
    tasks = [(side, task) for side in SIDES for task in getattr(splits, side)]
    if all(isinstance(task.value, dict) and task.stored() == task for _, task in tasks):
        rows = ({"format": RUN_FORMAT, "split": side, "id": task.id, "task": task.stored()} for side, task in tasks)
        write_json_lines(folder / _ALL_TASKS, rows)


def stored_splits(run: Run, setup: Setup) -> Splits | None:
    """None if the run has no copy of its tasks. Then they must be given again, or be the environment's own."""
    file = run.path / "tasks" / _ALL_TASKS
    if not file.is_file():
        return None
    tasks: dict[str, list[Task]] = {side: [] for side in SIDES}
    for number, line in enumerate(file.read_bytes().splitlines(), 1):
        origin = f"{file}, line {number}"
        try:
            row = json.loads(line)
            task = Task(row["task"], row["id"], origin)
            side = tasks[row["split"]]
        except (ValueError, KeyError, TypeError) as error:
            raise EtudeError(f"{origin} is damaged: {error}.") from None
        # It was prepared when the run began. Only what follows from its fields is found again.
        task.topic = str(setup.env.topic(task.value))
        side.append(task)
    return Splits(tasks["train"], tasks["validation"], tasks["test"], sides_of(run))


def stored_settings(run: Run) -> dict[str, Any]:
    """The run's settings, with each model's folder by a path that holds in this working directory too."""
    settings = run.settings.model_dump()
    settings["options"] = mark_missing_secrets(settings["options"])
    for name, path in run.manifest.get("paths", {}).items():
        if data_name(settings[name]) != path:
            settings[name] = path
    if "split" not in run.manifest and settings["api_key_env"] == "OPENAI_API_KEY":
        settings["api_key_env"] = None  # it was the default of release 0.1.0, and no choice of the user's
    return settings


def stored_logs(run: Run) -> list[str] | None:
    """The files that a run from logs learned from."""
    if "logged" not in run.manifest["tasks"]:
        return None
    files: list[str] = run.manifest.get("logs", [])
    if not (files and all(files)):
        raise EtudeError(f"{run.path} doesn't know where its logs are. Run the whole command that began it.")
    return files


def _digest(tasks: Sequence[Task]) -> Mapping[str, Any]:
    """`sha256` ignores letter case and spacing, and is all that release 0.1.0 stored."""
    folded = json.dumps([(task.id, fingerprint(task.stored())) for task in tasks])
    exact = json.dumps([(task.id, task.stored()) for task in tasks], sort_keys=True)
    return {
        "count": len(tasks),
        "sha256": hashlib.sha256(folded.encode()).hexdigest(),
        "exact_sha256": hashlib.sha256(exact.encode()).hexdigest(),
    }


def _logs_digest(logs: Sequence[Episode]) -> Mapping[str, Any]:
    digest = hashlib.sha256()
    for episode in logs:
        digest.update(json.dumps([episode.task_id, episode.reward, episode.messages]).encode())
    return {"count": len(logs), "sha256": digest.hexdigest()}
