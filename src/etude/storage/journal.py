"""The record of a long job, as JSON Lines: what the job is, and then a line for each finished batch of results."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from etude.core.errors import EtudeError
from etude.storage.atomic import append_json_line, write_json_lines
from etude.storage.lock import exclusive_lock

JOURNAL_FORMAT = 1


class Journal:
    """An open journal. `records` holds all that were added, in this process and before.

    A line that a kill cut short is dropped. A file that holds records of another `job` is refused.
    """

    def __init__(self, path: Path, job: Mapping[str, Any], *, private: bool = False) -> None:
        self._path = path
        head = {"format": JOURNAL_FORMAT, **job}
        try:
            lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else [json.dumps(head).encode()]
            found, *batches = map(json.loads, lines)
            changes = [
                f"{name} was {found[name]!r} and is now {now!r}" for name, now in head.items() if found[name] != now
            ]
            self.records: list[dict[str, Any]] = [dict(record) for batch in batches for record in batch]
        except (ValueError, KeyError, TypeError) as error:
            raise EtudeError(f"{path} is damaged, or not Etude's: {error}.") from None
        if changes and self.records:
            raise EtudeError(f"{path} is of another job: {'; '.join(changes)}. Give --out another file.")
        write_json_lines(path, [head, *batches], private=private)

    def add(self, records: Sequence[dict[str, Any]]) -> None:
        """Store a finished batch of records. A kill keeps all of them or none."""
        append_json_line(self._path, records)
        self.records += records


@contextmanager
def journal(path: Path, job: Mapping[str, Any], *, private: bool = False) -> Iterator[Journal]:
    """Open a journal for this process alone. A `private` one is readable by its owner alone."""
    with exclusive_lock(path, path.with_name(f".{path.name}.lock"), "give --out another file"):
        yield Journal(path, job, private=private)
