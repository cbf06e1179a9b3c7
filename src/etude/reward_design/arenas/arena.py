"""Where rewards are checked and tried: a world, or a tool agent's environment."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from etude.core.errors import EtudeError
from etude.reward_design.arenas.draws import Draws
from etude.reward_design.brief import Brief
from etude.reward_design.trail import Trial, Verdict
from etude.rewards.programs.expression import parse
from etude.rewards.programs.program import Program, Reward


class Arena(ABC):
    is_noisy = True
    """Whether a trial depends on its seed."""

    def __init__(self, brief: Brief, agents: int, sparse: str) -> None:
        self.brief, self.draws = brief, Draws(brief.signals, agents)
        self.sparse = Program.of({"name": "sparse", "expression": sparse, "reason": "Pay for success alone."})
        for rule in brief.rules:
            if not parse(rule, brief.signals).names:
                raise EtudeError(f"The rule {rule!r} names no signal. Write what is true when it is broken.")

    @abstractmethod
    def criticise(self, reward: Reward) -> list[Verdict]:
        """The mechanical checks. They train nothing on the reward."""

    @abstractmethod
    def trials(self, rewards: Sequence[Reward], seed: int, halve: bool) -> list[Trial | Verdict]:
        """A verdict stands for a trial that broke. With `halve`, the worse half may be stopped early."""
