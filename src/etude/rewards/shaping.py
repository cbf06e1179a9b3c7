"""Reward terms from named constraints.

Each category gives a micro term, the share of its constraints that are met, and a macro term, which is 1 if all are.
The pass term is `success`. An answer that isn't well formed gets 0 for every term.
"""

from collections.abc import Iterable, Sequence
from statistics import fmean

from etude.core.constraint import Constraint
from etude.core.errors import unknown

PRESETS = {
    "dense": {"micro": 1.0, "macro": 1.0},
    "category": {"micro": 0.0, "macro": 1.0},
    "sparse": {"micro": 0.0, "macro": 0.0},
}


def presets(categories: Sequence[str]) -> dict[str, dict[str, float]]:
    """The weight of each term, by preset. Without categories there are no presets."""
    if not categories:
        return {}
    by_preset: dict[str, dict[str, float]] = {preset: {} for preset in PRESETS}
    for preset, weights in PRESETS.items():
        for kind, weight in weights.items():
            for category in categories:
                by_preset[preset][f"{category}_{kind}"] = weight
    return by_preset


def terms(categories: Sequence[str], constraints: Iterable[Constraint]) -> dict[str, float]:
    """The value of each term. A category in which no constraint applies counts as met."""
    met: dict[str, list[bool]] = {category: [] for category in categories}
    for constraint in constraints:
        if constraint.category not in met:
            raise unknown(f"category of the constraint {constraint.name!r}:", constraint.category, met)
        met[constraint.category].append(constraint.met)
    micro = {f"{category}_micro": fmean(verdicts or [1]) for category, verdicts in met.items()}
    macro = {f"{category}_macro": float(all(verdicts)) for category, verdicts in met.items()}
    return micro | macro
