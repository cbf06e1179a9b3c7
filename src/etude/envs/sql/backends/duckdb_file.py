"""Read-only access to a DuckDB file. No query changes it, reaches another file, or outlives its time limit."""

import functools
import importlib.util
import logging
import re
from pathlib import Path

import etude
from etude.envs.sql.backends.file import FileDatabase, WorkerPool, file_version
from etude.envs.sql.backends.likely_keys import with_likely_keys
from etude.envs.sql.database import (
    MAX_ROWS,
    READ_ONLY,
    Column,
    Database,
    ForeignKey,
    QueryError,
    Row,
    any_case,
    literal,
    missing_extra,
    quoted,
    timed_out,
)

log = logging.getLogger("etude")

_SCHEMA_SECONDS = 60
_KEY_SECONDS = 5
_OWN = "database_name = current_database() AND schema_name = 'main'"
_COLUMNS = f"""
SELECT table_name, column_name, data_type FROM duckdb_columns() WHERE {_OWN} AND NOT internal
ORDER BY lower(table_name), column_index
"""
_KEYS = f"""
SELECT table_name, unnest(constraint_column_names), referenced_table, unnest(referenced_column_names)
FROM duckdb_constraints() WHERE {_OWN} AND constraint_type IN ('PRIMARY KEY', 'FOREIGN KEY')
"""
_VIEWS = f"SELECT view_name FROM duckdb_views() WHERE {_OWN} AND NOT internal"
_ELSEWHERE = """
SELECT DISTINCT schema_name FROM duckdb_columns()
WHERE database_name = current_database() AND schema_name <> 'main' AND NOT internal ORDER BY 1
"""
_RESERVED = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'"


class DuckDb(FileDatabase):
    """The tables and views in the schema `main` of a DuckDB file. If it declares no foreign key, keys are inferred."""

    dialect = "duckdb"
    like = "ILIKE"
    log_suffix = ".wal"

    def __init__(self, path: Path) -> None:
        super().__init__(path, _workers())
        try:
            self._reserved = {word for (word,) in self._rows(_RESERVED)}
            self.tables = self._declared_tables()
            views = {view for (view,) in self._rows(_VIEWS)}
            elsewhere = ", ".join(schema for (schema,) in self._rows(_ELSEWHERE))
        except QueryError as error:
            raise etude.EtudeError(f"{path}: cannot be read: {error}.") from None
        for view in sorted(views):
            self._drop_if_unusable(view)
        advice = f" For a table of {elsewhere}, make a view in `main`." if elsewhere else ""
        if not self.tables:
            raise etude.EtudeError(f"{path}: its schema `main` has no tables that can be read.{advice}")
        if elsewhere:
            log.warning("%s: the agent is shown only the schema `main`.%s", path, advice)
        if not any(column.references for columns in self.tables.values() for column in columns):
            self.tables = with_likely_keys(self.tables, self._rows_if_quick)

    def name(self, identifier: str) -> str:
        return quoted(identifier) if identifier.lower() in self._reserved else super().name(identifier)

    def contains(self, column: str, word: str) -> str:
        return f"regexp_matches(CAST({column} AS TEXT), {literal(any_case(word))})"

    def _failure(self, message: str, code: str, seconds: float) -> Exception:
        cause = " ".join(re.sub(r"^[\w ]+ Error: ", "", message.partition("\n\nLINE ")[0]).split()).rstrip(".")
        if code == "UnopenedFile" and "Could not set lock" in cause:
            return etude.EtudeError(f"{self.path} is open for writing, so DuckDB lets nobody read it. Close it first.")
        if code in ("UnopenedFile", "IOException"):
            return etude.EtudeError(f"{self.path}: corrupt, or not a DuckDB database: {cause}.")
        if code == "InterruptException":
            return timed_out(seconds)
        if code in ("OutOfMemoryException", "MemoryError"):
            return QueryError("out of memory", code)
        if code == "PermissionException":
            return QueryError("not allowed: a query cannot reach other files", code, wrote=True)
        if "attached in read-only mode" in cause:
            return QueryError(READ_ONLY, code, wrote=True)
        return QueryError(cause, code, wrote=code == "RefusedQuery")

    def _rows(self, sql: str) -> list[Row]:
        return self.query(sql, _SCHEMA_SECONDS).rows

    def _rows_if_quick(self, sql: str) -> list[Row]:
        try:
            return self._run(sql, _KEY_SECONDS, MAX_ROWS).rows
        except QueryError:
            return []

    def _declared_tables(self) -> dict[str, list[Column]]:
        keys = self._rows(_KEYS)
        primary = {(table, column) for table, column, parent, _ in keys if not parent}
        references = {(table, column): ForeignKey(parent, target) for table, column, parent, target in keys if parent}
        tables: dict[str, list[Column]] = {}
        for table, name, kind in self._rows(_COLUMNS):
            column = Column(name, _short_type(kind), (table, name) in primary, references.get((table, name)))
            tables.setdefault(table, []).append(column)
        return tables

    def _drop_if_unusable(self, view: str) -> None:
        """A view may read files, or a table that was dropped."""
        try:
            self._rows(f"SELECT * FROM {quoted(view)} LIMIT 0")
        except QueryError as error:
            log.warning("%s: the view %s is left out: %s.", self.path, view, error)
            self.tables.pop(view, None)


def open_duckdb(path: Path) -> Database:
    """Return the database in a file. Its schema is read once, and again if the file changes."""
    _workers()
    return _opened(*file_version(path))


@functools.lru_cache(64)
def _opened(path: Path, *version: int) -> Database:
    return DuckDb(path)


@functools.cache
def _workers() -> WorkerPool:
    """The library is loaded by the workers alone."""
    library = importlib.util.find_spec("duckdb")
    if library is None or library.origin is None:
        raise missing_extra("duckdb", "DuckDB")
    return WorkerPool("duckdb", str(Path(library.origin).parents[1]))


def _short_type(kind: str) -> str:
    """Return a type under a name that other databases have too, and without an enum's values or a struct's fields."""
    if kind.endswith("]"):
        return "LIST"
    if re.fullmatch(r"U?HUGEINT|U(TINY|SMALL|BIG)?INT(EGER)?", kind):
        return "BIGINT"
    return "TIMESTAMP" if kind.startswith("TIMESTAMP") else kind.partition("(")[0]
