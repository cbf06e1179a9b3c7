"""Gathers a streamed reply into the body that a plain request would have got.

Servers number a stream's calls wrongly: with no index, with 0 for all, or with a new one for each piece. So a piece's
id and name count first, and its index only where those say nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from etude.core.tools import as_text
from etude.logs.values import UnreadableRecord, fields_of, items_of, mapping, parsed
from etude.policies.openai_api.items import StreamedResponse

Json = dict[str, Any]


@dataclass
class _StreamedCall:
    index: Any
    id: str = ""
    name: str = ""
    arguments: str = ""

    @property
    def is_whole(self) -> bool:
        return isinstance(parsed(self.arguments), dict)


class StreamedCompletion:
    """Gathers the first choice of a chat completion's chunks."""

    def __init__(self) -> None:
        self._body: Json = {}
        self._texts = {"content": "", "refusal": ""}
        self._calls: list[_StreamedCall] = []
        self._latest: list[_StreamedCall] = []
        """The same calls, in the order in which they last grew."""
        self._logprobs: list[Any] = []
        self._finish_reason: str | None = None

    @property
    def has_ended(self) -> bool:
        return self._finish_reason is not None

    def add(self, chunk: Mapping[str, Any]) -> None:
        """Take the parsed `data` of the next chunk."""
        self._body |= {name: chunk[name] for name in ("id", "model", "created", "usage") if chunk.get(name)}
        for choice in map(fields_of, items_of(chunk.get("choices"))):
            if choice.get("index"):
                continue
            delta = fields_of(choice.get("delta"))
            for name in self._texts:
                self._texts[name] += _words(delta.get(name))
            pieces = items_of(delta.get("tool_calls"))
            if "function_call" in delta:
                pieces.append({"function": delta["function_call"]})
            for piece in pieces:
                self._add_to_call(fields_of(piece))
            self._logprobs += items_of(mapping(choice.get("logprobs")).get("content"))
            self._finish_reason = choice.get("finish_reason") or self._finish_reason

    @property
    def response(self) -> Json:
        """The completion so far. If it hasn't ended, its `finish_reason` is `error`."""
        calls = [{"id": call.id, "function": {"name": call.name, "arguments": call.arguments}} for call in self._calls]
        choice = {
            "message": {"role": "assistant", **self._texts, "tool_calls": calls},
            "logprobs": {"content": self._logprobs} if self._logprobs else None,
            "finish_reason": self._finish_reason or "error",
        }
        return self._body | {"choices": [choice]}

    def _add_to_call(self, piece: Json) -> None:
        function = fields_of(piece.get("function")) or fields_of(piece.get("custom"))
        arguments = function.get("arguments", function.get("input", ""))
        new = _StreamedCall(piece.get("index"), piece.get("id") or "", function.get("name") or "", as_text(arguments))
        call = self._continued_by(new)
        if call is None:
            if new.id or new.name or new.arguments:
                self._calls.append(new)
                self._latest.append(new)
            return
        self._latest = [*(other for other in self._latest if other is not call), call]
        call.id = call.id or new.id
        if new.name != call.name:
            call.name += new.name
        if new.arguments.startswith("{") and (call.is_whole or (call.arguments and _repeats(new, call))):
            call.arguments = new.arguments  # some servers send all the arguments so far, or all of them again
        else:
            call.arguments += new.arguments

    def _continued_by(self, piece: _StreamedCall) -> _StreamedCall | None:
        """The call that the piece belongs to, or None if it opens one."""
        with_id = [call for call in self._latest if piece.id and call.id == piece.id]
        candidates = with_id or self._latest
        with_index = [call for call in candidates if call.index == piece.index]
        if not candidates:
            return None
        call = (with_index or candidates)[-1]
        if not piece.name:
            return call
        if (piece.id and call.id and not with_id) or (piece.index is not None and not with_index):
            return call if with_id and not call.is_whole and piece.name == call.name else None
        is_again = bool(with_id) and piece.name == call.name and piece.arguments in ("", call.arguments)
        is_placeholder = bool(with_id) and piece.name == call.name and call.arguments == "{}"
        return None if call.is_whole and not (is_again or is_placeholder) else call


def _repeats(piece: _StreamedCall, call: _StreamedCall) -> bool:
    """Whether the piece starts with all that the call has, at a place where no inner object could open."""
    return piece.arguments.startswith(call.arguments) and not call.arguments.rstrip().endswith((":", "[", ","))


def _words(content: Any) -> str:
    """Some servers stream content as parts."""
    if isinstance(content, list):
        return "".join(part["text"] for part in map(fields_of, content) if isinstance(part.get("text"), str))
    return as_text(content or "")


def gathered(logged: Any) -> Json | None:
    """The body of a stream that was logged as a list of its events or as their text. None if it is no stream."""
    if isinstance(logged, str) and logged.lstrip().startswith(("data:", "event:")):
        lines = (line.removeprefix("data:") for line in logged.split("\n") if line.startswith("data:"))
        events = [event for event in map(fields_of, lines) if event]
    else:
        events = list(map(fields_of, items_of(logged))) if isinstance(logged, list) else []
    kinds = [as_text(event.get("type")) for event in events]
    if "message_start" in kinds:
        return _anthropic_message(events)
    stream: StreamedResponse | StreamedCompletion
    if any(kind.startswith("response.") for kind in kinds):
        stream = StreamedResponse()
    elif any("delta" in mapping(choice) for event in events for choice in items_of(event.get("choices"))):
        stream = StreamedCompletion()
    elif events and isinstance(logged, str):
        raise UnreadableRecord("its response is a stream of an unknown format")
    else:
        return None
    for event in events:
        stream.add(event)
    return stream.response


def _anthropic_message(events: list[Json]) -> Json:
    message: Json = {}
    blocks: list[Json] = []
    inputs: dict[int, str] = {}
    for event in events:
        delta = fields_of(event.get("delta"))
        if event.get("type") == "message_start":
            message = fields_of(event.get("message")) | {"stop_reason": "error"}
        elif event.get("type") == "content_block_start":
            blocks.append(fields_of(event.get("content_block")))
        elif event.get("type") == "message_delta":
            message |= delta | {"usage": fields_of(message.get("usage")) | fields_of(event.get("usage"))}
        elif delta.get("type") == "text_delta":
            blocks[-1]["text"] = blocks[-1].get("text", "") + delta["text"]
        elif delta.get("type") == "citations_delta":
            blocks[-1]["citations"] = [delta.get("citation")]
        elif delta.get("partial_json"):
            inputs[len(blocks)] = inputs.get(len(blocks), "") + delta["partial_json"]
            blocks[-1]["input"] = inputs[len(blocks)]
    return message | {"content": blocks}
