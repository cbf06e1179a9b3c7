"""The training loop. It knows no algorithm: a method makes each step's examples, and callbacks do all the rest."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack

from etude.learning.advantages import note_advantages
from etude.training.callbacks.callback import Callback
from etude.training.interrupts import finishing_first
from etude.training.phases import Phase


def run_phases(phases: Iterable[Phase], callbacks: Sequence[Callback]) -> None:
    """Each step ends in a checkpoint, so a kill loses at most one. A stop signal waits for that."""
    for phase in phases:
        with ExitStack() as during_phase:
            for callback in callbacks:
                during_phase.enter_context(callback.during(phase))
            for step in phase.steps():
                if any(callback.should_stop() for callback in callbacks):
                    break
                with finishing_first():
                    for callback in callbacks:
                        callback.before_step(step)
                    groups = phase.collect(step)
                    examples = phase.examples(groups, step)
                    note_advantages(groups, examples)
                    update = phase.learner.update(examples, step.learning_rate)
                    for callback in callbacks:
                        callback.after_step(step, groups, update)
