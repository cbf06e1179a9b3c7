"""Gathers an environment's tasks from a file, from Python values or from its own generator, and prepares each."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from etude.core.env import find_hook
from etude.core.errors import EtudeError, SkipTask, describe
from etude.core.policy import Policy
from etude.core.task import Task, as_task, without_repeats
from etude.policies.calling.exits import exits_as_errors
from etude.rollout.setup import Setup
from etude.storage.readers.tasks import MAX_TASKS, read_tasks

log = logging.getLogger("etude")

TaskSource = str | os.PathLike[str] | Iterable[Any] | None
"""A task file, mappings or dataclasses, or None for the environment's own generator."""


@dataclass
class Gathered:
    """The prepared tasks of one source, and those that `Env.prepare` skipped, each with its reason."""

    tasks: list[Task] = field(default_factory=list)
    skipped: list[tuple[Task, SkipTask]] = field(default_factory=list)
    rejected: Counter[str] = field(default_factory=Counter)
    """By reason, the candidates that a generator dropped itself."""


def gather(setup: Setup, source: TaskSource, split: str, *, distinct: bool = True) -> Gathered:
    """Read or generate tasks, and pass each through `Env.prepare`."""
    gathered = Gathered()
    for task in _read(setup, source, split, gathered.rejected):
        try:
            gathered.tasks.append(setup.prepare(task))
        except SkipTask as reason:
            gathered.skipped.append((task, reason.with_traceback(None)))
    if distinct:
        gathered.tasks = without_repeats(gathered.tasks)
    return gathered


def usable(setup: Setup, source: TaskSource, split: str, *, distinct: bool = True) -> list[Task]:
    """The tasks that can be scored. The rest are reported."""
    gathered = gather(setup, source, split, distinct=distinct)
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
    if files:
        splits = [gather(setup, file, "train") for file in files]
    else:
        splits = [gather(setup, None, "train"), gather(setup, None, "test")]
    for attribute in ("id", "given_id"):
        for gathered in splits:
            for task in gathered.tasks:
                if getattr(task, attribute) == id:
                    return task
            for task, reason in gathered.skipped:
                if getattr(task, attribute) == id:
                    raise EtudeError(f"{task.origin} cannot be played: {reason}.")
    first = splits[0]
    is_row_number = id.isdecimal() and int(id) < len(first.tasks)
    if is_row_number and not first.skipped and not first.tasks[0].id.isdecimal():
        return first.tasks[int(id)]
    raise EtudeError(f"No task has the id {id!r}. The first ids are: {', '.join(task.id for task in first.tasks[:3])}.")


def _read(setup: Setup, source: TaskSource, split: str, rejected: Counter[str]) -> list[Task]:
    if isinstance(source, str | os.PathLike):
        return read_tasks(source, split)
    label = "task"
    if source is None:
        source = _generate(setup, split, rejected)
        label = f"generated {split} task"
    tasks = [as_task(row, number, f"{label} {number}") for number, row in enumerate(islice(source, MAX_TASKS + 1))]
    if not 0 < len(tasks) <= MAX_TASKS:
        raise EtudeError(f"There are {'too many' if tasks else 'no'} {split} tasks. Give from 1 to {MAX_TASKS:,}.")
    return tasks


def _generate(setup: Setup, split: str, rejected: Counter[str]) -> list[Any]:
    name = setup.env.__name__
    generate = find_hook(setup.env, "tasks")
    if generate is None:
        raise EtudeError(f"{name} generates no tasks of its own. Give it some with --tasks.")
    with _generating(setup, "tasks"):
        generated = generate(setup.data, split)
        rows = list(islice(generated, MAX_TASKS + 1))
    if not rows:
        raise EtudeError(f"{name} could write no {split} task from its data. Give it some with --tasks.")
    rejected.update(getattr(generated, "rejected", {}))
    return rows


def written_by(writer: Policy, setup: Setup, split: str, earlier: Sequence[Any]) -> Iterator[list[dict[str, Any]]]:
    """Each batch of the environment's `write_tasks`, as JSON values."""
    with _generating(setup, "write_tasks"):
        for records in setup.env.write_tasks(setup.data, split, writer, earlier):
            yield [as_task(record, number).stored() for number, record in enumerate(records)]


@contextmanager
def _generating(setup: Setup, hook: str) -> Iterator[None]:
    try:
        with exits_as_errors():
            yield
    except EtudeError:
        raise
    except Exception as error:
        hint = " No --data was given." if setup.data is None else ""
        raise EtudeError(f"{setup.env.__name__}.{hook} failed: {describe(error)}.{hint}") from error
