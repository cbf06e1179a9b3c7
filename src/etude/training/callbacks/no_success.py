"""Ends a run whose search has found nothing to learn from, since more of the same would only cost time."""

from etude.learning.learner import Update
from etude.methods.step import Groups, Step
from etude.training.callbacks.callback import Callback
from etude.training.job import Job
from etude.training.reporting.no_success import has_searched_in_vain


class StopWithoutSuccess(Callback):
    """It reads the stored metrics, so a resumed run stops where an unbroken one did."""

    def __init__(self, job: Job) -> None:
        self._rows = job.run.metrics()

    def should_stop(self) -> bool:
        return has_searched_in_vain(self._rows)

    def after_step(self, step: Step, groups: Groups, update: Update) -> None:
        self._rows.append(step.metrics)
