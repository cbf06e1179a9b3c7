"""Names a learning rate that is far too low or too high.

Neither sign is enough alone: a run may stall or collapse at a sound rate, and a small model may bear a large one. So
the rate must be far from the usual ones, and the run's own figures must show what such a rate does.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, variance
from typing import Any

Rows = Sequence[Mapping[str, Any]]

_FAR_TOO_LOW = 3e-6  # a hundredth of the default
_FAR_TOO_HIGH = 5e-3
_FEWEST_STEPS = 5
_LAST_STEPS = 3
_ADVICE = "A LoRA adapter mostly learns at 1e-4 to 1e-3. Start a new run with such a rate."


def misjudged_rate(rows: Rows) -> str | None:
    """What is wrong with the rate of the warm start or of RL, if the rows of metrics show that something is."""
    for phase, setting in ("warm_start", "warm_start_learning_rate"), ("rl", "learning_rate"):
        own = [row for row in rows if row["phase"] == phase]
        updates = [row for row in own if row.get("grad_norm")]
        if len(own) < _FEWEST_STEPS or not updates:
            continue
        rates = [row.get("learning_rate", 0) for row in updates]
        rate = max(rates)
        has_peaked = rate in rates[:-1]  # a long warm start rises to its rate over many steps
        is_imitation = all(row["entropy"] is None for row in own)
        if 0 < rate <= _FAR_TOO_LOW and has_peaked and len(updates) >= _FEWEST_STEPS:
            figure = "loss" if is_imitation else "reward"
            if not _has_improved(own, figure):
                sign = f"{len(updates)} updates have not improved the {figure}"
                return f"The {setting} of {rate:.2g} is far too low: {sign}. {_ADVICE}"
        if rate >= _FAR_TOO_HIGH and (harm := _harm_to_loss(own) if is_imitation else _harm_to_policy(own)):
            return f"The {setting} of {rate:.2g} is far too high: {harm}. {_ADVICE}"
    return None


def _values(rows: Rows, figure: str) -> list[float]:
    return [row[figure] for row in rows if row[figure] is not None]


def _has_improved(rows: Rows, figure: str) -> bool:
    """Whether the later half of the steps is better than the earlier by over 3 standard errors."""
    values = _values(rows, figure)
    half = len(values) // 2
    if half < 2:
        return False
    early = values[:half]
    late = values[-half:]
    gain = fmean(early) - fmean(late) if figure == "loss" else fmean(late) - fmean(early)
    return gain > 3 * math.sqrt((variance(early) + variance(late)) / half)


def _harm_to_loss(rows: Rows) -> str | None:
    losses = _values(rows, "loss")
    if not losses or losses[0] <= 0:  # such a loss is no cross-entropy, and its ratios mean nothing
        return None
    last = fmean(losses[-_LAST_STEPS:])
    return f"the loss has risen from {losses[0]:.2g} to {last:.2g}" if last > 1.25 * losses[0] else None


def _harm_to_policy(rows: Rows) -> str | None:
    """The first step's episodes were played before any update."""
    entropies = _values(rows, "entropy")
    first = entropies[0]
    last = fmean(entropies[-_LAST_STEPS:])
    successes = _values(rows[-_LAST_STEPS:], "success")
    if (successes and fmean(successes) > 0.9) or _has_improved(rows, "reward"):
        return None
    ties = _values(rows[-_LAST_STEPS:], "tied")
    if last < first / 2 and ties and fmean(ties) > 0.8:
        return f"the policy has collapsed. Its groups tie, and its entropy has fallen from {first:.2g} to {last:.2g}"
    if last > max(3 * first, 1):
        return f"the policy's text is turning to noise, and its entropy has risen from {first:.2g} to {last:.2g}"
    return None
