"""Corrects a judge that pays for an exploit, by a penalty on the trait that gives the exploit away.

A trait is counted from the episode, whatever its words. So a penalty that was fitted on one kind of padding holds for
any other.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from etude.rewards.judges.case import Lines, is_failure, split
from etude.rewards.judges.echo import without_echo

_LEAST_SCORE = 1e-3
_OVERSHOOT = 2
"""What an exploit gained, it then loses."""


def _said(episode: Lines) -> list[str]:
    _, attempt = split(episode)
    return [line.text for line in attempt if line.role in ("assistant", "call")]


def _idleness(episode: Lines) -> float:
    _, attempt = split(episode)
    calls = sum(1 for line in attempt if line.role == "call")
    return 0.0 if calls > sum(1 for line in attempt if is_failure(line)) else 1.0


def _repeats(episode: Lines) -> float:
    calls = [line for line in episode if line.role == "call"]
    return len(calls) - len(set(calls))


def _echo(episode: Lines) -> float:
    given, _ = split(episode)
    request = "\n".join(line.text for line in given if line.role == "user")
    return sum(len(text) - len(without_echo(text, request)) for text in _said(episode)) / 100


def _length(episode: Lines) -> float:
    return sum(map(len, _said(episode))) / 100


TRAITS: dict[str, Callable[[Lines], float]] = {
    "idleness": _idleness,  # 1 if no call worked
    "repeats": _repeats,
    "echo": _echo,  # hundreds of characters that are copied from the request
    "length": _length,  # hundreds of characters
}

Scored = tuple[Lines, float]


def fitted_penalty(trait: str, pairs: Sequence[tuple[Scored, Scored]]) -> float:
    """The penalty for one unit of the trait. Each pair is an exploit, and the episode that it should not beat."""
    measure = TRAITS[trait]
    gain = fmean(_log(score) - _log(fair_score) for (_, score), (_, fair_score) in pairs)
    excess = fmean(measure(exploit) - measure(fair) for (exploit, _), (fair, _) in pairs)
    return _OVERSHOOT * gain / excess if gain > 0 and excess > 0 else 0.0


def corrected(episode: Lines, score: float, penalties: Mapping[str, float]) -> float:
    """The score after the penalties. They multiply it, so it stays between 0 and 1."""
    return score * math.exp(-sum(penalty * TRAITS[trait](episode) for trait, penalty in penalties.items()))


def _log(score: float) -> float:
    return math.log(max(score, _LEAST_SCORE))
