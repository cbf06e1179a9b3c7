"""Reads task files: JSON Lines, JSON, CSV, Excel or Parquet, and datasets. A task remembers its place, for errors."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from etude.core.errors import EtudeError
from etude.core.task import Task, as_task, without_repeats
from etude.storage.readers.datasets import DatasetSource
from etude.storage.readers.delimited import read_delimited
from etude.storage.readers.excel import read_excel
from etude.storage.readers.layouts import unwrap
from etude.storage.readers.parquet import read_parquet
from etude.storage.readers.text import read_text
from etude.storage.readers.values import TOO_DEEP, require_storable

MAX_FILE_MB = 256
MAX_TASKS = 1_000_000

_GAP = re.compile(r"[\s,\ufeff]*")


def read_tasks(file: str | os.PathLike[str], split: str = "train") -> list[Task]:
    """Read a file of tasks: JSON Lines, JSON, CSV or TSV, Excel or Parquet, of at most 256 MB and a million tasks.

    `file` may also be a Hugging Face dataset: its id or its saved folder, and then perhaps `:SPLIT` or `:CONFIG:SPLIT`.
    `split` is the one to read where it has several and names none.

    Each task is a dictionary with an `id` attribute. A row with no id has its number, from 0. A row that repeats an
    earlier one, id and all, is read once. A file that is damaged, or that could be read in two ways, raises an
    `EtudeError` that names the place and the cause.
    """
    path = Path(file)
    tasks: list[Task] = []
    dataset = DatasetSource.of(file)
    for place, row in dataset.read(split, MAX_FILE_MB) if dataset else _rows(path):
        if len(tasks) == MAX_TASKS:
            raise EtudeError(f"{path}: more than the limit of {MAX_TASKS:,} tasks.")
        tasks.append(as_task(row, len(tasks), place))
    if not tasks:
        raise EtudeError(f"{path}: holds no tasks.")
    return without_repeats(tasks)


def _rows(path: Path) -> Iterator[tuple[str, Any]]:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return read_parquet(path, MAX_FILE_MB)
    if suffix in (".xlsx", ".xlsm"):
        return read_excel(path, MAX_FILE_MB)
    text = read_text(path, MAX_FILE_MB)
    opens_like_json = suffix not in (".csv", ".tsv") and re.match(r"\s*[\[{]", text)
    if suffix in (".json", ".jsonl", ".ndjson") or opens_like_json or not text.strip():
        return _read_json(path, text)
    return read_delimited(path, text)


def _read_json(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """Objects one after another, one array of them, or one object that holds them."""
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=_object)
    first = _skip(text, 0)
    at = first
    line = 1 + text.count("\n", 0, at)
    while at < len(text):
        try:
            value, end = decoder.raw_decode(text, at)
            require_storable(value)
        except RecursionError:
            raise EtudeError(f"{path}, line {line}: {TOO_DEEP}.") from None
        except json.JSONDecodeError as error:
            start = f" (in the value that starts on line {line})" if error.lineno != line else ""
            raise EtudeError(f"{path}, line {error.lineno}: not valid JSON{start}: {_cause(error)}.") from None
        except ValueError as error:
            raise EtudeError(f"{path}, line {line}: {error}.") from None
        following = _skip(text, end)
        is_alone = at == first and following == len(text)
        rows = unwrap(path, value) if is_alone and isinstance(value, dict) else value
        if is_alone and isinstance(rows, list):
            yield from ((f"{path}, item {number}", row) for number, row in enumerate(rows, 1))
        else:
            yield f"{path}, line {line}", value
        line += text.count("\n", at, following)
        at = following


def _cause(error: json.JSONDecodeError) -> str:
    if error.doc.startswith(("//", "/*", "#"), error.pos):
        return "it allows no comments"
    if error.doc.startswith(("]", "}"), error.pos) and error.doc[: error.pos].rstrip().endswith(","):
        return "it allows no comma before a closing bracket"
    return error.msg


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Left to itself, `json` keeps only the last value of a key."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        for name, value in pairs:
            if value is not fields[name] and value != fields[name]:
                raise ValueError(f"the key {name!r} appears twice in one object, with different values")
    return fields


def _skip(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at
