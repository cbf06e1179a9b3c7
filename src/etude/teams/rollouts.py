"""Whole episodes of a world, as arrays. They hold signals and no reward, so any program can score them again.

The axes are T for steps, U for the states around them (one more), B for episodes, A for agents and C for components.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from etude.core.errors import EtudeError
from etude.core.program import Reward
from etude.core.signals import Array, Readings
from etude.teams.world import Values, World

Actor = Callable[[Values], Values]
"""From what the agents see to their actions."""

_OUTCOMES = ("views_UB", "steps_B", "success_B", "score_B")


@dataclass(frozen=True)
class Rollouts:
    signals: Mapping[str, Array]
    """Each is (U, B, A or 1, size)."""
    views_UB: Array
    """A number that is equal where all that the agents see is."""
    steps_B: Values
    success_B: Values
    score_B: Array
    agents: int

    def __len__(self) -> int:
        return len(self.steps_B)

    def __getitem__(self, chosen: Values | slice) -> "Rollouts":
        signals = {name: values[:, chosen] for name, values in self.signals.items()}
        outcomes = self.steps_B[chosen], self.success_B[chosen], self.score_B[chosen]
        return Rollouts(signals, self.views_UB[:, chosen], *outcomes, self.agents)

    @staticmethod
    def join(parts: Sequence["Rollouts"]) -> "Rollouts":
        return Rollouts(
            {name: np.concatenate([part.signals[name] for part in parts], 1) for name in parts[0].signals},
            np.concatenate([part.views_UB for part in parts], 1),
            np.concatenate([part.steps_B for part in parts]),
            np.concatenate([part.success_B for part in parts]),
            np.concatenate([part.score_B for part in parts]),
            parts[0].agents,
        )

    def arrays(self, prefix: str) -> dict[str, Values]:
        """To be stored, and read with `of`."""
        named = {f"signals/{name}": values for name, values in self.signals.items()}
        named |= {name: np.asarray(getattr(self, name)) for name in (*_OUTCOMES, "agents")}
        return {prefix + name: values for name, values in named.items()}

    @staticmethod
    def of(arrays: Mapping[str, Values], prefix: str) -> "Rollouts":
        start = f"{prefix}signals/"
        signals = {name.removeprefix(start): values for name, values in arrays.items() if name.startswith(start)}
        outcomes = {name: arrays[prefix + name] for name in _OUTCOMES}
        return Rollouts(signals, **outcomes, agents=int(arrays[f"{prefix}agents"]))

    @cached_property
    def alive_TB(self) -> Values:
        return np.arange(len(self.views_UB) - 1)[:, None] < self.steps_B

    @property
    def now(self) -> Readings:
        return {name: values[1:] for name, values in self.signals.items()}

    @property
    def before(self) -> Readings:
        return {name: values[:-1] for name, values in self.signals.items()}

    def pay(self, reward: Reward) -> Array:
        """(C, T, B, A), and 0 after an episode's end."""
        return np.where(self.alive_TB[..., None], reward.pay(self.now, self.before, self.agents), 0.0)

    def earnings(self, reward: Reward) -> Array:
        """(C, B): an agent's mean return from each component."""
        return np.asarray(self.pay(reward).sum(1).mean(-1))


def play(world: World, actor: Actor, count: int, random: np.random.Generator) -> Rollouts:
    world.reset(count, random)
    seen_BAF = world.observe()
    mix = np.random.default_rng(0).integers(1, 2**20, seen_BAF[0].size)
    signals = {
        name: np.zeros((world.horizon + 1, count, world.agents if signal.per_agent else 1, signal.size))
        for name, signal in world.signals.items()
    }
    views_UB, score_B = np.zeros((world.horizon + 1, count)), np.zeros(count)
    steps_B, success_B, alive_B = np.zeros(count, int), np.zeros(count, bool), np.ones(count, bool)
    for time in range(world.horizon + 1):
        views_UB[time] = np.rint(seen_BAF.reshape(count, -1) * 1024).astype(np.int64) @ mix
        _record(world, signals, time)
        if time == world.horizon or not alive_B.any():
            break
        ended_B = alive_B & (np.asarray(world.step(actor(seen_BAF)), bool) | (time + 1 == world.horizon))
        steps_B += alive_B
        if ended_B.any():
            success_B[ended_B], score_B[ended_B] = world.success()[ended_B], world.score()[ended_B]
        alive_B &= ~ended_B
        seen_BAF = world.observe()
    return Rollouts(signals, views_UB, steps_B, success_B, score_B, world.agents)


def _record(world: World, signals: Mapping[str, Array], time: int) -> None:
    read = world.read()
    for name, values in signals.items():
        try:
            values[time] = np.reshape(read[name], values.shape[1:])
        except (KeyError, ValueError, TypeError):
            found = f"has the shape {np.shape(read[name])}" if name in read else "is missing"
            raise EtudeError(
                f"{type(world).__name__}: the signal {name!r} {found}. "
                f"It is declared as {values.shape[1:]} for copies, agents and entries."
            ) from None
