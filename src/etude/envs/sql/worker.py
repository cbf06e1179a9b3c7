"""Runs queries in a process of its own, so that one which ignores its timeout can be killed.

It reads a JSON request a line, and writes a JSON reply a line. It runs as a script, on the standard library alone.
SQLite itself refuses all but reading: the file is opened read-only, and an authoriser refuses all that could
reach past it.
"""

import functools
import json
import signal
import sqlite3
import sys
import time
from typing import Any

_HEAP_BYTES = 512 * 2**20
_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE}
# Opening a virtual table, such as json_each or an R*Tree, prepares such statements. The read-only file stops them.
_ROW_CHANGES = {sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE}
_SCHEMA_PRAGMAS = {"table_info", "table_xinfo", "foreign_key_list", "index_list", "index_info", "quick_check"}


def _authorise(action: int, first: str | None, second: str | None, *_: str | None) -> int:
    allowed = (
        action in _READING | _ROW_CHANGES
        or (action == sqlite3.SQLITE_FUNCTION and second not in ("load_extension", "fts3_tokenizer"))
        or (action == sqlite3.SQLITE_PRAGMA and (first or "").lower() in {*_SCHEMA_PRAGMAS, "data_version"})
    )
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


@functools.lru_cache(32)
def _connect(uri: str, stamp: str) -> sqlite3.Connection:
    """Open a database for reading. `stamp` only keys the cache, so that a changed file is opened again."""
    connection = sqlite3.connect(f"{uri}?mode=ro", uri=True, isolation_level=None)
    connection.text_factory = lambda raw: raw.decode(errors="replace")
    for pragma in ("query_only = ON", "temp_store = MEMORY", f"hard_heap_limit = {_HEAP_BYTES}"):
        connection.execute(f"PRAGMA {pragma}")
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    connection.set_authorizer(_authorise)
    return connection


def _answer(uri: str, stamp: str, sql: str, seconds: float, max_rows: int, max_bytes: int) -> dict[str, Any]:
    connection = _connect(uri, stamp)
    deadline = time.monotonic() + seconds
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
    cursor = connection.execute(sql)
    try:
        if cursor.description is None:
            return {"error": "no query given"}
        columns = [name for name, *_ in cursor.description]
        rows: list[list[Any]] = []
        size = 0
        for row in cursor:
            size += sum(len(cell) if isinstance(cell, str | bytes) else 8 for cell in row)
            if len(rows) == max_rows or size > max_bytes:
                return {"rows": rows, "capped": True, "columns": columns}
            rows.append([[cell.hex()] if isinstance(cell, bytes) else cell for cell in row])
        return {"rows": rows, "capped": False, "columns": columns}
    finally:
        cursor.close()


def _die_after(seconds: float) -> None:
    """End this process after that long, or never with 0. The parent kills a late query, but may be killed first."""
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_REAL, seconds)


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        _die_after(request["seconds"] + 1)
        try:
            reply = _answer(**request)
        except (sqlite3.Error, ValueError, OverflowError, MemoryError) as error:
            reply = {"error": str(error) or "out of memory", "code": getattr(error, "sqlite_errorname", None)}
        _die_after(0)
        print(json.dumps(reply), flush=True)
