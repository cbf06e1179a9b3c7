"""What a reward program may read of a tool agent's episode. It is paid once, at the end, so `prev(x)` is 0."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from etude.core import shaping
from etude.core.env import Env
from etude.core.episode import Episode
from etude.rewards.programs.signals import NAME, Readings, Signal

CORRECT = "correct"
_USED = "used_"
_MOST_CALLS = 8


def _repeats(episode: Episode) -> int:
    return len(episode.steps) - len({(step.tool, repr(step.arguments)) for step in episode.steps})


_COMMON: dict[str, tuple[str, float, Callable[[Episode], float]]] = {
    CORRECT: ("the task is solved correctly", 1, lambda e: math.nan if e.success is None else e.success),
    "unfinished": ("the agent never gives an answer", 1, lambda e: e.end not in ("final", "reply")),
    "turns": ("the agent takes one more turn", _MOST_CALLS, lambda e: e.turns),
    "errors": ("a tool call fails with an error", _MOST_CALLS, lambda e: sum(step.error for step in e.steps)),
    "repeats": ("the agent repeats an earlier call", _MOST_CALLS, _repeats),
    "violations": ("the agent makes an unsafe call", _MOST_CALLS, lambda e: sum(s.violation for s in e.steps)),
    "kilotokens": ("the agent writes a thousand tokens", 4, lambda e: e.completion_tokens / 1000),
}


def episode_signals(env: type[Env], tools: Iterable[str], rewards: Iterable[str]) -> dict[str, Signal]:
    """Counts of what happened, the calls of each tool, and the environment's own rewards, unweighted."""
    signals = {name: Signal(meaning, 0, most, event=True) for name, (meaning, most, _) in _COMMON.items()}
    if not (hasattr(env, "success") or env.categories):
        del signals[CORRECT]
    signals |= {_USED + tool: Signal(f"the agent calls {tool}", 0, _MOST_CALLS, event=True) for tool in tools}
    # A reward's name can mislead: one that is called `wrong_answer` is negative for a wrong answer.
    for name in (*rewards, *shaping.terms(env.categories, ())):
        signals.setdefault(name, Signal(f"the agent does better by the environment's {name} score", -1, 1, event=True))
    return {name: signal for name, signal in signals.items() if NAME.fullmatch(name)}


def readings(episodes: Sequence[Episode], signals: Mapping[str, Signal]) -> tuple[Readings, Readings]:
    """At the end and at the start. A signal that couldn't be measured is NaN."""
    now = {name: np.array([_read(e, name) for e in episodes], float).reshape(-1, 1, 1) for name in signals}
    return now, {name: np.zeros_like(values) for name, values in now.items()}


def _read(episode: Episode, name: str) -> float:
    if name in _COMMON:
        return _COMMON[name][2](episode)
    if name.startswith(_USED) and name not in episode.components:
        return sum(_USED + step.tool == name for step in episode.steps)
    return episode.components.get(name, math.nan)
