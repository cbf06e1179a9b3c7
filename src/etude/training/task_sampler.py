"""Chooses the tasks of each step. A group whose rewards tie teaches nothing, so disagreement draws a task back,
and ties hold it off. Only reward is looked at, and every choice follows from the seed and the saved memory.
"""

import random
from collections.abc import Collection, Sequence
from itertools import groupby

from pydantic import BaseModel

from etude.core.episode import Episode
from etude.core.seeds import derive_seed
from etude.core.task import Task
from etude.learning.advantages import deviations

_RUN_LENGTH = 4


class Memory(BaseModel):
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
    """Tasks of one `topic` come in short runs, so that a step computes their shared prompt once for several."""

    def __init__(self, tasks: Sequence[Task], memory: Memory, seed: int) -> None:
        self.tasks, self._memory, self._seed = {task.id: task for task in tasks}, memory, seed
        self._topics = {task.id: task.topic for task in tasks}
        self._epoch, self._order = -1, list[str]()

    def pick(self, count: int, revisit: float = 0, among: Collection[str] | None = None) -> list[Task]:
        """Distinct tasks. As many as would tie, up to the share `revisit`, are drawn by their disagreement instead."""
        among = self.tasks if among is None else among
        memory, count = self._memory, min(count, len(among))
        stream = random.Random(derive_seed(self._seed, "pick", memory.position, sum(memory.revisits.values())))
        by_luck = sorted(memory.spread, key=lambda id: stream.expovariate(memory.spread[id]))
        chosen = [id for id in by_luck if id in among][: round(count * min(revisit, memory.tied))]
        for id in chosen:
            memory.revisits[id] = memory.revisits.get(id, 0) + 1
        while len(chosen) < count:
            id = self._next()
            held_off = revisit and stream.random() > 0.5 ** min(memory.ties.get(id, 0), 3)
            if id in among and id not in chosen and not held_off:
                chosen.append(id)
                memory.revisits.pop(id, None)
        return [self.tasks[id] for id in chosen]

    def observe(self, groups: Sequence[Sequence[Episode]]) -> None:
        memory = self._memory
        for group in groups:
            id, (_, spread) = group[0].task_id, deviations(group)
            memory.spread.pop(id, None)
            if id not in memory.revisits:
                memory.tied += 0.1 * ((not spread) - memory.tied)
            if not spread:
                memory.ties[id] = memory.ties.get(id, 0) + 1
                continue
            memory.ties.pop(id, None)
            # A task that is never mastered must not hold its place for ever.
            if (revisits := memory.revisits.get(id, 0)) < 3:
                memory.spread[id] = spread * 0.5**revisits

    def _next(self) -> str:
        epoch, index = divmod(self._memory.position, len(self.tasks))
        if epoch != self._epoch:
            stream = random.Random(derive_seed(self._seed, "epoch", epoch))
            ids = sorted(stream.sample(list(self.tasks), len(self.tasks)), key=self._topics.__getitem__)
            alike = [list(members) for _, members in groupby(ids, key=self._topics.__getitem__)]
            runs = [ids[start : start + _RUN_LENGTH] for ids in alike for start in range(0, len(ids), _RUN_LENGTH)]
            self._epoch, self._order = epoch, [id for run in stream.sample(runs, len(runs)) for id in run]
        self._memory.position += 1
        return self._order[index]
