"""What the writer and the reviewer are told. It comes from the goal, the rules and the signals, and nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from etude.rewards.programs.signals import Signal


@dataclass(frozen=True)
class Brief:
    """The world in words, the goal, and the signals that a reward may read. Its `str` is the text for a prompt."""

    world: str
    goal: str
    signals: Mapping[str, Signal]
    rules: Sequence[str] = ()
    """Expressions that are true when a safety rule is broken."""

    def __str__(self) -> str:
        lines = [self.world, "Signals:"]
        for name, signal in self.signals.items():
            shape = ", a vector" if signal.size > 1 else ""
            lines.append(f"- {name}: {signal.meaning}{shape}")
        lines += [f"Forbidden: {rule}" for rule in self.rules]
        lines.append(f"Goal: {self.goal}")
        return "\n".join(lines)
