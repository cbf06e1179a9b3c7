"""One folder that the viewer shows: a run, a design or an evaluation. Damage to a file of it spoils only that file."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from etude.core.episode import Episode
from etude.core.errors import EtudeError, describe
from etude.storage.episodes import episode_lines, parse_episode
from etude.storage.run import ADAPTER_WEIGHTS, Run, read_json

Json = dict[str, Any]
Kind = Literal["run", "design", "evaluation"]

POLICY_FILE = re.compile(r"\d+-.*\.jsonl")
"""The name of the file that holds one policy's episodes in an evaluation."""

STAGE_FILES = {stage: f"eval/{stage}.jsonl" for stage in ("base", "warm_start", "final")}

_PARTS = ("episodes", "found", "eval", "tasks")
_MOST_PROBLEMS = 5
_ROW_FIELDS = frozenset({"phase", "step", "episodes", "seconds"})
_READING_METRICS = threading.Lock()


@dataclass(frozen=True)
class Stored:
    """An episode, and where it lies in its folder. Lines count from 0."""

    episode: Episode
    file: str
    line: int


@dataclass
class Folder:
    """A folder as one request sees it, so what is read is kept. `problems` names the damage that was passed over."""

    name: str
    path: Path
    kind: Kind
    problems: list[str] = field(default_factory=list)

    @cached_property
    def run(self) -> Run:
        return _CachedRun(self.path)

    @cached_property
    def rows(self) -> list[Json]:
        """The run's metrics, with a row for each step."""
        return self.run.metrics()

    @property
    def has_adapter(self) -> bool:
        """A run is often copied without its weights, to be looked at elsewhere."""
        return (self.path / "adapter" / ADAPTER_WEIGHTS).is_file()

    @cached_property
    def summary(self) -> Json | None:
        """The closing summary of a run that has finished. One that is damaged, or of other weights, is a problem."""
        if "summary.json" in self.files:
            with self.noting_damage("summary.json"):
                summary = self.run.summary if self.has_adapter else read_json(self.path / "summary.json")
                if "success" not in summary:
                    raise EtudeError("summary.json is damaged: it has no results.")
                return summary
        return None

    @cached_property
    def files(self) -> set[str]:
        """The names of all files that the viewer may read. A folder with a link that leads out of it is refused."""
        names = set()
        for prefix in ("", *(f"{part}/" for part in _PARTS)):
            for entry in entries(self.path / prefix):
                is_read = entry.name.endswith((".json", ".jsonl")) or entry.name in _PARTS
                if is_read and entry.is_symlink() and not Path(entry).resolve().is_relative_to(self.path):
                    raise EtudeError(f"{prefix}{entry.name} is a link out of the folder, so the folder is not shown.")
                if is_read and entry.is_file():
                    names.add(prefix + entry.name)
        return names

    @cached_property
    def episode_files(self) -> list[str]:
        """The names of its episode files. A run's steps come from last to first, and then its tests and validations."""
        if self.kind == "evaluation":
            return sorted(filter(POLICY_FILE.fullmatch, self.files), key=lambda name: int(name.partition("-")[0]))
        latest_first = sorted((name for name in self.files if name.endswith(".jsonl")), reverse=True)
        prefixes = ("episodes/rl-", "episodes/warm_start-", "found/", *reversed(STAGE_FILES.values()), "eval/valid")
        return [name for prefix in prefixes for name in latest_first if name.startswith(prefix)]

    def lines(self, file: str) -> Iterator[tuple[int, bytes]]:
        """The lines of an episode file that are not blank, unparsed and with their numbers."""
        with self.noting_damage():
            for number, line in enumerate(episode_lines(self.path / file)):
                if line:
                    yield number, line

    def parse(self, file: str, number: int, line: bytes) -> Stored | None:
        """The episode on a line, or None if the line is damaged."""
        with self.noting_damage():
            return Stored(parse_episode(line, f"{file}, line {number + 1}"), file, number)
        return None

    def read(self, file: str) -> list[Stored]:
        """The episodes of a file, without those that are damaged."""
        parsed = (self.parse(file, number, line) for number, line in self.lines(file))
        return [stored for stored in parsed if stored]

    @contextmanager
    def noting_damage(self, file: str = "A file") -> Iterator[None]:
        """An error in this block ends the block, and becomes one of the `problems`. Name the `file` if it is known."""
        try:
            yield
        except Exception as error:  # a file may be damaged in any way, or be replaced while it is read
            problem = self.explain(error, file)
            if problem not in self.problems and len(self.problems) < _MOST_PROBLEMS:
                self.problems.append(problem)

    def explain(self, error: Exception, file: str = "A file") -> str:
        """The error as a message that starts with the folder's name."""
        cause = str(error) if isinstance(error, EtudeError) else f"{file} is damaged ({describe(error)})."
        return f"{self.name}: {cause.replace(f'{self.path}{os.sep}', '')}"


class _CachedRun(Run):
    """The metrics and the adapter's digest are slow to get, so all requests share each until its file changes."""

    def metrics(self) -> list[Json]:
        file = self.path / "metrics.jsonl"
        if not file.is_file():
            return []
        with _READING_METRICS:  # a page may ask several questions at once, and the others wait for the first's rows
            return _metrics(self.path, _stamp(file))

    @property
    def adapter_sha256(self) -> str:
        return _adapter_sha256(self.path, _stamp(self.adapter / ADAPTER_WEIGHTS))


def _stamp(file: Path) -> tuple[int, ...]:
    """It changes when the file does, and so serves as the key of a cache."""
    status = file.stat()
    return status.st_ino, status.st_ctime_ns, status.st_size


@lru_cache(4)
def _metrics(run: Path, stamp: tuple[int, ...]) -> list[Json]:
    rows = Run(run).metrics()
    for number, row in enumerate(rows, 1):
        if not (isinstance(row, dict) and row.keys() >= _ROW_FIELDS):
            raise EtudeError(f"metrics.jsonl is damaged: line {number} is not the row of a step.")
    return rows


@lru_cache(256)
def _adapter_sha256(run: Path, stamp: tuple[int, ...]) -> str:
    return Run(run).adapter_sha256


def entries(path: Path) -> list[os.DirEntry[str]]:
    """What a folder holds. One that is missing or closed holds nothing."""
    try:
        with os.scandir(path) as found:
            return list(found)
    except OSError:
        return []
