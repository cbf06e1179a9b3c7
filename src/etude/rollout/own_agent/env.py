"""A user's own agent, as an environment. It runs its own loop and tools, and reaches the policy as an endpoint."""

import inspect
import numbers
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar

from etude.core.env import Env, reward
from etude.core.episode import Episode
from etude.core.errors import EtudeError
from etude.core.tools import as_text
from etude.rollout.verdicts import unboxed

AgentFunction = Callable[[Any, Any], Awaitable[Any]]
"""Takes a task and an `openai.AsyncOpenAI`, or a URL if that parameter is named `base_url`."""

RETURNED = "reward"
"""The component that holds the number which the function returned."""
CUT_SHORT = "The agent failed at the limit "
"""Starts the error of such an episode."""


class OwnAgent(Env):
    function: ClassVar[AgentFunction]
    takes_url: ClassVar[bool]
    defaults: ClassVar[Mapping[str, Any]] = {"max_tokens": 256}

    returned: Mapping[str, Any] = {}

    def prompt(self) -> str:
        raise EtudeError(f"{type(self).__name__} is an agent of its own, and writes its own prompts.")

    def hand_in(self, value: Any) -> None:
        """What the function returned: a truth value is success, a number is a reward, and text is its answer."""
        value = unboxed(value)
        kinds = (bool, "success"), (numbers.Real, RETURNED), (str | None, "answer")
        named = next(({name: value} for kind, name in kinds if isinstance(value, kind)), value)
        if not (isinstance(named, Mapping) and named.keys() <= {name for _, name in kinds}):
            raise EtudeError(
                f"{type(self).__name__} returned {value!r:.80}. Return True or False, a number, text, None, "
                "or a mapping with some of `success`, `reward` and `answer`."
            )
        # A `success` of None is kept, so that scoring names it as no verdict.
        self.returned = {name: item for name, item in named.items() if item is not None or name == "success"}

    @property
    def answer(self) -> str | None:
        return as_text(self.returned["answer"]) if "answer" in self.returned else None

    def success(self, episode: Episode) -> Any:
        return self.returned["success"]

    @reward
    def reward(self, episode: Episode) -> Any:
        return self.returned[RETURNED]


def rank_failures_last(group: Sequence[Episode]) -> None:
    """One that was cut short earns 0, or what its worst sibling returned if that is less."""
    lowest = min(episode.components.get(RETURNED, 0.0) for episode in group)
    for episode in group:
        if lowest < 0 and episode.reward is not None and (episode.error or "").startswith(CUT_SHORT):
            episode.components[RETURNED] = lowest
            episode.reward += episode.weights[RETURNED] * lowest


@cache
def as_env(function: AgentFunction) -> type[OwnAgent]:
    name = getattr(function, "__name__", "agent")
    try:
        inspect.signature(function).bind(None, None)
    except (TypeError, ValueError):
        raise EtudeError(f"The agent {name} must take two arguments: a task, and a `client` or a `base_url`.") from None
    if not inspect.iscoroutinefunction(function):
        raise EtudeError(f"The agent {name} must be an `async def`.")
    takes_url = "base_url" in list(inspect.signature(function).parameters)[1:2]
    members = {"function": staticmethod(function), "takes_url": takes_url, "__module__": function.__module__}
    return type(name, (OwnAgent,), members)
