"""A user's own agent, as an environment. It runs its own loop and tools, and reaches the policy as an endpoint."""

import inspect
import numbers
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, cast

from etude.core.env import Env, reward
from etude.core.episode import Episode
from etude.core.errors import EtudeError, needing
from etude.core.policy import Opening, Policy
from etude.core.redaction import scrub_content
from etude.core.tools import as_text
from etude.policies.calling.deadline import Caller
from etude.policies.scripted import Move
from etude.rollout.driver import Driver
from etude.rollout.turns import Chats
from etude.rollout.verdicts import unboxed

if TYPE_CHECKING:
    from etude.rollout.setup import Setup

AgentFunction = Callable[..., Awaitable[Any]]
"""Takes a task, and may take an `openai.AsyncOpenAI`, or a URL if that parameter is named `base_url`."""

RETURNED = "reward"
"""The component that holds the number which the function returned."""
CUT_SHORT = "The agent failed at the limit "
"""Starts the error of an episode whose function raised after a limit of the run had cut it short."""


def is_cut_short(episode: Episode) -> bool:
    """Whether the function raised after a limit had cut it short. That is a failure, and no fault of its code."""
    return (episode.error or "").startswith(CUT_SHORT)


class OwnAgentDriver(Driver):
    """Runs the user's function against an endpoint on loopback, behind which the policy answers."""

    env: type["OwnAgent"]
    shots_refusal = "The setting `shots` cannot reach an agent of your own. Put the examples in its prompts."

    @property
    def agent_function(self) -> Callable[..., Any]:
        return self.env.function

    def playing(self, policy: Policy, deterministic: bool) -> AbstractAsyncContextManager[None]:
        with needing("serve", "Your own agent"):
            from etude.rollout.own_agent.hosting import hosting
        return hosting(policy)

    async def play(self, setup: "Setup", policy: Policy, opening: Opening, caller: Caller, episode: Episode) -> Chats:
        from etude.rollout.own_agent.hosting import run_agent  # it needs an extra

        return await run_agent(cast(OwnAgent, opening.env), policy, opening, setup.settings, episode)

    def scoring_methods(self, setup: "Setup", env: Env, declared: list[str], faults: dict[str, str]) -> list[str]:
        """Only what the function returned counts."""
        names = [name for name in declared if name in cast(OwnAgent, env).returned]
        if not (names or setup.settings.judge or setup.program):
            faults[RETURNED] = "the agent returned none. Return True, False or a number, or give --judge"
        return names

    def finish_group(self, group: Sequence[Episode]) -> None:
        """An episode that was cut short earns 0, or the lowest number that its group returned if that is less."""
        lowest = min(episode.components.get(RETURNED, 0.0) for episode in group)
        for episode in group:
            if lowest < 0 and episode.reward is not None and is_cut_short(episode):
                episode.components[RETURNED] = lowest
                episode.reward += episode.weights[RETURNED] * lowest

    def script(self, moves: Sequence[Move], opened: Episode, max_turns: int) -> list[Move]:
        """The function may ask again, as for a second draft, so the last move is repeated for as long as it does."""
        script = list(moves)
        while 0 < len(script) < max_turns:
            script.append(script[-1])
        return script


class OwnAgent(Env):
    """The environment around a user's function. `as_env` makes a subclass for each function."""

    etude_base_class = True
    etude_driver = OwnAgentDriver

    function: ClassVar[AgentFunction]
    takes: ClassVar[Literal["client", "base_url", "nothing"]]
    """What the function takes beside its task."""
    defaults: ClassVar[Mapping[str, Any]] = {"max_tokens": 256}

    returned: Mapping[str, Any] = {}

    def prompt(self) -> str:
        raise EtudeError(f"{type(self).__name__} is an agent of its own, and writes its own prompts.")

    def hand_in(self, value: Any) -> None:
        """Keep what the function returned: a truth value is success, a number is a reward, and text is its answer."""
        value = unboxed(value)
        named: object
        if isinstance(value, bool):
            named = {"success": value}
        elif isinstance(value, numbers.Real):
            named = {RETURNED: value}
        elif isinstance(value, str | None):
            named = {"answer": value}
        else:
            named = value
        if not (isinstance(named, Mapping) and named.keys() <= {"success", RETURNED, "answer"}):
            raise EtudeError(
                f"{type(self).__name__} returned {value!r:.80}. Return True or False, a number, text, None, "
                "or a mapping with some of `success`, `reward` and `answer`."
            )
        # A `success` of None is kept, so that scoring names it as no verdict.
        self.returned = {name: item for name, item in named.items() if item is not None or name == "success"}

    @property
    def answer(self) -> str | None:
        """The answer that the function returned, if it returned one."""
        return scrub_content(as_text(self.returned["answer"])) if "answer" in self.returned else None

    def success(self, episode: Episode) -> Any:
        return self.returned["success"]

    @reward
    def reward(self, episode: Episode) -> Any:
        return self.returned[RETURNED]


@cache
def as_env(function: AgentFunction) -> type[OwnAgent]:
    """The environment class of an agent's function."""
    name = getattr(function, "__name__", "agent")
    if _can_take(function, 2):
        takes = "base_url" if "base_url" in list(inspect.signature(function).parameters)[1:2] else "client"
    elif _can_take(function, 1):
        takes = "nothing"
    else:
        raise EtudeError(f"The agent {name} must take a task, and beside it may take only a `client` or a `base_url`.")
    if not inspect.iscoroutinefunction(function):
        raise EtudeError(f"The agent {name} must be an `async def`.")
    members = {"function": staticmethod(function), "takes": takes, "__module__": function.__module__}
    return type(name, (OwnAgent,), members)


def _can_take(function: AgentFunction, arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * arguments)
    except (TypeError, ValueError):
        return False
    return True
