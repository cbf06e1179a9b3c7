"""The world `assembly`. Neither arm can build the table alone: one reaches the screws, and the other the holes.

The bench is 7 cells by 3, and the arms share only its middle column. GRIP takes a screw from under the hand, or from
the partner's hand in the next cell. RELEASE fits the screw over an empty hole, loses it over the bin, and drops it
anywhere else. Arms that move into each other stay where they were, and drop what they hold. An episode ends when every
screw is fitted or lost. The score is the share that is fitted, and success is all four.

The axes are B for copies, A for arms, and P for screws or holes. A last axis of 2 is (x, y).
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING

import numpy as np

from etude.reward_design.teams.world import Values, World
from etude.reward_design.teams.worlds.grid import MOVES, STAY, distance, nearest, towards
from etude.rewards.programs.signals import Signal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GRIP = 5
RELEASE = 6
HOLES = np.array([(5, 0), (5, 2), (6, 0), (6, 2)])
BIN = np.array((0, 0))
_TRAY = np.array([(0, 1), (0, 2), (1, 0), (1, 1), (1, 2)])
# The corners of each arm's reach.
_LOWEST = np.array([(0, 0), (3, 0)])
_HIGHEST = np.array([(3, 2), (6, 2)])
_MEETING = np.array([(2, 1), (3, 1)])
"""Where the scripted solver's arms hand a screw over."""
_TABLE = 5
"""The table's first column."""
# A screw's holder is an arm's number, or one of these.
_LOOSE = -1
_FITTED = -2
_THROWN = -3


