"""Gathers an environment's tasks, and splits them so that no held-out task is trained on."""

import logging
import os
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from etude.core.errors import EtudeError, SkipTask, describe
from etude.core.seeds import derive_seed
from etude.core.setup import Setup
from etude.core.task import Task, as_task, require_distinct_ids
from etude.storage.tasks import MAX_TASKS, read_tasks

log = logging.getLogger("etude")

TaskSource = str | os.PathLike[str] | Iterable[Any] | None
"""A task file, mappings or dataclasses, or None for the environment's own generator."""


@dataclass
class Gathered:
    tasks: list[Task] = field(default_factory=list)
    skipped: list[tuple[Task, SkipTask]] = field(default_factory=list)


def gather(setup: Setup, source: TaskSource, split: str) -> Gathered:
    """Read or generate tasks, and pass each through `Env.prepare`."""
    gathered = Gathered()
    for task in _read(setup, source, split):
        try:
            gathered.tasks.append(prepare(setup, task))
        except SkipTask as reason:
            gathered.skipped.append((task, reason.with_traceback(None)))
    require_distinct_ids(gathered.tasks)
    return gathered


def prepare(setup: Setup, task: Task) -> Task:
    try:
        value = setup.env.prepare(task.value, setup.data)
    except SkipTask:
        raise
    except Exception as error:
        raise EtudeError(f"{task.origin}: {error if isinstance(error, EtudeError) else describe(error)}") from error
    prepared = as_task(value, 0, task.origin)
    if prepared.get("id") in (None, ""):
        prepared.id = task.id
    return prepared


def usable(setup: Setup, source: TaskSource, split: str) -> list[Task]:
    """The tasks that can be scored. The rest are reported."""
    gathered = gather(setup, source, split)
    if gathered.skipped:
        reasons = Counter(str(reason).partition(":")[0] for _, reason in gathered.skipped)
        listed = ", ".join(f"{reason} ({count})" for reason, count in reasons.most_common())
        task, reason = gathered.skipped[0]
        report = f"Skipped {len(gathered.skipped)} tasks: {listed}. The first is {task.origin}: {reason}."
        if not gathered.tasks:
            raise EtudeError(f"No task is usable. {report}")
        log.warning(report)
    return gathered.tasks


def find_task(setup: Setup, files: Sequence[str], id: str) -> Task:
    """The first task with this id in the files, or among the generated tasks. A row number serves too."""
    sources: list[tuple[TaskSource, str]] = [(file, "train") for file in files]
    sources = sources or [(None, "train"), (None, "test")]
    splits = [gather(setup, source, split) for source, split in sources]
    for gathered in splits:
        for task, reason in (*((task, None) for task in gathered.tasks), *gathered.skipped):
            if task.id == id and reason:
                raise EtudeError(f"{task.origin} cannot be played: {reason}.")
            if task.id == id:
                return task
    first = splits[0]
    if id.isdecimal() and int(id) < len(first.tasks) and not first.skipped and not first.tasks[0].id.isdecimal():
        return first.tasks[int(id)]
    raise EtudeError(f"No task has the id {id!r}. The first ids are: {', '.join(task.id for task in first.tasks[:3])}.")


def _read(setup: Setup, source: TaskSource, split: str) -> list[Task]:
    if isinstance(source, str | os.PathLike):
        return read_tasks(source)
    label = "task"
    if source is None:
        generate = getattr(setup.env, "tasks", None)
        if generate is None:
            raise EtudeError(f"{setup.env.__name__} generates no tasks of its own. Give it some with --tasks.")
        source, label = generate(setup.data, split), f"generated {split} task"
    tasks = [as_task(row, number, f"{label} {number}") for number, row in enumerate(islice(source, MAX_TASKS + 1))]
    if not 0 < len(tasks) <= MAX_TASKS:
        raise EtudeError(f"There are {'too many' if tasks else 'no'} {split} tasks. Give from 1 to {MAX_TASKS:,}.")
    return tasks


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
    fingerprints = {task.fingerprint for task in held_out}
    kept = [task for task in tasks if task.fingerprint not in fingerprints]
    if report and len(kept) < len(tasks):
        log.warning("Left out %d %s.", len(tasks) - len(kept), report)
    return kept
