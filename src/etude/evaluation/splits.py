"""Splits tasks so that no held-out one is trained on."""

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass

from etude.core.errors import EtudeError
from etude.core.seeds import derive_seed
from etude.core.setup import Setup
from etude.core.task import Task
from etude.storage.gather import TaskSource, usable

log = logging.getLogger("etude")


def sample(tasks: Sequence[Task], limit: int | None, seed: int = 0) -> list[Task]:
    """At most `limit` tasks, in their own order. A sample, since files are often sorted by topic."""
    if limit is None or limit >= len(tasks):
        return list(tasks)
    return [tasks[index] for index in sorted(random.Random(seed).sample(range(len(tasks)), limit))]


@dataclass(frozen=True)
class Splits:
    train: list[Task]
    validation: list[Task]
    test: list[Task]

    @classmethod
    def of(cls, setup: Setup, tasks: TaskSource, val_tasks: TaskSource, eval_tasks: TaskSource) -> "Splits":
        """A split that isn't given is a seeded tenth of `tasks`, or generated if `tasks` is."""
        settings = setup.settings
        train = usable(setup, tasks, "train")
        tenth = max(len(train) // 10, len(train) >= 4)
        if eval_tasks is None and tasks is not None:
            test = sample(train, tenth, derive_seed(settings.seed, "test"))
            train = _without(train, test)
        else:
            test = usable(setup, eval_tasks, "test")
            train = _without(train, test, "training tasks that are also test tasks")
        if val_tasks is None:
            validation = sample(train, min(tenth, settings.val_limit), derive_seed(settings.seed, "validation"))
            train = _without(train, validation)
        else:
            validation = _without(
                usable(setup, val_tasks, "validation"), test, "validation tasks that are also test tasks"
            )
            train = _without(train, validation, "training tasks that are also validation tasks")
        if not train:
            raise EtudeError("No training task is left once the held-out ones are removed. Give more, or other, tasks.")
        return cls(train, sample(validation, settings.val_limit), sample(test, settings.eval_limit))


def _without(tasks: list[Task], held_out: list[Task], report: str | None = None) -> list[Task]:
    identities = {task.identity for task in held_out}
    kept = [task for task in tasks if task.identity not in identities]
    if report and len(kept) < len(tasks):
        log.warning("Left out %d %s.", len(tasks) - len(kept), report)
    return kept
