"""Group-relative advantages. An episode is compared only with its siblings, and an unscored one with nothing."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from etude.core.episode import STEPS, Episode

_TIE = 1e-9


def is_scored(episode: Episode) -> bool:
    return episode.reward is not None and math.isfinite(episode.reward)


def deviations(group: Sequence[Episode]) -> tuple[NDArray[np.float64], float]:
    """How far each turn's credit lies from its siblings' (episodes x turns), and the spread of that over the group.

    A turn's credit is the episode's outcome, plus the reward that its own tool calls returned, plus in a team its
    agent's own credit. Both results are exactly 0 for an unscored episode, and for a group that ties.
    """
    turns = max((episode.turns for episode in group), default=0)
    result_ET = np.zeros((len(group), turns))
    scored = [number for number, episode in enumerate(group) if is_scored(episode)]
    if len(scored) < 2:
        return result_ET, 0.0
    own_ST = np.zeros((len(scored), turns))
    for row, number in enumerate(scored):
        for step in group[number].steps:
            own_ST[row, step.turn] += group[number].weights.get(STEPS, 1.0) * step.reward
    outcome_S = np.array([group[number].reward for number in scored]) - own_ST.sum(axis=1)
    tolerance = _TIE * max(np.abs(outcome_S).max(), np.abs(own_ST).max(initial=0))
    outcome_S, own_ST = _centred(outcome_S, tolerance), _centred(own_ST, tolerance)
    result_ET[scored] = outcome_S[:, None] + own_ST
    squares_S = outcome_S**2 + (own_ST**2).sum(axis=1)
    for agent in dict.fromkeys(agent for number in scored for agent in group[number].credit):
        credit_S = np.array([group[number].credit.get(agent, 0.0) for number in scored])
        credit_S = _centred(credit_S, _TIE * np.abs(credit_S).max())
        squares_S += credit_S**2
        for number, credit in zip(scored, credit_S, strict=True):
            result_ET[number, [turn for turn, who in enumerate(group[number].speakers) if who == agent]] += credit
    return result_ET, math.sqrt(np.mean(squares_S))


def pooled_spread(groups: Sequence[Sequence[Episode]]) -> float:
    """The root mean square of the spreads of the groups that don't tie."""
    squares = [spread**2 for group in groups if (spread := deviations(group)[1])]
    return math.sqrt(sum(squares) / len(squares)) if squares else 0.0


def advantages(
    group: Sequence[Episode], scale: float | None = None, negative_weight: float = 1.0
) -> NDArray[np.float64]:
    """Episodes x turns. Without per-turn rewards, each row is (reward - mean) / (std + 1e-6).

    A `scale` stands in for the group's own std.
    """
    deviations_ET, spread = deviations(group)
    return np.maximum(deviations_ET, negative_weight * deviations_ET) / ((spread if scale is None else scale) + 1e-6)


def _centred(values: NDArray[np.float64], tolerance: float) -> NDArray[np.float64]:
    centred = values - values.mean(axis=0)
    return np.where(np.abs(centred) > tolerance, centred, 0.0)
