"""Trains the team, and has the reward rewritten when behaviour drifts from the goal. A bad rewrite is rolled back."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from etude.core.errors import EtudeError
from etude.core.seeds import derive_seed
from etude.reward_design.arenas.draws import gainers
from etude.reward_design.arenas.loops import looped_earnings
from etude.reward_design.arenas.worlds import NotFinite, Snapshot, WorldArena, last_part, level
from etude.reward_design.feedback import process, trajectories
from etude.reward_design.teams.ppo import Point
from etude.reward_design.teams.world import World
from etude.reward_design.trail import Check, Trial, Verdict, Version
from etude.reward_design.versions import RewardVersions, reasons
from etude.rewards.programs.program import Reward

log = logging.getLogger("etude")

_FALL = 0.2
"""How far the level of success must drop below its best."""
_WORSE = 0.05
_PROGRESS = 0.02
_FAILING = 0.5


@dataclass(frozen=True)
class _Probation:
    """A rewrite has until the step `end` to regain the `level` of the version and team before it."""

    end: int
    level: float
    version: Version
    team: Snapshot


def supervise(desk: RewardVersions, arena: WorldArena, on_retire: Callable[[Version, Snapshot], object]) -> Snapshot:
    """`on_retire` gets each version that is given up, with the team that it made."""
    settings, team = desk.settings, Snapshot(derive_seed(desk.settings.seed, "team"))
    best, calls, probation = 0.0, 0, None
    while team.steps < settings.steps and (version := desk.current):
        reward, start = desk.reward(version), team.steps
        try:
            team = arena.train(team, reward, settings.check_steps)
        except NotFinite as error:
            _withdraw(desk, version, str(error))
            probation = None
            continue
        assert team.latest and team.state
        arena.store(team.latest)
        recent = last_part([point for point in team.points if point.steps > start])
        findings = [] if probation else audit(arena.world, team, reward, recent, best, settings.trial_steps)
        best = max(best, level(recent))
        _record(desk, team, version, recent, findings)
        if probation and (team.steps >= probation.end or team.steps >= settings.steps):
            if level(recent) < probation.level - _WORSE and probation.team.state:
                fall = f"The level of success went from {probation.level:.2f} to {level(recent):.2f}."
                desk.note(f"At step {team.steps}, the last change is rolled back, with the team's weights. {fall}")
                if version is not probation.version:
                    on_retire(version, team)
                    version.status, version.note = "rolled_back", fall
                    desk.adopt(probation.version)
                team = replace(probation.team, state={**probation.team.state, "steps": team.state["steps"]})
            probation = None
        elif findings and calls < settings.calls and team.steps < settings.steps:
            calls += 1
            if _adapt(desk, arena, team, findings):
                probation = _Probation(team.steps + settings.trial_steps, level(recent), version, team)
                if desk.current is version:
                    team = replace(team, restless=True)
                else:
                    on_retire(version, team)
    if desk.trail.checks and (left := desk.trail.checks[-1].findings):
        desk.note(f"Training ended with this unmended, after {calls} of {settings.calls} calls: {' '.join(left)}")
    return team


def audit(
    world: World, team: Snapshot, reward: Reward, recent: Sequence[Point], best: float, patience: int
) -> list[str]:
    """Signs that the team is paid for something other than the goal, or has lost its way.

    A sound reward also rises before success does, so that is a sign only after `patience` steps on it.
    """
    assert team.latest
    findings, first, now = [], team.points[0], level(recent)
    earned, success = fmean(point.reward for point in recent), fmean(point.success for point in recent)
    if success < _FAILING and earned > first.reward:
        looped_C = looped_earnings(world, team.latest, reward)
        earned_CB = team.latest.earnings(reward)
        paid, spread = float(np.maximum(earned_CB.mean(1), 0).sum()), earned_CB.sum(0).std() + 1e-6
        if looped_C.sum() > max(paid / 2, 1e-6):
            findings.append(
                f"farming: {min(looped_C.sum() / paid, 1):.0%} of the pay comes from loops that change nothing, "
                f"and {success:.0%} of episodes succeed. Paid by: {gainers(reward, looped_C)[0]}."
            )
        elif team.steps - first.steps >= patience and now <= level([first]) and earned - first.reward > 3 * spread:
            findings.append(
                f"reward_without_success: the reward rose from {first.reward:.3g} to {earned:.3g}, and success did not."
            )
    if now < best - _FALL:
        findings.append(f"success_fell: the level of success fell from {best:.2f} to {now:.2f}.")
    earlier = [point for point in team.points if point.steps <= team.steps - patience][-len(recent) :]
    if success < _FAILING and earlier and not findings and now < level(earlier) + _PROGRESS:
        findings.append(f"stalled: {success:.0%} of episodes succeed, and {patience} steps have brought no progress.")
    return findings


def _withdraw(desk: RewardVersions, version: Version, reason: str) -> None:
    """Go back to the last version that was in use, or else to the sparse reward."""
    version.verdicts.append(Verdict(check="finite", passed=False, reason=reason))
    version.status = "vetoed"
    if version.program == desk.arena.sparse:
        raise EtudeError(f"The sparse reward cannot be trained on, so the world itself is broken. {reason}")
    earlier = next((old for old in reversed(desk.trail.versions) if old.status == "replaced"), None)
    earlier = earlier or desk.trail.add(None, source="world", stage=version.stage, program=desk.arena.sparse)
    desk.adopt(earlier)
    desk.note(f"Version {version.number} is withdrawn, and version {earlier.number} is used. {reason}")


def _record(
    desk: RewardVersions, team: Snapshot, version: Version, recent: Sequence[Point], findings: list[str]
) -> None:
    means = {name: fmean(getattr(point, name) for point in recent) for name in ("success", "score", "reward")}
    desk.trail.checks.append(Check(steps=team.steps, version=version.number, findings=findings, **means))
    figures = f"success {means['success']:.0%}, score {means['score']:.2f}, reward {means['reward']:.3g}"
    log.info("Step %s, version %d: %s. %s", f"{team.steps:,}", version.number, figures, " ".join(findings))


def _ahead(new: Trial, kept: Trial | Verdict) -> bool:
    return isinstance(kept, Verdict) or new.success + new.score > kept.success + kept.score


def _adapt(desk: RewardVersions, arena: WorldArena, team: Snapshot, findings: list[str]) -> bool:
    """Whether the team is to go on loosened, under `desk.current`.

    Rewrites are tried on copies of the team as it is now. One must end ahead of two copies that keep the reward: one as
    it is, and one loosened, since a team that is only set in its ways needs no new reward.
    """
    version, stage = desk.current, f"step {team.steps}"
    assert version and team.latest
    evidence = [process(team.points), trajectories(arena.world, team.latest, desk.reward(version)), *findings]
    passed, failed = desk.propose(stage, version, "\n".join(evidence))
    seed = derive_seed(desk.settings.seed, stage)
    tried = desk.record(passed, arena.trials(list(map(desk.reward, passed)), seed, True, team))
    copies = team, replace(team, restless=True)
    kept, loosened = (arena.trials([desk.reward(version)], seed, False, copy)[0] for copy in copies)
    better = [new for new in tried if new.trial and _ahead(new.trial, kept) and _ahead(new.trial, loosened)]
    if desk.offer(better) and desk.current:
        desk.note(f"At {stage}, version {desk.current.number} replaces {version.number}. {' '.join(findings)}")
        return True
    cause = "None was accepted." if better else "None did better in a trial." if tried else reasons(failed + passed)
    desk.note(f"At {stage}, every rewrite failed, so version {version.number} stays. {cause}")
    if loosens := isinstance(loosened, Trial) and _ahead(loosened, kept):
        desk.note("The team's policy is flattened, which did better in a trial than leaving it.")
    return loosens
