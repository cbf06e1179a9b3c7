"""Worked episodes for a prompted model, as earlier turns of its chat. A small model follows those better than words."""

from collections.abc import Iterator, Sequence
from itertools import islice

from etude.core.episode import Episode, Message
from etude.core.errors import EtudeError, SkipTask, describe
from etude.core.task import Task, as_task
from etude.evaluation.splits.identity import Keys, task_keys
from etude.rollout.setup import Setup
from etude.storage.episodes import read_episodes

MAX_SHOTS = 32


def read_shots(file: str, setup: Setup, evaluated: Sequence[Task]) -> tuple[Message, ...]:
    """The messages of the file's episodes, without their system prompts, and without episodes that failed."""
    if setup.driver.shots_refusal:
        raise EtudeError(setup.driver.shots_refusal)
    ended = (e for e in read_episodes(file) if e.end in ("final", "reply") and e.messages)
    shots = list(islice((e for e in ended if e.success is not False and not e.error), MAX_SHOTS + 1))
    if not 1 <= len(shots) <= MAX_SHOTS:
        count = "more" if shots else "none"
        raise EtudeError(f"{file}: shots needs 1 to {MAX_SHOTS} episodes that ended well, and this has {count}.")
    held_out = {key for keys in task_keys(setup, evaluated) for key in keys}
    messages: list[Message] = []
    for number, shot in enumerate(shots):
        place = f"{file}: the episode of task {shot.task_id}"
        if foreign := {step.tool for step in shot.steps if not step.error} - set(setup.tools):
            raise EtudeError(f"{place} calls {min(foreign)}, which is no tool of {setup.env.__name__}.")
        if not held_out.isdisjoint(_keys(shot, setup)):
            raise EtudeError(f"{place} would give away a task that is being evaluated. Take shots from training.")
        try:
            messages += _turns(shot, number)
        except (KeyError, TypeError) as error:
            raise EtudeError(f"{place} has a damaged message: {describe(error)}.") from None
    return tuple(messages)


def _keys(shot: Episode, setup: Setup) -> Keys:
    try:
        return task_keys(setup, [setup.prepare(as_task(shot.task, 0, "shots"))])[0]
    except (SkipTask, EtudeError):  # it is a task of other data
        return ()


def _turns(shot: Episode, number: int) -> Iterator[Message]:
    """The shot's messages after its system prompt. Each call gets an id of its own, as some endpoints require."""
    ids: dict[str, str] = {}
    for place, message in enumerate(shot.messages):
        plain = {"role": message["role"], "content": message.get("content") or ""}
        calls = message.get("tool_calls")
        if calls:
            ids = {call["id"]: f"s{number:02d}{place:04d}{n:02d}" for n, call in enumerate(calls)}
            yield plain | {"tool_calls": [call | {"id": ids[call["id"]]} for call in calls]}
        elif message["role"] == "tool":
            if place == len(shot.messages) - 1 and plain["content"] == "null":  # a final tool that returned nothing
                plain["content"] = "Done."
            yield plain | {"tool_call_id": ids[message["tool_call_id"]]}
        elif message["role"] != "system":
            yield plain
