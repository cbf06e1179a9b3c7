"""SQLite itself refuses all but reading: the file is opened read-only, and an authoriser vets each statement."""

import contextlib
import functools
import sqlite3
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

FAILURES = (sqlite3.Error, ValueError, OverflowError, MemoryError)

_HEAP_BYTES = 512 * 2**20
_LONGEST_WAIT_SECONDS = 5
_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE}
# Opening a virtual table, such as json_each or an R*Tree, prepares such statements. The read-only file stops them.
_ROW_CHANGES = {sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE}
_SCHEMA_PRAGMAS = {"table_info", "table_xinfo", "foreign_key_list", "index_list", "index_info", "quick_check"}


@contextlib.contextmanager
def execute(path: str, stamp: str, sql: str, seconds: float) -> Iterator[tuple[list[str], Iterable[Any]]]:
    """Give the names of a query's columns, and its rows as they are found."""
    # The wait for a writer's lock must end before the query's time does, or it would pass for a slow query.
    connection = _connect(path, stamp, min(0.8 * seconds, _LONGEST_WAIT_SECONDS))
    deadline = time.monotonic() + seconds
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
    with contextlib.closing(connection.execute(sql)) as cursor:
        if cursor.description is None:
            raise ValueError("no query given")
        yield [name for name, *_ in cursor.description], cursor


def error_code(error: Exception, path: str) -> str | None:
    """Return SQLite's name for the cause, or `DUCKDB_FILE`.

    The file's first bytes are read here, since closing a file in the user's process would drop its locks on it.
    """
    code: str | None = getattr(error, "sqlite_errorname", None)
    if code == "SQLITE_NOTADB":
        with contextlib.suppress(OSError), Path(path).open("rb") as file:
            if file.read(12)[8:] == b"DUCK":
                return "DUCKDB_FILE"
    return code


def _authorise(action: int, first: str | None, second: str | None, *_: str | None) -> int:
    allowed = (
        action in _READING | _ROW_CHANGES
        or (action == sqlite3.SQLITE_FUNCTION and second not in ("load_extension", "fts3_tokenizer"))
        or (action == sqlite3.SQLITE_PRAGMA and (first or "").lower() in {*_SCHEMA_PRAGMAS, "data_version"})
    )
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


@functools.lru_cache(32)
def _connect(path: str, stamp: str, wait_seconds: float) -> sqlite3.Connection:
    """Open a database for reading. `stamp` only keys the cache, so that a changed file is opened again."""
    connection = sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", timeout=wait_seconds, uri=True, isolation_level=None)
    connection.text_factory = lambda raw: raw.decode(errors="replace")
    for pragma in ("query_only = ON", "temp_store = MEMORY", f"hard_heap_limit = {_HEAP_BYTES}"):
        connection.execute(f"PRAGMA {pragma}")
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    connection.set_authorizer(_authorise)
    return connection
