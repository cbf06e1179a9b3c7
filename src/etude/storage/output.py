"""A file that the user names as an output: nothing in it is lost unasked, and it is as private as the input."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etude.core.episode import Episode
from etude.core.errors import EtudeError
from etude.storage.atomic import json_line, write_chunks
from etude.storage.privacy import is_private


@dataclass(frozen=True)
class Output:
    """An output file. `sources` are what its content comes from. With `force`, it is replaced whatever it holds."""

    path: Path
    sources: Iterable[object]
    force: bool = False

    @property
    def is_taken(self) -> bool:
        """Whether it holds anything that must be kept."""
        return not self.force and self.path.is_file() and self.path.stat().st_size > 0

    def refusal(self) -> EtudeError:
        """The error to raise when writing would lose what the file holds."""
        return EtudeError(
            f"{self.path} exists, and what it holds would be lost. Name a new file, or replace it with --force."
        )

    def write_rows(self, rows: Iterable[Any]) -> None:
        """Write the rows as JSON Lines, unless that would lose what the file holds."""
        self._write(map(json_line, rows))

    def write_episodes(self, episodes: Iterable[Episode]) -> None:
        """Write the episodes, unless that would lose what the file holds."""
        self._write(episode.model_dump_json().encode() + b"\n" for episode in episodes)

    def _write(self, lines: Iterable[bytes]) -> None:
        checked = self._keeping_the_old(lines) if self.is_taken else lines
        write_chunks(self.path, checked, private=is_private(self.sources, self.path))

    def _keeping_the_old(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        """Nothing is lost if the new content starts with all of the old, as when a command is run again."""
        with self.path.open("rb") as old:
            for line in lines:
                if not line.startswith(old.read(len(line))):
                    raise self.refusal()
                yield line
            if old.read(1):
                raise self.refusal()
