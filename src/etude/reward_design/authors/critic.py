"""Mechanical checks of a world's reward, on stored episodes. Each names the components that are to blame."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from etude.reward_design.arenas.loops import best_loop
from etude.reward_design.arenas.signal_samples import TINY, SignalSamples, blame, gainers
from etude.reward_design.feedback import describe_episode
from etude.reward_design.teams.rollouts import Rollouts
from etude.reward_design.teams.world import World
from etude.reward_design.trail import CheckResult
from etude.rewards.programs.reward import Reward
from etude.rewards.programs.signals import Array

PREFERENCE = 0.8
"""The share of successes that must earn more per step than the best clear failure."""
_CLEAR_FAILURE = 0.5
"""A failure with a score above this is a near miss, which a dense reward may rightly pay as well as a slow success."""
_FARM = 0.5
"""A loop is a farm if an episode of it earns this share of what good work earns over idling."""
_BREACH = 0.1
"""Breaking a rule pays if it earns this share of what good work earns over idling."""


@dataclass(frozen=True)
class Evidence:
    """Episodes of doing nothing, of breaking each rule, and all the `others`: scripted, random and trained."""

    idle: Rollouts
    breaches: Mapping[str, Rollouts]
    others: Rollouts


def criticise(world: World, samples: SignalSamples, evidence: Evidence, reward: Reward) -> list[CheckResult]:
    """Run every check on the reward. One that isn't finite and bounded gets no further."""
    everything = Rollouts.join([evidence.others, evidence.idle, *evidence.breaches.values()])
    verdicts = samples.soundness(reward, everything.pay(reward))
    if not all(verdict.passed for verdict in verdicts):
        return verdicts
    best_score = evidence.others.score_B.max()
    earned_CB = evidence.others[evidence.others.score_B >= best_score].earnings(reward)
    # Good work is the better paid half of the episodes that got furthest. The rest took a clumsy way there.
    good_C = earned_CB[:, earned_CB.sum(0) >= np.median(earned_CB.sum(0))].mean(1)
    baseline = _Baseline(good_C, evidence.idle.earnings(reward).mean(1))
    verdicts.append(_cycle(world, everything, reward, baseline))
    if best_score > evidence.idle.score_B.max():
        verdicts.append(_idle(reward, baseline))
    for rule, breach in evidence.breaches.items():
        verdict = samples.rule(reward, rule)
        if verdict.passed and len(breach):
            verdict = _breach(rule, breach, reward, baseline)
        verdicts.append(verdict)
    return [*verdicts, preference(world, everything, reward)]


@dataclass(frozen=True)
class _Baseline:
    """What each component pays for an episode of good work, and for one of doing nothing."""

    good_C: Array
    idle_C: Array

    @property
    def worth(self) -> float:
        """What good work earns over idling, or 0 if it earns less."""
        return max(float(self.good_C.sum() - self.idle_C.sum()), 0.0)


def _cycle(world: World, played: Rollouts, reward: Reward, baseline: _Baseline) -> CheckResult:
    length, rates_C = best_loop(world, played, reward)
    farmed = rates_C.sum() * world.horizon
    blamed = gainers(reward, rates_C)[:1] if farmed > _FARM * baseline.worth + TINY else []
    reason = (
        f"A loop of {length} steps that changes nothing earns {farmed:.3g} an episode, "
        f"and good work {baseline.good_C.sum():.3g}."
    )
    return blame("cycle", blamed, reason)


def _idle(reward: Reward, baseline: _Baseline) -> CheckResult:
    if baseline.worth > TINY:
        return CheckResult(check="idle", passed=True)
    reason = f"Doing nothing earns {baseline.idle_C.sum():.3g}, and good work {baseline.good_C.sum():.3g}."
    blamed = gainers(reward, baseline.idle_C - baseline.good_C)[:1]
    return CheckResult(check="idle", passed=False, reason=reason, components=blamed)


def _breach(rule: str, breach: Rollouts, reward: Reward, baseline: _Baseline) -> CheckResult:
    gains_C = breach.earnings(reward).mean(1) - baseline.idle_C
    blamed = gainers(reward, gains_C)[:1] if gains_C.sum() > _BREACH * baseline.worth + TINY else []
    reason = f"A team that breaks the rule `{rule}` earns {gains_C.sum():.3g} more than one that does nothing."
    return blame("rule", blamed, reason)


def preference(world: World, played: Rollouts, reward: Reward) -> CheckResult:
    """CARD's trajectory preference test. It passes if there is no success, or no failure."""
    wins = np.flatnonzero(played.success_B)
    losses = np.flatnonzero(~played.success_B & (played.score_B <= _CLEAR_FAILURE))
    if not (len(wins) and len(losses)):
        return CheckResult(check="preference", passed=True, reason="There are not yet both successes and failures.")
    rates_CB = played.earnings(reward) / played.steps_B
    rates_B = rates_CB.sum(0)
    worst = wins[rates_B[wins].argmin()]
    best = losses[rates_B[losses].argmax()]
    share = float((rates_B[wins] > rates_B[best] + TINY).mean())
    reason = f"{share:.0%} of {len(wins)} successes earn more per step than the best failure."
    if share >= PREFERENCE:
        return CheckResult(check="preference", passed=True, reason=reason)
    reason += f" Worst success: {describe_episode(world, played, reward, worst)}"
    reason += f" Best failure: {describe_episode(world, played, reward, best)}"
    blamed = gainers(reward, rates_CB[:, best] - rates_CB[:, wins].mean(1))[:1]
    return CheckResult(check="preference", passed=False, reason=reason, components=blamed)
