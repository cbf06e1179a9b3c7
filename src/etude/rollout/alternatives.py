"""Plays other attempts at a task, for a judge to choose from. Nothing here reads `success`, or stops at one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from etude.core.episode import Episode
from etude.core.seeds import derive_seed
from etude.core.task import Task
from etude.policies.local import LocalPolicy
from etude.rollout.batch import play_groups
from etude.rollout.frontier import Frontier
from etude.rollout.search import can_narrow, play_branchings
from etude.rollout.setup import Setup

_ROUND = 4


def play_alternatives(
    setup: Setup, played: Sequence[tuple[Task, Sequence[Episode]]], policy: LocalPolicy, budget: int, seed: int
) -> list[list[Episode]]:
    """Up to `budget` more episodes of each task, which part from earlier ones. `policy` must be `keeping_tree`.

    They are played under `Env.likely_values`, if there is such a hook, and then begin with a round of whole episodes.
    """
    tasks = [task for task, _ in played]
    latest = [list(group) for _, group in played]
    found: list[list[Episode]] = [[] for _ in tasks]
    spent = 0
    if budget and can_narrow(setup):
        setup = replace(setup, is_narrowed=True)
        spent = min(_ROUND, budget)
        latest = play_groups(setup, tasks, policy, spent, setup.settings.temperature, seed)
        found = [list(group) for group in latest]
    text = cache(lambda token: policy.renderer.template.text([token]))
    frontiers = [Frontier(policy.alternatives, text, derive_seed(seed, task.id)) for task in tasks]
    while spent < budget:
        size = min(max(spent, _ROUND), budget - spent)
        drawn = []
        for frontier, episodes in zip(frontiers, latest, strict=True):
            for episode in episodes:
                if len(episode.traces) == 1 and episode.reward is not None:
                    frontier.add(episode)
            drawn.append(frontier.draw(size))
        branchings = [(task, branching) for task, own in zip(tasks, drawn, strict=True) for branching in own]
        new = iter(play_branchings(setup, branchings, policy, derive_seed(seed, spent)))
        latest = [[next(new) for _ in own] for own in drawn]
        found = [earlier + episodes for earlier, episodes in zip(found, latest, strict=True)]
        spent += size
    return found
