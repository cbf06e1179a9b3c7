"""Finds and shows episodes. Files are read as they are needed, so a large run opens as fast as a small one."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple

from etude.core.episode import Episode, Message, is_turn
from etude.core.errors import EtudeError
from etude.evaluation.statistics import outcome
from etude.rewards.judges.case import Line, lines
from etude.serving.viewer.folders import Folder
from etude.serving.viewer.migration import restore_advantages
from etude.storage.episodes import episode_lines, parse_episode
from etude.storage.run import Run

Json = dict[str, Any]

PAGE = 40
_SCAN_SECONDS = 0.5
"""A search hands over what it has after this long, and the page asks for more."""

TAGS: Mapping[str, Callable[[Episode], object]] = {
    "solved": outcome,
    "failed": lambda episode: outcome(episode) is False,
    "unscored": lambda episode: episode.reward is None,
    "tool error": lambda episode: any(step.error for step in episode.steps),
    "violation": lambda episode: episode.violations > 0,
    "hit a limit": lambda episode: episode.end in ("max_turns", "max_tokens", "context_full"),
    "judged": lambda episode: episode.verdict,
    "fork": lambda episode: episode.forked_at is not None,
}
"""The kinds of episode that the page labels and filters by, each with its test."""

_SHOWN_FIELDS = {
    *("task_id", "policy", "end", "error", "reward", "components", "weights", "verdict", "constraints"),
    *("advantages", "forked_at"),
}
_ID_BYTES = 200
"""An episode's id stands within this many bytes of the start of its line."""


class FilePosition(NamedTuple):
    """A line of an episode file. Lines count from 0."""

    file: str
    line: int


def shown(episode: Episode, file: str, line: int) -> Json:
    """The episode as the page draws it. `fork_line` is how many of a fork's `lines` come from its parent."""
    return episode.model_dump(mode="json", include=_SHOWN_FIELDS) | {
        "file": file,
        "line": line,
        "turns": episode.turns,
        "tags": [tag for tag, holds in TAGS.items() if holds(episode)],
        "lines": _transcript(episode),
        "fork_line": _fork_line(episode),
    }


def _transcript(episode: Episode) -> list[Line]:
    """In a team, each line starts with the name of the agent whose chat it is in."""
    if not episode.agents:
        return list(lines(episode))
    return [
        Line(line.role, f"{message.get('agent')}: {line.text}")
        for message in episode.messages
        for line in _message_lines([message])
    ]


def _fork_line(episode: Episode) -> int | None:
    if episode.forked_at is None:
        return None
    turn_starts = [place for place, message in enumerate(episode.messages) if is_turn(message)]
    if episode.forked_at not in range(len(turn_starts)):  # it ended before a turn of its own
        return len(_transcript(episode))
    return len(_message_lines(episode.messages[: turn_starts[episode.forked_at]]))


def _message_lines(messages: list[Message]) -> Sequence[Line]:
    return lines(Episode(task_id="", messages=messages))


def search(folder: Folder, where: str, tag: str, words: str, start: FilePosition | None) -> Json:
    """A page of the episodes that have the tag and all the words, and the position from which to go on.

    Only files whose names start with `where` are searched.
    """
    files = [name for name in folder.episode_files() if name.startswith(where)]
    wanted = words.casefold().split()
    # A line that lacks a word cannot match, and costs no parsing. Only ASCII is sure to be spelt there as it is.
    ascii_words = [word.encode() for word in wanted if word.isascii() and word.isalnum()]
    found: list[Json] = []
    deadline = time.monotonic() + _SCAN_SECONDS
    for file, number, line in _lines_from(folder, files, start):
        if len(found) == PAGE or time.monotonic() > deadline:
            return {"episodes": found, "next": FilePosition(file, number)}
        if not line or not _has_words(line, ascii_words):
            continue
        episode = shown(_parsed(line, file, number), file, number)
        if tag and tag not in episode["tags"]:
            continue
        text = _searched_text(episode)
        if all(word in text for word in wanted):
            found.append(episode)
    return {"episodes": found, "next": None}


def _lines_from(folder: Folder, files: list[str], start: FilePosition | None) -> Iterator[tuple[str, int, bytes]]:
    if start:
        files = files[files.index(start.file) :] if start.file in files else []
    for file in files:
        skipped = start.line if start and file == start.file else 0
        for number, line in islice(_lines(folder, file), skipped, None):
            yield file, number, line


def _has_words(line: bytes, words: Sequence[bytes]) -> bool:
    if not words:
        return True
    lowered = line.lower()
    return all(word in lowered for word in words)


def read(folder: Folder, file: str) -> dict[int, Episode]:
    """The episodes of one of the folder's files, by the number of their line."""
    if file not in folder.episode_files():
        raise EtudeError(f"{folder.name} has no episodes in {file!r}.")
    return {number: _parsed(line, file, number) for number, line in _lines(folder, file) if line.strip()}


def groups(folder: Folder, file: str) -> list[list[Json]]:
    """The episodes of a file as they are shown, with a list for each task."""
    episodes = read(folder, file)
    if file.startswith("episodes/rl-"):
        restore_advantages(Run(folder.path), list(episodes.values()))
    listed = [shown(episode, file, number) for number, episode in episodes.items()]
    return [list(group) for _, group in groupby(listed, key=lambda episode: episode["task_id"])]


def side_by_side(folder: Folder) -> Json:
    """Each held-out task under each stage of a run, or each policy of an evaluation."""
    files = folder.episode_files()
    if folder.kind == "run":
        files = [name for name in reversed(files) if name.startswith("eval/") and "validation" not in name]
    tasks: dict[str, list[Json | None]] = {}
    for column, file in enumerate(files):
        for number, episode in read(folder, file).items():
            tasks.setdefault(episode.task_id, [None] * len(files))[column] = shown(episode, file, number)
    return {"files": files, "tasks": list(tasks.values())}


def locate(folder: Folder, episodes: Sequence[Episode]) -> list[Json]:
    """Find these episodes in the folder by their ids, and return each as it is shown, with its file and line."""
    ids = {json.dumps(episode.id).encode() for episode in episodes}
    found: list[Json] = []
    for file in folder.episode_files():
        if len(found) >= len(ids):
            break
        for number, line in _lines(folder, file):
            if any(id in line[:_ID_BYTES] for id in ids):
                found.append(shown(_parsed(line, file, number), file, number))
    return found


def _searched_text(episode: Json) -> str:
    reason = episode["verdict"]["reason"] if episode["verdict"] else ""
    said = [line.text for line in episode["lines"]]
    return "\n".join([episode["task_id"], episode["error"] or "", reason, *said]).casefold()


def _lines(folder: Folder, file: str) -> Iterator[tuple[int, bytes]]:
    return enumerate(episode_lines(folder.path / file))


def _parsed(line: bytes, file: str, number: int) -> Episode:
    return parse_episode(line, f"{file}, line {number + 1}")
