"""Reads one logged conversation with its ids, rating and cost. What it cannot use is named in `faults`."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from etude.core.episode import Message
from etude.core.tools import as_text
from etude.logs.examples import origins, questions
from etude.logs.gaps import Gap
from etude.logs.messages import role_of, tidy_messages
from etude.logs.records import Record
from etude.logs.tools import Tool, schemas_by_name, tidy_tools
from etude.logs.values import UnreadableRecord, fields_of, first_of, mapping, number, parsed, truth
from etude.storage.readers.values import require_storable

OPENS_ALIKE = "could belong to any of several chats that open alike. Log each chat under an `episode_id`"

_UNKNOWN: tuple[Any, ...] = (None, "", [], {})
_EPISODE_IDS = ("episode_id", "conversation_id", "session_id", "thread_id")


@dataclass
class LoggedChat:
    """A conversation as far as one record shows it. Records that differ in `id`, `task_id` or `user` never merge."""

    messages: list[Message]
    tools: list[Tool] = field(default_factory=list)
    id: str = ""
    task_id: str = ""
    task: dict[str, Any] = field(default_factory=dict)
    group: str = ""
    """The task's id, or one that stands for its prompt."""
    user: str = ""
    time: float = 0.0
    link: str = ""
    """Its trace's id, or else its completion's."""
    follows: str = ""
    """The `link` of the record that it goes on from, where the log names one."""
    resumed_at: list[int] = field(default_factory=list)
    """In a whole conversation, the places where the user speaks again. Another chat may have ended at any of them."""
    given: list[bool | None] = field(default_factory=list)
    """For each assistant message: True if it is context, False if the model wrote it, and None if that isn't known."""
    policy: str = ""
    reward: float | None = None
    success: bool | None = None
    logprobs: dict[str, float] = field(default_factory=dict)
    """The total log-probability of each assistant message, by its number among them as text."""
    spent: dict[str, float] = field(default_factory=dict)
    """`seconds`, `cost`, `prompt_tokens` and `completion_tokens`, where they are known."""
    aliases: list[str] = field(default_factory=list)
    """The ids of its traces and completions, by which feedback may name it."""
    faults: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)

    def absorb(self, earlier: "LoggedChat", is_certain: bool) -> None:
        """Take over what a record that this one extends knew.

        Unless it `is_certain`, the record may be of another chat that opens alike. Its task, rating and ids stay out.
        """
        for name in ("policy", "task", "reward", "success"):
            known = getattr(earlier, name)
            if getattr(self, name) not in _UNKNOWN or known in _UNKNOWN:
                continue
            if is_certain or name == "policy":
                setattr(self, name, known)
            else:
                self.faults.append(f"an earlier record's {name} {OPENS_ALIKE}")
        if is_certain:
            self.aliases = earlier.aliases + self.aliases
        if is_certain or not self.tools:  # an agent may offer other tools as it goes on
            own = schemas_by_name(self.tools)
            self.tools += [tool for tool in earlier.tools if tool["function"]["name"] not in own]
        self.gaps = sorted({*self.gaps, *earlier.gaps} - ({"turns"} - set(self.gaps)))
        # The earlier record saw its messages arise. To a later request they are all mere history.
        self.given[: len(earlier.given)] = earlier.given
        self.logprobs = earlier.logprobs | self.logprobs
        for name, value in earlier.spent.items():
            self.spent[name] = self.spent.get(name, 0) + value


def read_chat(record: Record) -> LoggedChat:
    """Read a record that has its whole history."""
    chat = LoggedChat([], gaps=list(record.gaps))
    chat.tools = tidy_tools(record.tools, chat.faults)
    chat.messages = tidy_messages(record.messages, chat.tools, chat.faults, chat.gaps)
    if record.system:
        prompt = tidy_messages([{"role": "system", "content": record.system}], [], chat.faults, chat.gaps)
        if prompt != chat.messages[:1]:
            chat.messages = prompt + chat.messages
    chat.gaps = sorted(set(chat.gaps))
    chat.given = origins(chat.messages, record.is_request)
    if not record.is_request:
        chat.resumed_at = [question.start for question in questions(chat.messages)]
    chat.logprobs = _turn_logprobs(record.messages)
    _read_identity(chat, record.fields)
    _read_rating(chat, record.fields)
    if record.is_tau_bench:
        chat.given = [bool(is_given) for is_given in chat.given]  # it shows its agent no examples
        if chat.reward is not None:
            chat.success = abs(chat.reward - 1) <= 1e-6  # its own test of a pass
    spent = {
        name: number(record.fields.get(name)) for name in ("seconds", "cost", "prompt_tokens", "completion_tokens")
    }
    chat.spent = {name: value for name, value in spent.items() if value is not None}
    return chat


def _turn_logprobs(logged: list[Message]) -> dict[str, float]:
    turns = [fields_of(message) for message in logged if role_of(message) == "assistant"]
    if not turns:
        raise UnreadableRecord("the assistant has no turn in it")
    logprobs = {}
    for place, turn in enumerate(turns):
        total = _total(parsed(turn.get("logprobs")))
        # Words beside a call are not trained, and their log-probs say nothing of the call's.
        if total is not None and not (turn.get("content") and turn.get("tool_calls")):
            logprobs[str(place)] = total
    return logprobs


def _read_identity(chat: LoggedChat, fields: Mapping[str, Any]) -> None:
    """Fill in whose chat it is, of which task, and what links it to other records."""
    chat.task_id = as_id(fields.get("task_id"))
    chat.policy = as_text(fields.get("model", ""))
    chat.id = as_id(first_of(fields, *_EPISODE_IDS))
    if not chat.id and "trial" in fields and chat.task_id:
        chat.id = f"{chat.task_id}-{as_id(fields['trial'])}"
    task = fields.get("task", fields_of(fields.get("info")).get("task"))
    chat.task = json.loads(as_text(mapping(parsed(task))))
    require_storable(chat.task)
    chat.aliases = [as_id(fields[name]) for name in ("trace_id", "id") if name in fields]
    chat.link = chat.aliases[0] if chat.aliases else ""
    chat.follows = as_id(first_of(fields, "trace_id", "follows"))
    chat.user = as_id(fields.get("user_id"))
    chat.time = time_of(fields)


def as_id(value: Any) -> str:
    """An id as text. pandas makes floats of a column of integers that has an empty cell."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else as_text(value)


def time_of(fields: Mapping[str, Any]) -> float:
    return number(first_of(fields, "time", "created", "created_at")) or 0.0


def _read_rating(chat: LoggedChat, fields: Mapping[str, Any]) -> None:
    chat.reward = number(fields.get("reward"))
    chat.success = truth(fields.get("success"))
    for name in ("reward", "success"):
        if name in fields and getattr(chat, name) is None:
            chat.faults.append(f"its {name} {fields[name]!r:.40} cannot be read")


def _total(logprobs: Any) -> float | None:
    """The sum of OpenAI's `logprobs` object, of a list of numbers, or of one number. None if any is unknown."""
    listed = mapping(logprobs).get("content", logprobs)
    if not isinstance(listed, list):
        listed = [listed]
    values = [number(mapping(item).get("logprob", item)) for item in listed]
    known = [value for value in values if value is not None]
    return math.fsum(known) if known and len(known) == len(values) else None
