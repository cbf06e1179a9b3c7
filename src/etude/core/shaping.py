"""Reward terms from named constraints.

Each category gives a micro term, the share of its constraints that are met, and a macro term, which is 1 if all are.
The pass term is `success`. An answer that isn't well formed gets 0 for every term.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from etude.core.errors import unknown

PRESETS = {
    "dense": {"micro": 1.0, "macro": 1.0},
    "category": {"micro": 0.0, "macro": 1.0},
    "sparse": {"micro": 0.0, "macro": 0.0},
}


@dataclass(frozen=True)
class Constraint:
    """The verdict on one rule. `category` is one of the environment's `categories`, and `reason` says why it failed."""

    name: str
    category: str
    met: bool
    reason: str = ""


def presets(categories: Sequence[str]) -> dict[str, dict[str, float]]:
    """By preset, the weight of each term."""
    return {
        preset: {f"{category}_{kind}": weight for kind, weight in weights.items() for category in categories}
        for preset, weights in PRESETS.items()
        if categories
    }


def terms(categories: Sequence[str], constraints: Iterable[Constraint]) -> dict[str, float]:
    """A category in which nothing applies is met."""
    met: dict[str, list[bool]] = {category: [] for category in categories}
    for constraint in constraints:
        if constraint.category not in met:
            raise unknown(f"category of the constraint {constraint.name!r}:", constraint.category, met)
        met[constraint.category].append(constraint.met)
    micro = {f"{category}_micro": fmean(own or [1]) for category, own in met.items()}
    return micro | {f"{category}_macro": float(all(own)) for category, own in met.items()}
