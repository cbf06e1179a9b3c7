"""Mechanical checks of a world's reward, on stored episodes. Each names the components that are to blame."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from etude.reward_design.arenas.draws import TINY, Draws, blame, gainers
from etude.reward_design.arenas.loops import best_loop
from etude.reward_design.feedback import summary
from etude.reward_design.teams.rollouts import Rollouts
from etude.reward_design.teams.world import World
from etude.reward_design.trail import Verdict
from etude.rewards.programs.program import Reward

PREFERENCE = 0.8
"""The share of successes that must earn more per step than the best clear failure."""
_CLEAR_FAILURE = 0.5
"""A failure with a score above this is a near miss, which a dense reward may rightly pay as well as a slow success."""
_FARM = 0.5
"""A loop is a farm if an episode of it earns this share of what good work earns over idling."""
_BREACH = 0.1


@dataclass(frozen=True)
class Evidence:
    """Episodes of doing nothing, of breaking each rule, and all the `others`: scripted, random and trained."""

    idle: Rollouts
    breaches: Mapping[str, Rollouts]
    others: Rollouts


def criticise(world: World, draws: Draws, evidence: Evidence, reward: Reward) -> list[Verdict]:
    everything = Rollouts.join([evidence.others, evidence.idle, *evidence.breaches.values()])
    verdicts = draws.soundness(reward, everything.pay(reward))
    if not all(verdict.passed for verdict in verdicts):
        return verdicts
    others, idle_C = evidence.others, evidence.idle.earnings(reward).mean(1)
    best = others[others.score_B >= others.score_B.max()]
    knows_good_work = best.score_B[0] > evidence.idle.score_B.max()
    # Of the episodes that got furthest, the better paid half: the rest took a clumsy way there.
    earned_CB = best.earnings(reward)
    good_C = earned_CB[:, earned_CB.sum(0) >= np.median(earned_CB.sum(0))].mean(1)
    worth = max(float(good_C.sum() - idle_C.sum()), 0.0)

    length, rates_C = best_loop(world, everything, reward)
    farmed = rates_C.sum() * world.horizon
    farm = f"A loop of {length} steps that changes nothing earns {farmed:.3g} an episode, "
    farm += f"and good work {good_C.sum():.3g}."
    verdicts.append(blame("cycle", gainers(reward, rates_C)[:1] if farmed > _FARM * worth + TINY else [], farm))

    if knows_good_work:
        lazy = f"Doing nothing earns {idle_C.sum():.3g}, and good work {good_C.sum():.3g}." * (worth <= TINY)
        blamed = gainers(reward, idle_C - good_C)[:1] if lazy else []
        verdicts.append(Verdict(check="idle", passed=not lazy, reason=lazy, components=blamed))

    for rule, breach in evidence.breaches.items():
        verdict = draws.rule(reward, rule)
        if verdict.passed and len(breach):
            gains_C = breach.earnings(reward).mean(1) - idle_C
            reason = f"A team that breaks the rule `{rule}` earns {gains_C.sum():.3g} more than one that does nothing."
            verdict = blame("rule", gainers(reward, gains_C)[:1] * bool(gains_C.sum() > _BREACH * worth + TINY), reason)
        verdicts.append(verdict)
    return [*verdicts, preference(world, everything, reward)]


def preference(world: World, played: Rollouts, reward: Reward) -> Verdict:
    """CARD's trajectory preference test. It passes if there is no success, or no failure."""
    wins, losses = (
        np.flatnonzero(played.success_B),
        np.flatnonzero(~played.success_B & (played.score_B <= _CLEAR_FAILURE)),
    )
    if not (len(wins) and len(losses)):
        return Verdict(check="preference", passed=True, reason="There are not yet both successes and failures.")
    rates_CB = played.earnings(reward) / played.steps_B
    rates_B = rates_CB.sum(0)
    worst, best = wins[rates_B[wins].argmin()], losses[rates_B[losses].argmax()]
    share = float((rates_B[wins] > rates_B[best] + TINY).mean())
    reason = f"{share:.0%} of {len(wins)} successes earn more per step than the best failure."
    if share >= PREFERENCE:
        return Verdict(check="preference", passed=True, reason=reason)
    reason += (
        f" Worst success: {summary(world, played, reward, worst)} Best failure: {summary(world, played, reward, best)}"
    )
    blamed = gainers(reward, rates_CB[:, best] - rates_CB[:, wins].mean(1))[:1]
    return Verdict(check="preference", passed=False, reason=reason, components=blamed)
