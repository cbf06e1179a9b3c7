"""Moves on a grid. A place is (x, y), on the last axis."""

import numpy as np

from etude.reward_design.teams.world import Values

STAY, LEFT, RIGHT, DOWN, UP = range(5)
MOVES = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1), (0, 0), (0, 0)])
"""By action. The last two are a world's own, and move nothing."""
FAR = 99


def distance(offsets: Values) -> Values:
    """Return the Manhattan length of each offset."""
    return np.asarray(np.abs(offsets[..., 0]) + np.abs(offsets[..., 1]))


def nearest(offsets_BAP2: Values, counted_BAP: Values) -> tuple[Values, Values, Values]:
    """Find each agent's nearest place among those that are counted.

    Return its number, its offset, and whether there is one. Where there is none, the number and the offset are 0.
    """
    distances_BAP = np.where(counted_BAP, distance(offsets_BAP2), FAR)
    numbers_BA = distances_BAP.argmin(-1)
    found_BA = distances_BAP.min(-1) < FAR
    copies = np.arange(len(numbers_BA))[:, None]
    agents = np.arange(numbers_BA.shape[1])
    offsets_BA2 = np.where(found_BA[..., None], offsets_BAP2[copies, agents, numbers_BA], 0)
    return numbers_BA, offsets_BA2, found_BA


def towards(offsets: Values, arrived: Values | int = STAY) -> Values:
    """Return the move that shortens each offset, up or down first. An offset of 0 gets the action `arrived`."""
    x = offsets[..., 0]
    y = offsets[..., 1]
    return np.select([y < 0, y > 0, x < 0, x > 0], [DOWN, UP, LEFT, RIGHT], arrived)
