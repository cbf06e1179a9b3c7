"""Finds the tasks in a JSON file that is one object: a wrapper, a table as pandas writes it, or a single task.

An object that could be read in two ways is refused, so that no list of tasks passes for one task or is left out.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from etude.core.errors import EtudeError
from etude.core.task import Task
from etude.storage.readers.header import TASK_FIELDS

_WRAPPERS = ("tasks", "data", "questions", "examples", "rows", "items")
_ASKS = re.compile(r"(?i)(?:question|prompt)(?:_\d\w*)?")
_ADVICE = "Save the tasks as one JSON array, `[{...}, {...}]`, even if there is only one."


def unwrap(path: Path, value: dict[str, Any]) -> list[Any] | None:
    """The rows that the object holds, or None if it is itself the only task."""
    # In JSON Lines one object is expected to be one task, so only a layout that is beyond doubt counts there.
    is_line = path.suffix.lower() in (".jsonl", ".ndjson")
    if _is_pandas_split(value):
        return [dict(zip(map(str, value["columns"]), cells, strict=True)) for cells in value["data"]]
    if _is_pandas_table(value):
        return [{name: cell for name, cell in row.items() if name != "index"} for row in value["data"]]
    collections = dict(_collections(value))
    parts = list(value.values())
    if parts and all(isinstance(part, dict) and part for part in parts):
        if rows := _keyed(path, value, is_line):
            return rows
        if not is_line and not collections:
            raise EtudeError(f"{path}: its keys could name the tasks or their fields. {_ADVICE}")
    if collections:
        return _wrapped(path, value, collections, is_line)
    if parts and all(isinstance(part, list) and not _is_chat(part) for part in parts) and not is_line:
        if _names_fields(value) and len(set(map(len, parts))) == 1:
            return [dict(zip(value, cells, strict=True)) for cells in zip(*parts, strict=True)]
        if not any(parts):
            return []
        raise EtudeError(f"{path}: {_listed(value)} could be the lists of one task, or list many tasks. {_ADVICE}")
    lists = [name for name in _WRAPPERS if isinstance(value.get(name), list)]
    if lists and not is_line and not _asks(value):
        raise EtudeError(f"{path}: {_listed(lists)} must list the tasks, each an object with named fields. {_ADVICE}")
    return None


def _is_pandas_split(value: dict[str, Any]) -> bool:
    columns = value.get("columns")
    data = value.get("data")
    if not (value.keys() <= {"columns", "index", "data"} and isinstance(columns, list) and isinstance(data, list)):
        return False
    width = len(set(map(str, columns)))
    return width == len(columns) and all(isinstance(cells, list) and len(cells) == width for cells in data)


def _is_pandas_table(value: dict[str, Any]) -> bool:
    """With the index that pandas adds, which is no field of a task."""
    schema = value.get("schema")
    if value.keys() != {"schema", "data"} or not isinstance(schema, dict) or schema.get("primaryKey") != ["index"]:
        return False
    return isinstance(value["data"], list) and all(isinstance(row, dict) for row in value["data"])


def _keyed(path: Path, value: dict[str, dict[str, Any]], is_line: bool) -> list[Task] | None:
    """Objects in an object: by column and then by row, as `DataFrame.to_json` writes by default, or by row."""
    inner = list(dict.fromkeys(key for part in value.values() for key in part))
    is_grid = all(len(part) == len(inner) for part in value.values())
    has_cells = not any(isinstance(cell, dict) for part in value.values() for cell in part.values())
    is_numbered = all(map(str.isdecimal, inner)) and (has_cells or len(value) > 1)
    if is_grid and (is_numbered or (not is_line and len(value) > 1 and _names_fields(value))):
        rows = {key: {name: column[key] for name, column in value.items()} for key in inner}
    elif _keys_name_rows(value, is_line):
        if tables := [key for key, row in value.items() if _holds_tasks(row)]:
            raise EtudeError(f"{path}: {_listed(tables)} could be one task, or hold many. {_ADVICE}")
        rows = value
    else:
        return None
    ids = {key: key if row.get("id") in (None, "") else str(row["id"]) for key, row in rows.items()}
    return [Task(row, ids[key], f"{path}, {key}") for key, row in rows.items()]


def _keys_name_rows(value: dict[str, dict[str, Any]], is_line: bool) -> bool:
    if all(map(str.isdecimal, value)):
        return True
    if not _names_fields(value) and all(map(_names_fields, value.values())):
        return True
    return not is_line and len(value) > 1 and all(key[-1:].isdecimal() for key in value)


def _holds_tasks(value: dict[str, Any]) -> bool:
    """Whether it has many questions, by column or by row, where a task has one."""
    questions = [part for name, part in value.items() if _ASKS.fullmatch(name)]
    if questions:
        return any(isinstance(part, dict | list) and not _is_chat(list(part)) for part in questions)
    return any(_asks(row) for _, rows in _collections(value) for row in rows)


def _collections(value: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Each list or mapping of objects at any depth, by its dotted name."""
    for name, part in value.items():
        if isinstance(part, list) and any(isinstance(row, dict) for row in part) and not _is_chat(part):
            yield prefix + name, part
        elif isinstance(part, dict) and part and all(map(_asks, part.values())):
            yield prefix + name, list(part.values())
        elif isinstance(part, dict):
            yield from _collections(part, f"{prefix}{name}.")


def _wrapped(path: Path, value: dict[str, Any], lists: dict[str, list[Any]], is_line: bool) -> list[Any] | None:
    asking = [name for name, rows in lists.items() if any(map(_asks, rows))]
    if is_line and (_asks(value) or not asking):
        return None
    likely = [name for name in lists if name in _WRAPPERS or name in asking]
    if _asks(value) and not likely:
        return None
    # A second list with the same fields is more tasks. One with other fields, such as authors, is not.
    fields = {field for name in likely for field in _fields(lists[name])}
    candidates = [name for name, rows in lists.items() if name in likely or not likely or fields & _fields(rows)]
    if len(candidates) > 1:
        raise EtudeError(f"{path}: {_listed(candidates)} could each hold the tasks. {_ADVICE}")
    name = candidates[0]
    if len(value) > 1 and (_asks(value) or is_line or not likely):
        raise EtudeError(f"{path}: it could be one task, or hold the tasks under {name!r}. {_ADVICE}")
    return lists[name]


def _fields(rows: list[Any]) -> set[str]:
    return {name for row in rows if isinstance(row, dict) for name in row} - {"id", "name"}


def _asks(value: Any) -> bool:
    """Whether the value has a question or a prompt of its own."""
    return isinstance(value, dict) and any(map(_ASKS.fullmatch, value))


def _names_fields(value: dict[str, Any]) -> bool:
    return _asks(value) or any(name.lower() in TASK_FIELDS for name in value)


def _is_chat(items: list[Any]) -> bool:
    return bool(items) and all(isinstance(item, dict) and {"role", "content"} <= item.keys() for item in items)


def _listed(names: Iterable[str]) -> str:
    return " and ".join(map(repr, list(names)[:5]))
