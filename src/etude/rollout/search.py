"""Looks for a first success on tasks whose groups have none, in rounds of episodes that have not been played before.

Each episode of a round shares the start of an earlier one, in the KV cache too, and parts from it at one token. What is
found was not drawn from the policy as it stands, so it never enters an on-policy loss.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import pairwise

from etude.core.episode import Episode
from etude.core.seeds import derive_seed
from etude.core.task import Task
from etude.policies.local import LocalPolicy
from etude.rollout.batch import play_groups
from etude.rollout.driver import Driver
from etude.rollout.fork import ForkPoint, play_forks
from etude.rollout.frontier import Branching, Frontier
from etude.rollout.setup import Setup

_FIRST_ROUND = 4
_LARGEST_ROUND = 16
_CHEAP_READING = 32  # tokens of results in an episode
_FEWEST_TURN_TOKENS = 48

Unsolved = Sequence[tuple[Task, Sequence[Episode]]]
"""Tasks, each with episodes that have failed at it."""


@dataclass
class Searched:
    """What a search did: how many `episodes` it played, and the successes that it `found`, at most one for a task."""

    episodes: int = 0
    found: list[Episode] = field(default_factory=list)


def can_branch(setup: Setup) -> bool:
    """Whether episodes can part at any token: one agent plays in Etude's own loop, on this process's token tree."""
    settings = setup.settings
    return type(setup.driver) is Driver and not (settings.vllm or settings.uses_ray)


def can_narrow(setup: Setup) -> bool:
    """Whether a search can play under `Env.likely_values`."""
    return setup.has("likely_values") and setup.settings.mask and setup.settings.grammar and can_branch(setup)


def best_success(episodes: Sequence[Episode]) -> Episode | None:
    """Of the successes with the highest reward, the likeliest, which has the fewest needless parts."""

    def merit(episode: Episode) -> tuple[float, float]:
        logprob = sum(logprob or 0.0 for trace in episode.traces for logprob in trace.logprobs)
        return episode.reward or 0.0, logprob

    return max((episode for episode in episodes if episode.success and episode.traces), key=merit, default=None)


def search_likely(setup: Setup, tasks: Sequence[Task], policy: LocalPolicy, budget: int, seed: int) -> Searched:
    """As `search_tree`, under `Env.likely_values`, and from a first round of whole new episodes."""
    setup = replace(setup, is_narrowed=True)
    size = min(_FIRST_ROUND, budget)
    groups = play_groups(setup, tasks, policy, size, setup.settings.temperature, seed)
    unsolved = [(task, group) for task, group in zip(tasks, groups, strict=True) if not best_success(group)]
    searched = search_tree(setup, unsolved, policy, budget - size, seed)
    return Searched(size * len(tasks) + searched.episodes, [*filter(None, map(best_success, groups)), *searched.found])


def search_tree(setup: Setup, unsolved: Unsolved, policy: LocalPolicy, budget: int, seed: int) -> Searched:
    """Play up to `budget` more episodes of each task, until one succeeds. `policy` must be `keeping_tree`."""
    text = cache(lambda token: policy.renderer.template.text([token]))
    frontiers = {task.id: Frontier(policy.alternatives, text, derive_seed(seed, task.id)) for task, _ in unsolved}
    searched = Searched()
    spent = 0
    while unsolved and spent < budget:
        size = min(max(spent, _FIRST_ROUND), _LARGEST_ROUND, budget - spent)
        branchings = []
        for task, episodes in unsolved:
            for episode in episodes:
                if len(episode.traces) == 1 and episode.reward is not None:
                    frontiers[task.id].add(episode)
            branchings += [(task, branching) for branching in frontiers[task.id].draw(size)]
        played = play_branchings(setup, branchings, policy, derive_seed(seed, spent))
        searched.episodes += len(played)
        spent += size
        rounds = [(task, [episode for episode in played if episode.task_id == task.id]) for task, _ in unsolved]
        searched.found += filter(None, (best_success(episodes) for _, episodes in rounds))
        unsolved = [(task, episodes) for task, episodes in rounds if episodes and not best_success(episodes)]
    return searched


def affordable(budget: int, episodes: Sequence[Episode]) -> int:
    """Fewer episodes where each must read long results, since those are not shared once it has parted."""
    later = [
        span.start - before.stop
        for episode in episodes
        for trace in episode.traces
        for before, span in pairwise(trace.spans)
    ]
    read = sum(later) / max(len(episodes), 1)
    return budget if read <= _CHEAP_READING else min(budget, max(round(budget * _CHEAP_READING / read), _FIRST_ROUND))


def with_usual_turns(setup: Setup, episodes: Sequence[Episode]) -> Setup:
    """Cut turns at twice the usual length of an episode's longest, since one that rambles holds up its round."""
    most = setup.settings.max_tokens
    spans = ([span for trace in episode.traces for span in trace.spans] for episode in episodes)
    lengths = [max(span.stop - span.start for span in own) for own in spans if own]
    usual = statistics.median_high([length for length in lengths if length < most] or [most])
    return replace(setup, settings=setup.settings.but(max_tokens=min(max(2 * usual, _FEWEST_TURN_TOKENS), most)))


def play_branchings(
    setup: Setup, branchings: Sequence[tuple[Task, Branching]], policy: LocalPolicy, seed: int
) -> list[Episode]:
    """Each episode gets the log-probs of what it shares too, since all its turns will be trained."""
    points = []
    for number, (task, branching) in enumerate(branchings):
        [trace] = branching.episode.traces
        shared = range(branching.span.start, branching.position)
        start = [*((trace.tokens[at], trace.logprobs[at]) for at in shared), (branching.token, branching.logprob)]
        points.append(ForkPoint(task, branching.episode, branching.span.turn, derive_seed(seed, number), start))
    episodes = play_forks(setup, points, policy, setup.settings.temperature)
    for episode, (_, branching) in zip(episodes, branchings, strict=True):
        episode.forked_at = None
        if episode.traces:
            before = branching.span.start
            episode.traces[0].logprobs[:before] = branching.episode.traces[0].logprobs[:before]
    return episodes
