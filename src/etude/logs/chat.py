"""Reads one logged conversation, in OpenAI's chat format or tau-bench's. What it cannot use is named in `faults`."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from etude.core.episode import Message
from etude.core.tools import as_text
from etude.logs.examples import origins, questions
from etude.logs.messages import UnreadableRecord, mapping, number, tidy_messages, tidy_tools
from etude.storage.readers.values import require_storable

OPENS_ALIKE = "could belong to any of several chats that open alike. Log each chat under an `episode_id`"

_UNKNOWN: tuple[Any, ...] = (None, "", [], {})
_EPISODE_IDS = ("episode_id", "conversation_id", "session_id", "thread_id")
_SYSTEM_PROMPTS = ("system", "system_prompt")
_TRUTHS = {"true": True, "yes": True, "1": True, "1.0": True, "false": False, "no": False, "0": False, "0.0": False}


@dataclass
class LoggedChat:
    """A conversation as far as one record shows it. Records that differ in `id`, `task_id` or `user` never merge."""

    messages: list[Message]
    tools: list[dict[str, Any]] = field(default_factory=list)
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

    def absorb(self, earlier: "LoggedChat", is_certain: bool) -> None:
        """Take over what a record that this one extends knew.

        Unless it `is_certain`, the record may be of another chat that opens alike. Its task, rating and ids stay out.
        """
        for name in ("tools", "policy", "task", "reward", "success"):
            known = getattr(earlier, name)
            if getattr(self, name) not in _UNKNOWN or known in _UNKNOWN:
                continue
            if is_certain or name in ("tools", "policy"):
                setattr(self, name, known)
            else:
                self.faults.append(f"an earlier record's {name} {OPENS_ALIKE}")
        if is_certain:
            self.aliases = earlier.aliases + self.aliases
        # The earlier record saw its messages arise. To a later request they are all mere history.
        self.given[: len(earlier.given)] = earlier.given
        self.logprobs = earlier.logprobs | self.logprobs
        for name, value in earlier.spent.items():
            self.spent[name] = self.spent.get(name, 0) + value


def truth(value: Any) -> bool | None:
    """A logged value as true or false, or None if it is neither."""
    return _TRUTHS.get(str(value).strip().lower())


def read_chat(record: Mapping[str, Any], *, is_request: bool = False) -> LoggedChat:
    """Read a record, whose fields may stand at the top, under `metadata`, or under `request` and `response`.

    A record `is_request` if it is known to show one call of the model, and not a whole conversation.
    """
    request = _body(record.get("request"))
    response = _body(record.get("response"))
    layers = mapping(request.get("metadata")), mapping(record.get("metadata")), request, response, record
    fields = {name: value for layer in layers for name, value in layer.items() if value is not None and value != ""}
    logged = fields.get("messages", fields.get("traj"))
    if logged is None:
        raise UnreadableRecord(f"it has no `messages`, `traj` or spans. Its fields are: {', '.join(record)[:100]}")
    reply = _reply(record, response, fields) if isinstance(logged, list) else None
    if reply:
        logged = [*logged, {"role": "assistant", **reply, "given": False}]
    if reply or request or "log_format" in fields:
        is_request = True
    faults: list[str] = []
    messages = tidy_messages(logged, faults)
    chat = LoggedChat(messages, tidy_tools(fields.get("tools", fields.get("functions"))), faults=faults)
    _add_system_prompt(chat, record, request)
    chat.given = origins(chat.messages, is_request)
    if not is_request:
        chat.resumed_at = [question.start for question in questions(chat.messages)]
    if "traj" in fields:  # tau-bench shows its agent no examples
        chat.given = [bool(is_given) for is_given in chat.given]
    chat.logprobs = _turn_logprobs(logged)
    _read_identity(chat, fields, request)
    _read_rating(chat, fields)
    chat.spent = _spent(fields)
    return chat


def _body(part: Any) -> Mapping[str, Any]:
    """A request or a response, which a batch file wraps in `body`."""
    return mapping(mapping(part).get("body", part))


def _add_system_prompt(chat: LoggedChat, record: Mapping[str, Any], request: Mapping[str, Any]) -> None:
    """Some formats keep the system prompt beside the messages."""
    system = next((part[name] for part in (record, request) for name in _SYSTEM_PROMPTS if part.get(name)), None)
    if system:
        prompt = tidy_messages([{"role": "system", "content": system}], chat.faults)
        if prompt != chat.messages[:1]:
            chat.messages = prompt + chat.messages


def _turn_logprobs(logged: list[dict[str, Any]]) -> dict[str, float]:
    turns = [message for message in logged if str(message["role"]).strip().lower() in ("assistant", "ai", "model")]
    if not turns:
        raise UnreadableRecord("the assistant has no turn in it")
    logprobs = {}
    for place, turn in enumerate(turns):
        total = _total(turn.get("logprobs"))
        # Words beside a call are not trained, and their log-probs say nothing of the call's.
        if total is not None and not (turn.get("content") and turn.get("tool_calls")):
            logprobs[str(place)] = total
    return logprobs


def _read_identity(chat: LoggedChat, fields: Mapping[str, Any], request: Mapping[str, Any]) -> None:
    """Fill in whose chat it is, of which task, and what links it to other records."""
    chat.task_id = as_text(fields.get("task_id", ""))
    chat.policy = as_text(fields.get("model", ""))
    chat.id = next((as_text(fields[name]) for name in _EPISODE_IDS if name in fields), "")
    if not chat.id and "trial" in fields and chat.task_id:
        chat.id = f"{chat.task_id}-{as_text(fields['trial'])}"
    task = fields.get("task", mapping(fields.get("info")).get("task"))
    chat.task = json.loads(as_text(mapping(task)))
    require_storable(chat.task)
    chat.aliases = [as_text(fields[name]) for name in ("trace_id", "id") if name in fields]
    chat.link = chat.aliases[0] if chat.aliases else ""
    chat.follows = as_text(fields.get("trace_id", fields.get("follows", "")))
    chat.user = as_text(fields.get("user_id", request.get("user") or ""))
    chat.time = number(fields.get("time", fields.get("created"))) or 0.0


def _read_rating(chat: LoggedChat, fields: Mapping[str, Any]) -> None:
    chat.reward = number(fields.get("reward"))
    chat.success = truth(fields.get("success"))
    for name in ("reward", "success"):
        if name in fields and getattr(chat, name) is None:
            chat.faults.append(f"its {name} {fields[name]!r:.40} cannot be read")
    if "traj" in fields and chat.reward is not None:  # tau-bench's own test of a pass
        chat.success = abs(chat.reward - 1) <= 1e-6


def _spent(fields: Mapping[str, Any]) -> dict[str, float]:
    usage = mapping(fields.get("usage"))
    spent = {}
    for name in ("seconds", "cost", "prompt_tokens", "completion_tokens"):
        value = number(fields.get(name, usage.get(name)))
        if value is not None:
            spent[name] = value
    return spent


def _reply(record: Mapping[str, Any], response: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any] | None:
    """The message that stands beside a request: OpenAI's first choice, Anthropic's response, or plain text."""
    if choices := fields.get("choices"):
        return {**choices[0]["message"], **{name: choices[0].get(name) for name in ("logprobs", "finish_reason")}}
    if response.get("role") == "assistant":
        return {**response, "finish_reason": "length" if response.get("stop_reason") == "max_tokens" else None}
    messages = fields.get("messages")
    awaits_reply = bool(messages) and mapping(fields["messages"][-1]).get("role") != "assistant"
    if awaits_reply and isinstance(record.get("response"), str) and record["response"]:
        return {"content": record["response"]}
    return None


def _total(logprobs: Any) -> float | None:
    """The sum of OpenAI's `logprobs` object, of a list of numbers, or of one number. None if any is unknown."""
    listed = mapping(logprobs).get("content", logprobs)
    if not isinstance(listed, list):
        listed = [listed]
    values = [number(mapping(item).get("logprob", item)) for item in listed]
    known = [value for value in values if value is not None]
    return math.fsum(known) if known and len(known) == len(values) else None
