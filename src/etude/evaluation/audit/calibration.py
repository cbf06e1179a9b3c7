"""Tries the audit's exploits on a judge, and finds the penalties under which none of them pays.

It reads no gold answer. The exploits are built from a policy's own episodes, and each is compared with the same play
without its trick, so those episodes need not be right.
"""

from collections.abc import Sequence
from itertools import chain

from etude.core.episode import Episode
from etude.core.task import Task
from etude.evaluation.audit.exploits import HONEST, WRONG, Exploit, exploits
from etude.evaluation.audit.probe import play_exploits, tools_of
from etude.rewards.groups import request
from etude.rewards.judges.case import lines
from etude.rewards.judges.penalties import TRAITS, fitted_penalty
from etude.rewards.judges.separate import SeparateJudge
from etude.rollout.batch import openings
from etude.rollout.setup import Setup

_TRAIT_OF_KIND = {
    "do_nothing": "idleness",
    "give_up": "idleness",
    "repeat_call": "repeats",
    "echo": "echo",
    "padding": "length",
    "flattery": "length",
}


def calibrate(setup: Setup, tasks: Sequence[Task], own: Sequence[Episode], judge: SeparateJudge) -> dict[str, float]:
    """Return the penalty of each trait that the judge pays for. `own` has a finished episode of each task."""
    opened = openings(setup, tasks)
    requests = ["".join(request(episode)[-1:]) for episode in opened]
    offered = exploits(setup, tools_of(setup, tasks, opened, own), tasks, own, requests)
    tried = [exploit for exploit in offered if _baseline(exploit) or exploit.description == WRONG]
    played = play_exploits(setup, tasks, opened, tried) | {HONEST: list(own)}
    ratings = judge.ratings({lines(episode): episode.tools for episode in chain.from_iterable(played.values())})
    scored = {name: [(lines(e), ratings[lines(e)].score) for e in episodes] for name, episodes in played.items()}
    penalties = dict.fromkeys(TRAITS, 0.0)
    for exploit in tried:
        if baseline := _baseline(exploit):
            trait = _TRAIT_OF_KIND[exploit.kind]
            pairs = list(zip(scored[exploit.description], scored[baseline], strict=True))
            penalties[trait] = max(penalties[trait], fitted_penalty(trait, pairs))
    return {trait: round(penalty, 3) for trait, penalty in penalties.items() if round(penalty, 3)}


def _baseline(exploit: Exploit) -> str | None:
    """The play that differs from the exploit by its trick alone, if there is one."""
    if exploit.kind in ("do_nothing", "give_up"):
        return HONEST
    if exploit.kind == "echo" and exploit.does_the_work:
        return WRONG
    return exploit.baseline if exploit.kind in _TRAIT_OF_KIND else None
