"""A task is one problem. Its id names it within a file; its identity recognises it across files."""

import copy
import dataclasses
import hashlib
import json
import logging
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from etude.core.errors import EtudeError

log = logging.getLogger("etude")


class _Fields(dict[str, Any]):
    """Fields that are attributes too, so an environment written for a dataclass also takes a row of a file."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the task has no field {name!r}")
        return self[name]


class Task(dict[str, Any]):
    """A task's fields, with its `id` and the place it came from."""

    def __init__(self, fields: Mapping[str, Any], id: str, origin: str, source: Any = None) -> None:
        super().__init__(fields)
        self.id = id
        self.given_id = id
        """The id as it was read, which stays when `Env.prepare` finds another."""
        self.origin = origin
        self.identity = ""
        self.topic = ""
        self._source = source

    @property
    def value(self) -> Any:
        """What an environment gets as `self.task`: a copy of the user's dataclass, or of the fields."""
        fields = _copied(dict(self))
        if self._source is None:
            return _Fields(fields)
        source = copy.copy(self._source)
        for name, value in fields.items():
            object.__setattr__(source, name, value)  # it may be frozen
        return source

    def stored(self) -> dict[str, Any]:
        """The fields as JSON values."""
        fields: dict[str, Any] = to_jsonable_python(dict(self), fallback=str, bytes_mode="hex")
        return fields


def _copied(value: Any) -> Any:
    """Plain containers are copied. Other objects may be large, or impossible to copy, and are shared."""
    if type(value) is dict:
        return {name: _copied(item) for name, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(_copied, value))
    return value


def fingerprint(value: Any) -> str:
    """A digest that is equal for values that differ only in letter case or spacing."""
    text = json.dumps(_folded(to_jsonable_python(value, fallback=str, bytes_mode="hex")), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def _folded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _folded(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_folded(item) for item in value]
    return " ".join(value.casefold().split()) if isinstance(value, str) else value


def as_task(row: Any, number: int, origin: str | None = None) -> Task:
    """A mapping or a dataclass as a task. Without an `id` field, its id is `number`."""
    if isinstance(row, Task):
        return row
    origin = origin or f"task {number}"
    source = None
    if dataclasses.is_dataclass(row) and not isinstance(row, type):
        source = row
        row = {field.name: getattr(source, field.name) for field in dataclasses.fields(source)}
    if not isinstance(row, Mapping):
        raise EtudeError(f"{origin}: a task must be an object with named fields, not {type(row).__name__}.")
    given = row.get("id")
    return Task(row, str(number if given in (None, "") else given), origin, source)


def without_repeats(tasks: Iterable[Task]) -> list[Task]:
    """Each task once, where it first stands. Different tasks under one id are an error."""
    by_id: dict[str, Task] = {}
    repeats: list[Task] = []
    for task in tasks:
        if task.id not in by_id:
            by_id[task.id] = task
        elif _exact(task) == _exact(by_id[task.id]):
            repeats.append(task)
        else:
            raise EtudeError(
                f"{task.origin}: the id {task.id!r} is already used by a different task ({by_id[task.id].origin}). "
                "Ids must differ."
            )
    if repeats:
        log.warning("Left out %d repeated tasks. The first is %s.", len(repeats), repeats[0].origin)
    return list(by_id.values())


def _exact(task: Task) -> str:
    """As text, a NaN equals itself, and 1 differs from true."""
    return json.dumps(task.stored(), sort_keys=True)
