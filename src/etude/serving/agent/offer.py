"""Whether `etude serve` offers a run's whole agent. Its clients then reach the run's data and tools.

Unless the user asks for it, the agent is offered only to this machine, and only if its tools change nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from etude.core.errors import EtudeError
from etude.evaluation.votes.voting import is_safe_to_repeat
from etude.rollout.lookup import find_env
from etude.serving.agent.asking import Asking, run_setup
from etude.serving.agent.served import AGENT
from etude.storage.run import Run


@dataclass(frozen=True)
class AgentOffer:
    """What the command was given. `is_asked_for` is its flag `--agent`."""

    run: Run
    model_name: str
    is_asked_for: bool
    is_local: bool
    queue: int
    env: str | None = None
    data: str | None = None
    fields: Mapping[str, str] = field(default_factory=dict)

    def asking(self, settings: Mapping[str, Any]) -> Asking:
        """The agent, ready for questions. An `EtudeError` says why it is not offered."""
        if self.model_name == AGENT:
            raise EtudeError(f"The plain model has the name {AGENT}. Give it another with --name.")
        if not (self.is_asked_for or self.is_local):
            raise EtudeError("It would let other machines read the run's data. Give --agent to allow that.")
        may_write = EtudeError("Its environment doesn't declare `safe_to_repeat`. Give --agent to let clients run it.")
        env = self.env or (self.run.env if self.run.has_env else None)
        if not self.is_asked_for and env and not find_env(env).safe_to_repeat:  # setting it up may start a program
            raise may_write
        setup = run_setup(self.run, self.env, self.data, settings)
        if not (self.is_asked_for or is_safe_to_repeat(setup)):
            raise may_write
        asking = Asking.of(self.run, setup, self.run.adapter_sha256)
        if asking.setup.settings.votes > self.queue:
            raise EtudeError(f"A question takes {asking.setup.settings.votes} places in the queue. Raise --queue.")
        asking.require_answerable(self.fields)
        return asking
