"""Any PettingZoo parallel environment with discrete actions, as a world. Its copies are stepped one after another."""

import numbers
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from etude.core.errors import EtudeError
from etude.reward_design.teams.world import Values, World
from etude.rollout.verdicts import unboxed


class PettingZooWorld(World):
    """Subclass this with `make`, `measure` and `succeeded`, and set `signals`, `sparse` and `horizon`.

    Agents may differ: shorter observations are padded, and an action that an agent lacks becomes its first.
    An agent that has left sees zeros. The environment's own reward is the signal `env_reward`, if that is declared.
    """

    def __init__(self) -> None:
        from gymnasium import spaces

        self._envs = [env := self.make()]
        self._names = list(env.possible_agents)
        self._choices = [env.action_space(name) for name in self._names]
        if not all(isinstance(space, spaces.Discrete) for space in self._choices):
            raise EtudeError(f"{type(self).__name__}: each agent needs a Discrete action space.")
        self._spaces, self._flatten = [env.observation_space(name) for name in self._names], spaces.flatten
        self._features = max(map(spaces.flatdim, self._spaces))
        self.agents, self.actions = len(self._names), max(int(space.n) for space in self._choices)

    @abstractmethod
    def make(self) -> Any:
        """A new parallel environment."""

    @abstractmethod
    def measure(self, env: Any) -> Mapping[str, Any]:
        """One copy's signals. Those of each agent are lists, in the order of `possible_agents`."""

    @abstractmethod
    def succeeded(self, env: Any) -> float:
        """One copy's true success, from 0 to 1. A number below 1 is a failure by degrees."""

    def reset(self, count: int, random: np.random.Generator) -> None:
        self._envs += [self.make() for _ in range(count - len(self._envs))]
        self.envs = self._envs[:count]
        self._seen_BAF = np.zeros((count, self.agents, self._features), np.float32)
        self._rewards_BA = np.zeros((count, self.agents))
        for copy, env in enumerate(self.envs):
            self._see(copy, env.reset(seed=int(random.integers(2**31)))[0])

    def step(self, actions: Values) -> Values:
        self._rewards_BA = np.zeros_like(self._rewards_BA)
        for copy, (env, row) in enumerate(zip(self.envs, actions.tolist(), strict=True)):
            if present := env.agents:
                chosen = zip(self._names, row, self._choices, strict=True)
                seen, rewards, *_ = env.step(
                    {name: int(space.start) + n * (n < int(space.n)) for name, n, space in chosen if name in present}
                )
                self._see(copy, seen)
                self._rewards_BA[copy] = [rewards.get(name, 0.0) for name in self._names]
        return np.array([not env.agents for env in self.envs])

    def _see(self, copy: int, seen: Mapping[str, Any]) -> None:
        self._seen_BAF[copy] = 0
        for agent, (name, space) in enumerate(zip(self._names, self._spaces, strict=True)):
            if name in seen:
                flat = np.asarray(self._flatten(space, seen[name]))
                self._seen_BAF[copy, agent, : len(flat)] = flat

    def observe(self) -> Values:
        return self._seen_BAF

    def read(self) -> Mapping[str, Values]:
        each = [self.measure(env) for env in self.envs]
        return {"env_reward": self._rewards_BA} | {name: np.array([one[name] for one in each]) for name in each[0]}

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
