"""Checks all that `etude.train` was given, before any model is loaded or any file is written."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from etude.core.episode import STEPS, Episode
from etude.core.errors import EtudeError
from etude.core.settings import Settings
from etude.core.settings.layers import Layer
from etude.core.task import Task
from etude.evaluation.splits.seeded import seeded_splits
from etude.evaluation.splits.splits import Splits
from etude.learning.launch import learners
from etude.logs.files import LogSource
from etude.methods.load import MethodLike
from etude.methods.logged_episodes import LoggedEpisodes
from etude.methods.method import Method
from etude.rewards.judges.load import JudgeLike, judge_name
from etude.rollout.gather import TaskSource
from etude.rollout.lookup import EnvLike, find_env
from etude.rollout.setup import Setup
from etude.storage.run import Run, call_format
from etude.storage.sides import SIDES_FILE, sides_of
from etude.training.curriculum import Curriculum, CurriculumState
from etude.training.logged import offline_inputs, offline_splits
from etude.training.manifest import has_seeded_split, stored_logs, stored_settings, stored_splits
from etude.training.method_choice import settle_method, training_method

_ENDLESS = 10**6
_CHANGED_DEFAULTS = {
    *("method", "mask", "hints", "optimizer", "learning_rate", "groups", "group_size", "steps"),
    *("model", "tool_format", "max_episode_tokens", "warm_start_steps", "warm_start_batch", "warm_start_learning_rate"),
    *("test_base", "native_turns", "judge_share"),
}


@dataclass(frozen=True)
class TrainArguments:
    """The arguments of `etude.train`, as they were given."""

    env: EnvLike | None
    tasks: TaskSource
    val_tasks: TaskSource
    eval_tasks: TaskSource
    data: Any
    from_logs: LogSource | None
    judge: JudgeLike | None
    method: MethodLike | None
    run: str | os.PathLike[str] | None
    settings: Mapping[str, Any]

    @property
    def has_tasks(self) -> bool:
        return any(source is not None for source in (self.tasks, self.val_tasks, self.eval_tasks))

    @property
    def generated_sides(self) -> list[str]:
        """The splits whose tasks the environment generates."""
        own_sources = {"train": None, "validation": self.val_tasks, "test": self.eval_tasks}
        if self.env is None or self.tasks is not None:
            return []
        return [side for side, source in own_sources.items() if source is None]


@dataclass(frozen=True)
class Inputs:
    """What a run trains with. `arguments` are completed from what a resumed run has stored."""

    arguments: TrainArguments
    path: Path
    setup: Setup
    splits: Splits
    logs: Sequence[Episode]
    method: Method

    @classmethod
    def of(cls, given: TrainArguments) -> "Inputs":
        """With no environment and no logs, the run in the folder `run` supplies all that is not given."""
        resumed = _run_to_resume(given)
        return cls._of(given, resumed, stored_settings(resumed) if resumed else {})

    @classmethod
    def _of(cls, given: TrainArguments, resumed: Run | None, stored: Mapping[str, Any]) -> "Inputs":
        if resumed:
            given = _completed(given, resumed, stored)
        named = given.method or _environments_method(given)
        method, layers = _method_and_layers(given, named, stored)
        logs: LoggedEpisodes | None = None
        if given.from_logs is not None:
            if given.env is None and (given.data is not None or given.has_tasks):
                raise EtudeError("Data and tasks are for an environment. Name one, to test in it what the logs taught.")
            setup, logs = offline_inputs(given.from_logs, given.env, given.data, layers, Path(given.run or "runs"))
        else:
            assert given.env is not None
            setup = Setup.of(given.env, given.data, *layers)
            _require_something_to_learn(setup)
        method, setup = settle_method(method, setup, is_named=named is not None)
        path = Path(given.run or Path("runs") / setup.name.rpartition(":")[2].lower())
        if not stored and Run.exists(path) and (began_with := _earlier_defaults(Run(path), given, setup)):
            return cls._of(replace(given, method=given.method or began_with["method"]), None, began_with)
        splits = _splits(given, setup, path, resumed)
        if logs:
            splits, logs = offline_splits(setup, splits, logs, sides_of(setup.settings.model))
        else:
            _require_teacher(setup, splits.train)
            Curriculum(setup, splits.train, CurriculumState())  # making one checks the tasks' difficulty
        _require_local_model(setup.settings)
        _require_scalable(setup.settings)
        return cls(given, path, setup, splits, logs or (), method)


def _run_to_resume(given: TrainArguments) -> Run | None:
    if given.env is not None or given.from_logs is not None:
        return None
    if given.run is None or not Run.exists(given.run):
        raise EtudeError("Name an environment, give --from-logs, or give --run the folder of a run to go on.")
    return Run(given.run)


def _completed(given: TrainArguments, run: Run, stored: Mapping[str, Any]) -> TrainArguments:
    return replace(
        given,
        env=run.env if run.has_env else None,
        data=run.data if given.data is None else given.data,
        from_logs=stored_logs(run),
        judge=given.judge or stored["judge"],
        method=given.method or stored["method"],
    )


def _earlier_defaults(run: Run, given: TrainArguments, setup: Setup) -> dict[str, Any]:
    """A run that began under other defaults than today's keeps them, when its whole command is given again."""
    stored = run.settings
    has_other_default = given.method is None and {stored.method, setup.settings.method} == {"grpo", "explore"}
    if has_other_default or (not stored.mask and "mask" not in given.settings):
        return stored.model_dump(include=_CHANGED_DEFAULTS)
    return {} if stored.native_turns else stored.model_dump(include={"method", "native_turns"})


