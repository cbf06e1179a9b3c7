"""Eureka's search: sample rewards, try each, rank them by true success, and show the writer the best one's curves."""

import logging
from statistics import fmean

from etude.core.errors import EtudeError
from etude.core.seeds import derive_seed
from etude.reward_design.trail import Trial, Version
from etude.reward_design.versions import RewardVersions, by_fitness, failure_reasons

log = logging.getLogger("etude")

_FINALISTS = 2


def search(versions: RewardVersions) -> None:
    """Adopt the best reward that the person accepts. If there is none, the world's sparse reward is adopted."""
    settings = versions.settings
    seed = derive_seed(settings.seed, "trials")  # the same for all, so that they differ only by their reward
    sparse = versions.trail.add(None, source="world", stage="start", program=versions.arena.sparse)
    if not settings.rounds:
        versions.adopt(sparse)
        return
    if not versions.run_trials([sparse], seed, halve=False):
        raise EtudeError(f"The sparse reward cannot be trained on, so the world itself is broken. {sparse.why}")
    versions.adopt(sparse)
    finalists = _run_rounds(versions, seed)[:_FINALISTS]
    if finalists and versions.arena.is_noisy:
        for number in range(settings.confirm_seeds):
            _confirm(versions, [sparse, *finalists], derive_seed(settings.seed, "confirmation", number))
    sound = [version for version in finalists if not version.objections and _fitness(version) >= _fitness(sparse)]
    if versions.offer(sorted(sound, key=_fitness, reverse=True)):
        return
    if sound:
        cause = "was accepted"
    elif finalists:
        cause = "did as well as it"
    else:
        cause = "passed"
    versions.note(f"The {versions.arena.sparse_name} stays, since no candidate {cause}.")


def _run_rounds(versions: RewardVersions, seed: int) -> list[Version]:
    """Return the candidates of all rounds whose trial ran to its end, the fittest first."""
    tried: list[Version] = []
    failed: list[Version] = []
    parent: Version | None
    for number in range(1, versions.settings.rounds + 1):
        if tried and tried[0].trial:
            parent = tried[0]
            evidence = tried[0].trial.feedback
        else:
            parent = next((version for version in failed if version.program), None)
            evidence = ""
        if failed:
            evidence += f"\nFaults to avoid: {failure_reasons(failed)}"
        passed, failed = versions.propose(f"round {number}", parent, evidence.strip())
        finished = versions.run_trials(passed, seed, halve=True)
        failed += [version for version in passed if version.objections]
        tried = by_fitness([*tried, *finished])
        if finished and tried[0].trial:
            log.info("The best is version %d: success %.0f%%.", tried[0].number, 100 * tried[0].trial.success)
        else:
            versions.note(f"Every candidate of round {number} failed. {failure_reasons(failed)}")
    return tried


def _confirm(versions: RewardVersions, candidates: list[Version], seed: int) -> None:
    """Try the candidates again on a fresh seed."""
    trials = versions.arena.trials([versions.reward(version) for version in candidates], seed, halve=False)
    for version, trial in zip(candidates, trials, strict=True):
        if isinstance(trial, Trial):
            version.confirmations.append(trial)
        else:
            versions.record([version], [trial])


def _fitness(version: Version) -> float:
    """The mean fitness on the fresh seeds if there were any, since the winners of a search were partly lucky."""
    assert version.trial
    return fmean(trial.fitness for trial in version.confirmations or [version.trial])
