"""Evaluates a reward program on arrays of signals. Every expression is checked before any is evaluated."""

from collections.abc import Mapping

import numpy as np

from etude.core.errors import EtudeError
from etude.core.settings.program import Program
from etude.rewards.programs.expression import Expression, parse
from etude.rewards.programs.signals import Array, Readings, Signal


class Reward:
    """A program that is bound to signals. Building one refuses any expression that they cannot give."""

    def __init__(self, program: Program, signals: Mapping[str, Signal]) -> None:
        self.program = program
        self.expressions: dict[str, Expression] = {}
        for component in program.components:
            try:
                self.expressions[component.name] = parse(component.expression, signals)
            except EtudeError as error:
                raise EtudeError(f"Component {component.name!r}: {error}") from None

    def pay(self, now: Readings, before: Readings, agents: int) -> Array:
        """Return what each component pays each agent for the step from `before` to `now`.

        The axes are the components, then the leading axes of the readings, then the agents.
        """
        leading_axes = next(iter(now.values())).shape[:-2]
        shape = (*leading_axes, agents, 1)
        paid = []
        with np.errstate(all="ignore"):
            for component in self.program.components:
                value = self.expressions[component.name](now, before)
                if component.scope == "team" and value.ndim:
                    value = value.mean(-2, keepdims=True)
                paid.append(np.broadcast_to(component.weight * value, shape)[..., 0])
        return np.stack(paid)
