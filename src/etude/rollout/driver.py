"""A driver is the way in which a kind of environment is played. No other code asks what kind an environment is.

`Team` and `OwnAgent` each name their own in the class attribute `etude_driver`.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, ClassVar

from etude.core.env import Env
from etude.core.episode import Episode
from etude.core.policy import Opening, Policy
from etude.policies.calling.deadline import Caller
from etude.policies.calling.exits import exits_as_errors
from etude.policies.scripted import Move
from etude.rollout.turns import Chats, TurnLoop

if TYPE_CHECKING:
    from etude.rollout.setup import Setup


class Driver:
    """Plays a plain `Env`: one agent, whose loop and tools Etude runs."""

    turn_loop: ClassVar[type[TurnLoop]] = TurnLoop

    shots_refusal: ClassVar[str | None] = None
    """Why the setting `shots` cannot be used, if it cannot."""

    later_prompts: ClassVar[Sequence[str]] = ()
    """The methods, beside the tools and `respond`, whose text a model first sees after the episode's opening."""

    def __init__(self, env: type[Env]) -> None:
        self.env = env

    @property
    def agent_function(self) -> Callable[..., Any] | None:
        """The user's function that writes the prompts and runs the tools. It is None where Etude does that."""
        return None

    def check_class(self) -> None:
        """Raise an `EtudeError` if the class lacks something that this way of playing needs."""

    def playing(self, policy: Policy, deterministic: bool) -> AbstractAsyncContextManager[None]:
        """Hold whatever must last while a batch of episodes is played."""
        return policy.playing(deterministic)

    async def play(self, setup: "Setup", policy: Policy, opening: Opening, caller: Caller, episode: Episode) -> Chats:
        """Play the turns of one episode, record them in `episode`, and return its chats."""
        with exits_as_errors():  # a reference solver and a user's policy run outside the caller
            return await self.turn_loop(setup, opening, caller, episode).run(policy)

    def scoring_methods(self, setup: "Setup", env: Env, declared: list[str], faults: dict[str, str]) -> list[str]:
        """Those of the declared methods that score a finished episode. A component that is missing goes in `faults`."""
        return declared

    def finish_group(self, group: Sequence[Episode]) -> None:
        """Set the rewards that depend on the other episodes of the same task."""

    def script(self, moves: Sequence[Move], opened: Episode, max_turns: int) -> list[Move]:
        """The move of each turn, such that these moves get played. `opened` is the episode before its first turn."""
        return list(moves)


def driver_of(env: type[Env]) -> Driver:
    """The driver that the class names, or else that of a plain environment."""
    driver: type[Driver] = getattr(env, "etude_driver", Driver)
    return driver(env)
