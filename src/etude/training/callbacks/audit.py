"""The audit during training. It warns of each kind of finding once, or stops at the last healthy checkpoint."""

import logging
from collections.abc import Callable

from torch import Tensor

from etude.evaluation.audit.signs import LATE_STEPS, signs
from etude.rollout.setup import Setup
from etude.storage.run import Run
from etude.training.checkpoint import Checkpoint

log = logging.getLogger("etude")

_FIRST_STEP = 6

Snapshot = Callable[[], dict[str, Tensor]]


class Watch:
    """A sign shows some steps after it began. So weights count as healthy once the steps after them have passed too."""

    def __init__(self, setup: Setup, run: Run, checkpoint: Checkpoint, snapshot: Snapshot) -> None:
        self._mode, self._blind = setup.settings.audit, not setup.success_steers
        self._run, self._checkpoint, self._state, self._snapshot = run, checkpoint, checkpoint.state, snapshot
        if self._mode != "stop":
            self._state.stopped = []

    def start(self) -> None:
        if self._mode == "stop" and not self._checkpoint.healthy:
            self._checkpoint.healthy, self._checkpoint.on_trial = self._snapshot(), self._snapshot()
            self._state.healthy_step = self._state.on_trial_step = self._state.steps

    def after_step(self) -> list[str]:
        """The kinds of findings that hold now."""
        state, checkpoint = self._state, self._checkpoint
        if self._mode == "off" or state.steps < _FIRST_STEP:
            return []
        found = signs(self._run, state.steps, stage=state.schedule.stage)
        for finding in found:
            if finding.kind not in state.warned:
                log.warning("Audit, at step %d. %s", state.steps, str(finding))
                state.warned.append(finding.kind)
        if self._mode == "stop":  # at weight 0, success may warn but not steer
            deciding = signs(self._run, state.steps, blind=True, stage=state.schedule.stage) if self._blind else found
            state.stopped = list(map(str, deciding))
            if not deciding and state.steps >= state.on_trial_step + LATE_STEPS:
                checkpoint.healthy, state.healthy_step = checkpoint.on_trial, state.on_trial_step
                checkpoint.on_trial, state.on_trial_step = self._snapshot(), state.steps
        return [finding.kind for finding in found]
