"""A database in a file. Its queries run in worker processes, which are killed if they outlast their limit."""

import atexit
import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
import time
from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import etude
from etude.envs.sql.database import MAX_BYTES, Database, QueryError, Rows, timed_out

_GRACE_SECONDS = 0.25

_every_pool: list["WorkerPool"] = []


class WorkerPool:
    """The worker processes of one engine. One is started whenever all the others are busy."""

    def __init__(self, engine: str, *library_folders: str) -> None:
        self._command = [sys.executable, "-E", "-S", "-m", "worker", engine, *library_folders]
        self.idle: queue.SimpleQueue[subprocess.Popen[str]] = queue.SimpleQueue()
        _every_pool.append(self)

    def ask(self, request: dict[str, Any], seconds: float) -> dict[str, Any] | None:
        """Send a request to a worker. Return its reply, or None if it died or had to be killed."""
        worker = self._idle_worker() or self._start()
        assert worker.stdin and worker.stdout
        killer = threading.Timer(seconds + _GRACE_SECONDS, worker.kill)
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
                self.idle.put(worker)
            else:
                _end(worker)
        reply: dict[str, Any] | None = json.loads(line) if line.endswith("\n") else None
        return reply

    def _idle_worker(self) -> "subprocess.Popen[str] | None":
        """One may have been killed while it waited, which is not the next query's fault."""
        with contextlib.suppress(queue.Empty):
            while (worker := self.idle.get_nowait()).poll() is not None:
                _end(worker)
            return worker
        return None

    def _start(self) -> "subprocess.Popen[str]":
        # A session of its own keeps Ctrl-C from it, so that the step in flight can finish.
        pipe = subprocess.PIPE
        worker = subprocess.Popen(
            self._command, stdin=pipe, stdout=pipe, text=True, cwd=Path(__file__).parent, start_new_session=True
        )
        assert worker.stdout
        if not worker.stdout.readline():
            _end(worker)
            raise etude.EtudeError("The process that runs queries did not start. Its error is above.")
        return worker


class FileDatabase(Database):
    """What SQLite and DuckDB have in common."""

    log_suffix: ClassVar[str]
    """What the name of its write-ahead log adds to the file's."""

    def __init__(self, path: Path, workers: WorkerPool) -> None:
        self.path = path
        self.place = str(path)
        self._workers = workers

    def version(self) -> tuple[int, ...]:
        """Return a value that changes with the file, and with its write-ahead log."""
        stamps: list[int] = []
        for path in self.path, self.path.with_name(self.path.name + self.log_suffix):
            with contextlib.suppress(OSError):
                status = path.stat()
                stamps += [status.st_mtime_ns, status.st_size]
        return tuple(stamps)

    def _run(self, sql: str, seconds: float, max_rows: int) -> Rows:
        try:
            status = self.path.stat()
        except OSError as error:
            raise etude.EtudeError(f"{self.path}: cannot be read: {error.strerror}.") from None
        file = {"path": str(self.path), "stamp": f"{status.st_ino}:{status.st_mtime_ns}"}
        started = time.monotonic()
        reply = self._workers.ask(file | {"sql": sql, "seconds": seconds, "caps": (max_rows, MAX_BYTES)}, seconds)
        if reply is None:
            is_late = time.monotonic() - started > seconds
            raise timed_out(seconds) if is_late else QueryError("the query crashed, perhaps for lack of memory")
        if "error" in reply:
            raise self._failure(reply["error"], reply["code"] or "", seconds)
        rows = [tuple(map(_cell, row)) for row in reply["rows"]]
        return Rows(rows, reply["capped"], tuple(reply["columns"]))

    @abstractmethod
    def _failure(self, message: str, code: str, seconds: float) -> Exception:
        """Return a `QueryError` if the query is at fault, and an `EtudeError` if the file is."""


def file_version(path: Path) -> tuple[Path, int, int]:
    """Return a database's whole path, with what tells whether its file has changed."""
    try:
        status = path.stat()
    except OSError as error:
        raise etude.EtudeError(f"{path}: no such database ({error.strerror}).") from None
    return path.resolve(), status.st_mtime_ns, status.st_size


def _cell(value: object) -> object:
    """JSON has no bytes, so the worker sends a blob as a list that holds its hexadecimal text."""
    return bytes.fromhex(value[0]) if isinstance(value, list) else value


def _end(worker: "subprocess.Popen[str]") -> None:
    worker.kill()
    with contextlib.suppress(OSError, ValueError):
        worker.communicate()


@atexit.register
def _end_idle() -> None:
    for pool in _every_pool:
        while not pool.idle.empty():
            _end(pool.idle.get())


def _forget_idle() -> None:
    """A forked child must not share its parent's pipes."""
    for pool in _every_pool:
        pool.idle = queue.SimpleQueue()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_idle)
