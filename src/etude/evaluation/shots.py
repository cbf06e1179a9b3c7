"""Worked episodes for a prompted model, as earlier turns of its chat. A small model follows those better than words."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from etude.core.episode import Episode, Message
from etude.core.errors import EtudeError
from etude.core.task import Task, fingerprint
from etude.storage.episodes import read_episodes

MAX_SHOTS = 32


def read_shots(file: str, evaluated: Sequence[Task]) -> tuple[Message, ...]:
    """The messages of the file's episodes, without their system prompts, and without episodes that failed."""
    sound = (e for e in read_episodes(file) if e.success is not False and e.end in ("final", "reply"))
    shots = list(islice(sound, MAX_SHOTS + 1))
    if not 1 <= len(shots) <= MAX_SHOTS:
        count = "more" if shots else "none"
        raise EtudeError(f"{file}: shots needs 1 to {MAX_SHOTS} episodes that ended well, and this has {count}.")
    held_out = {_content(task.stored()) for task in evaluated}
    if leak := next((shot for shot in shots if _content(shot.task) in held_out), None):
        raise EtudeError(f"{file}: task {leak.task_id} is also being evaluated. Take shots from training tasks.")
    return tuple(message for number, shot in enumerate(shots) for message in _turns(shot, number))


def _content(task: Mapping[str, Any]) -> str:
    return fingerprint({name: value for name, value in task.items() if name != "id"} or task)


def _turns(shot: Episode, number: int) -> Iterator[Message]:
    """Each call gets an id of its own, as some endpoints require."""
    ids: dict[str, str] = {}
    for place, message in enumerate(shot.messages):
        if calls := message.get("tool_calls"):
            ids = {call["id"]: f"s{number:02d}{place:04d}{n:02d}" for n, call in enumerate(calls)}
            yield message | {"tool_calls": [call | {"id": ids[call["id"]]} for call in calls]}
        elif message["role"] == "tool":
            yield message | {"tool_call_id": ids.get(message["tool_call_id"], "")}
        elif message["role"] != "system":
            yield message
