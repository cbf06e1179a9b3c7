"""The interface of an arena, where rewards are checked and tried: a world, or a tool agent's environment."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from etude.core.errors import EtudeError
from etude.core.settings.program import Program
from etude.reward_design.arenas.signal_samples import SignalSamples
from etude.reward_design.brief import Brief
from etude.reward_design.trail import CheckResult, Trial
from etude.rewards.programs.expression import parse
from etude.rewards.programs.reward import Reward


class Arena(ABC):
    """Checks and tries rewards for one brief. `sparse` is the program that a search starts from."""

    is_noisy = True
    """Whether a trial depends on its seed."""
    sparse_name = "sparse reward"

    def __init__(self, brief: Brief, agents: int, sparse: str) -> None:
        self.brief = brief
        self.samples = SignalSamples(brief.signals, agents)
        self.sparse = Program.of({"name": "sparse", "expression": sparse, "reason": "Pay for success alone."})
        for rule in brief.rules:
            if not parse(rule, brief.signals).names:
                raise EtudeError(f"The rule {rule!r} names no signal. Write what is true when it is broken.")

    def completed(self, program: Program) -> Program:
        """Return the program with a term for each clause of the goal that it leaves out, where the arena knows one."""
        return program

    @abstractmethod
    def criticise(self, reward: Reward) -> list[CheckResult]:
        """Return the results of the mechanical checks. They train nothing on the reward."""

    @abstractmethod
    def trials(self, rewards: Sequence[Reward], seed: int, halve: bool) -> list[Trial | CheckResult]:
        """Return each reward's trial, or a failed check if it broke. With `halve`, the worse half may stop early."""
