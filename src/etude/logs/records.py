"""Finds a conversation and its fields in one record of a log, wherever its format keeps them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from etude.core.episode import Message
from etude.core.tools import as_text
from etude.logs.exchange import read_exchange, response_body, token_counts
from etude.logs.gaps import Gap
from etude.logs.messages import INSTRUCTIONS, listed_messages, role_of
from etude.logs.values import UnreadableRecord, fields_of, first_of, items_of

_FIELDS = (
    *("episode_id", "conversation_id", "session_id", "thread_id", "trace_id", "id", "follows", "user_id"),
    *("task_id", "trial", "task", "info", "model", "time", "created", "created_at", "reward", "success"),
    *("seconds", "cost", "prompt_tokens", "completion_tokens"),
)


@dataclass
class Record:
    """A conversation as one record shows it. Its messages end in the reply, if the record has one.

    With `previous` or `conversation`, the server held the history, and `messages` has only what was added to it.
    """

    messages: list[Message]
    tools: Any = None
    fields: dict[str, Any] = field(default_factory=dict)
    system: Any = None
    """A system prompt that stood beside the messages."""
    is_request: bool = True
    """Whether it is known to show one call of the model, and not a whole conversation."""
    is_tau_bench: bool = False
    previous: str = ""
    conversation: str = ""
    gaps: list[Gap] = field(default_factory=list)

    @property
    def instructions(self) -> int:
        """How many of its first messages hold a Responses request's instructions."""
        marks = [message.get("name") == INSTRUCTIONS and role_of(message) == "system" for message in self.messages]
        return [*marks, False].index(False)

    def after(self, history: list[Message]) -> "Record":
        """The record with the history that the server held for it."""
        messages = [*self.messages[: self.instructions], *history, *self.messages[self.instructions :]]
        return replace(self, messages=messages, fields={"follows": self.previous} | self.fields)


def holds_conversation(fields: Mapping[str, Any]) -> bool:
    """Whether a record has messages. An `input` that is text may be a mere note, unless it has a response."""
    if any(fields.get(name) for name in ("messages", "traj", "request")):
        return True
    return read_exchange(fields, fields.get("response", fields)).messages is not None


def read_record(logged: Mapping[str, Any]) -> Record:
    """Its fields may stand at the top, under `metadata`, or under `request` and `response`."""
    top = fields_of(logged)
    request = _body(top.get("request"))
    response = _response(top.get("response"))
    layers = fields_of(request.get("metadata")), fields_of(top.get("metadata")), request, response, top
    fields = {name: value for layer in layers for name, value in layer.items() if value != ""}
    asked = {"messages": fields.get("traj")} | fields | {"system": _system_prompt(top, request), "system_prompt": None}
    beside = {name: fields.get(name) for name in ("choices", "output", "object", "status", "incomplete_details")}
    exchange = read_exchange(asked, response_body(response) or beside)
    if exchange.messages is None:
        known = ", ".join(top)[:100]
        raise UnreadableRecord(f"it has no `messages`, `traj`, `input` items or spans. Its fields are: {known}")
    record = Record(listed_messages(exchange.messages, exchange.gaps), exchange.tools, gaps=exchange.gaps)
    record.system = exchange.system
    sent = len(record.messages)
    reply = exchange.reply or _plain_reply(top.get("response"), record.messages)
    if reply and not _ends_in(record.messages, reply):
        record.messages.append(reply | {"given": False})
    record.is_request = bool(request or "log_format" in fields) or len(record.messages) > sent
    record.is_tau_bench = "traj" in fields
    record.previous = exchange.previous
    record.conversation = exchange.conversation
    if "log_format" in fields:
        record.previous = as_text(fields.get("previous_response_id", ""))
        record.conversation = as_text(fields.get("conversation", ""))
        record.gaps += ["parts"] if fields.get("has_other_items") else []
    usage = fields_of(first_of(fields, "usage", "usage_metadata"))
    implied = usage | token_counts(usage) | fields_of({"user_id": request.get("user") or None})
    record.fields = {name: value for name, value in (implied | fields).items() if name in _FIELDS}
    return record


def _body(part: Any) -> dict[str, Any]:
    """A request or a response, which a batch file wraps in `body`."""
    return fields_of(fields_of(part).get("body", part))


def _system_prompt(*layers: Mapping[str, Any]) -> Any:
    return next((layer[name] for layer in layers for name in ("system", "system_prompt") if layer.get(name)), None)


def _response(logged: Any) -> dict[str, Any]:
    """A response's body, over the fields around it. Text may be a body, but also a model's own answer in JSON."""
    body = response_body(logged)
    has_choices = any("message" in fields_of(choice) for choice in items_of(body.get("choices")))
    is_body = has_choices or "output" in body or role_of(body) == "assistant"
    return _body(logged) | body if is_body or not isinstance(logged, str) else {}


def _plain_reply(response: Any, messages: list[Message]) -> Message | None:
    """A `response` that is text, and neither a body of an API nor its error, is the reply itself."""
    awaits_reply = bool(messages) and messages[-1].get("role") != "assistant"
    is_error = "error" in fields_of(response) and fields_of(response).keys() <= {"type", "error", "request_id"}
    if awaits_reply and isinstance(response, str) and response and not (_response(response) or is_error):
        return {"role": "assistant", "content": response}
    return None


def _ends_in(messages: list[Message], reply: Message) -> bool:
    """Some logs keep the reply among the messages too."""
    last = messages[-1] if messages else {}
    is_same = all((last.get(name) or None) == (reply.get(name) or None) for name in ("content", "tool_calls"))
    return role_of(last) == "assistant" and is_same
