"""A world is many copies of one game for several agents, stepped together on arrays."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from etude.rewards.programs.signals import Signal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Values = NDArray[Any]


class World(ABC):
    """A game for several agents with discrete actions, for which `design_reward` writes a reward and trains a team.

    Subclass it, set `agents`, `actions`, `horizon`, `signals` and `sparse`, and write the five abstract methods. The
    subclass's docstring tells the writer of a reward what the world is. The constructor's keywords are options, which
    the command sets with `--set options.NAME=VALUE`.

    A world steps many copies of the game at once. In the shapes below, B is the number of copies and A that of the
    agents.
    """

    defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings that suit this world. The user's own settings win."""
    agents: int
    """How many agents play in each copy."""
    actions: int
    """How many actions each agent chooses among."""
    horizon: int
    """The most steps in an episode."""
    signals: Mapping[str, Signal]
    """What a reward may read, by name. `read` gives the values."""
    sparse: str
    """An expression that pays for success alone."""
    goal: str = ""
    """The goal in words, for a user who gives none."""
    idle: int = 0
    """The action that does nothing."""
    ends_early: bool = True
    """Whether success ends an episode, and with it any pay for merely staying in a good state."""

    @abstractmethod
    def reset(self, count: int, random: np.random.Generator) -> None:
        """Start `count` new copies, drawing all that is random from `random`."""

    @abstractmethod
    def step(self, actions: Values) -> Values:
        """Take the actions (B, A), and return which copies have ended (B). What one does after its end is ignored."""

    @abstractmethod
    def observe(self) -> Values:
        """Return what each agent sees, as (B, A, features). Leave the time out, so that a state can be seen again."""

    @abstractmethod
    def read(self) -> Mapping[str, Values]:
        """Return each signal's values, as (B). A `per_agent` signal has a further axis A, and a vector a last axis."""

    @abstractmethod
    def success(self) -> Values:
        """Return the true success of each copy if it ended now, as (B): True, False, 0 or 1."""

    def score(self) -> Values:
        """Return each copy's progress from 0 to 1, as (B). It ranks rewards while their success rate is still 0."""
        return self.success()

    def reference(self) -> Values | None:
        """Return a scripted solver's actions (B, A), or None if there is no solver.

        They show the critic what honest work earns, and are never imitated.
        """
        return None

    def draw(self, axes: "Axes") -> None:
        """Draw the first copy on Matplotlib's `axes`. Without this method there is no animation."""
        raise NotImplementedError
