"""Lists and searches episodes. Files are read as they are needed, so a large run opens as fast as a small one."""

import functools
import json
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

from etude.core.episode import REASONING, Ballot, End, Episode, ToolCall, Verdict, Vote
from etude.core.errors import unknown
from etude.serving.viewer.folder import Folder, Json, Stored
from etude.serving.viewer.places import PLACES, place_of
from etude.serving.viewer.transcript import TAGS, WELL_FORMED, listed, shown

PAGE = 40
_SCAN_SECONDS = 0.3
"""A search hands over what it has after this long, and the page asks for more."""

_UNSEEN_FIELDS = ("file", "digest")
_PART_OF_A_FIGURE = re.compile(r"[0-9e-]{1,7}")


class Position(NamedTuple):
    """A line of an episode file. Lines count from 0."""

    file: str
    line: int


@dataclass(frozen=True)
class Filters:
    """What an episode must be to be listed. An empty field asks nothing."""

    where: str = ""
    """The start of its file's name."""
    tag: str = ""
    words: str = ""
    """Words that it must all show."""
    task_id: str = ""

    def __post_init__(self) -> None:
        if self.where and self.where not in PLACES:
            raise unknown("place", self.where, PLACES)
        if self.tag and self.tag not in TAGS:
            raise unknown("kind of episode", self.tag, TAGS)

    def accept(self, stored: Stored) -> bool:
        if self.task_id not in ("", stored.episode.task_id) or (self.tag and not TAGS[self.tag](stored.episode)):
            return False
        text = _text_on_screen(stored) if self.words else ""
        return all(word in text for word in self.words.lower().split())

    def stored_parts(self, file: str) -> list[bytes]:
        """What a line of the file must hold, in lower case, to be accepted. A line without it costs no parsing.

        Only ASCII is sure to be stored as it is shown. The page rounds figures, and adds some words of its own.
        """
        own_words = f"{_own_words()} {place_of(file).lower()}"
        parts = re.findall(r"[a-z0-9_-]+", self.words.lower())
        parts = [part for part in parts if part not in own_words and not _PART_OF_A_FIGURE.fullmatch(part)]
        if self.task_id and self.task_id.isascii():
            parts.append(json.dumps(self.task_id).lower())
        return [part.encode() for part in parts]


def search(folder: Folder, filters: Filters, start: Position | None) -> Json:
    """A page of the episodes that the filters accept, and the position from which to go on."""
    files = [name for name in folder.episode_files if name.startswith(filters.where)]
    found: list[Json] = []
    answer = {"episodes": found, "places": places_in(folder.episode_files)}
    deadline = time.monotonic() + _SCAN_SECONDS
    for file, first_line in _files_from(files, start):
        required = filters.stored_parts(file)
        for number, line in folder.lines(file):
            if number < first_line:
                continue
            if len(found) == PAGE or time.monotonic() > deadline:
                return answer | {"next": Position(file, number), "reached": place_of(file)}
            stored = folder.parse(file, number, line) if _has_parts(line, required) else None
            if stored and filters.accept(stored):
                found.append(listed(stored))
    return answer | {"next": None}


def places_in(files: Sequence[str]) -> dict[str, str]:
    """Those of the `PLACES` that have any of these files."""
    return {start: name for start, name in PLACES.items() if any(file.startswith(start) for file in files)}


def _files_from(files: list[str], start: Position | None) -> Iterator[Position]:
    if start is None:
        yield from (Position(file, 0) for file in files)
    elif start.file in files:
        yield start
        yield from (Position(file, 0) for file in files[files.index(start.file) + 1 :])


def _text_on_screen(stored: Stored) -> str:
    seen = [value for name, value in shown(stored).items() if name not in _UNSEEN_FIELDS]
    return "\n".join(_texts(seen)).lower()


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _has_parts(line: bytes, parts: Sequence[bytes]) -> bool:
    lowered = line.lower() if parts else b""
    return all(part in lowered for part in parts)


@functools.cache
def _own_words() -> str:
    """The text of episodes that are empty, but for having everything on which the page remarks."""
    turn = {"role": "assistant", REASONING: " ", "tool_calls": [{"function": {"name": "", "arguments": "{}"}}]}
    others = [{"role": "developer"}, {"role": "assistant", "given": True}, {"role": "tool"}]
    sample = Episode(
        task_id="",
        messages=[*others, turn],
        steps=[ToolCall(turn=0, tool="", arguments={}, result="", violation=True, reward=1e-9)],
        returned_answer="",
        credit={"": 0},
        metrics={WELL_FORMED: 0},
        advantages=[0, 1],
        verdict=Verdict(judge="", group="", score=0),
        vote=Vote(ballots=[Ballot(outcome=0, temperature=0, end="final")], winner=0, greedy=Episode(task_id="")),
    )
    samples = [sample.model_copy(update={"end": end}) for end in get_args(End)]
    return " ".join([*TAGS, *(_text_on_screen(Stored(episode, "", 0)) for episode in samples)])
