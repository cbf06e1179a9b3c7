"""Verdicts on disk, so that none is paid for twice. It holds digests, scores and reasons, and no episode.

A cache that cannot be used only costs time: it is named once, and passed over.
"""

import hashlib
import json
import logging
import os
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

log = logging.getLogger("etude")


def digest(*parts: Any) -> str:
    """Return the SHA-256 of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


class VerdictCache:
    """JSON values by key, in a SQLite file. `file` is the setting `judge_cache`: a path, `auto` or None."""

    def __init__(self, file: str | None) -> None:
        self._file = Path(file) if file else None
        if file == "auto":
            folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
            self._file = folder / "etude" / "verdicts.sqlite"

    def get(self, key: str) -> Any:
        """Return the stored value, or None."""
        rows = self._execute("SELECT value FROM verdicts_1 WHERE key = ?", key)
        try:
            return json.loads(rows[0][0]) if rows else None
        except ValueError:  # a damaged verdict is asked for again
            return None

    def put(self, key: str, value: Any) -> None:
        """Store the value, in place of any earlier one."""
        self._execute("INSERT OR REPLACE INTO verdicts_1 VALUES (?, ?)", key, json.dumps(value))

    def _execute(self, statement: str, *values: str) -> list[Any]:
        if self._file is None:
            return []
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            if not self._file.exists():
                self._file.touch(0o600)  # a judge's reasons may quote private data
            with closing(sqlite3.connect(self._file, timeout=30)) as connection, connection:
                connection.execute("CREATE TABLE IF NOT EXISTS verdicts_1 (key TEXT PRIMARY KEY, value TEXT NOT NULL)")
                return connection.execute(statement, values).fetchall()
        except (OSError, sqlite3.Error) as error:
            log.warning("Verdicts are not kept, since %s cannot be used: %s. Set judge_cache.", self._file, error)
            self._file = None
            return []
