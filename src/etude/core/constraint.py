"""The verdict on one rule of a task. An environment yields it, and the episode stores it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constraint:
    """The verdict on one rule, which `Env.constraints` yields.

    `name` is logged as a metric, and `category` is one of the environment's `categories`. `met` must be True, False,
    0 or 1. `reason` says why the rule was not met.
    """

    name: str
    category: str
    met: bool
    reason: str = ""
