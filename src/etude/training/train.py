"""`etude.train`: checks its inputs, claims the run folder, runs the loop, and reports."""

import hashlib
import importlib.metadata
import json
import os
import platform
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import etude
from etude.core.episode import JUDGE, STEPS, Episode
from etude.core.errors import EtudeError
from etude.core.settings import Settings
from etude.core.task import Task, fingerprint
from etude.evaluation.audit.signs import signs
from etude.evaluation.report import Report, Score
from etude.evaluation.splits.seeded import seeded_splits
from etude.evaluation.splits.splits import Splits
from etude.learning.launch import is_follower, learners
from etude.logs.importer import LogSource
from etude.rewards.judges.load import JudgeLike, judge_name, load_judge
from etude.rollout.gather import TaskSource
from etude.rollout.lookup import EnvLike
from etude.rollout.setup import Setup
from etude.storage.atomic import write_json, write_json_lines
from etude.storage.code_digest import code_sha256
from etude.storage.privacy import make_folder
from etude.storage.run import RUN_FORMAT, Run, call_format, claim, data_name, write_manifest
from etude.storage.sides import SIDES, SIDES_FILE, sides_of
from etude.training.curriculum import Progress, Schedule
from etude.training.logged import offline_inputs, offline_splits

if TYPE_CHECKING:
    from etude.training.checkpoint import State

STAGES = ("base", "warm_start", "final")

_SCORING_HOOKS = ("success", "constraints", "well_formed")


def train(
    env: EnvLike | None = None,
    tasks: TaskSource = None,
    *,
    run: str | os.PathLike[str] | None = None,
    data: Any = None,
    val_tasks: TaskSource = None,
    eval_tasks: TaskSource = None,
    from_logs: LogSource | None = None,
    judge: JudgeLike | None = None,
    on_step: Callable[[dict[str, Any]], object] | None = None,
    **settings: Any,
) -> Run:
    """Train a model on `tasks`, or resume the run in the folder `run`. Keywords are settings.

    Tasks are a file, or mappings or dataclasses. Without any, the environment generates its own. If only one of
    `steps` and `minutes` is given, it alone ends the run. The folder defaults to `runs/` and the environment's name.
    A `judge` is the reward in place of success. `on_step` gets each step's row of metrics, once that step is saved.

    With `from_logs`, it learns from logged episodes alone. An `env` then only validates and tests, and may be left out.
    """
    started = time.monotonic()
    if is_follower():
        from etude.learning.distributed import follow

        return Run(follow(Settings.of(device=settings.get("device", "auto"))))
    if isinstance(settings.get("model"), os.PathLike):
        settings["model"] = os.fspath(settings["model"])
    inherited = call_format(str(settings.get("model", "")))
    budget = {"steps": 10**6} if settings.get("minutes") else {"minutes": None} if "steps" in settings else {}
    layers = inherited, budget, settings, {"judge": judge_name(judge)} if judge else {}
    if from_logs is not None:
        if env is None and any(given is not None for given in (data, tasks, val_tasks, eval_tasks)):
            raise EtudeError("Data and tasks are for an environment. Name one, to test in it what the logs taught.")
        setup, logs = offline_inputs(from_logs, env, data, layers)
        path = _folder(run, setup)
        splits = _splits(setup, path, tasks, val_tasks, eval_tasks) if env else Splits([], [], [])
        splits, logs = offline_splits(setup, splits, logs, sides_of(setup.settings.model))
        if setup.settings.schedule or setup.settings.program:
            raise EtudeError("Logged episodes keep their logged rewards, so --from-logs takes no schedule or program.")
    elif env is None:
        raise EtudeError("Name an environment to train in, or give --from-logs.")
    else:
        setup, logs = Setup.of(env, data, *layers), []
        _require_something_to_learn(setup)
        path = _folder(run, setup)
        splits = _splits(setup, path, tasks, val_tasks, eval_tasks)
        _require_teacher(setup, splits.train)
        Schedule(setup, splits.train, Progress())  # it checks the tasks' difficulty
    _require_local_model(setup.settings)
    _require_scalable(setup.settings)
    manifest = _manifest(setup, splits, logs) | {"split": "seeded" if _has_seeded_split(path) else "by_task"}
    with claim(path, manifest), ExitStack() as stack:
        log_files = from_logs if isinstance(from_logs, list | tuple) else [from_logs]
        parent = [setup.settings.model] if Run.exists(setup.settings.model) else []
        make_folder(path, [data, tasks, val_tasks, eval_tasks, *log_files, *parent])
        # These import torch, which takes seconds. Bad input has been refused by now.
        from etude.learning.distributed import leading
        from etude.training.curve import draw_curve
        from etude.training.judging import Judging
        from etude.training.loop import Loop
        from etude.training.metrics import diagnose
        from etude.training.offline import OfflineLoop

        loaded = load_judge(judge, **setup.settings.model_dump()) if judge else None
        policy, gradients = stack.enter_context(leading(setup.settings, path))
        opened = write_manifest(path, manifest | _starting_weights(setup.settings.model, policy.adapter_sha256, path))
        splits.sides.write(path / "tasks" / SIDES_FILE)
        write_json_lines(
            path / "tasks" / "test.jsonl", (task.stored() | {"id": task.get("id", task.id)} for task in splits.test)
        )
        judging = Judging(loaded, setup.weights[JUDGE], opened) if loaded else None
        parts = setup, splits, policy, gradients, opened, started, on_step, judging
        loop = OfflineLoop(judging.score_logs(logs) if judging else logs, *parts) if logs else Loop(*parts)
        tested, kept = loop.train()
        summary = _summary(opened, loop.state, tested, setup.env.rates) | loop.selection.summary(kept)
        summary["diagnosis"] = loop.selection.verdict(kept, diagnose(opened.metrics(), setup.settings))
        findings = signs(opened, loop.state.steps) if setup.settings.audit != "off" else []
        summary |= {"findings": list(map(str, findings)), "stopped": loop.state.stopped}
        summary["judge"] = asdict(loaded.usage) if loaded else None
        draw_curve(opened.metrics(), summary, path / "curve.png")
        write_json(path / "summary.json", summary)
    return opened


