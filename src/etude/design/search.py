"""Eureka's search: sample rewards, try each, rank them by true success, and show the best one's curves to the writer."""

import logging
from statistics import fmean

from etude.core.errors import EtudeError
from etude.core.seeds import derive_seed
from etude.design.desk import Desk, by_fitness, reasons
from etude.design.trail import Trial, Version

log = logging.getLogger("etude")

_FINALISTS = 2


def search(desk: Desk) -> None:
    """Leaves the best reward that the person accepts as `desk.current`. Failing that, it is the sparse one."""
    arena, settings = desk.arena, desk.settings
    seed = derive_seed(settings.seed, "trials")  # the same for all, so that they differ only by their reward
    sparse = desk.trail.add(None, source="world", stage="start", program=arena.sparse)
    if settings.rounds and not desk.record([sparse], arena.trials([desk.reward(sparse)], seed, False)):
        raise EtudeError(f"The sparse reward cannot be trained on, so the world itself is broken. {sparse.why}")
    desk.adopt(sparse)
    tried: list[Version] = []
    failed: list[Version] = []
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
    floor = sparse.trial.fitness if sparse.trial else 0.0
    ranked = _confirmed(desk, tried[:_FINALISTS]) + tried[_FINALISTS:]
    ranked = [
        version for version in ranked if version.trial and version.trial.fitness >= floor and not version.objections
    ]
    if not desk.offer(ranked):
        cause = "was accepted" if ranked else "did as well as it" if tried else "passed"
        desk.note(f"The sparse reward stays, since no candidate {cause}.")


def _confirmed(desk: Desk, finalists: list[Version]) -> list[Version]:
    """In the order of their fitness on fresh seeds, which luck in the search doesn't flatter."""
    for number in range(desk.settings.confirm_seeds * desk.arena.is_noisy):
        seed = derive_seed(desk.settings.seed, "confirmation", number)
        for version, trial in zip(
            finalists, desk.arena.trials(list(map(desk.reward, finalists)), seed, False), strict=True
        ):
            if isinstance(trial, Trial):
                version.confirmations.append(trial)
            else:
                desk.record([version], [trial])
    return sorted(finalists, key=lambda version: -fmean([trial.fitness for trial in version.confirmations] or [0]))
