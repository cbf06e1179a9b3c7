"""Finds and shows episodes. Files are read as they are needed, so a large run opens as fast as a small one."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from typing import Any

from etude.core.episode import Episode
from etude.core.errors import EtudeError
from etude.evaluation.statistics import outcome
from etude.learning.advantages import advantages, is_scored, pooled_spread
from etude.rewards.judges.case import lines
from etude.serving.viewer.folders import Folder
from etude.storage.episodes import episode_lines, parse_episode
from etude.storage.run import Run

Json = dict[str, Any]

PAGE = 40
_SCAN_SECONDS = 0.5
"""A search hands over what it has after this long, and the page asks for more."""

TAGS: Mapping[str, Callable[[Episode], object]] = {
    "solved": lambda episode: outcome(episode),
    "failed": lambda episode: outcome(episode) is False,
    "unscored": lambda episode: episode.reward is None,
    "tool error": lambda episode: any(step.error for step in episode.steps),
    "violation": lambda episode: any(step.violation for step in episode.steps),
    "hit a limit": lambda episode: episode.end in ("max_turns", "max_tokens", "context_full"),
    "judged": lambda episode: episode.verdict,
}


def shown(episode: Episode, file: str, line: int) -> Json:
    fields = {"task_id", "policy", "end", "reward", "components", "weights", "verdict", "error", "constraints"}
    said = [(part.role, part.text) for part in lines(episode)]
    if episode.agents:
        alone = ((m.get("agent"), Episode(task_id="", messages=[m])) for m in episode.messages)
        said = [(part.role, f"{agent}: {part.text}") for agent, one in alone for part in lines(one)]
    tags = [tag for tag, holds in TAGS.items() if holds(episode)]
    own = {"file": file, "line": line, "turns": episode.turns, "tags": tags, "lines": said}
    return episode.model_dump(mode="json", include=fields) | own


def search(folder: Folder, where: str, tag: str, words: str, start: tuple[str, int] | None) -> Json:
    """A page of the episodes in files whose names start with `where`, and the place to go on from."""
    files = [name for name in folder.episode_files() if name.startswith(where)]
    file, skipped = start or (files[0] if files else "", 0)
    needles, found, deadline = words.casefold().split(), list[Json](), time.monotonic() + _SCAN_SECONDS
    # A line that lacks a word cannot match, and costs no parsing. Only ASCII is sure to be spelt there as it is.
    plain = [needle.encode() for needle in needles if needle.isascii() and needle.isalnum()]
    for name in files[files.index(file) :] if file in files else ():
        for number, line in islice(_lines(folder, name), skipped if name == file else 0, None):
            if len(found) == PAGE or time.monotonic() > deadline:
                return {"episodes": found, "next": [name, number]}
            if line.strip() and (not plain or all(map(line.lower().__contains__, plain))):
                one = shown(_parsed(line, name, number), name, number)
                if (not tag or tag in one["tags"]) and all(map(_searched(one).__contains__, needles)):
                    found.append(one)
    return {"episodes": found, "next": None}


def read(folder: Folder, file: str) -> dict[int, Episode]:
    """By line."""
    if file not in folder.episode_files():
        raise EtudeError(f"{folder.name} has no episodes in {file!r}.")
    return {number: _parsed(line, file, number) for number, line in _lines(folder, file) if line.strip()}


def groups(folder: Folder, file: str) -> list[list[Json]]:
    """A file's episodes by task. In a step of RL, each has the mean over its turns of the advantage it was given."""
    episodes = read(folder, file)
    numbers = [list(own) for _, own in groupby(episodes, key=lambda number: episodes[number].task_id)]
    played = [[episodes[number] for number in own] for own in numbers]
    result = [[shown(episodes[number], file, number) for number in own] for own in numbers]
    if file.startswith("episodes/rl-"):
        settings = Run(folder.path).settings
        spread = pooled_spread(played) if settings.advantage_scale == "step" else None
        for group, members in zip(played, result, strict=True):
            by_turn = advantages(group, spread, settings.negative_weight)
            for episode, member, row in zip(group, members, by_turn, strict=True):
                if len(group) > 1 and is_scored(episode) and episode.turns:
                    member["advantage"] = float(row[: episode.turns].mean())
    return result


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
    """Each as it is shown, with its place in the folder."""
    wanted, found = {json.dumps(episode.id).encode() for episode in episodes}, list[Json]()
    for file in folder.episode_files():
        for number, line in _lines(folder, file) if len(found) < len(wanted) else ():
            if any(id in line[:200] for id in wanted):
                found.append(shown(_parsed(line, file, number), file, number))
    return found


def _searched(one: Json) -> str:
    reason = one["verdict"]["reason"] if one["verdict"] else ""
    return "\n".join([one["task_id"], one["error"] or "", reason, *(text for _, text in one["lines"])]).casefold()


def _lines(folder: Folder, file: str) -> Iterator[tuple[int, bytes]]:
    return enumerate(episode_lines(folder.path / file))


def _parsed(line: bytes, file: str, number: int) -> Episode:
    return parse_episode(line, f"{file}, line {number + 1}")
