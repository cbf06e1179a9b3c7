"""Reads a message's content, which may be a list of parts: OpenAI's, Anthropic's, LangChain's or OpenTelemetry's."""

from dataclasses import dataclass, field
from typing import Any

from etude.core.episode import Message
from etude.core.tools import as_text
from etude.logs.values import UnreadableRecord, fields_of, first_of, is_null

NOT_CAPTURED = "its messages were traced without their text. Turn on the capture of content"

CALL_PARTS = ("tool_call", "tool_use", "function_call")
RESULT_PARTS = ("tool_call_response", "tool_result")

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
        elif kind in RESULT_PARTS and not part.get("builtin"):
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
    return part.get("type") in RESULT_PARTS or (part.get("type") in _MEDIA and bool(first_of(part, *_MEDIA_FIELDS)))