def compare_stages(tested: Mapping[str, Sequence[Episode]], rates: Sequence[str]) -> Report:
    """Each stage that was tested, paired against the base model."""
    baselines = {name: () if name == "base" else tested.get("base", ()) for name in tested}
    return Report([Score.of(name, played, baselines[name], rates) for name, played in tested.items() if played])


def _folder(run: str | os.PathLike[str] | None, setup: Setup) -> Path:
    return Path(run or Path("runs") / setup.name.rpartition(":")[2].lower())


def _has_seeded_split(path: Path) -> bool:
    return Run.exists(path) and Run(path).manifest.get("split", "seeded") == "seeded"


def _splits(setup: Setup, path: Path, tasks: TaskSource, val_tasks: TaskSource, eval_tasks: TaskSource) -> Splits:
    """A run that exists keeps the split that it has, and a new one that of the model which it starts from."""
    has_record = (path / "tasks" / SIDES_FILE).is_file()
    earlier = sides_of(path if has_record or _has_seeded_split(path) else setup.settings.model)
    split = seeded_splits if _has_seeded_split(path) else Splits.of
    return split(setup, tasks, val_tasks, eval_tasks, earlier)


def _starting_weights(model: str, adapter_sha256: str, path: Path) -> dict[str, str]:
    """The digests of the model that training starts from. A run that began on other weights is refused."""
    from etude.models.source import Source

    source = Source.find(model)
    digests = {"base_sha256": source.base_sha256()} | (
        {"start_sha256": adapter_sha256} if source.adapter_folder else {}
    )
    stored = Run(path).manifest if Run.exists(path) else {}
    if "base_sha256" in stored and any(
        stored.get(name) != digests.get(name) for name in ("base_sha256", "start_sha256")
    ):
        raise EtudeError(
            f"{path} began on other weights than {model} has now. Restore them, or give --run a new folder."
        )
    return digests


