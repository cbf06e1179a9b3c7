"""`etude.train`: checks its inputs, claims the run folder, and runs the training job in it."""

import os
import time
from collections.abc import Callable
from typing import Any

from etude.core.settings import Settings
from etude.learning.launch import is_follower
from etude.logs.files import LogSource
from etude.methods.load import MethodLike
from etude.rewards.judges.load import JudgeLike
from etude.rollout.gather import TaskSource
from etude.rollout.lookup import EnvLike, refuse_training_on_import
from etude.storage.privacy import make_folder
from etude.storage.run import Run, claim
from etude.training.inputs import Inputs, TrainArguments
from etude.training.manifest import manifest_of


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
    method: MethodLike | None = None,
    on_step: Callable[[dict[str, Any]], object] | None = None,
    **settings: Any,
) -> Run:
    """Train a model in the environment `env`, and return its `Run`. Further keywords are settings.

    `tasks`, `val_tasks` and `eval_tasks` are each a file, or mappings or dataclasses. Without `tasks`, the environment
    generates its own. `data` is what the environment works on. If only one of `steps` and `minutes` is given, it alone
    ends the run.

    `run` is the folder, by default `runs/` and the environment's name. The same call resumes a run that is there. With
    no `env`, that run supplies all that is not given, so `train(run="runs/sql", steps=80)` is enough.

    `method` is that of the RL phase: `"explore"`, `"grpo"`, `"best_of"`, `"distill"`, `"FILE.py:Class"`, or a subclass
    or an instance of `Method`. Its own settings are keywords too. A `judge` is the reward in place of success.
    `on_step` gets each step's row of metrics, once that step is saved.

    With `from_logs`, it learns from logged episodes alone. An `env` then only validates and tests, and may be left out.
    """
    refuse_training_on_import()
    started = time.monotonic()
    if is_follower():
        from etude.learning.distributed import follow

        return Run(follow(Settings.of(device=settings.get("device", "auto"))))
    inputs = Inputs.of(TrainArguments(env, tasks, val_tasks, eval_tasks, data, from_logs, judge, method, run, settings))
    log_files = _log_files(inputs.arguments.from_logs)
    generated = inputs.arguments.generated_sides
    manifest = manifest_of(inputs.path, inputs.setup, inputs.splits, inputs.logs, log_files, generated)
    with claim(inputs.path, manifest):
        model = inputs.setup.settings.model
        earlier_run = model if Run.exists(model) else None
        make_folder(inputs.path, [data, tasks, val_tasks, eval_tasks, *log_files, earlier_run])
        from etude.training.runner import run_job  # it imports torch, which takes seconds, so bad input comes first

        return run_job(inputs, manifest, started, on_step)


def _log_files(source: LogSource | None) -> list[Any]:
    """Where the logs came from. Episodes that were given in Python have no file."""
    if source is None:
        return []
    if isinstance(source, list | tuple) and all(isinstance(item, str | os.PathLike) for item in source):
        return list(source)
    return [source]
