"""Finds signs that a team in training is paid for something other than the goal, or has stopped making progress.

It reads a world's PPO curves and arrays of signals. The signs in a tool agent's episodes are `evaluation.audit`'s.
"""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from etude.reward_design.arenas.loops import looped_earnings
from etude.reward_design.arenas.signal_samples import gainers
from etude.reward_design.arenas.worlds import Snapshot, success_level
from etude.reward_design.teams.ppo import UpdateMetrics
from etude.reward_design.teams.world import World
from etude.rewards.programs.reward import Reward

_FALL = 0.2
"""How far the level of success must drop below its best to count as a fall."""
_PROGRESS = 0.02
"""How far the level of success must rise to count as progress."""
_FAILING = 0.5
"""A team is failing while its success rate is below this."""


def signs_of_drift(
    world: World, team: Snapshot, reward: Reward, recent: Sequence[UpdateMetrics], best_level: float, patience: int
) -> list[str]:
    """Return a sentence for each sign in the `recent` updates. Each starts with the name of its kind.

    `patience` is how many world steps may pass without progress.
    """
    findings = []
    level = success_level(recent)
    success = fmean(update.success for update in recent)
    if success < _FAILING and (hacking := _reward_hacking(world, team, reward, recent, patience)):
        findings.append(hacking)
    if level < best_level - _FALL:
        findings.append(f"success_fell: the level of success fell from {best_level:.2f} to {level:.2f}.")
    if success < _FAILING and not findings:
        earlier = [update for update in team.updates if update.steps <= team.steps - patience]
        if earlier and level < success_level(earlier[-len(recent) :]) + _PROGRESS:
            findings.append(
                f"stalled: {success:.0%} of episodes succeed, and {patience} steps have brought no progress."
            )
    return findings


def _reward_hacking(
    world: World, team: Snapshot, reward: Reward, recent: Sequence[UpdateMetrics], patience: int
) -> str | None:
    """Explain why a failing team's reward has risen, if the cause looks like a flaw in the reward."""
    assert team.latest
    first = team.updates[0]
    earned = fmean(update.reward for update in recent)
    if earned <= first.reward:
        return None
    looped_C = looped_earnings(world, team.latest, reward)
    earned_CB = team.latest.earnings(reward)
    paid = float(np.maximum(earned_CB.mean(1), 0).sum())
    if looped_C.sum() > max(paid / 2, 1e-6):
        success = fmean(update.success for update in recent)
        return (
            f"farming: {min(looped_C.sum() / paid, 1):.0%} of the pay comes from loops that change nothing, "
            f"and {success:.0%} of episodes succeed. Paid by: {gainers(reward, looped_C)[0]}."
        )
    # A sound reward also rises before success does, so a rise counts only after `patience` steps on this reward.
    has_waited = team.steps - first.steps >= patience
    spread = earned_CB.sum(0).std() + 1e-6
    if has_waited and success_level(recent) <= success_level([first]) and earned - first.reward > 3 * spread:
        return f"reward_without_success: the reward rose from {first.reward:.3g} to {earned:.3g}, and success did not."
    return None
