"""What a database's columns hold, read once and within limits, so that a question can be linked to them."""

import functools
import math
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal, NamedTuple, get_args

from etude.envs.sql.database import Column, Database, QueryError

Kind = Literal["key", "number", "text", "mixed"]
"""A `mixed` column may be compared with anything. It holds dates, truth values, digits as text, or is not known."""
KINDS: tuple[Kind, ...] = get_args(Kind)

_MOST_READ = 5000  # distinct texts of one column
_MOST_COLUMNS = 500
_SECONDS_FOR_COLUMN = 1
_LONGEST_TEXT = 80
_FEW_TEXTS = 12
_STEM = 5  # letters of a word that are compared, so that "Brazilian" finds 'Brazil'
_NUMERIC_TYPE = re.compile(r"(?i)int(?!erval)|real|floa|doub|dec|num|serial|money")
_OTHER_TYPE = re.compile(r"(?i)blob|bytea|date|time|bool|interval")


class StoredText(NamedTuple):
    """A text, and one column that holds it."""

    table: str
    column: str
    text: str


@dataclass(eq=False)
class StoredTexts:
    """An index of one version of a database."""

    database: Database
    by_stem: defaultdict[str, list[StoredText]] = field(default_factory=lambda: defaultdict(list))
    codes: dict[tuple[str, str], list[StoredText]] = field(default_factory=dict)
    """The texts of each column that has few, such as 'F' and 'M', which a question may word in its own way."""
    kinds: dict[tuple[str, str], Kind] = field(default_factory=dict)
    ranges: dict[tuple[str, str], tuple[float, float]] = field(default_factory=dict)
    """The least and the greatest value of each numeric column."""
    schema_stems: dict[str, set[str]] = field(default_factory=dict)
    """By table, the words of its name and of its columns' names."""


def plain(text: str) -> str:
    """Return a text's words alone, in small letters."""
    return " ".join(re.findall(r"\w+", text.casefold()))


def stems(text: str) -> set[str]:
    """Return the start of each word."""
    return {word.removesuffix("s")[:_STEM] for word in plain(text).split()}


def stored_texts(database: Database) -> StoredTexts:
    """Return the database's index, which is made again when its data changes."""
    return _read(database, database.version())


@functools.lru_cache(256)
def _read(database: Database, version: object) -> StoredTexts:
    stored = StoredTexts(database)
    read = 0
    for table, columns in database.tables.items():
        names = " ".join([table, *(column.name for column in columns if not _is_id(column))])
        stored.schema_stems[table] = stems(re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", names))
        if read < _MOST_COLUMNS:
            _read_ranges(stored, table, [column.name for column in columns if _NUMERIC_TYPE.search(column.type)])
        for column in columns:
            if _NUMERIC_TYPE.search(column.type):
                stored.kinds[table, column.name] = "key" if _is_id(column) else "number"
            elif _OTHER_TYPE.search(column.type) or read == _MOST_COLUMNS:
                stored.kinds[table, column.name] = "mixed"
            else:
                _read_column(stored, table, column.name)
                read += 1
    return stored


def _is_id(column: Column) -> bool:
    return (column.is_key or column.references is not None) and column.name.lower().endswith("id")


def _read_ranges(stored: StoredTexts, table: str, columns: list[str]) -> None:
    if not columns:
        return
    name = stored.database.name
    bounds = ", ".join(f"MIN({name(column)}), MAX({name(column)})" for column in columns)
    row: tuple[object, ...] = (None,) * 2 * len(columns)
    with suppress(QueryError):
        [row] = stored.database.query(f"SELECT {bounds} FROM {name(table)}", _SECONDS_FOR_COLUMN).rows
    for column, least, most in zip(columns, row[::2], row[1::2], strict=True):
        if isinstance(least, int | float | Decimal) and isinstance(most, int | float | Decimal):
            stored.ranges[table, column] = float(least), float(most)
        else:
            stored.ranges[table, column] = -math.inf, math.inf


def _read_column(stored: StoredTexts, table: str, column: str) -> None:
    name = stored.database.name
    cells = []
    with suppress(QueryError):  # the agent can still look such a column's values up
        sql = f"SELECT DISTINCT {name(column)} FROM {name(table)} WHERE {name(column)} IS NOT NULL LIMIT {_MOST_READ}"
        cells = [cell for (cell,) in stored.database.query(sql, _SECONDS_FOR_COLUMN).rows]
    are_words = cells and all(isinstance(cell, str) and not re.match(r"-?[0-9]", cell) for cell in cells)
    stored.kinds[table, column] = "text" if are_words else "mixed"
    texts = sorted(cell for cell in cells if isinstance(cell, str) and 0 < len(cell) <= _LONGEST_TEXT)
    found = [StoredText(table, column, text) for text in texts]
    if len(cells) <= _FEW_TEXTS:
        stored.codes[table, column] = found
    for each in found:
        for stem in stems(each.text):
            stored.by_stem[stem].append(each)
