"""Ends training in time for the closing evaluation to fit in the setting `minutes`."""

from collections import deque

from etude.learning.learner import Update
from etude.methods.step import Groups, Step
from etude.training.callbacks.callback import Callback
from etude.training.job import Job


class TimeBudget(Callback):
    """It expects a step to take as long as the slowest of the last four."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._step_seconds: deque[float] = deque(maxlen=4)
        self._phase = ""

    def should_stop(self) -> bool:
        job = self._job
        if job.settings.minutes is None or job.seconds_left is None:
            return False
        if job.state.warm_start_steps + job.state.steps == 0:  # a run takes one step if it has any time at all
            return job.seconds >= job.settings.minutes * 60
        return job.seconds_left <= 0

    def after_step(self, step: Step, groups: Groups, update: Update) -> None:
        if step.phase != self._phase:
            self._phase = step.phase
            self._step_seconds.clear()
        self._step_seconds.append(step.metrics["step_seconds"])
        self._job.recent_seconds["step"] = max(self._step_seconds)
