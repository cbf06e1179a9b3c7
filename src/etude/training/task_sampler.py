"""Chooses the tasks of each step. A group whose rewards tie teaches nothing, so disagreement draws a task back,
and ties hold it off. Only reward is looked at, and every choice follows from the seed and the saved state.
"""

import random
from collections.abc import Collection, Sequence
from itertools import groupby

from pydantic import BaseModel

from etude.core.env import Env
from etude.core.episode import Episode
from etude.core.seeds import derive_seed
from etude.core.task import Task
from etude.learning.advantages import deviations
from etude.rollout.batch import openings
from etude.rollout.setup import Setup
from etude.storage.task_keys import text_key

_SHORTEST_RUN = 4
_MOST_REVISITS = 3


def find_topics(setup: Setup, tasks: Sequence[Task]) -> None:
    """Where the environment names no topics, make each task's system prompt its topic."""
    if setup.env.system is Env.system or setup.driver.agent_function or any(task.topic for task in tasks):
        return
    for task, opened in zip(tasks, openings(setup, tasks), strict=True):
        task.topic = text_key([message["content"] for message in opened.messages if message["role"] == "system"])


class SamplerState(BaseModel):
    """What the task sampler remembers, which is saved in the checkpoint."""

    position: int = 0
    """How far the endless shuffled order has been read."""
    tied: float = 0.0
    """A running mean of the share of fresh groups that tie."""
    spread: dict[str, float] = {}
    """By task id: the spread of its last group's rewards, halved for each revisit in a row."""
    revisits: dict[str, int] = {}
    ties: dict[str, int] = {}
    """By task id: how many of its groups in a row have tied."""


class TaskSampler:
    """Tasks of one `topic` come in runs, so that a step computes their shared prompt once for several.

    A run is half of `batch`, the tasks of one step. With a single topic, an update would serve that one alone.
    """

    def __init__(self, tasks: Sequence[Task], state: SamplerState, seed: int, batch: int = 0) -> None:
        self._run_length = max(batch // 2, _SHORTEST_RUN)
        self.tasks = {task.id: task for task in tasks}
        self._state = state
        self._seed = seed
        self._epoch = -1
        self._order: list[str] = []

    def pick(self, count: int, revisit: float = 0, among: Collection[str] | None = None) -> list[Task]:
        """Distinct tasks. As many as would tie, up to the share `revisit`, are drawn by their disagreement instead."""
        state = self._state
        among = self.tasks if among is None else among
        count = min(count, len(among))
        stream = random.Random(derive_seed(self._seed, "pick", state.position, sum(state.revisits.values())))
        # Sorting by exponential draws samples without replacement, in proportion to each task's spread.
        disagreeing = sorted(state.spread, key=lambda id: stream.expovariate(state.spread[id]))
        chosen = [id for id in disagreeing if id in among][: round(count * min(revisit, state.tied))]
        for id in chosen:
            state.revisits[id] = state.revisits.get(id, 0) + 1
        while len(chosen) < count:
            id = self._next()
            chance = 0.5 ** min(state.ties.get(id, 0), 3)  # each tie in a row halves it
            is_held_off = revisit > 0 and stream.random() > chance
            if id in among and id not in chosen and not is_held_off:
                chosen.append(id)
                state.revisits.pop(id, None)
        return [self.tasks[id] for id in chosen]

    def observe(self, groups: Sequence[Sequence[Episode]]) -> None:
        """Note which tasks' groups tied, and how much the others disagreed."""
        state = self._state
        for group in groups:
            id = group[0].task_id
            spread = deviations(group).spread
            state.spread.pop(id, None)
            if id not in state.revisits:
                state.tied += 0.1 * ((0 if spread else 1) - state.tied)
            if not spread:
                state.ties[id] = state.ties.get(id, 0) + 1
                continue
            state.ties.pop(id, None)
            revisits = state.revisits.get(id, 0)
            if revisits < _MOST_REVISITS:  # a task that is never mastered must not hold its place for ever
                state.spread[id] = spread * 0.5**revisits

    def _next(self) -> str:
        epoch, index = divmod(self._state.position, len(self.tasks))
        if epoch != self._epoch:
            self._epoch = epoch
            self._order = self._shuffled(epoch)
        self._state.position += 1
        return self._order[index]

    def _shuffled(self, epoch: int) -> list[str]:
        def topic(id: str) -> str:
            return self.tasks[id].topic

        stream = random.Random(derive_seed(self._seed, "epoch", epoch))
        ids = sorted(stream.sample(list(self.tasks), len(self.tasks)), key=topic)
        runs: list[list[str]] = []
        for _, members in groupby(ids, key=topic):
            alike = list(members)
            runs += [alike[start : start + self._run_length] for start in range(0, len(alike), self._run_length)]
        return [id for run in stream.sample(runs, len(runs)) for id in run]
