"""Finds the database that `--data` names. No message repeats a text that may hold a password."""

import os
import re
from pathlib import Path
from typing import Any

import etude
from etude.envs.sql import shop
from etude.envs.sql.database import Database
from etude.envs.sql.sqlite import open_sqlite

_SUFFIXES = (".sqlite", ".sqlite3", ".db")
_URL = re.compile(r"([\w+.-]+)://")


def find_database(data: Any, db_id: str | None) -> Database:
    """Open the database of a task.

    `data` is None for the shop, a PostgreSQL URL, a SQLite file, or a folder that holds `DB_ID/DB_ID.sqlite`.
    """
    if isinstance(data, str) and (url := _URL.match(data)):
        return _server(url[1], data)
    if isinstance(data, str) and re.search(r"(?i)://|password\s*=", data):  # not quoted, since it may hold a password
        raise etude.EtudeError("--data is neither a file nor a URL that starts with postgresql://.")
    path = shop.path() if data is None else Path(data)
    if not path.is_dir():
        return open_sqlite(path)
    if not db_id:
        ids = database_ids(path)
        if len(ids) > 1:
            raise etude.EtudeError(f"{path} holds {len(ids)} databases, so the task needs a `db_id`.")
        db_id = ids[0]
    if Path(db_id).name == db_id and db_id != "..":  # an id is a name, never a path
        for folder in (path / db_id, path / "database" / db_id, path):
            for suffix in _SUFFIXES:
                if (folder / f"{db_id}{suffix}").is_file():
                    return open_sqlite(folder / f"{db_id}{suffix}")
    raise etude.EtudeError(f"{path} has no database {db_id!r}. It should be at {db_id}/{db_id}.sqlite.")


def database_ids(folder: Path) -> list[str]:
    """Return the sorted ids of the databases in a Spider-style folder."""
    files = (file for pattern in ("*", "*/*", "database/*/*") for file in folder.glob(pattern))
    ids = sorted({f.stem for f in files if f.suffix in _SUFFIXES and (f.parent == folder or f.parent.name == f.stem)})
    if not ids:
        raise etude.EtudeError(f"{folder} holds no SQLite database.")
    return ids


def is_folder(data: Any) -> bool:
    """Return whether `data` names a folder, and not a file or a URL."""
    return os.path.isdir(data)  # noqa: PTH112 - `Path.is_dir` raises on an overlong URL


def _server(scheme: str, url: str) -> Database:
    if scheme not in ("postgresql", "postgres"):
        raise etude.EtudeError(f"--data is a {scheme}:// URL. Give a SQLite file, or a URL that starts postgresql://.")
    try:
        from etude.envs.sql.postgres import open_postgres
    except ImportError:
        raise etude.EtudeError(
            "PostgreSQL needs an extra. Where Etude is installed, run: pip install 'etude[postgres]'"
        ) from None
    return open_postgres(url)
