"""What the SQL agent needs of a database: its schema, and queries that only read, within limits."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import etude

MAX_ROWS = 50_000
MAX_BYTES = 16 * 2**20
MAX_SQL_CHARS = 20_000
MAX_CONNECTIONS = 8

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

    `wrote` is set where a write, or a reach past the database's tables, was stopped.
    """

    def __init__(self, message: str, code: str | None = None, *, wrote: bool = False) -> None:
        super().__init__(message)
        self.code = code or ""
        self.wrote = wrote


def timed_out(seconds: float) -> QueryError:
    """Return the error of a query that outlasted its limit."""
    return QueryError(f"the query timed out after {seconds:g} s")


def missing_extra(extra: str, kind: str) -> etude.EtudeError:
    """Return the error for a kind of database whose library is not installed."""
    return etude.EtudeError(f"{kind} needs an extra. Where Etude is installed, run: pip install 'etude[{extra}]'")


@dataclass(frozen=True)
class Rows:
    """The result of a query."""

    rows: list[Row]
    capped: bool
    """Whether there were more rows or bytes than the caps allow."""
    columns: tuple[str, ...] = ()
    """The names of the result's columns. Two may be the same."""


class ForeignKey(NamedTuple):
    """What a column refers to. `column` is empty where the schema means the table's primary key."""

    table: str
    column: str


@dataclass(frozen=True)
class Column:
    """A column of a table or a view."""

    name: str
    type: str
    is_key: bool
    references: ForeignKey | None


def quoted(name: str) -> str:
    """Return a name as a quoted SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def literal(value: object) -> str:
    """Return a text or a number as an SQL literal."""
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else repr(value)


def any_case(word: str) -> str:
    """Return a word of letters as a pattern, such as `[Oo][Kk]`, which serves as a glob and as a regular expression.

    `LIKE` in SQLite, and `ILIKE` under some locales, know the cases of ASCII letters only.
    """
    pattern = ""
    for letter in word:
        cases = sorted(case for case in {letter, letter.lower(), letter.upper()} if len(case) == 1)
        pattern += f"[{''.join(cases)}]"
    return pattern


class Database(ABC):
    """A database whose schema has been read, and which runs queries that only read."""

    dialect: ClassVar[str]
    """Its name in `sqlglot`."""
    like: ClassVar[str] = "LIKE"
    """The operator that matches a pattern in any letter case."""
    place: str
    """Names it in messages. It holds no password."""
    tables: dict[str, list[Column]]

    def table(self, name: str) -> str | None:
        """Return the schema's spelling of a table's name, or None if there is no such table."""
        if name in self.tables:
            return name
        return next((table for table in self.tables if table.lower() == name.lower()), None)

    def name(self, identifier: str) -> str:
        """Return an identifier as a query must write it, with quotes only where it needs them."""
        is_bare = re.fullmatch(r"[^\W\d]\w*", identifier) and identifier.lower() not in _KEYWORDS
        return identifier if is_bare else quoted(identifier)

    def year(self, column: str) -> str:
        """Return the SQL for the year of a date, as a text such as `2023`."""
        return f"strftime('%Y', {column})"

    def month(self, column: str) -> str:
        """Return the SQL for the month of a date, as a text such as `2023-04`."""
        return f"strftime('%Y-%m', {column})"

    def query(self, sql: str, seconds: float, max_rows: int = MAX_ROWS) -> Rows:
        """Run one statement as it is written. Raises `QueryError` if it fails, writes or outlasts `seconds`."""
        if len(sql) > MAX_SQL_CHARS:
            raise QueryError(f"the query is longer than {MAX_SQL_CHARS} characters")
        return self._run(sql, seconds, max_rows)

    @abstractmethod
    def contains(self, column: str, word: str) -> str:
        """Return the SQL condition that a column holds a word of letters, in any letter case."""

    @abstractmethod
    def version(self) -> object:
        """Return a value that changes when the data does, or every few seconds where the database cannot tell."""

    @abstractmethod
    def _run(self, sql: str, seconds: float, max_rows: int) -> Rows: ...
