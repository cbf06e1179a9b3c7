"""Finds where an episode comes back to an earlier state, and what the reward paid during that loop.

The axes are those of `Rollouts`, and L for loops.
"""

import numpy as np

from etude.reward_design.teams.rollouts import Rollouts
from etude.reward_design.teams.world import Values, World
from etude.rewards.programs.reward import Reward
from etude.rewards.programs.signals import Array, at_rest


def best_loop(world: World, played: Rollouts, reward: Reward) -> tuple[int, Array]:
    """Return the length of the loop that pays most per step, and what each component pays per step in it."""
    totals_CUB = _cumulative_pay(world, played, reward)
    same_UUB = _revisits(world, played)
    times_U = np.arange(len(same_UUB))
    starts_UB = np.where(same_UUB, times_U[:, None], -1).max(1)
    ends_L, episodes_L = np.nonzero(starts_UB >= 0)
    if not len(ends_L):
        return 0, np.zeros(len(totals_CUB))
    starts_L = starts_UB[ends_L, episodes_L]
    rates_CL = (totals_CUB[:, ends_L, episodes_L] - totals_CUB[:, starts_L, episodes_L]) / (ends_L - starts_L)
    best = rates_CL.sum(0).argmax()
    return int(ends_L[best] - starts_L[best]), rates_CL[:, best]


def looped_earnings(world: World, played: Rollouts, reward: Reward) -> Array:
    """Return each component's mean return from loops: what it would lose if they were cut out of the episodes."""
    totals_CUB = _cumulative_pay(world, played, reward)
    same_UUB = _revisits(world, played)
    firsts_UB = np.where(same_UUB.any(1), same_UUB.argmax(1), np.arange(len(same_UUB))[:, None])
    earned_C = np.zeros(len(totals_CUB))
    episodes_B = np.arange(len(played))
    # Walk back from each episode's end, jumping from each state to its first visit.
    time_B = played.steps_B
    while time_B.any():
        first_B = firsts_UB[time_B, episodes_B]
        earned_C += (totals_CUB[:, time_B, episodes_B] - totals_CUB[:, first_B, episodes_B]).mean(1)
        time_B = np.maximum(first_B - 1, 0)
    return earned_C


def _revisits(world: World, played: Rollouts) -> Values:
    """True at (t, s, b) if episode b has the same observations and state signals at time t as at the earlier time s."""
    views_UB = played.views_UB
    times_U = np.arange(len(views_UB))
    same_UUB = (views_UB[:, None] == views_UB) & (times_U[:, None] > times_U)[..., None]
    same_UUB &= times_U[:, None, None] <= played.steps_B
    later_L, earlier_L, episodes_L = np.nonzero(same_UUB)
    for name, values in played.signals.items():
        if not world.signals[name].event:
            is_equal_L = (values[later_L, episodes_L] == values[earlier_L, episodes_L]).all((1, 2))
            same_UUB[later_L, earlier_L, episodes_L] &= is_equal_L
    return np.asarray(same_UUB)


def _cumulative_pay(world: World, played: Rollouts, reward: Reward) -> Array:
    """The pay up to each state. Where all episodes are equally long, pay for staying put cannot be farmed, and is left
    out.
    """
    paid_CTBA = played.pay(reward)
    if not world.ends_early:
        still = at_rest(played.now, world.signals)
        paid_CTBA = paid_CTBA - reward.pay(still, still, world.agents)
        paid_CTBA[:, (played.views_UB[1:] == played.views_UB[:-1]) | ~played.alive_TB] = 0
    return np.pad(paid_CTBA.mean(-1).cumsum(1), ((0, 0), (1, 0), (0, 0)))
