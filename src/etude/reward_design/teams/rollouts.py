"""Whole episodes of a world, as arrays. They hold signals and no reward, so any program can score them again.

The axes are T for steps, U for the states around them (one more), B for episodes, A for agents and C for components.
"""

import contextlib
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from etude.core.errors import EtudeError, describe
from etude.policies.calling.exits import Exited, exits_as_errors
from etude.reward_design.teams.world import Values, World
from etude.rewards.programs.reward import Reward
from etude.rewards.programs.signals import Array, Readings

Actor = Callable[[Values], Values]
"""From what the agents see to their actions."""

_OUTCOMES = ("views_UB", "steps_B", "success_B", "score_B")


@dataclass(frozen=True)
class Rollouts:
    """A batch of finished episodes. Indexing it chooses among them."""

    signals: Mapping[str, Array]
    """Each is (U, B, A or 1, size)."""
    views_UB: Array
    """A hash of the score and of all that the agents see, by which a state that comes again is found."""
    steps_B: Values
    success_B: Values
    score_B: Array
    agents: int

    def __len__(self) -> int:
        return len(self.steps_B)

    def __getitem__(self, chosen: Values | slice) -> "Rollouts":
        signals = {name: values[:, chosen] for name, values in self.signals.items()}
        return Rollouts(
            signals,
            self.views_UB[:, chosen],
            self.steps_B[chosen],
            self.success_B[chosen],
            self.score_B[chosen],
            self.agents,
        )

    @staticmethod
    def join(parts: Sequence["Rollouts"]) -> "Rollouts":
        """Return the episodes of all the parts, in order."""
        return Rollouts(
            {name: np.concatenate([part.signals[name] for part in parts], 1) for name in parts[0].signals},
            np.concatenate([part.views_UB for part in parts], 1),
            np.concatenate([part.steps_B for part in parts]),
            np.concatenate([part.success_B for part in parts]),
            np.concatenate([part.score_B for part in parts]),
            parts[0].agents,
        )

    def arrays(self, prefix: str) -> dict[str, Values]:
        """Return named arrays to be stored. Each name starts with `prefix`."""
        named = {f"signals/{name}": values for name, values in self.signals.items()}
        named |= {name: np.asarray(getattr(self, name)) for name in (*_OUTCOMES, "agents")}
        return {prefix + name: values for name, values in named.items()}

    @staticmethod
    def of(arrays: Mapping[str, Values], prefix: str) -> "Rollouts":
        """Read back what `arrays` returned."""
        under = f"{prefix}signals/"
        signals = {name.removeprefix(under): values for name, values in arrays.items() if name.startswith(under)}
        outcomes = {name: arrays[prefix + name] for name in _OUTCOMES}
        return Rollouts(signals, **outcomes, agents=int(arrays[f"{prefix}agents"]))

    @cached_property
    def alive_TB(self) -> Values:
        """Whether each episode took each step."""
        return np.arange(len(self.views_UB) - 1)[:, None] < self.steps_B

    @property
    def now(self) -> Readings:
        """The signals after each step."""
        return {name: values[1:] for name, values in self.signals.items()}

    @property
    def before(self) -> Readings:
        """The signals before each step."""
        return {name: values[:-1] for name, values in self.signals.items()}

    def pay(self, reward: Reward) -> Array:
        """Return what each component pays each agent, as (C, T, B, A). It is 0 after an episode's end."""
        return np.where(self.alive_TB[..., None], reward.pay(self.now, self.before, self.agents), 0.0)

    def earnings(self, reward: Reward) -> Array:
        """Return the agents' mean return from each component, as (C, B)."""
        return np.asarray(self.pay(reward).sum(1).mean(-1))


def start(world: World, count: int, random: np.random.Generator) -> Values:
    """Reset the copies, and return what their agents see."""
    call(world, "reset", count, random)
    return _ask(world, "observe", (count, world.agents, None))


