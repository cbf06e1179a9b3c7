"""Serves CSV, Excel and Parquet files as one SQLite database, with the keys that their names and values suggest.

The database is a copy in the user's cache, which only its owner can read. It is made again when a file's content
changes, and deleted once its source is gone. Nothing is written beside the files.
"""

import contextlib
import functools
import hashlib
import json
import logging
import os
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

import etude
from etude.envs.sql.backends.sqlite import Sqlite
from etude.envs.sql.backends.table_copy import write_copy
from etude.envs.sql.database import Database

log = logging.getLogger("etude")

SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".xlsx", ".xlsm")
OTHER_SHEETS = (".xls", ".xlsb", ".ods", ".numbers")
MAX_FILES = 500

_PARTS_SUFFIXES = (".parquet", ".pq")
_COPY_FORMAT = 3
"""Raise it when the same files would give other tables."""
_SLOW_BYTES = 16 * 2**20


def table_files(source: Path) -> list[Path]:
    """Return the tables' files in a folder, without its subfolders, hidden files and Excel's lock files.

    A folder that is named like a Parquet file holds the parts of one table, and counts as one file.
    """
    if not source.is_dir() or source.suffix.lower() in _PARTS_SUFFIXES:
        return [source]
    named = (path for path in source.glob("*") if path.suffix.lower() in SUFFIXES)
    shown = (path for path in named if not path.name.startswith((".", "~$")))
    return sorted(path for path in shown if not path.is_dir() or path.suffix.lower() in _PARTS_SUFFIXES)


def open_table_files(source: Path) -> Database:
    """Return the database of a file or a folder. It is read once, and again if a file changes."""
    files = table_files(source.absolute())
    if len(files) > MAX_FILES:
        raise etude.EtudeError(f"{source}: more than the limit of {MAX_FILES} files.")
    try:
        stamps = tuple((part, part.stat().st_mtime_ns, part.stat().st_size) for part in _parts(files))
    except OSError as error:
        raise etude.EtudeError(f"{error.filename}: cannot be read: {error.strerror}.") from None
    opened = functools.partial(_opened, source.resolve(), tuple(files), stamps)
    if not opened().path.exists():  # the cache was emptied
        _opened.cache_clear()
    return opened()


@functools.lru_cache(64)
def _opened(source: Path, files: tuple[Path, ...], stamps: object) -> Sqlite:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "etude" / "tables"
    folder = cache / hashlib.sha256(os.fsencode(source)).hexdigest()[:16]
    digest = _digest(files)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        cache.chmod(0o700)
        _remove_orphans(cache)
        with FileLock(folder / "lock"):
            database, notes = _current_copy(folder, digest) or _new_copy(folder, digest, source, files)
    except (OSError, sqlite3.Error) as error:
        raise etude.EtudeError(
            f"{source} cannot be copied into {cache}: {error}. Set XDG_CACHE_HOME to another folder."
        ) from None
    unread = [path for path in sorted(source.glob("*")) if path.suffix.lower() in OTHER_SHEETS]
    for note in [*notes, *(f"{path} is left out. Save it as .xlsx or as CSV." for path in unread)]:
        log.warning("%s", note)
    database.place = str(source)
    return database


def _current_copy(folder: Path, digest: str) -> tuple[Sqlite, list[str]] | None:
    record = _record(folder)
    if record.get("digest") == digest:
        with contextlib.suppress(etude.EtudeError):  # a damaged copy is made again
            return Sqlite(folder / "tables.sqlite"), record["notes"]
    return None


def _new_copy(folder: Path, digest: str, source: Path, files: Sequence[Path]) -> tuple[Sqlite, list[str]]:
    """The record gets its digest last, so a copy that a kill cut short is never used."""
    if sum(part.stat().st_size for part in _parts(files)) > _SLOW_BYTES:
        log.info("Reading %s, once, into %s.", source, folder)
    record = folder / "source.json"
    record.write_text(json.dumps({"source": str(source)}))
    notes = write_copy(source, files, folder / "tables.sqlite")
    record.write_text(json.dumps({"source": str(source), "digest": digest, "notes": notes}))
    return Sqlite(folder / "tables.sqlite"), notes


def _record(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / "source.json").read_text()))
    except (OSError, ValueError):
        return {}


def _remove_orphans(cache: Path) -> None:
    for folder in cache.iterdir():
        source = _record(folder).get("source")
        if source and not os.path.exists(source):  # noqa: PTH110 - `Path.exists` raises without permission
            shutil.rmtree(folder, ignore_errors=True)


def _digest(files: Sequence[Path]) -> str:
    digest = hashlib.sha256(f"{_COPY_FORMAT} {etude.__version__}".encode())
    for part in _parts(files):
        try:
            with part.open("rb") as file:
                digest.update(os.fsencode(part.resolve()) + b"\0" + hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise etude.EtudeError(f"{part}: cannot be read: {error.strerror}.") from None
    return digest.hexdigest()


def _parts(files: Sequence[Path]) -> Iterator[Path]:
    for path in files:
        yield from sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
