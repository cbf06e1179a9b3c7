"""Any PettingZoo parallel environment with discrete actions, as a world. Its copies are stepped one after another."""

import numbers
from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from etude.core.errors import EtudeError
from etude.reward_design.teams.world import Values, World
from etude.rollout.verdicts import unboxed


class PettingZooWorld(World):
    """A `World` over a PettingZoo parallel environment with discrete actions.

    Subclass it with `make`, `measure` and `succeeded`, and set `signals`, `sparse` and `horizon`.

    Agents may differ: shorter observations are padded, and an action that an agent lacks becomes its first. An agent
    that has left sees zeros. The environment's own reward is the signal `env_reward`, if that is declared.
    """

    def __init__(self) -> None:
        from gymnasium import spaces

        env = self.make()
        self._envs = [env]
        self._names = list(env.possible_agents)
        self._choices = [env.action_space(name) for name in self._names]
        if not all(isinstance(space, spaces.Discrete) for space in self._choices):
            raise EtudeError(f"{type(self).__name__}: each agent needs a Discrete action space.")
        self._spaces = [env.observation_space(name) for name in self._names]
        self._flatten = spaces.flatten
        self._features = max(map(spaces.flatdim, self._spaces))
        self.agents = len(self._names)
        self.actions = max(int(space.n) for space in self._choices)

    @abstractmethod
    def make(self) -> Any:
        """Return a new parallel environment. It is called once for each copy."""

    @abstractmethod
    def measure(self, env: Any) -> Mapping[str, Any]:
        """Return the signals of the copy `env`, by name. A `per_agent` one is a list, ordered as `possible_agents`."""

    @abstractmethod
    def succeeded(self, env: Any) -> float:
        """Return the true success of the copy `env`, from 0 to 1. A number below 1 is a failure, and is its score."""

    def reset(self, count: int, random: np.random.Generator) -> None:
        self._envs += [self.make() for _ in range(count - len(self._envs))]
        self.envs = self._envs[:count]
        self._seen_BAF = np.zeros((count, self.agents, self._features), np.float32)
        self._rewards_BA = np.zeros((count, self.agents))
        for copy, env in enumerate(self.envs):
            seen = env.reset(seed=int(random.integers(2**31)))[0]
            self._see(copy, seen)

    def step(self, actions: Values) -> Values:
        self._rewards_BA = np.zeros_like(self._rewards_BA)
        for copy, (env, row) in enumerate(zip(self.envs, actions.tolist(), strict=True)):
            if env.agents:
                seen, rewards, *_ = env.step(self._named_actions(row, env.agents))
                self._see(copy, seen)
                self._rewards_BA[copy] = [rewards.get(name, 0.0) for name in self._names]
        return np.array([not env.agents for env in self.envs])

    def _named_actions(self, actions: list[int], present: Collection[str]) -> dict[str, int]:
        named = {}
        for name, action, space in zip(self._names, actions, self._choices, strict=True):
            if name in present:
                offset = action if action < space.n else 0
                named[name] = int(space.start) + offset
        return named

    def _see(self, copy: int, seen: Mapping[str, Any]) -> None:
        self._seen_BAF[copy] = 0
        for agent, (name, space) in enumerate(zip(self._names, self._spaces, strict=True)):
            if name in seen:
                flat = np.asarray(self._flatten(space, seen[name]))
                self._seen_BAF[copy, agent, : len(flat)] = flat

    def observe(self) -> Values:
        return self._seen_BAF

    def read(self) -> Mapping[str, Values]:
        measured = [self.measure(env) for env in self.envs]
        signals: dict[str, Values] = {"env_reward": self._rewards_BA}
        for name in measured[0]:
            signals[name] = np.array([copy[name] for copy in measured])
        return signals

    def success(self) -> Values:
        return self.score() >= 1

    def score(self) -> Values:
        return np.array([self._degree(env) for env in self.envs])

    def _degree(self, env: Any) -> float:
        value = unboxed(self.succeeded(env))
        if not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1):
            raise EtudeError(
                f"{type(self).__name__}.succeeded gave {value!r:.80}. Return True, False or a number from 0 to 1."
            )
        return float(value)
