"""Finds the database that `--data` names. No message repeats a text that may hold a password."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import etude
from etude.envs.sql import shop
from etude.envs.sql.backends import table_files
from etude.envs.sql.backends.duckdb_file import open_duckdb
from etude.envs.sql.backends.sqlite import IsDuckDb, NotSqlite, open_sqlite
from etude.envs.sql.database import Database, missing_extra

_SQLITE_SUFFIXES = (".sqlite", ".sqlite3", ".db")
_DUCKDB_SUFFIXES = (".duckdb", ".ddb")
_URL = re.compile(r"([\w+.-]+)://")
_KINDS = (
    "Give a SQLite, DuckDB, CSV, Excel or Parquet file, a folder of them, or a URL that starts with postgresql:// or "
    "mysql://."
)


def find_database(data: Any, db_id: str | None) -> Database:
    """Open the database of a task.

    `data` is None for the shop, a server's URL, a database's file, a file of tables, a folder of such files, or a
    folder that holds `DB_ID/DB_ID.sqlite`.
    """
    if isinstance(data, str) and (url := _URL.match(data)):
        return _server(url[1], data)
    if isinstance(data, str) and re.search(r"(?i)://|password\s*=", data):  # not quoted, since it may hold a password
        raise etude.EtudeError(f"--data is neither a file nor a URL. {_KINDS}")
    path = shop.path() if data is None else Path(data)
    if not path.is_dir():
        return _file(path)
    if not is_folder(path):
        return table_files.open_table_files(path)
    if not db_id:
        ids = database_ids(path)
        if len(ids) > 1:
            raise etude.EtudeError(f"{path} holds {len(ids)} databases, so the task needs a `db_id`.")
        db_id = ids[0]
    if Path(db_id).name == db_id and db_id != "..":  # an id is a name, never a path
        for folder in (path / db_id, path / "database" / db_id, path):
            for suffix in (*_SQLITE_SUFFIXES, *_DUCKDB_SUFFIXES):
                if (folder / f"{db_id}{suffix}").is_file():
                    return _file(folder / f"{db_id}{suffix}")
    raise etude.EtudeError(f"{path} has no database {db_id!r}. It should be at {db_id}/{db_id}.sqlite.")


def database_ids(folder: Path) -> list[str]:
    """Return the sorted ids of the databases in a Spider-style folder."""
    ids = sorted({file.stem for file in _database_files(folder)})
    if not ids:
        raise etude.EtudeError(
            f"{folder} holds no SQLite or DuckDB database, and no .csv, .tsv, .xlsx or .parquet file."
        )
    return ids


def is_folder(data: Any) -> bool:
    """Return whether `data` names a folder of databases. A folder with only files of tables is one database."""
    if not os.path.isdir(data):  # noqa: PTH112 - `Path.is_dir` raises on an overlong URL
        return False
    return not table_files.table_files(Path(data)) or any(_database_files(Path(data)))


def _database_files(folder: Path) -> Iterator[Path]:
    for pattern in ("*", "*/*", "database/*/*"):
        for file in folder.glob(pattern):
            is_database = file.suffix in (*_SQLITE_SUFFIXES, *_DUCKDB_SUFFIXES) and file.name != "Thumbs.db"
            is_in_place = file.parent == folder or file.parent.name == file.stem
            if is_database and is_in_place and file.is_file() and not file.name.startswith("."):  # macOS adds ._NAME
                yield file


def _file(path: Path) -> Database:
    suffix = path.suffix.lower()
    if suffix in (*table_files.SUFFIXES, ".txt", ".tab", ".psv"):
        return table_files.open_table_files(path)
    if suffix in table_files.OTHER_SHEETS:
        raise etude.EtudeError(f"{path}: a {suffix} file cannot be read. Save it as .xlsx or as CSV.")
    if suffix in _DUCKDB_SUFFIXES:
        return open_duckdb(path)
    try:
        return open_sqlite(path)
    except IsDuckDb:
        return open_duckdb(path)
    except NotSqlite:
        if suffix in _SQLITE_SUFFIXES:
            raise
        raise etude.EtudeError(f"{path} is not a database, and is not named as a file of tables. {_KINDS}") from None


def _server(scheme: str, url: str) -> Database:
    if scheme in ("postgresql", "postgres"):
        try:
            from etude.envs.sql.backends.postgres import open_postgres
        except ImportError:
            raise missing_extra("postgres", "PostgreSQL") from None
        return open_postgres(url)
    if scheme.partition("+")[0] in ("mysql", "mariadb"):  # SQLAlchemy's URLs name a driver, as in mysql+pymysql
        try:
            from etude.envs.sql.backends.mysql import open_mysql
        except ImportError:
            raise missing_extra("mysql", "MySQL") from None
        return open_mysql(url)
    raise etude.EtudeError(f"--data is a {scheme}:// URL. {_KINDS}")
