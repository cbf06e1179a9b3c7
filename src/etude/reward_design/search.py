"""Eureka's search: sample rewards, try each, rank them by true success, and show the writer the best one's curves."""

import logging
from statistics import fmean

from etude.core.errors import EtudeError
from etude.core.seeds import derive_seed
from etude.reward_design.trail import Trial, Version
from etude.reward_design.versions import RewardVersions, by_fitness, reasons

log = logging.getLogger("etude")

_FINALISTS = 2


def search(desk: RewardVersions) -> None:
    """Leaves the best reward that the person accepts as `desk.current`. Failing that, it is the sparse one."""
    arena, settings = desk.arena, desk.settings
    seed = derive_seed(settings.seed, "trials")  # the same for all, so that they differ only by their reward
    sparse = desk.trail.add(None, source="world", stage="start", program=arena.sparse)
    if settings.rounds and not desk.record([sparse], arena.trials([desk.reward(sparse)], seed, False)):
        raise EtudeError(f"The sparse reward cannot be trained on, so the world itself is broken. {sparse.why}")
    desk.adopt(sparse)
    tried: list[Version] = []
    failed: list[Version] = []
    parent: Version | None
    for number in range(1, settings.rounds + 1):
        if tried and tried[0].trial:
            parent, evidence = tried[0], tried[0].trial.feedback
        else:
            parent, evidence = next((version for version in failed if version.program), None), ""
        if failed:
            evidence += f"\nFaults to avoid: {reasons(failed)}"
        passed, failed = desk.propose(f"round {number}", parent, evidence.strip())
        finished = desk.record(passed, arena.trials(list(map(desk.reward, passed)), seed, True))
        failed += [version for version in passed if version.objections]
        tried = by_fitness([*tried, *finished])
        if finished and (best := tried[0].trial):
            log.info("The best is version %d: success %.0f%%.", tried[0].number, 100 * best.success)
        else:
            desk.note(f"Every candidate of round {number} failed. {reasons(failed)}")
    if not settings.rounds:
        return
    finalists = tried[:_FINALISTS]
    for number in range(settings.confirm_seeds if finalists and arena.is_noisy else 0):
        _confirm(desk, [sparse, *finalists], derive_seed(settings.seed, "confirmation", number))
    sound = (version for version in finalists if not version.objections and _fitness(version) >= _fitness(sparse))
    ranked = sorted(sound, key=lambda version: -_fitness(version))
    if not desk.offer(ranked):
        cause = "was accepted" if ranked else "did as well as it" if tried else "passed"
        desk.note(f"The sparse reward stays, since no candidate {cause}.")


def _confirm(desk: RewardVersions, versions: list[Version], seed: int) -> None:
    for version, trial in zip(versions, desk.arena.trials(list(map(desk.reward, versions)), seed, False), strict=True):
        if isinstance(trial, Trial):
            version.confirmations.append(trial)
        else:
            desk.record([version], [trial])


def _fitness(version: Version) -> float:
    """On the fresh seeds if there were any, since luck in the search flatters its winners."""
    assert version.trial
    return fmean(trial.fitness for trial in version.confirmations or [version.trial])
