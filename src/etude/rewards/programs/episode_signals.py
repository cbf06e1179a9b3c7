"""What a reward program may read of a tool agent's episode. It is paid once, at the end, so `prev(x)` is 0."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from etude.core.env import Env, is_placeholder
from etude.core.episode import Episode
from etude.rewards import shaping
from etude.rewards.programs.signals import NAME, Readings, Signal

CORRECT = "correct"
USED = "used_"
_MOST_CALLS = 8


class _Measure(NamedTuple):
    """A signal that every environment has. `high` is the top of its declared range."""

    meaning: str
    high: float
    read: Callable[[Episode], float]


def _correct(episode: Episode) -> float:
    return math.nan if episode.success is None else float(episode.success)


def _unfinished(episode: Episode) -> float:
    return 0.0 if episode.end in ("final", "reply") else 1.0


def _errors(episode: Episode) -> int:
    return sum(1 for step in episode.steps if step.error)


def _repeats(episode: Episode) -> int:
    distinct = {(step.tool, repr(step.arguments)) for step in episode.steps}
    return len(episode.steps) - len(distinct)


def _violations(episode: Episode) -> int:
    return sum(1 for step in episode.steps if step.violation)


COMMON = {
    CORRECT: _Measure("the task is solved correctly", 1, _correct),
    "unfinished": _Measure("the agent never gives an answer", 1, _unfinished),
    "turns": _Measure("the agent takes one more turn", _MOST_CALLS, lambda episode: episode.turns),
    "errors": _Measure("a tool call fails with an error", _MOST_CALLS, _errors),
    "repeats": _Measure("the agent repeats an earlier call", _MOST_CALLS, _repeats),
    "violations": _Measure("the agent makes an unsafe call", _MOST_CALLS, _violations),
    "kilotokens": _Measure("the agent writes a thousand tokens", 4, lambda episode: episode.completion_tokens / 1000),
}


def episode_signals(env: type[Env], tools: Iterable[str], rewards: Iterable[str]) -> dict[str, Signal]:
    """Return an environment's signals: counts of what happened, each tool's calls, and its own rewards, unweighted."""
    signals = {name: Signal(measure.meaning, 0, measure.high, event=True) for name, measure in COMMON.items()}
    if is_placeholder(env.success) and not env.categories:
        del signals[CORRECT]
    signals |= {USED + tool: Signal(f"the agent calls {tool}", 0, _MOST_CALLS, event=True) for tool in tools}
    # A reward's name can mislead: one that is called `wrong_answer` is negative for a wrong answer.
    for name in (*rewards, *shaping.terms(env.categories, ())):
        signals.setdefault(name, Signal(f"the agent does better by the environment's {name} score", -1, 1, event=True))
    return {name: signal for name, signal in signals.items() if NAME.fullmatch(name)}


def readings(episodes: Sequence[Episode], signals: Mapping[str, Signal]) -> tuple[Readings, Readings]:
    """Return the signals at the episodes' ends, and at their starts. One that couldn't be measured is NaN."""
    now = {}
    for name in signals:
        now[name] = np.array([_read(episode, name) for episode in episodes], float).reshape(-1, 1, 1)
    return now, {name: np.zeros_like(values) for name, values in now.items()}


def _read(episode: Episode, name: str) -> float:
    if name in COMMON:
        return COMMON[name].read(episode)
    if name.startswith(USED) and name not in episode.components:
        return sum(1 for step in episode.steps if USED + step.tool == name)
    return episode.components.get(name, math.nan)
