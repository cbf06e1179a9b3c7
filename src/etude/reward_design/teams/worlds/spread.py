"""The world `spread`: `simple_spread_v4` of the `mpe2` package, with its own physics and its default 25 steps.

A landmark is covered when an agent's body is over its centre. Success is that all are covered at the last step. The
score is their mean closeness then: 1 when covered, and falling to 0 at a distance of 1.
"""

import itertools
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from etude.core.errors import EtudeError, needing
from etude.reward_design.teams.world import Values
from etude.reward_design.teams.worlds.grid import DOWN, LEFT, RIGHT, STAY, UP
from etude.reward_design.teams.zoo import PettingZooWorld
from etude.rewards.programs.signals import Signal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RADIUS = 0.15


class Spread(PettingZooWorld):
    """Agents glide over a plane that has one landmark for each of them."""

    defaults: ClassVar[Mapping[str, Any]] = {
        "copies": 32,
        "epochs": 4,
        "minibatches": 8,
        "discount": 0.9,
        "trial_steps": 16_000,
        "confirm_seeds": 1,
        "steps": 120_000,
        "check_steps": 20_000,
    }
    horizon = 25
    ends_early = False
    goal = "Spread out so that every landmark has an agent on it, without collisions."
    sparse = "all_covered"

    def __init__(self, agents: int = 3) -> None:
        if not (isinstance(agents, int) and 2 <= agents <= 6):
            raise EtudeError(f"spread takes 2 to 6 agents, not {agents!r}.")
        self.agents = agents
        self.signals = MappingProxyType(
            {
                "collided": Signal("this agent collides with another", 0, agents - 1, per_agent=True, event=True),
                "covered": Signal("the number of landmarks that have an agent on them", 0, agents),
                "all_covered": Signal("every landmark has an agent on it", event=True),
                "gap": Signal("the total distance from each landmark to its nearest agent", 0, 4 * agents),
                "landmark_distance": Signal("the distance to this agent's nearest landmark", 0, 4, per_agent=True),
                "partner_distance": Signal("the distance to the nearest other agent", 0, 4, per_agent=True),
                "velocity": Signal("the velocity of this agent", -5, 5, per_agent=True, size=2),
            }
        )
        super().__init__()

    def make(self) -> Any:
        with needing("teams", "The world spread"):
            from mpe2 import simple_spread_v4
        return simple_spread_v4.parallel_env(N=self.agents, max_cycles=self.horizon)

    def measure(self, env: Any) -> Mapping[str, Any]:
        places_A2, marks_L2, speeds_A2 = _state(env)
        to_marks_AL = _distances(places_A2, marks_L2)
        apart_AA = _distances(places_A2, places_A2) + np.diag([np.inf] * self.agents)
        gaps_L = to_marks_AL.min(0)
        covered = int((gaps_L < _RADIUS).sum())
        return {
            "collided": (apart_AA < 2 * _RADIUS).sum(1),
            "covered": covered,
            "all_covered": covered == self.agents,
            "gap": gaps_L.sum(),
            "landmark_distance": to_marks_AL.min(1),
            "partner_distance": apart_AA.min(1),
            "velocity": speeds_A2,
        }

    def succeeded(self, env: Any) -> float:
        places_A2, marks_L2, _ = _state(env)
        gaps_L = _distances(places_A2, marks_L2).min(0)
        return float(np.clip((1 - gaps_L) / (1 - _RADIUS), 0, 1).mean())

    def observe(self) -> Values:
        """The package's own observation, with landmarks and partners each listed nearest first."""
        seen_BAF = super().observe()
        count = self.agents
        # It holds the agent's velocity and place, then the offset of each landmark, then that of each partner.
        parts = [seen_BAF[..., :4]]
        for start, number in (4, count), (4 + 2 * count, count - 1):
            offsets = seen_BAF[..., start : start + 2 * number].reshape(-1, count, number, 2)
            order = np.linalg.norm(offsets, axis=-1, keepdims=True).argsort(2)
            parts.append(np.take_along_axis(offsets, order, 2).reshape(-1, count, 2 * number))
        return np.concatenate(parts, -1)

    def reference(self) -> Values:
        """Each agent takes its landmark of the best matching, and pushes towards it from where it would stop."""
        matchings = np.array(list(itertools.permutations(range(self.agents))))
        actions = []
        for places_A2, marks_L2, speeds_A2 in map(_state, self.envs):
            costs_AL = _distances(places_A2, marks_L2) ** 2
            best_A = matchings[costs_AL[np.arange(self.agents), matchings].sum(1).argmin()]
            x, y = (marks_L2[best_A] - places_A2 - 0.4 * speeds_A2).T
            sideways_A = np.where(x > 0, RIGHT, LEFT)  # the package numbers its moves as the grid does
            upright_A = np.where(y > 0, UP, DOWN)
            moves_A = np.where(abs(x) > abs(y), sideways_A, upright_A)
            actions.append(np.where(np.hypot(x, y) > 0.1, moves_A, STAY))
        return np.array(actions)

    def draw(self, axes: "Axes") -> None:
        from matplotlib.patches import Circle

        places_A2, marks_L2, _ = _state(self.envs[0])
        for x, y in places_A2:
            axes.add_patch(Circle((x, y), _RADIUS, alpha=0.6))
        axes.scatter(*marks_L2.T, marker="x", color="black")
        axes.set(xlim=(-1.5, 1.5), ylim=(-1.5, 1.5))


def _state(env: Any) -> tuple[Values, Values, Values]:
    """The agents' places, the landmarks' places, and the agents' velocities."""
    world = env.unwrapped.world
    places_A2 = np.array([agent.state.p_pos for agent in world.agents])
    marks_L2 = np.array([landmark.state.p_pos for landmark in world.landmarks])
    speeds_A2 = np.array([agent.state.p_vel for agent in world.agents])
    return places_A2, marks_L2, speeds_A2


def _distances(from_N2: Values, to_M2: Values) -> Values:
    offsets = from_N2[:, None] - to_M2
    return np.asarray(np.hypot(offsets[..., 0], offsets[..., 1]))