def _environments_method(given: TrainArguments) -> MethodLike | None:
    if given.env is None or given.from_logs is not None:
        return None
    named: MethodLike | None = find_env(given.env).defaults.get("method")
    return named


def _method_and_layers(
    given: TrainArguments, named: MethodLike | None, stored: Mapping[str, Any]
) -> tuple[Method, list[Mapping[str, Any]]]:
    """The method with its own settings, and the layers of Etude's settings from the weakest to the strongest."""
    has_logs = given.from_logs is not None
    method, settings = training_method(named, has_logs, given.settings, stored.get("method_options"))
    if isinstance(settings.get("model"), os.PathLike):
        settings["model"] = os.fspath(settings["model"])
    if given.judge:
        settings["judge"] = judge_name(given.judge)
    layers = [
        Layer("the method", method.defaults),
        Layer("the model's run", call_format(str(settings.get("model", "")))),
        Layer("the resumed run", stored),
    ]
    return method, [*layers, _budget(settings), settings]


def _budget(settings: Mapping[str, Any]) -> dict[str, Any]:
    """If only one of `steps` and `minutes` is given, it alone ends the run."""
    if settings.get("minutes"):
        return {"steps": _ENDLESS}
    return {"minutes": None} if "steps" in settings else {}


def _splits(given: TrainArguments, setup: Setup, path: Path, resumed: Run | None) -> Splits:
    """A run that exists keeps the split that it has, and a new one that of the model which it starts from."""
    if given.env is None:
        return Splits([], [], [])
    if resumed and not given.has_tasks and (splits := stored_splits(resumed, setup)):
        return splits
    sources = given.tasks, given.val_tasks, given.eval_tasks
    if has_seeded_split(path):
        return seeded_splits(setup, *sources, sides_of(path))
    has_record = (path / "tasks" / SIDES_FILE).is_file()
    return Splits.of(setup, *sources, sides_of(path if has_record else setup.settings.model))


def _require_something_to_learn(setup: Setup) -> None:
    tools_may_pay = any(not tool.is_outside for tool in setup.tools.values())
    if not tools_may_pay and not any(weight for component, weight in setup.weights.items() if component != STEPS):
        raise EtudeError(
            f"{setup.env.__name__} has no reward. Give it a `success` method, a weighted `@etude.reward`, or --judge."
        )


def _require_local_model(settings: Settings) -> None:
    if settings.model == "reference" or settings.model.startswith("openai:"):
        raise EtudeError(
            f"Only a local model can be trained, and {settings.model} is not one. It can be the `teacher`."
        )


def _require_scalable(settings: Settings) -> None:
    if settings.fsdp and learners() == 1:
        raise EtudeError(
            "The setting fsdp needs several learners. Start it with `torchrun --nproc-per-node N -m -- etude`."
        )
    if settings.fsdp and settings.votes > 1 and not settings.vllm:
        raise EtudeError("With fsdp, votes need --vllm, since no learner holds the whole model.")
    if settings.fsdp and not (settings.vllm or settings.uses_ray):
        raise EtudeError("With fsdp no learner holds the whole model, so none can sample. Give --vllm or --workers.")


def _require_teacher(setup: Setup, tasks: Sequence[Task]) -> None:
    settings = setup.settings
    if settings.method == "distill" and settings.teacher == "reference":
        raise EtudeError("The method distill needs a model to grade its tokens. Set `teacher` to one.")
    if settings.teacher != "reference" or not (settings.warm_start_steps or settings.method == "imitation"):
        return
    lacking = "The warm start needs a teacher, and"
    if not setup.has("reference"):
        raise EtudeError(f"{lacking} {setup.env.__name__} has no `reference` method. Set `teacher`.")
    for task in tasks:
        if not setup.is_labelled(task):
            raise EtudeError(f"{lacking} the reference cannot solve {task.origin} without its answer. Set `teacher`.")
