"""Moves on a grid. A place is (x, y), on the last axis."""

import numpy as np

from etude.reward_design.teams.world import Values

STAY, LEFT, RIGHT, DOWN, UP = range(5)
MOVES = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1), (0, 0), (0, 0)])
"""By action. The last two are a world's own, and move nothing."""
FAR = 99


def distance(offsets: Values) -> Values:
    return np.asarray(np.abs(offsets[..., 0]) + np.abs(offsets[..., 1]))


def nearest(offsets_BAP2: Values, counted_BAP: Values) -> tuple[Values, Values, Values]:
    """For each agent, the nearest counted place: its number, its offset, and whether there is one. If not, 0."""
    distances_BAP = np.where(counted_BAP, distance(offsets_BAP2), FAR)
    numbers_BA, found_BA = distances_BAP.argmin(-1), distances_BAP.min(-1) < FAR
    copies, agents = np.arange(len(numbers_BA))[:, None], np.arange(numbers_BA.shape[1])
    return numbers_BA, offsets_BAP2[copies, agents, numbers_BA] * found_BA[..., None], found_BA


def towards(offsets: Values, arrived: Values | int = STAY) -> Values:
    """The move that shortens each offset, up or down first."""
    x, y = offsets[..., 0], offsets[..., 1]
    return np.select([y < 0, y > 0, x < 0, x > 0], [DOWN, UP, LEFT, RIGHT], arrived)
