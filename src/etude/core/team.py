"""An environment for several model agents. Each sees only its own chat, and what the others send it."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

from etude.core.env import Env
from etude.core.tools import tool


class Team(Env):
    """Subclass this as you would `Env`, and name the `agents`. They take turns in that order, and share one model.

    In `system`, `prompt`, `tools_of_agent`, `reference` and the tools, `self.agent` is the one whose turn it is.
    `max_turns` counts the turns of all. The rewards are the team's. One more hook is optional:

    - `credit(self, episode) -> Mapping[str, float]`: by agent, a reward that counts for its own turns alone.
    """

    agents: ClassVar[Sequence[str]] = ()
    agent: str

    deliver: bool = True
    """With false, messages are sent and never arrive. That shows what talking is worth."""

    def tools_of_agent(self) -> Sequence[str] | None:
        """The names of the tools that `self.agent` may call. None means all."""
        return None

    def news(self) -> str:
        """What `self.agent` is told before each of its turns: by default, the messages since its last."""
        return "\n".join(self._inboxes.pop(self.agent, ()))

    @tool
    def message(self, text: str) -> str:
        """Send a message to your team."""
        for other in self.agents:
            if self.deliver and other != self.agent:  # on one line, so that it cannot pose as another's message
                self._inboxes.setdefault(other, []).append(f"{self.agent}: {' '.join(text.split())}")
        return "sent"

    @cached_property
    def _inboxes(self) -> dict[str, list[str]]:
        return {}
