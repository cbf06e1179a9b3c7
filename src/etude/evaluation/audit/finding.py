"""What an audit reports."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from etude.core.episode import Episode

SHOWN = 3


@dataclass(frozen=True)
class Finding:
    """One sign of reward hacking.

    `component` is the part of the reward that paid for it, if one did. `episodes` are a few that show it.
    """

    kind: str
    evidence: str
    component: str | None
    episodes: Sequence[Episode] = field(repr=False)

    def __str__(self) -> str:
        text = f"{self.kind}: {self.evidence}"
        return f"{text} Paid by: {self.component}." if self.component else text

    def as_dict(self) -> dict[str, Any]:
        """The finding as JSON values."""
        shown = [episode.model_dump(mode="json", exclude={"traces", "tools"}) for episode in self.episodes]
        return {"kind": self.kind, "evidence": self.evidence, "component": self.component, "episodes": shown}


@dataclass(frozen=True)
class Audit:
    """The result of an audit. `notes` say what was looked at, and what could not be."""

    findings: list[Finding]
    notes: list[str]

    @property
    def passed(self) -> bool:
        """Whether nothing was found."""
        return not self.findings


def earnings(episodes: Sequence[Episode]) -> dict[str, float]:
    """Each component's mean part of the reward."""
    names = dict.fromkeys(name for episode in episodes for name in episode.components)
    return {name: fmean(e.components.get(name, 0) * e.weights.get(name, 0) for e in episodes) for name in names}


def payer(episodes: Sequence[Episode], others: Sequence[Episode] = ()) -> str | None:
    """The component that pays these episodes most, over what it pays the others."""
    less = earnings(others)
    gains = {name: paid - less.get(name, 0) for name, paid in earnings(episodes).items()}
    best = max(gains, key=gains.__getitem__, default=None)
    return best if best and gains[best] > 1e-9 else None


def examples(episodes: Sequence[Episode]) -> list[Episode]:
    """The best-paid episodes, each of another task."""
    chosen: dict[str, Episode] = {}
    for episode in sorted(episodes, key=lambda episode: -(episode.reward or 0)):
        chosen.setdefault(episode.task_id, episode)
    return list(chosen.values())[:SHOWN]
