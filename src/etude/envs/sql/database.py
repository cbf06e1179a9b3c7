"""What the SQL agent needs of a database: its schema, and queries that only read, within limits."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import etude

MAX_ROWS = 50_000
MAX_BYTES = 16 * 2**20
MAX_SQL_CHARS = 20_000

READ_ONLY = "not allowed: the database is read-only"

_KEYWORDS = """
    add all alter and as between by case cast check collate commit constraint create cross default delete distinct
    drop else escape except exists foreign from full group having in index inner insert intersect into is isnull
    join left like limit natural not notnull null on or order outer primary references right select set table then
    to transaction union unique update using values when where
""".split()

Row = tuple[Any, ...]


class QueryError(etude.ToolError):
    """The query failed, was refused or timed out. `code` is the database's name for the cause, if it gave one.

    `wrote` is set where the database itself stopped a write.
    """

    def __init__(self, message: str, code: str | None = None, *, wrote: bool = False) -> None:
        super().__init__(message)
        self.code, self.wrote = code or "", wrote


@dataclass(frozen=True)
class Rows:
    rows: list[Row]
    capped: bool
    """Whether there were more rows or bytes than the caps allow."""


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    is_key: bool
    references: tuple[str, str] | None


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(value: object) -> str:
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else repr(value)


def any_case(word: str) -> str:
    """A word of letters as a pattern, such as `[Oo][Kk]`, which serves as a glob and as a regular expression.

    `LIKE` in SQLite, and `ILIKE` under some locales, know the cases of ASCII letters only.
    """
    cases = (sorted(case for case in {letter, letter.lower(), letter.upper()} if len(case) == 1) for letter in word)
    return "".join(f"[{''.join(own)}]" for own in cases)


class Database(ABC):
    dialect: ClassVar[str]
    """Its name in `sqlglot`."""
    like: ClassVar[str] = "LIKE"
    """The operator that matches a pattern in any letter case."""
    place: str
    """Names it in messages. It holds no password."""
    tables: dict[str, list[Column]]

    def table(self, name: str) -> str | None:
        """The table's own spelling of its name."""
        return name if name in self.tables else next((t for t in self.tables if t.lower() == name.lower()), None)

    def name(self, identifier: str) -> str:
        """An identifier as it must be written: bare where it can be."""
        is_bare = re.fullmatch(r"[^\W\d]\w*", identifier) and identifier.lower() not in _KEYWORDS
        return identifier if is_bare else quoted(identifier)

    def query(self, sql: str, seconds: float, max_rows: int = MAX_ROWS) -> Rows:
        """Run one statement as it is written."""
        if len(sql) > MAX_SQL_CHARS:
            raise QueryError(f"the query is longer than {MAX_SQL_CHARS} characters")
        return self._run(sql, seconds, max_rows)

    @abstractmethod
    def contains(self, column: str, word: str) -> str:
        """The condition that a column holds a word of letters, in any letter case."""

    @abstractmethod
    def version(self) -> object:
        """Changes with the data."""

    @abstractmethod
    def _run(self, sql: str, seconds: float, max_rows: int) -> Rows: ...
