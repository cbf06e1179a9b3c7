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
    """Subclass this. The subclass's docstring tells the writer of a reward what the world is.

    In the shapes below, B is the number of copies and A that of the agents. The constructor's keywords are options:
    `--set options.NAME=VALUE`.
    """

    defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings that suit this world. The user's own settings win."""
    agents: int
    actions: int
    """How many actions each agent chooses among."""
    horizon: int
    """The most steps in an episode."""
    signals: Mapping[str, Signal]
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
        """Start `count` copies."""

    @abstractmethod
    def step(self, actions: Values) -> Values:
        """Take the actions (B, A), and return which copies have ended (B). What one does after its end is ignored."""

    @abstractmethod
    def observe(self) -> Values:
        """What each agent sees: (B, A, features). Leave the time out, so that a state that comes again looks alike."""

    @abstractmethod
    def read(self) -> Mapping[str, Values]:
        """Each signal: (B), with an axis for the agents if it is `per_agent`, and then one for its `size` above 1."""

    @abstractmethod
    def success(self) -> Values:
        """The true success of each copy, if it ended now: True, False, 0 or 1."""

    def score(self) -> Values:
        """Success by degrees, from 0 to 1. It ranks rewards while their rate of success is still 0."""
        return self.success()

    def reference(self) -> Values | None:
        """A scripted solver's actions (B, A). They show the critic what honest work earns, and are never imitated."""
        return None

    def draw(self, axes: "Axes") -> None:
        """Draw the first copy, for an animation."""
        raise NotImplementedError
