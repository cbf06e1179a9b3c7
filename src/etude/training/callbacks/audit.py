"""The audit during training. It warns of each kind of finding once, or stops at the last healthy checkpoint."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from etude.evaluation.audit.signs import LATE_STEPS, signs
from etude.learning.learner import Update
from etude.methods.step import Groups, Step
from etude.training.callbacks.callback import Callback
from etude.training.checkpoint import RL
from etude.training.job import Job
from etude.training.phases import Phase

log = logging.getLogger("etude")

_FIRST_STEP = 6


class RunningAudit(Callback):
    """A sign of reward hacking shows some steps after it began.

    So weights are first on trial, and count as healthy once the steps after them have passed too.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._state = job.state
        self._mode = job.settings.audit
        if self._mode != "stop":
            self._state.stopped = []

    @contextmanager
    def during(self, phase: Phase) -> Iterator[None]:
        checkpoint = self._job.checkpoint
        if phase.name == RL and self._mode == "stop" and not checkpoint.healthy:
            checkpoint.healthy = self._job.adapter.snapshot()
            self._state.healthy_step = self._state.steps
            self._put_on_trial()
        yield

    def should_stop(self) -> bool:
        return bool(self._state.stopped)

    def after_step(self, step: Step, groups: Groups, update: Update) -> None:
        if step.phase != RL:
            return
        step.metrics["findings"] = []
        if self._mode == "off" or step.number < _FIRST_STEP:
            return
        state = self._state
        findings = signs(self._job.run, step.number, stage=state.schedule.stage)
        step.metrics["findings"] = [finding.kind for finding in findings]
        for finding in findings:
            if finding.kind not in state.warned:
                log.warning("Audit, at step %d. %s", step.number, str(finding))
                state.warned.append(finding.kind)
        if self._mode != "stop":
            return
        if not step.success_steers:  # at weight 0, success may cause a warning and never a stop
            findings = signs(self._job.run, step.number, blind=True, stage=state.schedule.stage)
        state.stopped = list(map(str, findings))
        if not findings and step.number >= state.on_trial_step + LATE_STEPS:
            self._job.checkpoint.healthy = self._job.checkpoint.on_trial
            state.healthy_step = state.on_trial_step
            self._put_on_trial()

    def _put_on_trial(self) -> None:
        self._job.checkpoint.on_trial = self._job.adapter.snapshot()
        self._state.on_trial_step = self._state.steps
