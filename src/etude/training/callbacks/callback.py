"""The hooks through which the loop does all that is not the method's work."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from etude.methods.step import Groups, Step

if TYPE_CHECKING:
    from etude.learning.learner import Update
    from etude.training.phases import Phase


class Callback:
    """Each hook does nothing by default. The loop calls its callbacks in their order."""

    def during(self, phase: "Phase") -> AbstractContextManager[object]:
        """A context around all the steps of a phase."""
        return nullcontext()

    def should_stop(self) -> bool:
        """Whether the phase must end before its next step."""
        return False

    def before_step(self, step: Step) -> None:
        """Called before the method collects its episodes."""

    def after_step(self, step: Step, groups: Groups, update: "Update") -> None:
        """Called after the update. What it puts in `step.metrics` before the recorder's turn is stored."""
