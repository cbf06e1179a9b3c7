"""`etude.calibrate`: sets a run's threshold again, best from questions that people really asked."""

import logging
import os
from dataclasses import replace
from typing import Any

from etude.core.errors import EtudeError
from etude.core.settings.layers import merge
from etude.core.settings.parts import CALIBRATE, LOAD_POLICY
from etude.core.task import Task
from etude.evaluation.playing import episode_settings
from etude.evaluation.splits.identity import earlier_sides, task_keys
from etude.evaluation.votes.calibration import measure_threshold
from etude.evaluation.votes.threshold import ASKING_VOTES, FEWEST_TASKS, Threshold, write_threshold
from etude.evaluation.votes.voting import is_safe_to_repeat
from etude.policies.load import load_policy
from etude.rollout.gather import TaskSource, usable
from etude.rollout.lookup import EnvLike
from etude.rollout.setup import Setup
from etude.serving.agent.asking import run_setup
from etude.storage.run import Run
from etude.storage.sides import sides_of
from etude.training.manifest import has_generated, stored_splits

log = logging.getLogger("etude")


def calibrate(
    run: str | os.PathLike[str],
    tasks: TaskSource = None,
    *,
    env: EnvLike | None = None,
    data: Any = None,
    **settings: Any,
) -> Threshold:
    """Set the agreement below which a run's agent says that it doesn't know, and store it with the run.

    `tasks` are at least 20 labelled questions, as a file or a list, and by default the run's validation tasks. The
    run's training and test tasks are left out of them. The run supplies `env` and `data`, unless they are given. Other
    keywords are settings.
    """
    CALIBRATE.check(settings)
    trained = Run(run)
    setup = _voting(run_setup(trained, env, data, settings))
    chosen = _validation_tasks(trained, setup) if tasks is None else _neither_trained_nor_tested(trained, setup, tasks)
    labelled = [task for task in chosen if setup.is_labelled(task)]
    if len(labelled) < FEWEST_TASKS:
        raise EtudeError(
            f"A threshold needs {FEWEST_TASKS} labelled tasks that are neither training nor test tasks of the run, and "
            f"there are {len(labelled)}. Give more with --tasks."
        )
    own_are_generated = "validation" in trained.manifest.get("generated", ["validation"])
    generated = own_are_generated if tasks is None else has_generated(labelled)
    policy = load_policy(trained, **LOAD_POLICY.pick(merge(episode_settings(trained), settings)))
    assert policy.adapter_sha256 is not None
    threshold = measure_threshold(setup, labelled, policy, policy.adapter_sha256, generated=generated)
    if threshold is None:
        raise EtudeError(f"A threshold needs {FEWEST_TASKS} tasks with a `success`, and fewer of these have one.")
    write_threshold(trained, threshold)
    return threshold


def _voting(setup: Setup) -> Setup:
    if "votes" not in setup.settings.origins and is_safe_to_repeat(setup):
        return replace(setup, settings=setup.settings.but(votes=ASKING_VOTES))
    if setup.settings.votes == 1:
        raise EtudeError(
            "A threshold needs a vote. Set `votes` above 1 if the tools may run that often for each task, or declare "
            "`safe_to_repeat = True` in the environment."
        )
    return setup


def _validation_tasks(run: Run, setup: Setup) -> list[Task]:
    splits = stored_splits(run, setup)
    if splits is None:
        raise EtudeError(f"{run.path} has no copy of its validation tasks. Give labelled questions with --tasks.")
    return splits.validation


def _neither_trained_nor_tested(run: Run, setup: Setup, source: TaskSource) -> list[Task]:
    tasks = usable(setup, source, "validation")
    sides = earlier_sides(setup, tasks, task_keys(setup, tasks), sides_of(run))
    kept = [task for task, side in zip(tasks, sides, strict=True) if side not in ("train", "test")]
    if len(kept) < len(tasks):
        log.warning("Left out %d training and %d test tasks of the run.", sides.count("train"), sides.count("test"))
    return kept
