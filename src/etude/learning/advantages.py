"""Group-relative advantages. An episode is compared only with its siblings, and an unscored one with nothing."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from etude.core.episode import STEPS, Episode
from etude.learning.examples import Example

_TIE = 1e-9


class Deviations(NamedTuple):
    """How far each turn's credit lies from its siblings' (episodes x turns), and the group's standard deviation."""

    by_turn_ET: NDArray[np.float64]
    spread: float


def is_scored(episode: Episode) -> bool:
    return episode.reward is not None and math.isfinite(episode.reward)


def deviations(group: Sequence[Episode]) -> Deviations:
    """A turn's credit is the episode's outcome, plus what its own tool calls earned, plus in a team its agent's credit.

    Both results are exactly 0 for an unscored episode, and for a group that ties.
    """
    turns = max((episode.turns for episode in group), default=0)
    result_ET = np.zeros((len(group), turns))
    scored = [number for number, episode in enumerate(group) if is_scored(episode)]
    if len(scored) < 2:
        return Deviations(result_ET, 0.0)
    own_ST = np.zeros((len(scored), turns))
    for row, number in enumerate(scored):
        for call in group[number].steps:
            own_ST[row, call.turn] += group[number].weights.get(STEPS, 1.0) * call.reward
    outcome_S = np.array([group[number].reward for number in scored]) - own_ST.sum(axis=1)
    tolerance = _TIE * max(np.abs(outcome_S).max(), np.abs(own_ST).max(initial=0))
    outcome_S = _centred(outcome_S, tolerance)
    own_ST = _centred(own_ST, tolerance)
    result_ET[scored] = outcome_S[:, None] + own_ST
    squares_S = outcome_S**2 + (own_ST**2).sum(axis=1)
    for agent in dict.fromkeys(agent for number in scored for agent in group[number].credit):
        credit_S = np.array([group[number].credit.get(agent, 0.0) for number in scored])
        credit_S = _centred(credit_S, _TIE * np.abs(credit_S).max())
        squares_S += credit_S**2
        for number, credit in zip(scored, credit_S, strict=True):
            own_turns = [turn for turn, speaker in enumerate(group[number].speakers) if speaker == agent]
            result_ET[number, own_turns] += credit
    return Deviations(result_ET, math.sqrt(np.mean(squares_S)))


def pooled_spread(groups: Sequence[Sequence[Episode]]) -> float:
    """The root mean square of the standard deviations of the groups that don't tie."""
    spreads = (deviations(group).spread for group in groups)
    squares = [spread**2 for spread in spreads if spread]
    return math.sqrt(sum(squares) / len(squares)) if squares else 0.0


def advantages(
    group: Sequence[Episode], scale: float | None = None, negative_weight: float = 1.0
) -> NDArray[np.float64]:
    """Episodes x turns. Without per-turn rewards, each row is (reward - mean) / (std + 1e-6).

    A `scale` stands in for the group's own std.
    """
    deviations_ET, spread = deviations(group)
    divisor = spread if scale is None else scale
    return np.maximum(deviations_ET, negative_weight * deviations_ET) / (divisor + 1e-6)


def assign_advantages(
    groups: Sequence[Sequence[Episode]], scale: Literal["group", "step"], negative_weight: float
) -> list[tuple[Episode, list[float]]]:
    """Set each episode's `advantages`. Returns every episode in order, with those that it has in its group."""
    spread = pooled_spread(groups) if scale == "step" else None
    assigned = []
    for group in groups:
        for episode, row in zip(group, advantages(group, spread, negative_weight).tolist(), strict=True):
            episode.advantages = row[: episode.turns] if is_scored(episode) else None
            assigned.append((episode, row))
    return assigned


def note_advantages(groups: Iterable[Sequence[Episode]], examples: Sequence[Example]) -> None:
    """Store what is trained in each episode's `advantages`: each turn's mean weight in the RL examples of its traces.

    The advantages of an episode that has no such example become 0. A transcription is none of its episode's own traces,
    so in a step that trains on transcriptions they stay as `assign_advantages` set them.
    """
    by_trace: dict[int, list[Example]] = {}
    for example in examples:
        if example.loss != "imitation":
            by_trace.setdefault(id(example.trace), []).append(example)
    has_transcriptions = any(example.loss == "offline" and not example.trace.sampled for example in examples)
    for episode in chain.from_iterable(groups):
        own: list[Example] = []
        for trace in episode.traces:
            own += by_trace.get(id(trace), [])
        if own:
            episode.advantages = _mean_weights(own, episode.turns)
        elif episode.advantages is not None and not has_transcriptions:
            episode.advantages = [0.0] * episode.turns


def _mean_weights(examples: Sequence[Example], turns: int) -> list[float]:
    """Each turn's mean weight, which is 0 for a turn with no target."""
    weights: dict[int, list[float]] = {}
    for example in examples:
        turn_of = example.trace.turn_of_tokens(example.targets)
        for target, weight in zip(example.targets, example.weights, strict=True):
            if target in turn_of:
                weights.setdefault(turn_of[target], []).append(weight)
    return [float(np.mean(weights.get(turn, 0.0))) for turn in range(turns)]


def _centred(values: NDArray[np.float64], tolerance: float) -> NDArray[np.float64]:
    centred = values - values.mean(axis=0)
    return np.where(np.abs(centred) > tolerance, centred, 0.0)
