"""Reads an endpoint's reply in whichever shape its maker gives it, and puts it back into later requests whole.

Some endpoints refuse a history whose turns lack their signatures or reasoning, and others refuse any field that they
don't know. So a turn goes back with exactly the fields that it came with, and only to the endpoint that wrote it.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from etude.core.episode import REASONING, Message
from etude.core.policy import Call, Reply
from etude.core.tools import as_text

_REASONING_FIELDS = (REASONING, "reasoning", "reasoning_details", "thinking_blocks")
_REASONING_PARTS = ("thinking", "reasoning")
_WORDLESS_PARTS = ("redacted_thinking", "image", "image_url", "audio", "file", "document_url", "reference", "tool_use")
_TEXT_FIELDS = ("text", "value", "thinking", "summary", "refusal")
_INLINE_REASONING = re.compile(r"(?s)\s*<(think|thought)>(.*?)(?:</\1>\s*|\Z)")
_FILTERED = re.compile(r"content_filter|safety|sensitive|prohibited_content|recitation", re.IGNORECASE)
_STANDARD_FIELDS = frozenset({"role", "content", "tool_calls", "tool_call_id", "name", "id", "type", "function"})


@dataclass(frozen=True)
class Completion:
    """A `reply` as Etude reads it, and the `message` as the endpoint wrote it, which is empty if there was none."""

    reply: Reply
    message: Message


def read_completion(body: Any) -> Completion:
    """Read the JSON of a chat completion. Anything else raises `ValueError`."""
    try:
        choice = body["choices"][0]
        finish_reason = str(choice.get("finish_reason"))
        message = choice.get("message") or {}
        made = message.get("tool_calls") or ()
        calls = [_call(call["function"], call.get("id")) for call in made]
    except (LookupError, TypeError, AttributeError):
        raise ValueError(f"the endpoint's reply is not a chat completion: {as_text(body):.200}") from None
    if finish_reason == "error" or not (message or _FILTERED.search(finish_reason)):
        raise ValueError(f"the endpoint failed in its reply: {as_text(choice):.200}")
    text, reasoning, refusal = _read_content(message)
    usage = _field(body, "usage")
    reply = Reply(
        text or refusal,
        calls,
        _finish(finish_reason, refusal),
        _count(usage, "prompt_tokens"),
        _count(usage, "completion_tokens"),
        reasoning,
        _count(_field(usage, "completion_tokens_details"), "reasoning_tokens"),
    )
    return Completion(reply, message)


def _call(function: Any, id: Any) -> Call:
    arguments = function.get("arguments")
    return Call.parse(function.get("name") or "", "" if arguments is None else as_text(arguments), id)


def _finish(reason: str, refusal: str) -> Literal["stop", "length", "refused", "filtered"]:
    if refusal or reason == "refusal":
        return "refused"
    if _FILTERED.search(reason):
        return "filtered"
    return "length" if reason in ("length", "model_length", "max_tokens") else "stop"


def _read_content(message: Message) -> tuple[str, str, str]:
    """The text, the reasoning and the refusal."""
    content = message.get("content")
    text = ""
    thoughts = [_words(message.get(name)) for name in _REASONING_FIELDS]
    refusal = _words(message.get("refusal"))
    for part in content if isinstance(content, list) else [content]:
        kind = _field(part, "type")
        if kind in _REASONING_PARTS or _field(part, "thought") is True:
            thoughts.append(_words(part))
        elif kind == "refusal":
            refusal += _words(part)
        elif kind in ("text", "output_text") or (isinstance(content, list) and _words(part)):
            text += _words(part)
        elif part is not None and kind not in _WORDLESS_PARTS:  # a string, or structured output that is not in one
            text += as_text(part)
    if inline := _INLINE_REASONING.match(text):
        thoughts.append(inline[2].strip())
        text = text[inline.end() :]
    # A gateway may give the same reasoning in several of its fields.
    return text, "\n".join(dict.fromkeys(filter(None, thoughts))), refusal


def _words(value: Any) -> str:
    """The text in a string, a part, or a list of either."""
    if isinstance(value, list):
        return "".join(map(_words, value))
    if isinstance(value, dict):
        return "".join(_words(value.get(name)) for name in _TEXT_FIELDS)
    return as_text(value) if isinstance(value, str) else ""


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None


def _count(usage: Any, name: str) -> int:
    """It is 0 where the endpoint gave no sound count."""
    count = _field(usage, name)
    return int(count) if isinstance(count, int | float) and 0 < count < 2**31 else 0


def sendable(message: Message, received: Message | None) -> Message:
    """A message of the history as it is sent. `received` is its original, if this endpoint wrote it."""
    calls = list(map(_with_object_arguments, message.get("tool_calls") or ()))
    if calls:
        message = message | {"content": message["content"] or None, "tool_calls": calls}
    if received is None:
        return message
    whole = message | _filled(received) | {"role": "assistant"}
    if isinstance(received.get("content"), dict):  # a request may hold only a text or a list of parts
        whole["content"] = message["content"]
    if calls:  # the ids are those that the results refer to
        whole["tool_calls"] = [
            _filled(original) | call | {"function": _filled(original["function"]) | call["function"]}
            for original, call in zip(received["tool_calls"], calls, strict=True)
        ]
    return whole


def _with_object_arguments(call: Message) -> Message:
    """Some servers refuse a whole history that holds a call whose arguments aren't a JSON object."""
    if isinstance(Call.parse("", call["function"]["arguments"]).arguments, dict):
        return call
    return call | {"function": call["function"] | {"arguments": "{}"}}


def _filled(fields: Message) -> Message:
    """Replies are padded with nulls and empty lists, some of which the same endpoint refuses in a request."""
    return {name: value for name, value in fields.items() if value is not None and value != []}


def own_fields(messages: list[Message]) -> Iterator[str]:
    """The names of the fields in these messages and their calls that are no part of the common protocol."""
    for message in messages:
        for fields in (message, *message.get("tool_calls", ())):
            yield from fields.keys() - _STANDARD_FIELDS


def without_fields(message: Message, names: Collection[str]) -> Message:
    """The message, less these fields in itself and in its calls."""
    kept = {name: value for name, value in message.items() if name not in names}
    if "tool_calls" in kept:
        kept["tool_calls"] = [without_fields(call, names) for call in kept["tool_calls"]]
    return kept