def play(world: World, actor: Actor, count: int, random: np.random.Generator) -> Rollouts:
    """Play `count` episodes at once, to their ends."""
    seen_BAF = start(world, count, random)
    hash_factors = np.random.default_rng(0).integers(1, 2**20, seen_BAF[0].size + 1)
    signals = {
        name: np.zeros((world.horizon + 1, count, world.agents if signal.per_agent else 1, signal.size))
        for name, signal in world.signals.items()
    }
    views_UB = np.zeros((world.horizon + 1, count))
    score_B = np.zeros(count)
    steps_B = np.zeros(count, int)
    success_B = np.zeros(count, bool)
    alive_B = np.ones(count, bool)
    for time in range(world.horizon + 1):
        now_B = _ask(world, "score", (count,))
        rounded_BF = np.rint(np.c_[seen_BAF.reshape(count, -1), now_B] * 1024).astype(np.int64)
        views_UB[time] = rounded_BF @ hash_factors
        score_B[steps_B == time] = now_B[steps_B == time]
        _record(world, signals, time)
        if time == world.horizon or not alive_B.any():
            break
        done_B = _verdicts(world, "step", count, actor(seen_BAF))
        ended_B = alive_B & (done_B | (time + 1 == world.horizon))
        steps_B[alive_B] += 1
        if ended_B.any():
            success_B[ended_B] = _verdicts(world, "success", count)[ended_B]
        alive_B &= ~ended_B
        seen_BAF = _ask(world, "observe", seen_BAF.shape)
    return Rollouts(signals, views_UB, steps_B, success_B, score_B, world.agents)


def call(world: World, hook: str, *arguments: object) -> Any:
    """Call one of the world's methods. A fault in its code becomes an `EtudeError` that names the file and line."""
    try:
        with exits_as_errors():
            return getattr(world, hook)(*arguments)
    except EtudeError:
        raise
    except Exception as error:
        raised: BaseException = error
        if isinstance(error, Exited) and error.__cause__:
            raised = error.__cause__
        frames = traceback.extract_tb(raised.__traceback__)
        last = next((frame for frame in reversed(frames) if "site-packages" not in frame.filename), frames[-1])
        place = f"{last.filename}, line {last.lineno}"
        raise EtudeError(f"{type(world).__name__}.{hook} failed ({place}). {describe(error)}") from error


def _ask(world: World, hook: str, shape: tuple[int | None, ...], *arguments: object) -> Values:
    """Call a method that must give finite numbers in `shape`, in which None stands for any length."""
    given = call(world, hook, *arguments)
    with contextlib.suppress(TypeError, ValueError):
        values = np.asarray(given)
        fits = all(wanted in (None, found) for wanted, found in zip(shape, values.shape, strict=True))
        if fits and np.isfinite(values).all():
            return values
    wanted = ", ".join(str(length or "features") for length in shape)
    raise EtudeError(
        f"{type(world).__name__}.{hook} must give finite numbers in the shape ({wanted}), not {given!r:.80}."
    )


def _verdicts(world: World, hook: str, count: int, *arguments: object) -> Values:
    """Call a method that must give a truth value for each copy."""
    values = _ask(world, hook, (count,), *arguments)
    strays = values[(values != 0) & (values != 1)]
    if len(strays):
        raise EtudeError(
            f"{type(world).__name__}.{hook} gave {strays[0].item()!r} for a copy, and must give True, False, 0 or 1. "
            "Success by degrees belongs in `score`."
        )
    return values.astype(bool)


def _record(world: World, signals: Mapping[str, Array], time: int) -> None:
    read = call(world, "read")
    if not isinstance(read, Mapping):
        raise EtudeError(f"{type(world).__name__}.read must give a mapping from names to signals, not {read!r:.80}.")
    for name, values in signals.items():
        try:
            values[time] = np.reshape(read[name], values.shape[1:])
        except (KeyError, ValueError, TypeError):
            found = f"has the shape {np.shape(read[name])}" if name in read else "is missing"
            raise EtudeError(
                f"{type(world).__name__}: the signal {name!r} {found}. "
                f"It is declared as {values.shape[1:]} for copies, agents and entries."
            ) from None
