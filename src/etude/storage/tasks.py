"""Reads task files: JSON Lines, JSON or CSV. Each task remembers its line, for later errors."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from etude.core.errors import EtudeError
from etude.core.task import Task, as_task, require_distinct_ids
from etude.storage.table import read_table
from etude.storage.text import read_text
from etude.storage.values import TOO_DEEP, require_storable

MAX_FILE_MB = 256
MAX_TASKS = 1_000_000

_DECODER = json.JSONDecoder(strict=False)
_GAP = re.compile(r"[\s,\ufeff]*")
_WRAPPERS = ("tasks", "data", "questions", "examples", "rows", "items")


def read_tasks(file: str | os.PathLike[str]) -> list[Task]:
    """The tasks of a file, as dictionaries with an `id` attribute. A row with no id has its number, from 0."""
    path = Path(file)
    text = read_text(path, MAX_FILE_MB)
    suffix = path.suffix.lower()
    is_json = suffix in (".json", ".jsonl", ".ndjson") or (
        suffix not in (".csv", ".tsv") and re.match(r"\s*[\[{]", text)
    )
    tasks: list[Task] = []
    for line, row in (_read_json if is_json or not text.strip() else read_table)(path, text):
        if len(tasks) == MAX_TASKS:
            raise EtudeError(f"{path}: more than the limit of {MAX_TASKS:,} tasks.")
        tasks.append(as_task(row, len(tasks), f"{path}, {line if isinstance(line, str) else f'line {line}'}"))
    if not tasks:
        raise EtudeError(f"{path}: holds no tasks.")
    require_distinct_ids(tasks)
    return tasks


def _read_json(path: Path, text: str) -> Iterator[tuple[int | str, Any]]:
    """Objects one after another, one array of them, or one object that holds such an array."""
    at, line = _skip(text, 0), 1
    first, counted = at, 0
    while at < len(text):
        line, counted = line + text.count("\n", counted, at), at
        try:
            value, end = _DECODER.raw_decode(text, at)
            require_storable(value)
        except RecursionError:
            raise EtudeError(f"{path}, line {line}: {TOO_DEEP}.") from None
        except json.JSONDecodeError as error:
            start = f" (in the value that starts on line {line})" if error.lineno != line else ""
            raise EtudeError(f"{path}, line {error.lineno}: not valid JSON{start}: {error.msg}.") from None
        except ValueError as error:
            raise EtudeError(f"{path}, line {line}: {error}.") from None
        alone, at = at == first and _skip(text, end) == len(text), _skip(text, end)
        if alone and isinstance(value, dict) and not _is_task(path, value):
            value = next((value[name] for name in _WRAPPERS if _is_rows(value.get(name))), value)
        if alone and isinstance(value, list):
            yield from ((f"item {number}", row) for number, row in enumerate(value, 1))
        else:
            yield line, value


def _skip(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at


def _is_task(path: Path, value: dict[str, Any]) -> bool:
    return path.suffix.lower() in (".jsonl", ".ndjson") or "question" in value or "prompt" in value


def _is_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict) for row in value)
