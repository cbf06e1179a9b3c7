"""Keeps a running average of the adapter, which is what a method with `averages_weights` validates and hands over.

Small batches make each step lean towards its own few tasks. The average cancels that as a falling learning rate would,
and needs no known end of the run.
"""

from etude.learning.learner import Update
from etude.methods.step import Groups, Step
from etude.training.callbacks.callback import Callback
from etude.training.checkpoint import RL
from etude.training.job import Job

_LONGEST_SPAN = 10  # steps
_SHARE_OF_RUN = 0.25


class WeightAverage(Callback):
    """It spans about the last quarter of RL's steps, so that it doesn't lag far behind a short run."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def after_step(self, step: Step, groups: Groups, update: Update) -> None:
        if step.phase != RL:
            return
        checkpoint = self._job.checkpoint
        span = min(1 + _SHARE_OF_RUN * (step.number - 1), _LONGEST_SPAN)
        present = self._job.adapter.snapshot()
        before = checkpoint.average or present
        checkpoint.average = {name: before[name].lerp(weight, 1 / span) for name, weight in present.items()}
