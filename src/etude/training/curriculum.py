"""Moves RL through the stages of the setting `schedule`: each has its reward weights, and its hardest tasks."""

from collections.abc import Sequence
from statistics import fmean

from pydantic import BaseModel

from etude.core.errors import EtudeError
from etude.core.settings.training import Stage
from etude.core.task import Task
from etude.rollout.setup import Setup

WINDOW = 3
"""The steps over which a stage's `success` is measured."""


class CurriculumState(BaseModel):
    """How far a run has come in its `schedule`. It is saved in each checkpoint."""

    stage: int = 0
    steps: int = 0
    """Those taken in this stage."""
    rates: list[float] = []
    """The success rate of the last few of them, if the stage ends on it."""


class Curriculum:
    """Without a `schedule` there is one stage, which changes nothing."""

    def __init__(self, setup: Setup, tasks: Sequence[Task], progress: CurriculumState) -> None:
        self._stages = setup.settings.schedule or (Stage(),)
        self._progress = progress
        self._setups = [setup.in_stage(stage) for stage in self._stages]
        self._open = [_open_tasks(tasks, stage.difficulty) for stage in self._stages]

    @property
    def setup(self) -> Setup:
        return self._setups[self._progress.stage]

    @property
    def open_tasks(self) -> set[str]:
        """The ids of the tasks that this stage trains on."""
        return self._open[self._progress.stage]

    def after_step(self, success: float | None) -> bool:
        """Whether a new stage begins."""
        progress = self._progress
        stage = self._stages[progress.stage]
        progress.steps += 1
        if stage.success is not None:
            progress.rates = [*progress.rates, success or 0.0][-WINDOW:]
        is_long = stage.steps is not None and progress.steps >= stage.steps
        is_learned = stage.success is not None and progress.steps >= WINDOW and fmean(progress.rates) >= stage.success
        if (is_long or is_learned) and progress.stage < len(self._stages) - 1:
            progress.stage += 1
            progress.steps = 0
            progress.rates = []
        return progress.steps == 0


def _open_tasks(tasks: Sequence[Task], hardest: float | None) -> set[str]:
    ids = {task.id for task in tasks if hardest is None or _difficulty(task) <= hardest}
    if tasks and not ids:
        raise EtudeError(f"A stage of the schedule has the difficulty {hardest:g}, and every training task is harder.")
    return ids


def _difficulty(task: Task) -> float:
    try:
        return float(task["difficulty"])
    except (KeyError, TypeError, ValueError):
        raise EtudeError(f"{task.origin}: the schedule needs a number in each task's field `difficulty`.") from None
