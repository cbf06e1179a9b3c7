"""The world `foraging`, for 2 to 8 agents.

The field grows with the team, and has two more items of food than there are agents. Every other item is heavy. LIFT
collects the nearest item if it is under the agent or in the next cell, but a heavy one only if two agents lift it in
the same step. Agents may share a cell. The score is the share of food that is collected, and success is all of it.

The axes are B for copies, A for agents and P for items of food. A last axis of 2 is (x, y).
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from etude.core.errors import EtudeError
from etude.reward_design.teams.world import Values, World
from etude.reward_design.teams.worlds.grid import MOVES, distance, nearest, towards
from etude.rewards.programs.signals import Signal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LIFT = 5


class Foraging(World):
    """A team of foragers walks over a field with items of food. Some items are too heavy for one forager."""

    defaults: ClassVar[Mapping[str, Any]] = {"trial_steps": 40_000, "steps": 200_000, "check_steps": 20_000}
    actions = 6
    horizon = 40
    goal = "Find and collect all the food, and work together on the heavy items."
    sparse = "cleared"

    def __init__(self, agents: int = 2) -> None:
        if not (isinstance(agents, int) and 2 <= agents <= 8):
            raise EtudeError(f"foraging takes 2 to 8 agents, not {agents!r}.")
        self.agents = agents
        self._side = 8 + agents // 2
        self._needs_P = 1 + np.arange(agents + 2) % 2  # how many agents it takes to lift each item
        widest = 2 * self._side - 2
        self.signals = MappingProxyType(
            {
                "collected": Signal("this forager collects an item of food", per_agent=True, event=True),
                "cooperated": Signal("this forager lifts a heavy item with a partner", per_agent=True, event=True),
                "failed": Signal("this forager tries to lift and fails", per_agent=True, event=True),
                "moved": Signal("this forager walks a step", per_agent=True, event=True),
                "cleared": Signal("all the food has been collected", event=True),
                "food_left": Signal("the number of items that are still on the field", 0, agents + 2),
                "food_distance": Signal(
                    "the distance from this forager to the nearest food", 0, widest, per_agent=True
                ),
                "partner_distance": Signal("the distance to the nearest partner", 0, widest, per_agent=True),
                "position": Signal("the place of this forager", 0, self._side - 1, per_agent=True, size=2),
            }
        )

    def reset(self, count: int, random: np.random.Generator) -> None:
        self.places_BA2 = random.integers(self._side, size=(count, self.agents, 2))
        cells_BP = random.random((count, self._side**2)).argsort(1)[:, : len(self._needs_P)]
        self.food_BP2 = np.stack(np.divmod(cells_BP, self._side), -1)
        self.left_BP = np.ones(cells_BP.shape, bool)
        none_BA = np.zeros((count, self.agents), bool)
        self._events = dict.fromkeys(["collected", "cooperated", "failed", "moved"], none_BA)
        self._events["cleared"] = none_BA[:, 0]
        self.locate()

    def step(self, actions: Values) -> Values:
        lifts_BA = (actions == LIFT) & self._has_food_BA & (distance(self._to_food_BA2) <= 1)
        lifting_BAP = lifts_BA[..., None] & (self._food_BA[..., None] == np.arange(len(self._needs_P)))
        taken_BP = lifting_BAP.sum(1) >= self._needs_P
        collected_BA = (lifting_BAP & taken_BP[:, None]).any(-1)
        was_BA2 = self.places_BA2
        self.places_BA2 = np.clip(self.places_BA2 + MOVES[actions], 0, self._side - 1)
        self.left_BP = self.left_BP & ~taken_BP
        self._events = {
            "collected": collected_BA,
            "cooperated": collected_BA & (self._needs_P[self._food_BA] > 1),
            "failed": (actions == LIFT) & ~collected_BA,
            "moved": distance(self.places_BA2 - was_BA2) > 0,
            "cleared": self.success() & taken_BP.any(1),
        }
        self.locate()
        return self.success()

    def locate(self) -> None:
        """Find each agent's nearest food and partner. Call this whenever anything has been moved."""
        places_BA12 = self.places_BA2[:, :, None]
        self._offsets_BAP2 = self.food_BP2[:, None] - places_BA12
        self._food_BA, self._to_food_BA2, self._has_food_BA = nearest(self._offsets_BAP2, self.left_BP[:, None])
        others_1AA = ~np.eye(self.agents, dtype=bool)[None]
        self._partner_BA, self._to_partner_BA2, _ = nearest(self.places_BA2[:, None] - places_BA12, others_1AA)

    def observe(self) -> Values:
        """The nearest food, the nearest partner, and the food nearest to that partner, for a team of any size."""
        copies = np.arange(len(self.left_BP))[:, None]
        theirs_BA2 = self._to_food_BA2[copies, self._partner_BA]
        offsets = np.concatenate([self._to_food_BA2, self._to_partner_BA2, self._to_partner_BA2 + theirs_BA2], -1)
        heavy_BA = self._needs_P[self._food_BA] > 1
        flags = [
            heavy_BA,
            heavy_BA[copies, self._partner_BA],
            distance(self._to_food_BA2) <= 1,
            distance(theirs_BA2) <= 1,
            self._food_BA == self._food_BA[copies, self._partner_BA],
            np.arange(self.agents) < self._partner_BA,
        ]
        return np.concatenate([offsets / 4, np.sign(offsets), 2 * np.stack(flags, -1) - 1], -1, dtype=np.float32)

    def read(self) -> Mapping[str, Values]:
        return self._events | {
            "food_left": self.left_BP.sum(1),
            "food_distance": distance(self._to_food_BA2),
            "partner_distance": distance(self._to_partner_BA2),
            "position": self.places_BA2,
        }

    def success(self) -> Values:
        return np.asarray(~self.left_BP.any(1))

    def score(self) -> Values:
        return np.asarray(1 - self.left_BP.mean(1))

    def reference(self) -> Values:
        """Agents go in pairs, each pair to the food that is nearest its first."""
        copies = np.arange(len(self.left_BP))[:, None]
        agents = np.arange(self.agents)
        wanted_BA = self._food_BA[:, agents // 2 * 2]
        offsets_BA2 = self._offsets_BAP2[copies, agents, wanted_BA]
        return np.where((distance(offsets_BA2) <= 1) & (wanted_BA == self._food_BA), LIFT, towards(offsets_BA2))

    def draw(self, axes: "Axes") -> None:
        left_P = self.left_BP[0]
        axes.scatter(
            self.food_BP2[0, left_P, 0],
            self.food_BP2[0, left_P, 1],
            s=60 * self._needs_P[left_P] ** 2,
            marker="s",
            color="C2",
        )
        axes.scatter(self.places_BA2[0, :, 0], self.places_BA2[0, :, 1], s=120, color="C0", alpha=0.7)
        axes.set(xlim=(-1, self._side), ylim=(-1, self._side))
