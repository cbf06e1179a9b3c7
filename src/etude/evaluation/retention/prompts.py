"""Reads IFEval, Multi-IF and NaturalPlan files as the tasks of one environment."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, Field, ValidationError

from etude.core.constraint import Constraint
from etude.core.env import Env
from etude.core.episode import Episode
from etude.core.errors import EtudeError
from etude.core.task import Task, without_repeats
from etude.evaluation.retention.instructions import Phrase, follows
from etude.storage.readers.tasks import read_tasks

_MEETING = re.compile(r"([A-Za-z]+), (\d{1,2}):(\d\d) - (\d{1,2}):(\d\d)")


class PromptTurn(BaseModel):
    """A prompt, and what its reply must do: follow the instructions, or propose the meeting."""

    prompt: Phrase
    instruction_id_list: list[str] = []
    arguments: Annotated[list[dict[str, Any]], Field(alias="kwargs")] = []
    meeting: str | None = None

    def verdicts(self, reply: str) -> Iterator[tuple[str, bool]]:
        """Each demand of the prompt by name, and whether the reply meets it."""
        for kind, arguments in zip(self.instruction_id_list, self.arguments, strict=True):
            yield kind, follows(reply, kind, arguments)
        if self.meeting:
            yield "meeting", _first_meeting(reply) == _first_meeting(self.meeting)


class PromptEnv(Env):
    """Success is that every reply does all it must. The reward is the share of those demands that are met."""

    categories: ClassVar[Sequence[str]] = ("replies",)
    defaults: ClassVar[Mapping[str, Any]] = {"max_context": 8192, "weights": {"success": 0, "replies_macro": 0}}

    def __init__(self, task: Mapping[str, Any], data: Any = None) -> None:
        self.turns = [PromptTurn(**turn) for turn in task["turns"]]
        self.replies: list[str] = []

    def system(self) -> str:
        return ""

    def prompt(self) -> str:
        return self.turns[0].prompt

    def respond(self, text: str) -> str | None:
        self.replies.append(text)
        return self.turns[len(self.replies)].prompt if len(self.replies) < len(self.turns) else None

    def well_formed(self, episode: Episode) -> bool:
        return bool(self.replies)

    def constraints(self, episode: Episode) -> Iterator[Constraint]:
        """A reply that was cut off is judged as it stands, and one that never came as empty."""
        for turn, reply in zip(self.turns, self.replies + [""] * len(self.turns), strict=False):
            yield from (Constraint(name, "replies", met) for name, met in turn.verdicts(reply))


def read_prompts(file: Path) -> list[Task]:
    """The tasks of a file, for `PromptEnv`. The fields of a row tell which benchmark it is from."""
    tasks = []
    for row in read_tasks(file):
        try:
            turns = [
                _checked(PromptTurn(**turn)).model_dump(exclude_defaults=True, by_alias=True) for turn in _turns(row)
            ]
        except ValidationError as error:
            fault = error.errors()[0]
            raise EtudeError(f"{row.origin}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from None
        except EtudeError as error:
            raise EtudeError(f"{row.origin}: {error}") from None
        id = row.id if row.get("key") in (None, "") else str(row["key"])
        tasks.append(Task({"turns": turns}, id, row.origin))
    return without_repeats(tasks)


def _turns(row: Task) -> list[dict[str, Any]]:
    if "golden_plan" in row:
        if not _first_meeting(str(row["golden_plan"])):
            raise EtudeError("golden_plan names no day and time. Of NaturalPlan, only calendar scheduling is read.")
        return [{"prompt": row.get("prompt_5shot") or row.get("prompt_0shot"), "meeting": row["golden_plan"]}]
    prefixes: list[str] = []
    while row.get(f"turn_{len(prefixes) + 1}_prompt"):  # Multi-IF has these fields for each turn
        prefixes.append(f"turn_{len(prefixes) + 1}_")
    if not prefixes and "instruction_id_list" not in row:
        raise EtudeError(f"not a task of IFEval, Multi-IF or NaturalPlan. Its fields are: {', '.join(row)}.")
    turns = []
    for prefix in prefixes or [""]:
        prompt = row.get(f"{prefix}prompt")
        message = _decoded(prompt) if prefix else prompt
        arguments = _decoded(row.get(f"{prefix}kwargs"))
        turns.append(
            {
                "prompt": message.get("content") if isinstance(message, dict) else prompt,
                "instruction_id_list": _decoded(row.get(f"{prefix}instruction_id_list")),
                "kwargs": list(map(_decoded, arguments)) if isinstance(arguments, list) else arguments,
            }
        )
    return turns


def _decoded(value: Any) -> Any:
    """A table holds lists and objects as JSON text."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _checked(turn: PromptTurn) -> PromptTurn:
    if len(turn.instruction_id_list) != len(turn.arguments):
        raise EtudeError("instruction_id_list and kwargs differ in length.")
    if not list(turn.verdicts("")):
        raise EtudeError("a prompt has no instruction, so any reply would pass.")
    return turn


def _first_meeting(text: str) -> tuple[str | int, ...]:
    found = _MEETING.search(text)
    return (found[1], *map(int, found.groups()[1:])) if found else ()
