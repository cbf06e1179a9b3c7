"""Turns episodes into weighted tokens. Algorithms differ only in these weights, and share one learner."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from etude.core.episode import Episode, Trace, is_turn
from etude.core.errors import EtudeError
from etude.learning.advantages import advantages, is_scored, pooled_spread
from etude.policies.local import LocalPolicy


@dataclass(frozen=True)
class Example:
    """A trace, the rising positions that carry loss, and a weight for each.

    `sampled` tokens are scored as they were sampled, and against their stored log-probs. Others are plainly imitated.
    `share` scales the loss. It is the part of the step's sampled tokens that wasn't skipped.
    An example from a log has `logged`: for each turn, its total log-prob under the logging policy, if that is known.
    """

    trace: Trace
    targets: list[int]
    weights: list[float]
    sampled: bool
    share: float = 1.0
    logged: Sequence[float | None] | None = None


def grpo(
    groups: Iterable[Sequence[Episode]],
    *,
    skip_ties: bool = True,
    scale: Literal["group", "step"] = "group",
    negative_weight: float = 1.0,
) -> list[Example]:
    """Each sampled token, weighted by its turn's advantage. A token with no advantage costs nothing.

    Advantages are divided by the spread of their own `group`, or by that of the whole `step`. Those below 0 are
    scaled by `negative_weight`. Skipped tokens still count in the loss's mean, so a step in which few groups disagree
    moves the policy little.
    """
    groups, examples, sampled = list(groups), [], 0
    spread = pooled_spread(groups) if scale == "step" else None
    for group in groups:
        for episode, by_turn in zip(group, advantages(group, spread, negative_weight).tolist(), strict=True):
            if not is_scored(episode):
                continue
            if episode.turns and not episode.traces:
                raise EtudeError(
                    f"The episode of task {episode.task_id} by {episode.policy} has no `traces`. "
                    "RL needs the tokens that a local model sampled; `etude.imitation` takes any episode."
                )
            for trace in episode.traces:
                weights = {
                    position: by_turn[span.turn]
                    for span in trace.spans
                    for position in range(span.start, span.stop)
                    if trace.logprobs[position] is not None
                }
                sampled += len(weights)
                if kept := {position: weight for position, weight in weights.items() if weight or not skip_ties}:
                    examples.append(Example(trace, list(kept), list(kept.values()), sampled=True))
    share = sum(len(example.targets) for example in examples) / max(sampled, 1)
    return [replace(example, share=share) for example in examples]


def imitation(episodes: Iterable[Episode], policy: LocalPolicy) -> list[Example]:
    """Every assistant token of these episodes, forced ones too, in the tokens of the `policy` that will learn them.

    An episode longer than the policy's context is trained up to its last turn that fits.
    """
    examples = []
    for trace in (trace for episode in episodes for trace in _transcribed(episode, policy)):
        if targets := [position for span in trace.spans for position in range(span.start, span.stop)]:
            examples.append(Example(trace, targets, [1.0] * len(targets), sampled=False))
    return examples


def advantage_weighted(
    groups: Sequence[Sequence[Episode]],
    policy: LocalPolicy,
    scale: Literal["group", "step"],
    negative_weight: float = 1.0,
) -> list[Example]:
    """Logged episodes, with each turn's advantage. Stored ids are used if they are in this policy's own tokens."""
    examples, spread = [], pooled_spread(groups) if scale == "step" else None
    for group in groups:
        for episode, by_turn in zip(group, advantages(group, spread, negative_weight).tolist(), strict=True):
            traces = _transcribed(episode, policy)
            kept = episode.traces if len(episode.traces) == len(traces) else [Trace()] * len(traces)
            for trace, stored in zip(traces, kept, strict=True):
                if any(by_turn[span.turn] for span in trace.spans):
                    examples.append(_weighted(episode, trace, stored, by_turn, policy._model.context))
    return examples


def _weighted(episode: Episode, trace: Trace, stored: Trace, by_turn: Sequence[float], context: int) -> Example:
    start = trace.spans[0].start
    fits = stored.temperature > 0 and start < len(stored.tokens) <= context
    if is_own := fits and stored.tokens[:start] == trace.tokens[:start]:
        trace = stored
    weights = {
        position: by_turn[span.turn]
        for span in trace.spans
        for position in range(span.start, span.stop)
        if by_turn[span.turn] and (trace.logprobs[position] is not None or not is_own)
    }
    return Example(trace, list(weights), list(weights.values()), is_own, logged=episode.turn_logprobs)


def _transcribed(episode: Episode, policy: LocalPolicy) -> list[Trace]:
    """With only the turns that fit the context, and that a log hasn't given the weight 0."""
    traces = policy._template.traces(episode)
    weights = [message.get("weight", 1) for message in episode.messages if is_turn(message)]
    for trace in traces:
        trace.spans = [span for span in trace.spans if span.stop <= policy._model.context and weights[span.turn]]
    return traces


def finished(episode: Episode) -> bool:
    """Whether it ended by itself, and not on an error. That much can be said of a demonstration without its answer."""
    return episode.end in ("final", "reply") and not (episode.steps and episode.steps[-1].error)
