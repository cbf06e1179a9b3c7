"""Trains the team, and has the reward rewritten when behaviour drifts from the goal. A bad rewrite is rolled back."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from etude.core.errors import EtudeError
from etude.core.seeds import derive_seed
from etude.reward_design.arenas.worlds import NotFinite, Snapshot, WorldArena, last_quarter, success_level
from etude.reward_design.drift import signs_of_drift
from etude.reward_design.feedback import describe_extremes, describe_training
from etude.reward_design.teams.ppo import UpdateMetrics
from etude.reward_design.trail import CheckResult, TrainingCheck, Trial, Version
from etude.reward_design.versions import RewardVersions, failure_reasons

log = logging.getLogger("etude")

_WORSE = 0.05
"""A change is rolled back if the level of success ends this far below where it was."""


@dataclass(frozen=True)
class _Probation:
    """A change has until the step `end` to regain the `level` of success that `version` and `team` had before it."""

    end: int
    level: float
    version: Version
    team: Snapshot


def supervise(
    versions: RewardVersions, arena: WorldArena, on_retire: Callable[[Version, Snapshot], object]
) -> Snapshot:
    """Train a team on the current version, check it every `check_steps`, and return it at the end.

    `on_retire` is called with each version that is given up, and the team that it made.
    """
    settings = versions.settings
    team = Snapshot(derive_seed(settings.seed, "team"))
    best_level = 0.0
    calls = 0
    probation: _Probation | None = None
    while team.steps < settings.steps:
        version = versions.current
        assert version
        reward = versions.reward(version)
        start = team.steps
        try:
            team = arena.train(team, reward, settings.check_steps)
        except NotFinite as error:
            _withdraw(versions, version, str(error))
            probation = None
            continue
        assert team.latest
        arena.store(team.latest)
        recent = last_quarter([update for update in team.updates if update.steps > start])
        level = success_level(recent)
        findings = []
        if not probation:
            findings = signs_of_drift(arena.world, team, reward, recent, best_level, settings.trial_steps)
        best_level = max(best_level, level)
        _record(versions, team, version, recent, findings)
        is_finished = team.steps >= settings.steps
        if probation and (team.steps >= probation.end or is_finished):
            if level < probation.level - _WORSE:
                team = _roll_back(versions, probation, team, level, on_retire)
            probation = None
        elif findings and calls < settings.calls and not is_finished:
            calls += 1
            if _adapt(versions, arena, team, findings):
                probation = _Probation(team.steps + settings.trial_steps, level, version, team)
                if versions.current is version:
                    team = replace(team, needs_reset=True)
                else:
                    on_retire(version, team)
    checks = versions.trail.checks
    if checks and checks[-1].findings:
        unmended = " ".join(checks[-1].findings)
        versions.note(f"Training ended with this unmended, after {calls} of {settings.calls} calls: {unmended}")
    return team


def _roll_back(
    versions: RewardVersions,
    probation: _Probation,
    team: Snapshot,
    level: float,
    on_retire: Callable[[Version, Snapshot], object],
) -> Snapshot:
    """Go back to the reward and the weights from before the change. The steps since then still count as spent."""
    version = versions.current
    assert version and team.state and probation.team.state
    fall = f"The level of success went from {probation.level:.2f} to {level:.2f}."
    versions.note(f"At step {team.steps}, the last change is rolled back, with the team's weights. {fall}")
    if version is not probation.version:
        on_retire(version, team)
        version.status = "rolled_back"
        version.note = fall
        versions.adopt(probation.version)
    return replace(probation.team, state={**probation.team.state, "steps": team.state["steps"]})


def _withdraw(versions: RewardVersions, version: Version, reason: str) -> None:
    """Go back to the last version that was in use, or else to the sparse reward."""
    version.verdicts.append(CheckResult(check="finite", passed=False, reason=reason))
    version.status = "vetoed"
    if version.program == versions.arena.sparse:
        raise EtudeError(f"The sparse reward cannot be trained on, so the world itself is broken. {reason}")
    earlier = next((old for old in reversed(versions.trail.versions) if old.status == "replaced"), None)
    if earlier is None:
        earlier = versions.trail.add(None, source="world", stage=version.stage, program=versions.arena.sparse)
    versions.adopt(earlier)
    versions.note(f"Version {version.number} is withdrawn, and version {earlier.number} is used. {reason}")


def _record(
    versions: RewardVersions, team: Snapshot, version: Version, recent: Sequence[UpdateMetrics], findings: list[str]
) -> None:
    means = {name: fmean(getattr(update, name) for update in recent) for name in ("success", "score", "reward")}
    versions.trail.checks.append(TrainingCheck(steps=team.steps, version=version.number, findings=findings, **means))
    figures = f"success {means['success']:.0%}, score {means['score']:.2f}, reward {means['reward']:.3g}"
    log.info("Step %s, version %d: %s. %s", f"{team.steps:,}", version.number, figures, " ".join(findings))


def _ahead(new: Trial, old: Trial | CheckResult) -> bool:
    """Whether `new` ended better. Any trial is ahead of one that broke."""
    return isinstance(old, CheckResult) or new.success + new.score > old.success + old.score


def _adapt(versions: RewardVersions, arena: WorldArena, team: Snapshot, findings: list[str]) -> bool:
    """Ask for rewrites and adopt the best. Return whether the team goes on with its exploration reset.

    Rewrites are tried on copies of the team as it is now. One must end ahead of two copies that keep the reward: one as
    it is, and one with its exploration reset, since a team that has only stopped exploring needs no new reward.
    """
    version = versions.current
    assert version and team.latest
    stage = f"step {team.steps}"
    reward = versions.reward(version)
    evidence = [describe_training(team.updates), describe_extremes(arena.world, team.latest, reward), *findings]
    passed, failed = versions.propose(stage, version, "\n".join(evidence))
    seed = derive_seed(versions.settings.seed, stage)
    rewrites = [versions.reward(new) for new in passed]
    tried = versions.record(passed, arena.trials(rewrites, seed, halve=True, start=team))
    [unchanged] = arena.trials([reward], seed, halve=False, start=team)
    [after_reset] = arena.trials([reward], seed, halve=False, start=replace(team, needs_reset=True))
    better = [new for new in tried if new.trial and _ahead(new.trial, unchanged) and _ahead(new.trial, after_reset)]
    if versions.offer(better):
        assert versions.current
        versions.note(f"At {stage}, version {versions.current.number} replaces {version.number}. {' '.join(findings)}")
        return True
    if better:
        cause = "None was accepted."
    elif tried:
        cause = "None did better in a trial."
    else:
        cause = failure_reasons(failed + passed)
    versions.note(f"At {stage}, every rewrite failed, so version {version.number} stays. {cause}")
    reset_helps = isinstance(after_reset, Trial) and _ahead(after_reset, unchanged)
    if reset_helps:
        versions.note("The team's policy is flattened, which did better in a trial than leaving it.")
    return reset_helps
