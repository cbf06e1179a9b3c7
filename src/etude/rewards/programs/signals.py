"""What a reward program may read: named numbers, each with its meaning in words and its range."""

import keyword
import math
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import NDArray

from etude.core.errors import EtudeError

Array = NDArray[np.float64]

Readings = Mapping[str, Array]
"""By signal, an array whose last two axes are agents and a vector's entries. Either has length 1 where it's unused."""

NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")


@dataclass(frozen=True)
class Signal:
    """One thing that a world measures at each step, which a reward program may read.

    - `meaning` says what it is, in words. The writer of a reward knows the signal only by its name and this.
    - `low` and `high` are its range, from which the critic draws values to test a reward.
    - With `per_agent`, each agent has a value of its own.
    - An `event` tells what happened in the last step, and is 0 when nothing did. Other signals describe the state.
    - A `size` above 1 makes it a vector, which an expression reads through `norm`.
    """

    meaning: str
    low: float = 0.0
    high: float = 1.0
    _: KW_ONLY
    per_agent: bool = False
    event: bool = False
    size: int = 1


def require_sound(signals: Mapping[str, Signal], owner: str) -> None:
    """Raise an `EtudeError` that names `owner`, unless these are signals that an expression can read."""
    if not (isinstance(signals, Mapping) and any(isinstance(s, Signal) and s.size == 1 for s in signals.values())):
        raise EtudeError(f"{owner} needs `signals`: a mapping from names to etude.Signal, not all of them vectors.")
    for name, signal in signals.items():
        if not NAME.fullmatch(name) or keyword.iskeyword(name):
            raise EtudeError(f"{owner}: the signal name {name!r} must be letters, digits and _, and no keyword.")
        if not (isinstance(signal, Signal) and -math.inf < signal.low <= signal.high < math.inf and signal.size >= 1):
            raise EtudeError(f"{owner}: the signal {name!r} must be an etude.Signal with a finite range.")


def at_rest(readings: Readings, signals: Mapping[str, Signal]) -> Readings:
    """Return the same states with every event set to 0."""
    return {name: np.zeros_like(value) if signals[name].event else value for name, value in readings.items()}
