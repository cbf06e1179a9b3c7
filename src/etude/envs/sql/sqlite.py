"""Read-only access to a SQLite file. No query changes it, reaches another file, or outlives its time limit."""

import atexit
import contextlib
import functools
import json
import os
import queue
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

import etude
from etude.envs.sql.database import (
    MAX_BYTES,
    READ_ONLY,
    Column,
    Database,
    ForeignKey,
    QueryError,
    Rows,
    any_case,
    literal,
    quoted,
)

_GRACE_SECONDS = 0.25
_CHECKED_BELOW_BYTES = 256 * 2**20
_DAMAGED = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


class Sqlite(Database):
    """A SQLite file. Its queries run in worker processes, which are killed if they outlast their limit."""

    dialect = "sqlite"

    def __init__(self, path: Path) -> None:
        self.path = path
        self.place = str(path)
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

    def version(self) -> tuple[int, ...]:
        """Return a value that changes with the write-ahead log. `open_sqlite` notices a change of the file itself."""
        with contextlib.suppress(OSError):
            log = self.path.with_name(f"{self.path.name}-wal").stat()
            return self.path.stat().st_mtime_ns, log.st_mtime_ns, log.st_size
        return ()

    def _run(self, sql: str, seconds: float, max_rows: int) -> Rows:
        try:
            status = self.path.stat()
        except OSError as error:
            raise etude.EtudeError(f"{self.path}: cannot be read: {error.strerror}.") from None
        request = {"sql": sql, "seconds": seconds, "max_rows": max_rows, "max_bytes": MAX_BYTES}
        reply = _ask(request | {"uri": self.path.as_uri(), "stamp": f"{status.st_ino}:{status.st_mtime_ns}"}, seconds)
        if reply is None or reply.get("code") == "SQLITE_INTERRUPT":
            raise QueryError(f"the query timed out after {seconds:g} s")
        if reply.get("code") in ("SQLITE_AUTH", "SQLITE_READONLY"):
            raise QueryError(READ_ONLY, reply["code"], wrote=reply["code"] == "SQLITE_READONLY")
        if (reply.get("code") or "").startswith(_DAMAGED):
            raise self._damaged(reply["error"])
        if "error" in reply:
            raise QueryError(reply["error"], reply.get("code"))
        rows = [tuple(map(_cell, row)) for row in reply["rows"]]
        return Rows(rows, reply["capped"], tuple(reply["columns"]))

    def _check_pages(self) -> None:
        """Find damage before a job starts. A large file is not checked: there, a query that meets damage stops it."""
        if self.path.stat().st_size >= _CHECKED_BELOW_BYTES:
            return
        try:
            verdict = self.query("PRAGMA quick_check(1)", 600).rows[0][0]
        except QueryError:
            return  # an index may need a collation or a function that only its own application has
        if verdict != "ok":
            raise self._damaged(" ".join(verdict.split()))

    def _damaged(self, cause: str) -> etude.EtudeError:
        return etude.EtudeError(f"{self.path}: corrupt, or not a SQLite database: {cause}.")

    def _columns(self, table: str) -> list[Column]:
        keys = self.query(f"PRAGMA foreign_key_list({quoted(table)})", 60).rows
        references = {source.lower(): ForeignKey(target, column or "") for _, _, target, source, column, *_ in keys}
        described = self.query(f"PRAGMA table_xinfo({quoted(table)})", 60).rows
        return [
            Column(name, kind, bool(key), references.get(name.lower()))
            for _, name, kind, _, _, key, hidden in described
            if hidden != 1
        ]


def _cell(value: object) -> object:
    """JSON has no bytes, so the worker sends a blob as a list that holds its hexadecimal text."""
    return bytes.fromhex(value[0]) if isinstance(value, list) else value


def open_sqlite(path: Path) -> Database:
    """Return the database in a file. Its schema is read once, and again if the file changes."""
    try:
        status = path.stat()
    except OSError as error:
        raise etude.EtudeError(f"{path}: no such database ({error.strerror}).") from None
    return _opened(path.resolve(), status.st_mtime_ns, status.st_size)


@functools.lru_cache(1024)
def _opened(path: Path, *version: int) -> Database:
    return Sqlite(path)


_idle: "queue.SimpleQueue[subprocess.Popen[str]]" = queue.SimpleQueue()


def _ask(request: dict[str, Any], seconds: float) -> dict[str, Any] | None:
    """Send a request to a worker. Return its reply, or None if it had to be killed."""
    try:
        worker = _idle.get_nowait()
        allowance = _GRACE_SECONDS
    except queue.Empty:
        command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("worker.py"))]
        # A session of its own keeps Ctrl-C from it, so that the step in flight can finish.
        pipe = subprocess.PIPE
        worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True)
        allowance = _GRACE_SECONDS + 1
    assert worker.stdin and worker.stdout
    killer = threading.Timer(seconds + allowance, worker.kill)
    killer.daemon = True
    line = ""
    try:
        killer.start()
        print(json.dumps(request), file=worker.stdin, flush=True)
        line = worker.stdout.readline()
    finally:
        killer.cancel()
        killer.join()
        if line.endswith("\n") and worker.poll() is None:
            _idle.put(worker)
        else:
            _end(worker)
    reply: dict[str, Any] | None = json.loads(line) if line.endswith("\n") else None
    return reply


def _end(worker: "subprocess.Popen[str]") -> None:
    worker.kill()
    with contextlib.suppress(OSError, ValueError):
        worker.communicate()


@atexit.register
def _end_idle() -> None:
    while not _idle.empty():
        _end(_idle.get())


def _forget_idle() -> None:
    """A forked child must not share its parent's pipes."""
    while not _idle.empty():
        _idle.get()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_idle)