def _require_something_to_learn(setup: Setup) -> None:
    name = setup.env.__name__
    pay_their_turns = any(not tool.is_outside for tool in setup.tools.values())
    if not pay_their_turns and not any(weight for component, weight in setup.weights.items() if component != STEPS):
        raise EtudeError(f"{name} has no reward. Give it a `success` method, a weighted `@etude.reward`, or --judge.")


def _require_local_model(settings: Settings) -> None:
    settings.require_trainable()
    if settings.model == "reference" or settings.model.startswith("openai:"):
        raise EtudeError(
            f"Only a local model can be trained, and {settings.model} is not one. It can be the `teacher`."
        )


def _require_scalable(settings: Settings) -> None:
    if settings.fsdp and learners() == 1:
        raise EtudeError(
            "The setting fsdp needs several learners. Start it with `torchrun --nproc-per-node N -m -- etude`."
        )
    if settings.fsdp and not (settings.vllm or settings.uses_ray):
        raise EtudeError("With fsdp no learner holds the whole model, so none can sample. Give --vllm or --workers.")


def _require_teacher(setup: Setup, tasks: Sequence[Task]) -> None:
    if setup.settings.warm_start_steps and setup.settings.teacher == "reference":
        lacking = "The warm start needs a teacher, and"
        if not setup.has("reference"):
            raise EtudeError(f"{lacking} {setup.env.__name__} has no `reference` method. Set `teacher`.")
        if task := next((task for task in tasks if not setup.is_labelled(task)), None):
            raise EtudeError(f"{lacking} the reference cannot solve {task.origin} without its answer. Set `teacher`.")


def _manifest(setup: Setup, splits: Splits, logs: Sequence[Episode]) -> dict[str, Any]:
    logged = hashlib.sha256()
    for episode in logs:
        logged.update(json.dumps([episode.task_id, episode.reward, episode.messages]).encode())
    digests = {"logged": {"count": len(logs), "sha256": logged.hexdigest()}} if logs else {}
    return {
        "env": setup.name,
        "data": data_name(setup.data),
        "scoring_sha256": code_sha256(getattr(setup.env, name, None) for name in (*_SCORING_HOOKS, *setup.rewards)),
        "allows_text": setup.allows_text,
        "settings": setup.settings.stored(),
        "tasks": {split: _digest(getattr(splits, split)) for split in SIDES} | digests,
        "versions": {
            "etude": etude.__version__,
            "python": platform.python_version(),
            **{name: importlib.metadata.version(name) for name in ("torch", "transformers", "llguidance")},
        },
    }


def _digest(tasks: Sequence[Task]) -> dict[str, Any]:
    """`sha256` ignores letter case and spacing, and is all that release 0.1.0 stored."""
    folded = json.dumps([(task.id, fingerprint(task.stored())) for task in tasks])
    exact = json.dumps([(task.id, task.stored()) for task in tasks], sort_keys=True)
    return {
        "count": len(tasks),
        "sha256": hashlib.sha256(folded.encode()).hexdigest(),
        "exact_sha256": hashlib.sha256(exact.encode()).hexdigest(),
    }


def _summary(run: Run, state: "State", tested: Mapping[str, Sequence[Episode]], rates: Sequence[str]) -> dict[str, Any]:
    scores = {score.policy: score for score in compare_stages(tested, rates).policies}
    gains = {f"{name}_over_base": score for name, score in scores.items() if name != "base" and "base" in scores}
    if "warm_start" in scores:
        gains["final_over_warm_start"] = Score.of("final", tested["final"], tested["warm_start"])
    return {
        "format": RUN_FORMAT,
        "run": str(run.path),
        "adapter": str(run.adapter),
        "adapter_sha256": run.adapter_sha256,
        "steps": state.steps,
        "warm_start_steps": state.warm_start_steps,
        "seconds": state.seconds,
        "flops": state.flops,
        "peak_memory_mb": state.peak_memory_mb,
        "test_tasks": len(tested["final"]),
        **{
            figure: {stage: getattr(scores[stage], figure) if stage in scores else None for stage in STAGES}
            for figure in ("success", "ci95", "reward", "turns", "metrics", "rates")
        },
        "gains": {name: {"delta": score.delta, "ci95": score.delta_ci95} for name, score in gains.items()},
    }
