"""Writes the tables of CSV, Excel and Parquet files into a SQLite file, with their likely keys declared."""

import contextlib
import itertools
import re
import sqlite3
from collections.abc import Collection, Sequence
from pathlib import Path

import etude
from etude.envs.sql.backends.likely_keys import with_likely_keys
from etude.envs.sql.database import Column, quoted


def write_copy(source: Path, files: Sequence[Path], out: Path) -> list[str]:
    """Replace `out` at once, and return the notes for the user. One file's tables are in memory at a time.

    SQLite takes keys only when a table is made, and they are found by queries. So the rows go into a draft first.
    """
    draft = out.with_suffix(".draft")
    partial = out.with_suffix(".partial")
    try:
        for path in draft, partial:
            path.unlink(missing_ok=True)
            path.touch(0o600)
        with contextlib.closing(sqlite3.connect(draft)) as connection:
            connection.execute("ATTACH ? AS keyed", [str(partial)])
            connection.execute("PRAGMA journal_mode = OFF")
            tables, notes = _load(connection, files, skip_tasks=source.is_dir())
            if not tables:
                raise etude.EtudeError(" ".join([f"{source} holds no table.", *notes]))
            for table, columns in with_likely_keys(tables, lambda sql: connection.execute(sql).fetchall()).items():
                _copy_with_keys(connection, table, columns)
            connection.commit()
        partial.replace(out)
    finally:
        draft.unlink(missing_ok=True)
        partial.unlink(missing_ok=True)
    return notes


def _load(
    connection: sqlite3.Connection, files: Sequence[Path], *, skip_tasks: bool
) -> tuple[dict[str, list[Column]], list[str]]:
    loaded: dict[str, list[Column]] = {}
    notes = []
    for file in files:
        tables, own_notes = etude.read_tables(file)
        notes += own_notes if tables else [f"{file} is empty."]
        for table in tables:
            columns = [Column(column.name, column.type, False, None) for column in table.columns]
            names = {column.name.lower() for column in columns}
            if skip_tasks and "question" in names and not names.isdisjoint({"sql", "query"}):
                notes.append(f"{file} holds questions and their queries, so the agent is not shown them.")
                continue
            name = _free_name(table.name, file, loaded)
            connection.execute(f"CREATE TABLE main.{quoted(name)} ({', '.join(map(_definition, columns))})")
            rows = zip(*(column.values for column in table.columns), strict=True)
            connection.executemany(f"INSERT INTO main.{quoted(name)} VALUES ({', '.join('?' * len(columns))})", rows)
            loaded[name] = columns
    return loaded, notes


def _free_name(wanted: str, file: Path, taken: Collection[str]) -> str:
    """Return the table's own name or, if another has that, the name with its file's, or with a number."""
    name = re.sub(r"(?i)^sqlite_", "", wanted) or "data"  # SQLite keeps that start for itself
    stem = "_".join(re.findall(r"[^\W_]+", file.stem.lower()))
    with_file = [f"{name}_{stem}"] if stem not in ("", name.lower()) else []
    options = itertools.chain([name], with_file, (f"{name}_{number}" for number in itertools.count(2)))
    return next(option for option in options if option.lower() not in map(str.lower, taken))


def _definition(column: Column) -> str:
    """A date is declared a text too. SQLite would otherwise read the `'2024'` in `sold >= '2024'` as a number."""
    declared = f"{column.type} TEXT" if column.type in ("DATE", "DATETIME", "TIME") else column.type
    definition = f"{quoted(column.name)} {declared}"
    if column.references:
        return f"{definition} REFERENCES {quoted(column.references.table)} ({quoted(column.references.column)})"
    return definition


def _copy_with_keys(connection: sqlite3.Connection, table: str, columns: Sequence[Column]) -> None:
    parts = list(map(_definition, columns))
    if key := [quoted(column.name) for column in columns if column.is_key]:
        parts.append(f"PRIMARY KEY ({', '.join(key)})")
    connection.execute(f"CREATE TABLE keyed.{quoted(table)} ({', '.join(parts)})")
    connection.execute(f"INSERT INTO keyed.{quoted(table)} SELECT * FROM main.{quoted(table)}")
    for column in columns:
        if column.references:
            index = quoted(f"{table} by {column.name}")
            connection.execute(f"CREATE INDEX keyed.{index} ON {quoted(table)} ({quoted(column.name)})")
