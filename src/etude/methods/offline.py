"""Learning from logged episodes, with nothing played: imitation of the best, and then offline RL."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Literal

from etude.core.episode import Episode, Trace
from etude.core.seeds import derive_seed
from etude.learning.advantages import assign_advantages, deviations, is_scored
from etude.learning.examples import Example
from etude.methods.imitation import imitation, transcribed
from etude.methods.method import Method
from etude.methods.step import Groups, Step
from etude.rewards.groups import by_task
from etude.rewards.judges.case import lines

if TYPE_CHECKING:
    from etude.policies.local import LocalPolicy


class ImitateBest(Method):
    """The warm start on logs. It imitates `warm_start_batch` of the best episodes in each step."""

    _best: list[Episode] | None = None

    def collect(self, step: Step) -> Groups:
        self._best = self._best or best_episodes(step.logs)
        return [[self._best[number]] for number in _next_numbers(len(self._best), step.settings.warm_start_batch, step)]

    def examples(self, groups: Groups, step: Step) -> list[Example]:
        return imitation([episode for (episode,) in groups], step.policy)


class OfflineRL(Method):
    """Advantages as in GRPO, on logged groups. Episodes that are alone with their tasks form one group."""

    _pools: "Pools | None" = None

    def collect(self, step: Step) -> Groups:
        settings = step.settings
        if self._pools is None:
            self._pools = Pools.of(step.logs, settings.group_size, settings.seed)
        pools = self._pools
        stream = random.Random(derive_seed(settings.seed, "logged", step.number))
        groups: Groups = []
        alone: list[Episode] = []
        for number in _next_numbers(len(pools.groups) + len(pools.batches), settings.groups, step):
            if number < len(pools.groups):
                group = pools.groups[number]
                groups.append(stream.sample(group, min(len(group), settings.group_size)))
            else:
                alone += pools.batches[number - len(pools.groups)]
        return [*groups, alone] if alone else groups

    def examples(self, groups: Groups, step: Step) -> list[Example]:
        return advantage_weighted(groups, step.policy, step.settings.advantage_scale, step.settings.negative_weight)


@dataclass(frozen=True)
class Pools:
    """Each of `groups` is one task's episodes, whose rewards differ. Each of `batches` is of distinct tasks."""

    groups: Groups
    batches: Groups

    @classmethod
    def of(cls, episodes: Sequence[Episode], size: int, seed: int) -> "Pools":
        tasks = by_task(filter(is_scored, episodes))
        alone = [task[0] for task in tasks if len(task) == 1]
        random.Random(seed).shuffle(alone)
        batches = [alone[start : start + size] for start in range(0, len(alone), size)]
        return cls([task for task in tasks if deviations(task).spread], batches if deviations(alone).spread else [])


def best_episodes(episodes: Sequence[Episode]) -> list[Episode]:
    """The distinct episodes that are the best of their task, and no worse than the average. Without rewards, all."""
    scored = [episode for episode in episodes if is_scored(episode)]
    if not scored:
        return _distinct(episodes)
    rewards = [episode.reward or 0.0 for episode in scored]
    average = fmean(rewards)
    only_complaints = len(set(rewards)) == 1 and average <= 0 and not any(episode.success for episode in scored)
    if only_complaints:
        return []
    best: list[Episode] = []
    for task in by_task(scored):
        top = max(episode.reward or 0.0 for episode in task)
        if top >= average - 1e-9:
            # Under a judge, success steers nothing.
            best += [e for e in task if e.reward == top and (e.success is not False or e.verdict)]
    return _distinct(best)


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


def _distinct(episodes: Sequence[Episode]) -> list[Episode]:
    return list({lines(episode): episode for episode in episodes}.values())


def _next_numbers(total: int, count: int, step: Step) -> list[int]:
    """The step's part of an endless order of `total` things, which is shuffled anew for each epoch."""
    count = min(count, total)
    places = [divmod(place, total) for place in range((step.number - 1) * count, step.number * count)]
    orders = {
        epoch: random.Random(derive_seed(step.settings.seed, step.phase, epoch)).sample(range(total), total)
        for epoch in {epoch for epoch, _ in places}
    }
    return [orders[epoch][index] for epoch, index in places]
