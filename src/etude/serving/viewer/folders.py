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
    name: str
    path: Path
    kind: Kind

    def listing(self) -> set[str]:
        """All that the viewer may read. It refuses a folder with a link that leads out of it."""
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
        """In a run: its steps from the last to the first, then its tests and validations."""
        names = self.listing()
        if self.kind == "evaluation":
            return sorted(filter(_POLICY_FILE.fullmatch, names), key=lambda name: int(name.partition("-")[0]))
        latest_first = sorted((name for name in names if name.endswith(".jsonl")), reverse=True)
        steps = [n for phase in ("rl", "warm_start") for n in latest_first if n.startswith(f"episodes/{phase}-")]
        return steps + [n for n in _STAGES if n in names] + [n for n in latest_first if n.startswith("eval/validation")]


def find_folders(given: Sequence[str]) -> dict[str, Folder]:
    """By name: each of these, or what lies up to three levels below it."""
    found = {path.resolve(): (path, kind) for root in given for path, kind in _below(Path(root), _DEPTH)}
    shared = Path(os.path.commonpath([path.parent for path in found])) if found else Path()
    names = {path: path.relative_to(shared).as_posix() for path in found}
    return {names[path]: Folder(names[path], path, kind) for path, (_, kind) in found.items()}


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
