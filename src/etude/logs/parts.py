"""Reads a message's content, which may be a list of parts: OpenAI's, Anthropic's, LangChain's or OpenTelemetry's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from etude.core.episode import Message
from etude.core.tools import as_text
from etude.logs.values import UnreadableRecord, fields_of, first_of, is_null, items_of, mapping, unquoted

NOT_CAPTURED = "its messages were traced without their text. Turn on the capture of content"

CALL_PARTS = ("tool_call", "tool_use", "function_call")
_RESULT_PARTS = ("tool_call_response", "tool_result")

_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_THOUGHTS = ("reasoning", "thinking", "redacted_thinking")
_MEDIA = ("image", "image_url", "input_image", "audio", "input_audio", "file", "input_file", "document")
_MEDIA_FIELDS = ("source", "data", "base64", "image_url", "input_audio", "file", "file_id", "file_data", "file_url")


@dataclass
class Content:
    """The words of a message, and the calls and results among its parts."""

    texts: list[str] = field(default_factory=list)
    calls: list[dict[str, Any]] = field(default_factory=list)
    results: list[Message] = field(default_factory=list)
    has_citations: bool = False
    has_other_parts: bool = False

    @property
    def text(self) -> str:
        """Anthropic splits a sentence into parts around what it cites."""
        return ("" if self.has_citations else "\n").join(self.texts)


def read_content(logged: Any, role: str) -> Content:
    """A part that is no text becomes a mark such as `[image]`, but never in words that the model would learn to say."""
    content = Content()
    for given in _parts(logged, role):
        part = {} if isinstance(given, str) else fields_of(given)
        kind = part.get("type")
        if kind in _THOUGHTS or part.get("visible") is False:
            continue
        if kind in CALL_PARTS and not part.get("builtin"):
            content.calls.append(part)
        elif kind in _RESULT_PARTS and not part.get("builtin"):
            content.results.append(
                {
                    "role": "tool",
                    "content": first_of(part, "response", "result", "content"),
                    "tool_call_id": first_of(part, "tool_use_id", "id"),
                    "is_error": part.get("is_error"),
                }
            )
        elif kind in _TEXT_PARTS:
            if given.keys() == {"type"}:
                raise UnreadableRecord(NOT_CAPTURED)
            content.texts.append(as_text(part.get("text") or part.get("content") or part.get("refusal") or ""))
            content.has_citations |= bool(part.get("citations"))
        elif kind is None:
            content.texts.append(as_text(given))
        else:
            content.has_other_parts = True
            if role != "assistant":
                content.texts.append(f"[{as_text(kind)}]")
    return content


def with_parts_parsed(messages: list[Message]) -> list[Message]:
    """A column has one type, so where some content is text and some is parts, a store keeps the parts as JSON text.

    A model may write such text itself, though. Beside plain texts, it is parsed only if a call is among it.
    """
    parts = [parts_in(message) for message in messages]
    stored = [each for message, each in zip(messages, parts, strict=True) if each is not message.get("content")]
    if not stored:
        return messages
    texts = [each for each in parts if isinstance(each, str)]
    if texts and all(unquoted(text) is not text for text in texts):
        parts = list(map(unquoted, parts))
    elif texts and not any(_is_call_or_result(part) for each in stored for part in each):
        return messages
    return [message | {"content": each} for message, each in zip(messages, parts, strict=True)]


def parts_in(message: Mapping[str, Any]) -> Any:
    """The message's content, parsed if it is a list of parts as JSON text. A tool's text stays as the model saw it."""
    content = message.get("content")
    first = content[0] if isinstance(content, list) and content else content
    if not isinstance(first, str) or not first.startswith(("[", "{")) or message.get("role") in ("tool", "function"):
        return content
    parts = items_of(content)
    is_known = any(_is_call_or_result(part) or mapping(part).get("type") in _TEXT_PARTS + _MEDIA for part in parts)
    return parts if is_known and all("type" in mapping(part) for part in parts) else content


def _is_call_or_result(part: Any) -> bool:
    return mapping(part).get("type") in CALL_PARTS + _RESULT_PARTS and bool(first_of(part, "id", "tool_use_id"))


def _parts(content: Any, role: str) -> list[Any]:
    """A list is a message's parts, unless it is a tool's own data. Any other content is one text."""
    if is_null(content):
        return []
    if isinstance(content, list) and (role != "tool" or (content and all(map(_is_part_of_result, content)))):
        return content
    return [as_text(content)]


def _is_part_of_result(given: Any) -> bool:
    """A tool's own data may have a `type` as well, as a list of a table's columns does."""
    part = {} if isinstance(given, str) else fields_of(given)
    if part.get("type") in _TEXT_PARTS:
        return first_of(part, "text", "content") is not None
    return part.get("type") in _RESULT_PARTS or (part.get("type") in _MEDIA and bool(first_of(part, *_MEDIA_FIELDS)))
