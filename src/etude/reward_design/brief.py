"""What the writer and the reviewer are told. It comes from the goal, the rules and the signals, and nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from etude.rewards.programs.signals import Signal


@dataclass(frozen=True)
class Brief:
    world: str
    goal: str
    signals: Mapping[str, Signal]
    rules: Sequence[str] = ()
    """Expressions that are true when a safety rule is broken."""

    def __str__(self) -> str:
        listed = (f"- {name}: {s.meaning}" + ", a vector" * (s.size > 1) for name, s in self.signals.items())
        forbidden = (f"Forbidden: {rule}" for rule in self.rules)
        return "\n".join([self.world, "Signals:", *listed, *forbidden, f"Goal: {self.goal}"])
