"""Finds what a reward is to be designed for: a world, or a tool agent's environment."""

import inspect
from collections.abc import Mapping
from typing import Any

from etude.core.env import Env
from etude.core.errors import EtudeError, describe, unknown
from etude.policies.calling.exits import exits_as_errors
from etude.reward_design.teams.world import World
from etude.rewards.programs.signals import require_sound
from etude.rollout import lookup

WORLDS = {
    "assembly": "etude.reward_design.teams.worlds.assembly:Assembly",
    "foraging": "etude.reward_design.teams.worlds.foraging:Foraging",
    "spread": "etude.reward_design.teams.worlds.spread:Spread",
}

Subject = str | World | type[World] | type[Env]


def find_subject(subject: Subject) -> World | type[World] | type[Env]:
    """Return the world or the environment that `subject` is, or names."""
    found: object = subject
    if isinstance(subject, str):
        found = lookup.find_class(subject, "world", WORLDS | lookup.BUILT_IN, (World, Env))
    if isinstance(found, World) or (isinstance(found, type) and issubclass(found, World | Env)):
        return found
    raise EtudeError(f"{subject} is not a subclass of etude.World or etude.Env.")


def make_world(world: World | type[World], options: Mapping[str, Any]) -> World:
    """Build the world with the user's options, and check that it declares all that a design needs."""
    name = world.__name__ if isinstance(world, type) else type(world).__name__
    known = inspect.signature(world).parameters if isinstance(world, type) else {}
    for option in options.keys() - known.keys():
        raise unknown(f"option of {name}", option, known)
    try:
        with exits_as_errors():
            made = world(**options) if isinstance(world, type) else world
    except EtudeError:
        raise
    except Exception as error:
        raise EtudeError(f"{name} cannot be made. {describe(error)}") from error
    missing = [field for field in ("agents", "actions", "horizon", "signals", "sparse") if not hasattr(made, field)]
    if missing:
        raise EtudeError(f"The world {name} needs the attributes: {', '.join(missing)}.")
    require_sound(made.signals, name)
    return made
