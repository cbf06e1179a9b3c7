"""Shows each step as it ends, and says why when steps teach nothing."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from etude.evaluation.progress import Bar
from etude.learning.learner import Update
from etude.methods.step import Groups, Step
from etude.training.callbacks.callback import Callback
from etude.training.checkpoint import RL, WARM_START
from etude.training.job import Job
from etude.training.phases import Phase
from etude.training.reporting import metrics

log = logging.getLogger("etude")


class ProgressBar(Callback):
    """Shows each phase's progress with its latest metrics, and warns when steps teach nothing."""

    def __init__(self, job: Job) -> None:
        self._job = job

    @contextmanager
    def during(self, phase: Phase) -> Iterator[None]:
        label = "RL" if phase.name == RL else "Warm start"
        with Bar(label, phase.total, phase.done, self._job.seconds_left) as self._bar:
            yield

    def after_step(self, step: Step, groups: Groups, update: Update) -> None:
        self._bar.advance(metrics.one_line(step.metrics))
        if step.phase == WARM_START and not update.trained_tokens:
            log.warning("Nothing to imitate in this step: the teacher failed, or its episodes exceed max_context.")
        diagnosis_is_due = step.phase == RL and step.number % (2 * metrics.WINDOW) == metrics.WINDOW
        if diagnosis_is_due and (reason := metrics.diagnose(self._job.run.metrics(), self._job.settings)):
            log.warning(reason)
