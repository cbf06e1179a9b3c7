"""Splits tasks so that no held-out one is trained on, in this run or in any that it descends from.

A task's side follows from the task alone. So it stays the same when rows are added or reordered, and under any seed.
"""

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from etude.core.errors import EtudeError
from etude.core.seeds import derive_seed
from etude.core.task import Task
from etude.evaluation.splits.identity import Keys, earlier_sides, own_and_document_keys
from etude.rollout.gather import TaskSource, usable
from etude.rollout.setup import Setup
from etude.storage.sides import Side, Sides

log = logging.getLogger("etude")

_SHARE = 0.1
"""The share of the tasks that is held out for the test, and again for validation."""
_FEWEST_TO_SPLIT = 4

NO_TRAINING_TASK = (
    "No training task is left once the held-out ones are removed. Give more, or other, tasks. "
    "If tasks with the same prompt do differ, say how in the environment's `identity` method."
)


def sample(tasks: Sequence[Task], limit: int | None, seed: int = 0) -> list[Task]:
    """At most `limit` tasks, in their own order. A sample, since files are often sorted by topic."""
    if limit is None or limit >= len(tasks):
        return list(tasks)
    return [tasks[index] for index in sorted(random.Random(seed).sample(range(len(tasks)), limit))]


class _Entry(NamedTuple):
    task: Task
    keys: Keys
    earlier_side: Side | None
    only_shares_a_document: bool
    """Whether it has its `earlier_side` from another task about the same document, and was not there itself."""

    @property
    def draw(self) -> float:
        """A number from 0 to 1 that the task always draws."""
        return derive_seed("split", self.keys[0]) / 2**63


@dataclass(frozen=True)
class Splits:
    """The tasks of each split.

    `sides` is the record to store. It also has the held-out tasks beyond a limit, and those of earlier runs.
    """

    train: list[Task]
    validation: list[Task]
    test: list[Task]
    sides: Sides = field(default_factory=Sides)

    @classmethod
    def of(
        cls,
        setup: Setup,
        tasks: TaskSource,
        val_tasks: TaskSource,
        eval_tasks: TaskSource,
        earlier: Sides | None = None,
    ) -> "Splits":
        """A split that isn't given is about a tenth of `tasks`. The test tasks are generated if `tasks` are.

        Tasks in `earlier`, the record of the model that training starts from, keep the side that they have there.
        """
        earlier = earlier or Sides()
        settings = setup.settings
        pool = _read(setup, tasks, "train", earlier)
        may_hold_out = len(pool) >= _FEWEST_TO_SPLIT
        if eval_tasks is None and tasks is not None:
            test = _drawn(pool, "test", 0, len(pool), may_hold_out)
            pool = _without(pool, test)
        else:
            test = _not_on_other_sides(_read(setup, eval_tasks, "test", earlier), "test", ("train", "validation"))
            pool = _without(pool, test, "training tasks that are also test tasks")
        if val_tasks is None:
            validation = _drawn(pool, "validation", _SHARE, settings.val_limit, may_hold_out)
            pool = _without(pool, validation)
        else:
            validation = _not_on_other_sides(
                _read(setup, val_tasks, "validation", earlier), "validation", ("train", "test")
            )
            validation = _without(validation, test, "validation tasks that are also test tasks")
            pool = _without(pool, validation, "training tasks that are also validation tasks")
        train = _not_on_other_sides(pool, "training", ("validation", "test"))
        if not train:
            raise EtudeError(NO_TRAINING_TASK)
        return cls(
            [entry.task for entry in train],
            sample([entry.task for entry in validation], settings.val_limit),
            sample([entry.task for entry in test], settings.eval_limit),
            earlier | Sides(_all_keys(train), _all_keys(validation), _all_keys(test)),
        )


def _read(setup: Setup, source: TaskSource, split: str, earlier: Sides) -> list[_Entry]:
    tasks = usable(setup, source, split)
    parts = own_and_document_keys(setup, tasks)
    keys = [own + documents for own, documents in parts]
    only_shares = [bool(earlier.side_of(documents)) and not earlier.side_of(own) for own, documents in parts]
    return list(map(_Entry, tasks, keys, earlier_sides(setup, tasks, keys, earlier), only_shares))


def _drawn(pool: list[_Entry], side: Side, start: float, limit: int, may_hold_out: bool) -> list[_Entry]:
    """The distinct tasks that were on this side before, filled up to `limit` with new ones that draw this side."""
    distinct = list({entry.keys[0]: entry for entry in reversed(pool)}.values())
    chosen = [entry for entry in distinct if entry.earlier_side == side and not entry.only_shares_a_document]
    new = sorted(
        (entry for entry in distinct if entry.earlier_side is None), key=lambda entry: (entry.draw - start) % 1
    )
    drawn = [entry for entry in new if start <= entry.draw < start + _SHARE]
    if not may_hold_out:
        drawn = []
    elif not (chosen or drawn) and len(distinct) > 1:  # a small file may have no such draw, and gives up the nearest
        drawn = new[:1]
    chosen += drawn[: max(limit - len(chosen), 0)]
    ids = {entry.task.id for entry in chosen}
    return [entry for entry in pool if entry.task.id in ids]


def _not_on_other_sides(entries: list[_Entry], name: str, other_sides: tuple[Side, Side]) -> list[_Entry]:
    kept = [entry for entry in entries if entry.earlier_side not in other_sides]
    if len(kept) < len(entries):
        log.warning(
            "Left out %d %s tasks that were %s or %s tasks of the model's earlier training.",
            len(entries) - len(kept),
            name,
            *other_sides,
        )
    return kept


def _without(entries: list[_Entry], held_out: list[_Entry], report: str | None = None) -> list[_Entry]:
    taken = _all_keys(held_out)
    kept = [entry for entry in entries if taken.isdisjoint(entry.keys)]
    if report and len(kept) < len(entries):
        log.warning("Left out %d %s.", len(entries) - len(kept), report)
    return kept


def _all_keys(entries: list[_Entry]) -> set[str]:
    return {key for entry in entries for key in entry.keys}
