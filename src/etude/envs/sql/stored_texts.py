"""What a database's columns hold, read once and within limits, so that a question can be linked to them."""

import functools
import math
import re
import time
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
_SECONDS_FOR_COLUMN = 1
_SECONDS_IN_ALL = 15
_LONGEST_TEXT = 80
_FEW_TEXTS = 12
_LONGEST_CODE = 24
_LONGEST_LONE_CODE = 4
_STEM = 5  # letters of a word that are compared, so that "Brazilian" finds 'Brazil'
_NUMERIC_TYPE = re.compile(
    r"(?i)\b((tiny|small|medium|big)?(int(eger)?|serial)[0-9]?|real|float[0-9]?|double|decimal|numeric|number|money)\b"
)
_OTHER_TYPE = re.compile(r"(?i)\b(blob|bytea|date|datetime|time|timestamp(tz)?|bool(ean)?|interval)\b")
_SECRET_NAME = re.compile(r"(?i)passw|pwd|secret|token|credential|(api|private|access)_?key|hash|salt")


class StoredText(NamedTuple):
    """A text, and one column that holds it."""

    table: str
    column: str
    text: str


@dataclass(eq=False)
class StoredTexts:
    """An index of a database. A column whose name says that it holds secrets is never read."""

    database: Database
    by_stem: defaultdict[str, list[StoredText]] = field(default_factory=lambda: defaultdict(list))
    codes: dict[tuple[str, str], list[StoredText]] = field(default_factory=dict)
    """The texts of each column that has few, such as 'F' and 'M', which a question may word in its own way."""
    kinds: dict[tuple[str, str], Kind] = field(default_factory=dict)
    ranges: dict[tuple[str, str], tuple[float, float]] = field(default_factory=dict)
    """The least and the greatest value of each numeric column."""
    schema_stems: dict[str, set[str]] = field(default_factory=dict)
    """By table, the words of its name and of its columns' names."""
    is_partial: bool = False
    """Whether some column has texts that were not read."""


def plain(text: str) -> str:
    """Return a text's words alone, in small letters."""
    return " ".join(re.findall(r"\w+", text.casefold()))


def stems(text: str) -> set[str]:
    """Return the start of each word."""
    return {word.removesuffix("s")[:_STEM] for word in plain(text).split()}


def name_stems(name: str) -> set[str]:
    """Return the start of each word of a name in a schema, such as `unit_price` or `UnitPrice`."""
    return stems(re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", name))


@functools.lru_cache(256)
def stored_texts(database: Database) -> StoredTexts:
    """Return the database's index. It is made once, as its schema is read once."""
    stored = StoredTexts(database)
    deadline = time.monotonic() + _SECONDS_IN_ALL
    for table, columns in database.tables.items():
        names = " ".join([table, *(column.name for column in columns if not _is_id(column))])
        stored.schema_stems[table] = name_stems(names)
        if time.monotonic() < deadline:
            _read_ranges(stored, table, [column.name for column in columns if _NUMERIC_TYPE.search(column.type)])
        for column in columns:
            stored.kinds[table, column.name] = "mixed"
            if _NUMERIC_TYPE.search(column.type):
                stored.kinds[table, column.name] = "key" if _is_id(column) else "number"
            elif _OTHER_TYPE.search(column.type) or _SECRET_NAME.search(column.name):
                continue
            elif time.monotonic() < deadline:
                _read_column(stored, table, column.name)
            else:
                stored.is_partial = True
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
    database = stored.database
    rows = f"FROM {database.name(table)} WHERE {database.name(column)} IS NOT NULL"
    try:
        distinct = database.query(
            f"SELECT DISTINCT {database.name(column)} {rows} LIMIT {_MOST_READ}", _SECONDS_FOR_COLUMN
        )
        count = len(database.query(f"SELECT 1 {rows} LIMIT {2 * _FEW_TEXTS}", _SECONDS_FOR_COLUMN).rows)
    except QueryError:  # the agent can still look such a column's values up
        stored.is_partial = True
        return
    cells = [cell for (cell,) in distinct.rows]
    if distinct.capped or len(cells) == _MOST_READ:
        stored.is_partial = True
    if cells and all(isinstance(cell, str) and not re.match(r"-?[0-9]", cell) for cell in cells):
        stored.kinds[table, column] = "text"
    texts = sorted(cell for cell in cells if isinstance(cell, str) and 0 < len(cell) <= _LONGEST_TEXT)
    found = [StoredText(table, column, text) for text in texts]
    if len(cells) <= _FEW_TEXTS:
        # Codes go into every question's grammar, which episodes store. A text that no rows share may be private.
        longest = _LONGEST_CODE if count >= 2 * len(cells) else _LONGEST_LONE_CODE
        stored.codes[table, column] = [each for each in found if len(each.text) <= longest]
    for each in found:
        for stem in stems(each.text):
            stored.by_stem[stem].append(each)
