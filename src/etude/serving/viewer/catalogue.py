"""Finds the folders to show. A folder's name and colour never depend on which others appear later."""

import contextlib
import hashlib
import math
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from etude.core.errors import unknown
from etude.reward_design.trail import TRAIL_FILE
from etude.serving.viewer.folder import POLICY_FILE, Folder, Json, Kind, entries
from etude.storage.run import Run

_DEPTH = 3


class Catalogue:
    """The runs, designs and evaluations among the `roots`, or up to three levels below them.

    It looks anew each time that it is asked. A name is the path from the folder that holds all the roots.
    """

    def __init__(self, roots: Sequence[str]) -> None:
        self._roots = [Path(root).resolve() for root in roots]
        self._base = Path(os.path.commonpath([root.parent if _kind(root) else root for root in self._roots]))
        self._colours: dict[str, int] = {}
        self._lock = threading.Lock()

    def folders(self) -> dict[str, Folder]:
        """The folders that exist now, by name."""
        found = {}
        for root in self._roots:
            for path, kind in _below(root, _DEPTH):
                name = os.fsencode(path.relative_to(self._base).as_posix()).decode(errors="backslashreplace")
                found[name] = Folder(name, path, kind)
        return found

    def folder(self, name: str) -> Folder:
        """The folder of this name. An unknown name is an error."""
        folders = self.folders()
        if name not in folders:
            raise unknown("run", name, folders)
        return folders[name]

    def listing(self) -> list[Json]:
        """Each folder's name, kind and colour, and a `version` that changes when its files do."""
        folders = self.folders().values()
        # The oldest come first, so that a viewer which is started again also gives the colours that it gave before.
        for folder in sorted((folder for folder in folders if folder.name not in self._colours), key=_first_written):
            self.colour(folder.name)
        return [
            {"name": folder.name, "kind": folder.kind, "colour": self.colour(folder.name), "version": _version(folder)}
            for folder in folders
        ]

    def colour(self, series: str) -> int:
        """The number of a series' colour. No other series has it, or ever will."""
        with self._lock:
            return self._colours.setdefault(series, len(self._colours))


def _kind(path: Path) -> Kind | None:
    if Run.exists(path):
        return "run"
    names = [entry.name for entry in entries(path)]
    if TRAIL_FILE in names:
        return "design"
    if any(name.startswith("0-") and POLICY_FILE.fullmatch(name) for name in names):
        return "evaluation"
    return None


def _below(path: Path, depth: int) -> Iterator[tuple[Path, Kind]]:
    kind = _kind(path)
    if kind:
        yield path, kind
    if kind in ("run", "design") or not depth:
        return
    for entry in sorted(entries(path), key=lambda entry: entry.name):
        is_part_of_evaluation = kind == "evaluation" and entry.name == "retention"
        if entry.is_dir(follow_symlinks=False) and not entry.name.startswith(".") and not is_part_of_evaluation:
            yield from _below(Path(entry), depth - 1)


def _first_written(folder: Folder) -> float:
    first_steps = [entry for entry in entries(folder.path / "episodes") if entry.name.endswith("-000001.jsonl")]
    found = [*entries(folder.path), *first_steps]
    return min((status.st_mtime for status in _statuses(found)), default=math.inf)


def _version(folder: Folder) -> str:
    """Files in subfolders are written by renaming, which changes the subfolder's own time."""
    stamps = [(status.st_ino, status.st_mtime_ns, status.st_size) for status in _statuses(entries(folder.path))]
    return hashlib.sha256(repr(sorted(stamps)).encode()).hexdigest()[:12]


def _statuses(found: Iterable[os.DirEntry[str]]) -> Iterator[os.stat_result]:
    for entry in found:
        with contextlib.suppress(OSError):  # a run in training removes its partial files
            yield entry.stat()
