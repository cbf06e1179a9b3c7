"""The folders that the viewer shows: runs, designs and evaluations."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from etude.core.errors import EtudeError
from etude.reward_design.trail import TRAIL_FILE
from etude.storage.run import Run

Kind = Literal["run", "design", "evaluation"]

_DEPTH = 3
_POLICY_FILE = re.compile(r"\d+-.*\.jsonl")
_STAGES = ("eval/final.jsonl", "eval/warm_start.jsonl", "eval/base.jsonl")


@dataclass(frozen=True)
class Folder:
    """A folder that the page lists under `name`."""

    name: str
    path: Path
    kind: Kind

    def listing(self) -> set[str]:
        """The names of all files that the viewer may read. A folder with a link that leads out of it is refused."""
        names = set()
        for part in ("", "episodes/", "eval/"):
            for entry in _entries(self.path / part):
                is_read = entry.name.endswith((".json", ".jsonl")) or entry.name in ("episodes", "eval")
                if is_read and entry.is_symlink() and not Path(entry).resolve().is_relative_to(self.path.resolve()):
                    raise EtudeError(f"{part}{entry.name} is a link out of {self.name}, so that folder is not shown.")
                if is_read and entry.is_file():
                    names.add(part + entry.name)
        return names

    def episode_files(self) -> list[str]:
        """The names of its episode files. A run's steps come from last to first, and then its tests and validations."""
        names = self.listing()
        if self.kind == "evaluation":
            return sorted(filter(_POLICY_FILE.fullmatch, names), key=lambda name: int(name.partition("-")[0]))
        latest_first = sorted((name for name in names if name.endswith(".jsonl")), reverse=True)
        rl = [name for name in latest_first if name.startswith("episodes/rl-")]
        warm_start = [name for name in latest_first if name.startswith("episodes/warm_start-")]
        tests = [name for name in _STAGES if name in names]
        validations = [name for name in latest_first if name.startswith("eval/validation")]
        return rl + warm_start + tests + validations


def find_folders(given: Sequence[str]) -> dict[str, Folder]:
    """The runs, designs and evaluations among these folders, or up to three levels below them, by name."""
    kinds = {path.resolve(): kind for root in given for path, kind in _below(Path(root), _DEPTH)}
    if not kinds:
        return {}
    common_parent = os.path.commonpath([path.parent for path in kinds])
    folders = [Folder(path.relative_to(common_parent).as_posix(), path, kind) for path, kind in kinds.items()]
    return {folder.name: folder for folder in folders}


def _below(path: Path, depth: int) -> Iterator[tuple[Path, Kind]]:
    if Run.exists(path):
        yield path, "run"
    elif (path / TRAIL_FILE).is_file():
        yield path, "design"
    elif any(entry.name.startswith("0-") and _POLICY_FILE.fullmatch(entry.name) for entry in _entries(path)):
        yield path, "evaluation"
    elif depth:
        for entry in sorted(_entries(path), key=lambda entry: entry.name):
            if entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                yield from _below(Path(entry), depth - 1)


def _entries(path: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(path) as entries:
            return list(entries)
    except OSError:
        return []
