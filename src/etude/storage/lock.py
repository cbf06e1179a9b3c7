"""Keeps two processes from writing one thing. The system frees the lock if its holder dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from etude.core.errors import EtudeError
from etude.storage.atomic import writing


@contextmanager
def exclusive_lock(path: Path, lock_file: Path, instead: str) -> Iterator[None]:
    """Hold `lock_file` for this block, or fail at once. `instead` says what the user can do if `path` is in use."""
    lock = filelock.FileLock(lock_file)
    with writing(path):
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise EtudeError(f"{path} is in use by another process. Wait for it, or {instead}.") from None
    try:
        yield
    finally:
        lock.release()
