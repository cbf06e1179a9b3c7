"""Read-only access to a SQLite file. No query changes it, reaches another file, or outlives its time limit."""

import contextlib
import functools
from pathlib import Path

import etude
from etude.envs.sql.backends.file import FileDatabase, WorkerPool, file_version
from etude.envs.sql.database import (
    READ_ONLY,
    Column,
    Database,
    ForeignKey,
    QueryError,
    any_case,
    literal,
    quoted,
    timed_out,
)

_CHECKED_BELOW_BYTES = 256 * 2**20
_FILE_FAULTS = ("SQLITE_CANTOPEN", "SQLITE_IOERR", "SQLITE_PERM", "SQLITE_PROTOCOL", "SQLITE_READONLY_")
"""The starts of their codes. The last is a journal that a reader cannot make or roll back."""

_workers = WorkerPool("sqlite")


class NotSqlite(etude.EtudeError):
    """The file doesn't start as a SQLite database does."""


class IsDuckDb(NotSqlite):
    """The file is DuckDB's. Both are often named `.db`."""


class Sqlite(FileDatabase):
    """A SQLite file."""

    dialect = "sqlite"
    log_suffix = "-wal"

    def __init__(self, path: Path) -> None:
        super().__init__(path, _workers)
        try:
            listing = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
            names = sorted((name for (name,) in self.query(listing, 60).rows), key=str.lower)
            self._check_pages()
        except QueryError as error:
            raise etude.EtudeError(f"{path}: cannot be read: {error}.") from None
        self.tables = {}
        for name in names:
            with contextlib.suppress(QueryError):  # a view over a dropped table, or a missing extension
                self.tables[name] = self._columns(name)
        if not self.tables:
            raise etude.EtudeError(f"{path}: the database has no tables.")

    def contains(self, column: str, word: str) -> str:
        return f"{column} GLOB {literal(f'*{any_case(word)}*')}"

    def _failure(self, message: str, code: str, seconds: float) -> Exception:
        if code == "SQLITE_INTERRUPT":
            return timed_out(seconds)
        if code in ("SQLITE_AUTH", "SQLITE_READONLY"):
            return QueryError(READ_ONLY, code, wrote=code == "SQLITE_READONLY")
        if code == "DUCKDB_FILE":
            return IsDuckDb(f"{self.path}: a DuckDB file, and not a SQLite database.")
        if code == "SQLITE_NOTADB":
            return NotSqlite(self._damaged(message))
        if code.startswith("SQLITE_CORRUPT"):
            return etude.EtudeError(self._damaged(message))
        if code.startswith("SQLITE_BUSY"):
            return etude.EtudeError(f"{self.path} is locked by a program that writes to it. Let that finish first.")
        if code.startswith(_FILE_FAULTS):
            return etude.EtudeError(f"{self.path}: cannot be read: {message}.")
        return QueryError(message, code)

    def _check_pages(self) -> None:
        """Find damage before a job starts. A large file is not checked: there, a query that meets damage stops it."""
        if self.path.stat().st_size >= _CHECKED_BELOW_BYTES:
            return
        try:
            verdict = self.query("PRAGMA quick_check(1)", 600).rows[0][0]
        except QueryError:
            return  # an index may need a collation or a function that only its own application has
        if verdict != "ok":
            raise etude.EtudeError(self._damaged(" ".join(verdict.split())))

    def _damaged(self, cause: str) -> str:
        return f"{self.path}: corrupt, or not a SQLite database: {cause}."

    def _columns(self, table: str) -> list[Column]:
        keys = self.query(f"PRAGMA foreign_key_list({quoted(table)})", 60).rows
        references = {source.lower(): ForeignKey(target, column or "") for _, _, target, source, column, *_ in keys}
        described = self.query(f"PRAGMA table_xinfo({quoted(table)})", 60).rows
        return [
            Column(name, kind, bool(key), references.get(name.lower()))
            for _, name, kind, _, _, key, hidden in described
            if hidden != 1
        ]


def open_sqlite(path: Path) -> Database:
    """Return the database in a file. Its schema is read once, and again if the file changes."""
    return _opened(*file_version(path))


@functools.lru_cache(1024)
def _opened(path: Path, *version: int) -> Database:
    return Sqlite(path)
