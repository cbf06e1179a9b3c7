"""Learning from logged episodes, with nothing played: imitation of the best, and then offline RL."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Literal

import numpy as np

from etude.core.episode import Episode, Trace
from etude.core.seeds import derive_seed
from etude.learning.advantages import assign_advantages, deviations
from etude.learning.examples import Example
from etude.methods.imitation import imitation, transcribed
from etude.methods.logged_episodes import LoggedEpisodes
from etude.methods.method import Method
from etude.methods.step import Groups, Step

if TYPE_CHECKING:
    from etude.policies.local import LocalPolicy

_TIE = 1e-9
_READ_AT_ONCE = 64


class ImitateBest(Method):
    """The warm start on logs. It imitates `warm_start_batch` of the best episodes in each step."""

    _best: list[int] | None = None

    def collect(self, step: Step) -> Groups:
        best = self._best = self._best or best_episodes(LoggedEpisodes.of(step.logs))
        return [[step.logs[best[number]]] for number in _next_numbers(len(best), step.settings.warm_start_batch, step)]

    def examples(self, groups: Groups, step: Step) -> list[Example]:
        return imitation([episode for (episode,) in groups], step.policy)


class OfflineRL(Method):
    """Advantages as in GRPO, on logged groups. Episodes that are alone with their tasks form one group."""

    _pools: "Pools | None" = None

    def collect(self, step: Step) -> Groups:
        settings = step.settings
        if self._pools is None:
            self._pools = Pools.of(LoggedEpisodes.of(step.logs), settings.group_size, settings.seed)
        pools = self._pools
        stream = random.Random(derive_seed(settings.seed, "logged", step.number))
        groups: list[list[int]] = []
        alone: list[int] = []
        for number in _next_numbers(len(pools.groups) + len(pools.batches), settings.groups, step):
            if number < len(pools.groups):
                group = pools.groups[number]
                groups.append(stream.sample(group, min(len(group), settings.group_size)))
            else:
                alone += pools.batches[number - len(pools.groups)]
        return [[step.logs[place] for place in group] for group in [*groups, alone] if group]

    def examples(self, groups: Groups, step: Step) -> list[Example]:
        return advantage_weighted(groups, step.policy, step.settings.advantage_scale, step.settings.negative_weight)


@dataclass(frozen=True)
class Pools:
    """Places in the logs. Each of `groups` is one task's episodes, whose rewards differ, and each of `batches` is of
    distinct tasks."""

    groups: list[list[int]]
    batches: list[list[int]]

    @classmethod
    def of(cls, logs: LoggedEpisodes, size: int, seed: int) -> "Pools":
        groups = []
        alone = []
        for task in logs.by_task(logs.scored):
            if len(task) == 1:
                alone += task
            elif _rewards_differ(logs, task):
                groups.append(task)
        random.Random(seed).shuffle(alone)
        batches = [alone[start : start + size] for start in range(0, len(alone), size)]
        return cls(groups, batches if alone and _rewards_differ(logs, alone) else [])


def _rewards_differ(logs: LoggedEpisodes, places: list[int]) -> bool:
    """Episodes with one total may still differ in what their turns earned. Only then are they read."""
    rewards = logs.rows["reward"][places]
    if np.ptp(rewards) > _TIE * np.abs(rewards).max():
        return True
    if not logs.rows["has_turn_rewards"][places].any():
        return False
    parts = ([places[0], *places[start : start + _READ_AT_ONCE]] for start in range(1, len(places), _READ_AT_ONCE))
    return any(deviations([logs[place] for place in part]).spread for part in parts)


def best_episodes(logs: LoggedEpisodes) -> list[int]:
    """The places of the distinct episodes that are the best of their task, and no worse than the average.

    Without rewards, all are the best.
    """
    scored = logs.scored
    if not len(scored):
        return logs.distinct(range(len(logs)))
    rewards = logs.rows["reward"]
    average = fmean(rewards[scored])
    only_complaints = not np.ptp(rewards[scored]) and average <= 0 and not logs.rows["has_succeeded"][scored].any()
    if only_complaints:
        return []
    has_failed = logs.rows["has_failed"]
    best: list[int] = []
    for task in logs.by_task(scored):
        top = max(rewards[place] for place in task)
        if top >= average - _TIE:
            best += [place for place in task if rewards[place] == top and not has_failed[place]]
    return logs.distinct(best)


def advantage_weighted(
    groups: Sequence[Sequence[Episode]],
    policy: "LocalPolicy",
    scale: Literal["group", "step"],
    negative_weight: float = 1.0,
) -> list[Example]:
    """Examples of the loss `offline`. An episode's stored token ids are used if they are in this policy's tokens."""
    examples = []
    for episode, by_turn in assign_advantages(groups, scale, negative_weight):
        traces = transcribed(episode, policy)
        stored_traces = episode.traces if len(episode.traces) == len(traces) else [Trace()] * len(traces)
        for trace, stored in zip(traces, stored_traces, strict=True):
            if not any(by_turn[span.turn] for span in trace.spans):
                continue
            is_own = _is_in_same_tokens(stored, trace, policy.engine.context)
            used = stored if is_own else trace
            turns = used.turn_of_tokens(used.sampled if is_own else used.written)
            weights = {position: by_turn[turn] for position, turn in turns.items() if by_turn[turn]}
            examples.append(
                Example(used, list(weights), list(weights.values()), "offline", turn_logprobs=episode.turn_logprobs)
            )
    return examples


def _is_in_same_tokens(stored: Trace, transcription: Trace, context: int) -> bool:
    """Whether a stored trace was sampled, fits the context, and has this policy's own prompt."""
    start = transcription.spans[0].start
    fits = stored.temperature > 0 and start < len(stored.tokens) <= context
    return fits and stored.tokens[:start] == transcription.tokens[:start]


def _next_numbers(total: int, count: int, step: Step) -> list[int]:
    """The step's part of an endless order of `total` things, which is shuffled anew for each epoch."""
    count = min(count, total)
    places = [divmod(place, total) for place in range((step.number - 1) * count, step.number * count)]
    orders = {
        epoch: random.Random(derive_seed(step.settings.seed, step.phase, epoch)).sample(range(total), total)
        for epoch in {epoch for epoch, _ in places}
    }
    return [orders[epoch][index] for epoch, index in places]
