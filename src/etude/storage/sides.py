"""Which tasks a model was trained, chosen and tested on, along its run's whole ancestry.

The record holds digests of the tasks, and none of their text.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Literal

from etude.core.episode import Episode, is_turn
from etude.core.errors import EtudeError
from etude.storage.atomic import write_json
from etude.storage.episodes import read_episodes
from etude.storage.hub import model_folder
from etude.storage.readers.tasks import read_tasks
from etude.storage.run import RUN_FORMAT, Run, read_json
from etude.storage.task_keys import fields_key, text_key

SIDES_FILE = "sides.json"

Side = Literal["train", "validation", "test"]
SIDES: tuple[Side, ...] = ("train", "validation", "test")


@dataclass
class Sides:
    """The keys of the tasks on each side of the split.

    `prompts` has the `prompt_key` of each trained episode whose task is unknown, as in a log. For a run of release
    0.1.0, `validation` and `test` have such keys too.
    """

    train: set[str] = field(default_factory=set)
    validation: set[str] = field(default_factory=set)
    test: set[str] = field(default_factory=set)
    prompts: set[str] = field(default_factory=set)

    def side_of(self, keys: Iterable[str]) -> Side | None:
        """The side of a task with any of these keys. Training counts before validation, and that before the test."""
        own = set(keys)
        return next((side for side in SIDES if not own.isdisjoint(getattr(self, side))), None)

    def __or__(self, other: "Sides") -> "Sides":
        return Sides(*(getattr(self, part.name) | getattr(other, part.name) for part in fields(self)))

    def write(self, file: Path) -> None:
        """Store the record as JSON."""
        write_json(file, {"format": RUN_FORMAT} | {name: sorted(keys) for name, keys in vars(self).items()})

    @classmethod
    def read(cls, file: Path) -> "Sides":
        """Read a record that `write` stored."""
        stored = read_json(file)
        try:
            return cls(*(set(stored[part.name]) for part in fields(cls)))
        except (KeyError, TypeError) as error:
            raise EtudeError(f"{file} is damaged: {error}.") from None


def prompt_key(episode: Episode) -> str:
    """A digest of the user's last message before the policy's first turn."""
    asked = ""
    for message in episode.messages:
        if is_turn(message):
            break
        if message["role"] == "user":
            asked = message.get("content") or ""
    return text_key(asked)


def sides_of(model: str | os.PathLike[str], visited: frozenset[Path] = frozenset(), *, download: bool = True) -> Sides:
    """The record of a run, its adapter's folder or an export. Any other model has an empty record.

    Without `download`, an export on the Hub counts only if it is in the cache.
    """
    folder = model_folder(model, download=download)
    if folder.suffix == ".gguf" or (folder.name == "adapter" and Run.exists(folder.parent)):
        folder = folder.parent
    if os.path.isfile(folder / SIDES_FILE):  # noqa: PTH113
        return Sides.read(folder / SIDES_FILE)
    if not Run.exists(folder) or folder.resolve() in visited:
        return Sides()
    if (folder / "tasks" / SIDES_FILE).is_file():
        return Sides.read(folder / "tasks" / SIDES_FILE)
    run = Run(folder)
    return _from_episodes(run) | sides_of(run.settings.model, visited | {folder.resolve()}, download=download)


def _from_episodes(run: Run) -> Sides:
    """Release 0.1.0 stored no record, so it is rebuilt from what the run played."""
    sides = Sides()
    for episode in run.episodes():
        sides.train.add(fields_key(episode.task))
        sides.prompts.add(prompt_key(episode))
    for file in run.path.glob("eval/validation-*.jsonl"):
        for episode in read_episodes(file):
            sides.validation.update([fields_key(episode.task), prompt_key(episode)])
    for file in run.path.glob("eval/*.jsonl"):
        if not file.name.startswith("validation-"):
            sides.test.update(map(prompt_key, read_episodes(file)))
    test_file = run.path / "tasks" / "test.jsonl"
    if test_file.is_file() and test_file.stat().st_size:
        sides.test.update(map(fields_key, read_tasks(test_file)))
    return sides