class Assembly(World):
    """Two robot arms work at a bench with four screws, a table that has four holes, and a bin."""

    agents = 2
    actions = 7
    horizon = 64
    goal = "Build the table: fetch each screw, hand it over and fit it, without waste."
    sparse = "built"
    signals = MappingProxyType(
        {
            "picked": Signal("this arm picks up a screw", per_agent=True, event=True),
            "dropped": Signal("this arm drops a screw", per_agent=True, event=True),
            "handed": Signal("one arm hands a screw to the other", event=True),
            "fitted": Signal("a screw is fitted into the table", event=True),
            "thrown": Signal("a screw is thrown away into the bin", event=True),
            "collided": Signal("the arms collide", event=True),
            "built": Signal("the table is completely built", event=True),
            "holding": Signal("the number of screws in this arm's hand", per_agent=True),
            "screws_left": Signal("the number of screws that are still on the bench", 0, 4),
            "screw_distance": Signal("the distance from this arm to the nearest loose screw", 0, 8, per_agent=True),
            "table_distance": Signal("the distance from the screws to the table", 0, 20),
            "arm_distance": Signal("the distance between the two arms", 1, 8),
            "position": Signal("the place of this arm's hand", 0, 6, per_agent=True, size=2),
        }
    )

    def reset(self, count: int, random: np.random.Generator) -> None:
        self.hands_BA2 = random.integers([(0, 0), (4, 0)], [(3, 3), (7, 3)], (count, 2, 2))
        self.screws_BP2 = _TRAY[random.integers(len(_TRAY), size=(count, len(HOLES)))]
        self.holders_BP = np.full((count, len(HOLES)), _LOOSE)
        self.empty_BP = np.ones((count, len(HOLES)), bool)
        self._events = {
            name: np.zeros((count, 2) if signal.per_agent else count, bool)
            for name, signal in self.signals.items()
            if signal.event
        }
        self.locate()

    def step(self, actions: Values) -> Values:
        was_BA2 = self.hands_BA2
        was_built_B = self.success()
        copies = np.arange(len(actions))
        wanted_BA2 = np.minimum(np.maximum(was_BA2 + MOVES[actions], _LOWEST), _HIGHEST)
        swapped_B = (wanted_BA2 == was_BA2[:, ::-1]).all((1, 2))
        collided_B = swapped_B | (distance(wanted_BA2[:, 0] - wanted_BA2[:, 1]) == 0)
        hands_BA2 = np.where(collided_B[:, None, None], was_BA2, wanted_BA2)
        self.hands_BA2 = hands_BA2
        held_BAP = self.holders_BP[:, None] == np.arange(2)[:, None]

        # An arm that grips or releases has not moved, so what `locate` found under it still holds.
        released_BA = self.holding_BA & (actions == RELEASE) & ~collided_B[:, None]
        fitted_BA = released_BA & self._has_hole_BA & (distance(self.to_hole_BA2) == 0)
        thrown_BA = released_BA & (distance(hands_BA2 - BIN) == 0)
        let_go_BA = released_BA | (self.holding_BA & collided_B[:, None])
        grips_BA = ~self.holding_BA & (actions == GRIP) & ~collided_B[:, None]
        picked_BA = grips_BA & self.has_screw_BA & (distance(self.to_screw_BA2) == 0)
        beside_B = distance(hands_BA2[:, 0] - hands_BA2[:, 1]) == 1
        takes_BA = grips_BA & ~picked_BA & (self.holding_BA & ~let_go_BA)[:, ::-1] & beside_B[:, None]

        fate_BA = np.where(fitted_BA, _FITTED, np.where(thrown_BA, _THROWN, _LOOSE))
        for arm in range(2):
            partner = 1 - arm
            keeper_B = np.where(takes_BA[:, partner], partner, arm)
            holder_B = np.where(let_go_BA[:, arm], fate_BA[:, arm], keeper_B)
            self.holders_BP = np.where(held_BAP[:, arm], holder_B[:, None], self.holders_BP)
            self.holders_BP[copies[picked_BA[:, arm]], self._screw_BA[picked_BA[:, arm], arm]] = arm
        self.empty_BP[copies[fitted_BA[:, 1]], self._hole_BA[fitted_BA[:, 1], 1]] = False
        in_hand_BP2 = hands_BA2[copies[:, None], np.maximum(self.holders_BP, 0)]
        self.screws_BP2 = np.where(self.holders_BP[..., None] >= 0, in_hand_BP2, self.screws_BP2)
        self._events = {
            "picked": picked_BA,
            "dropped": let_go_BA & ~fitted_BA & ~thrown_BA,
            "handed": takes_BA.any(1),
            "fitted": fitted_BA[:, 1],
            "thrown": thrown_BA[:, 0],
            "collided": collided_B,
            "built": self.success() & ~was_built_B,
        }
        self.locate()
        return np.asarray(self._left_B == 0)

    def locate(self) -> None:
        """Find each arm's nearest screw and hole, and what it holds. Call this whenever anything has been moved."""
        hands_BA12 = self.hands_BA2[:, :, None]
        loose_B1P = (self.holders_BP == _LOOSE)[:, None]
        empty_B1P = self.empty_BP[:, None]
        self._screw_BA, self.to_screw_BA2, self.has_screw_BA = nearest(self.screws_BP2[:, None] - hands_BA12, loose_B1P)
        self._hole_BA, self.to_hole_BA2, self._has_hole_BA = nearest(HOLES - hands_BA12, empty_B1P)
        self.holding_BA = (self.holders_BP[:, None] == np.arange(2)[:, None]).any(-1)
        self._left_B = (self.holders_BP >= _LOOSE).sum(1)

    def observe(self) -> Values:
        to_partner_BA2 = self.hands_BA2[:, ::-1] - self.hands_BA2
        offsets = np.concatenate([self.to_screw_BA2, self.to_hole_BA2, to_partner_BA2], -1)
        flags = [
            np.broadcast_to([0, 1], self.holding_BA.shape),
            self.holding_BA,
            self.holding_BA[:, ::-1],
            self.has_screw_BA,
            self.has_screw_BA & (distance(self.to_screw_BA2) == 0),
            distance(self.to_hole_BA2) == 0,
            distance(to_partner_BA2) == 1,
        ]
        parts = [self.hands_BA2 / (3, 1) - 1, offsets / 3, np.sign(offsets), 2 * np.stack(flags, -1) - 1]
        return np.concatenate(parts, -1, dtype=np.float32)

    def read(self) -> Mapping[str, Values]:
        return self._events | {
            "holding": self.holding_BA,
            "screws_left": self._left_B,
            "screw_distance": distance(self.to_screw_BA2),
            "table_distance": np.maximum(_TABLE - self.screws_BP2[..., 0], 0).sum(1),
            "arm_distance": distance(self.hands_BA2[:, 0] - self.hands_BA2[:, 1]),
            "position": self.hands_BA2,
        }

    def success(self) -> Values:
        return np.asarray(~self.empty_BP.any(1))

    def score(self) -> Values:
        return np.asarray(1 - self.empty_BP.mean(1))

    def reference(self) -> Values:
        to_meeting_BA2 = _MEETING - self.hands_BA2
        reached_BA2 = self.hands_BA2 + self.to_screw_BA2
        own_BA = self.has_screw_BA & ((reached_BA2[..., 0] >= 3) == [False, True])
        carrying = np.stack([towards(to_meeting_BA2[:, 0]), towards(self.to_hole_BA2[:, 1], RELEASE)], 1)
        waiting = towards(to_meeting_BA2, np.array([STAY, GRIP]))
        return np.where(self.holding_BA, carrying, np.where(own_BA, towards(self.to_screw_BA2, GRIP), waiting))

    def draw(self, axes: "Axes") -> None:
        axes.fill([4.6, 6.4, 6.4, 4.6], [-0.4, -0.4, 2.4, 2.4], color="burlywood")
        axes.scatter(HOLES[:, 0], HOLES[:, 1], s=150, color="white", edgecolors="saddlebrown")
        axes.text(BIN[0], BIN[1], "bin", ha="center", va="center", bbox={"color": "lightgrey"})
        for arm, (base, (x, y)) in enumerate(zip((1.5, 4.5), self.hands_BA2[0], strict=True)):
            axes.plot([base, (base + x) / 2 + arm - 0.5, x], [3.2, (3.2 + y) / 2, y], color=f"C{arm}", linewidth=5)
            axes.scatter(x, y, s=500, color="none", edgecolors=f"C{arm}", linewidths=3)
        for number, (holder, (x, y)) in enumerate(zip(self.holders_BP[0], self.screws_BP2[0], strict=True)):
            if holder != _THROWN:
                aside = (0.12 * number - 0.18, -0.35) if holder == _LOOSE else (0, 0)
                axes.scatter(x + aside[0], y + aside[1], marker="P", s=70, color="black", zorder=3)
        axes.set(xlim=(-0.6, 6.6), ylim=(-0.6, 3.2))
