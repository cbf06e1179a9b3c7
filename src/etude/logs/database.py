"""The temporary database in which an import holds a log, so that memory doesn't grow with it."""

import json
import sqlite3
import sys
import tempfile
from pathlib import Path
from typing import Any


def temporary_database(folder: Path) -> sqlite3.Connection:
    """Its file is in `folder`, and has lost its name before it holds anything. So not even a kill leaves it behind."""
    with tempfile.NamedTemporaryFile(prefix="etude-", dir=folder) as file:
        # Windows cannot take an open file's name away. There SQLite makes its own, in the temporary folder.
        database = sqlite3.connect("" if sys.platform == "win32" else file.name)
        database.execute("PRAGMA journal_mode = OFF")  # a journal would need the name
    database.executescript("PRAGMA synchronous = OFF; PRAGMA cache_size = -32000;")
    return database


def as_json(value: Any) -> str:
    """ASCII text, which SQLite can store even where the value holds half a surrogate pair."""
    return json.dumps(value, separators=(",", ":"))
