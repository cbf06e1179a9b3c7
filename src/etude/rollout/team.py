"""An environment for several model agents. Each sees only its own chat, and what the others send it."""

from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from etude.core.env import Env, optional
from etude.core.episode import Episode, Message
from etude.core.errors import EtudeError, unknown
from etude.core.policy import Policy
from etude.core.seeds import derive_seed
from etude.core.tools import as_text, tool
from etude.policies.scripted import Move
from etude.rollout.driver import Driver
from etude.rollout.turns import Chats, TurnLoop


class TeamTurnLoop(TurnLoop):
    """Gives each agent its own chat and tools, and tells it the news before each of its turns."""

    env: "Team"

    def open_chats(self, policy: Policy) -> Chats:
        chats: Chats = {}
        for position, agent in enumerate(self.env.agents):
            self.env.agent = agent
            self.episode.agents[agent] = self._tool_names()
            _, tools = self.episode.view(agent)
            seed = derive_seed(self.opening.seed, agent)
            opening = replace(self.opening, tools=tools, seed=seed, position=position, team_size=len(self.env.agents))
            chats[agent] = policy.chat(opening)
        return chats

    async def messages_before_turn(self, is_first: bool) -> list[Message]:
        assert self.agent is not None
        self.env.agent = self.agent
        messages = await super().messages_before_turn(is_first)
        news = await self.caller.call(self.env.news, self.settings.tool_timeout)
        if news and messages:
            messages[-1]["content"] += f"\n{as_text(news)}"
        elif news:
            messages.append({"role": "user", "content": as_text(news)})
        return messages

    def _tool_names(self) -> list[str]:
        names = self.env.tools_of_agent()
        if names is None:
            return list(self.setup.tools)
        for name in names:
            if name not in self.setup.tools:
                raise unknown(f"tool of {self.env.agent}", name, self.setup.tools)
        return list(names)


class TeamDriver(Driver):
    """Plays a `Team`, whose agents take turns."""

    env: type["Team"]
    turn_loop = TeamTurnLoop
    shots_refusal = "The setting `shots` is for a single agent. Put a team's examples in its `guide`."
    later_prompts = ("system", "prompt", "news")  # only the first agent's prompt is in the opening

    def check_class(self) -> None:
        agents = self.env.agents
        are_names = isinstance(agents, tuple | list) and all(isinstance(name, str) and name for name in agents)
        if not (are_names and 0 < len(agents) == len(set(agents))):
            raise EtudeError(f"{self.env.__name__} needs `agents`: a tuple of different names.")

    def script(self, moves: Sequence[Move], opened: Episode, max_turns: int) -> list[Move]:
        """Agents pass with an empty message, until one who has a call's tool has the turn."""
        tools_by_position = list(opened.agents.values())
        script: list[Move] = []
        for move in moves:
            if isinstance(move, tuple):
                name, _ = move
                owners = [position for position, tools in enumerate(tools_by_position) if name in tools]
                while owners and len(script) % len(tools_by_position) not in owners:
                    script.append(("message", {"text": ""}))
            script.append(move)
        return script


class Team(Env):
    """An environment for several agents. Subclass it as you would `Env`, and name the `agents`.

    They take turns in that order, and share one model. In `system`, `prompt`, `tools_of_agent`, `reference` and the
    tools, `self.agent` is the one whose turn it is. `max_turns` counts the turns of all. The rewards are the team's.
    """

    agents: ClassVar[Sequence[str]] = ()
    """The agents' names, in the order of their turns."""

    agent: str

    deliver: bool = True
    """With false, messages are sent and never arrive. That shows what talking is worth."""

    etude_base_class = True
    etude_driver = TeamDriver

    def tools_of_agent(self) -> Sequence[str] | None:
        """The names of the tools that `self.agent` may call. None means all."""
        return None

    def news(self) -> str:
        """What `self.agent` is told before each of its turns: by default, the messages since its last."""
        return "\n".join(self._inboxes.pop(self.agent, ()))

    @optional
    def credit(self, episode: Episode) -> Mapping[str, float] | Awaitable[Mapping[str, float]]:
        """By agent, a reward that counts for that agent's own turns alone."""
        return {}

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
