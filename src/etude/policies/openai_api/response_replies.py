"""A reply of the Responses API. A plain reply is built from the events that a stream would send, so the two agree."""

import itertools
import json
import time
import uuid
from collections.abc import Callable
from typing import NamedTuple

from etude.core.episode import Message
from etude.policies.openai_api.bodies import Refusal
from etude.policies.openai_api.items import Json
from etude.policies.openai_api.replies import Answer, Piece
from etude.policies.openai_api.response_requests import ResponsesRequest, in_own_names


class _TextKind(NamedTuple):
    """Where an item holds its text, and what the events about that are called."""

    item: str
    id_prefix: str
    field: str
    part: str
    part_event: str
    text_event: str


_WORDS = _TextKind("message", "msg", "content", "output_text", "content_part", "output_text")
_REASONING = _TextKind("reasoning", "rs", "content", "reasoning_text", "content_part", "reasoning_text")
_SUMMARY = _TextKind("reasoning", "rs", "summary", "summary_text", "reasoning_summary_part", "reasoning_summary_text")


def response_id_of(item_id: str) -> str:
    """An item's id holds that of its response, so that a reference to it needs no index."""
    return "resp_" + item_id.partition("_")[2].partition("_")[0]


class ResponseAnswer(Answer):
    """Makes the output items of one response. `keep` gets the finished response before the client does."""

    def __init__(self, request: ResponsesRequest, model: str, keep: Callable[[Json], None]) -> None:
        self.is_streamed = request.stream
        self._request = request
        self._keep = keep
        self._key = uuid.uuid4().hex
        self._output: list[Json] = []
        self._logprobs: list[Json] = []
        self._open: _TextKind | None = None
        self._unsent: list[str] = []
        self._numbers = itertools.count()
        self._response = request.repeated() | {
            "id": f"resp_{self._key}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "in_progress",
            "output": self._output,
            "error": None,
            "incomplete_details": None,
            "usage": None,
        }
        self._emit("created", response=self._response)
        self._emit("in_progress", response=self._response)

    def add(self, piece: Piece) -> None:
        logprobs = [token.entry_with_alternatives() for token in piece.tokens]
        self._logprobs += logprobs
        if piece.reasoning:
            self._write(_SUMMARY if self._request.reasoning.summary else _REASONING, piece.reasoning, {})
        is_empty_reply = piece.finish in ("stop", "length") and not (self._output or piece.calls)
        if piece.text or is_empty_reply:
            self._write(_WORDS, piece.text, {"logprobs": logprobs})
        if piece.finish:
            self._finish(piece)

    def whole(self) -> Json:
        return self._response

    def events(self) -> list[str]:
        events = self._unsent
        self._unsent = []
        return events

    def ending(self, refusal: Refusal | None) -> list[str]:
        if refusal:
            code = "invalid_prompt" if refusal.status == 400 else "server_error"
            self._response |= {"status": "failed", "error": {"code": code, "message": str(self.worded(refusal))}}
            self._emit("failed", response=self._response)
        return self.events()

    def worded(self, refusal: Refusal) -> Refusal:
        return in_own_names(refusal)

    def _finish(self, piece: Piece) -> None:
        status = "incomplete" if piece.finish == "length" else "completed"
        self._close_text("completed" if piece.calls else status)
        for number, call in enumerate(piece.calls, 1):
            self._call(call, status if number == len(piece.calls) else "completed")
        usage = {
            "input_tokens": piece.prompt_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": piece.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": piece.reasoning_tokens},
            "total_tokens": piece.prompt_tokens + piece.completion_tokens,
        }
        self._response |= {"status": status, "usage": usage, **piece.extra}
        if status == "incomplete":
            self._response["incomplete_details"] = {"reason": "max_output_tokens"}
        self._keep(self._response)
        self._emit(status, response=self._response)

    def _write(self, kind: _TextKind, text: str, more: Json) -> None:
        if kind != self._open:
            self._close_text("completed")
            self._open_text(kind)
        self._output[-1][kind.field][0]["text"] += text
        self._emit(f"{kind.text_event}.delta", **self._part_place(kind), delta=text, **more)

    def _open_text(self, kind: _TextKind) -> None:
        self._open = kind
        fields: Json = {"role": "assistant"} if kind == _WORDS else {"summary": []}
        item = self._open_item(kind.item, kind.id_prefix, fields | {kind.field: []})
        part: Json = {"type": kind.part, "text": ""}
        if kind == _WORDS:
            part |= {"annotations": [], "logprobs": []}
        item[kind.field].append(part)
        self._emit(f"{kind.part_event}.added", **self._part_place(kind), part=part)

    def _close_text(self, status: str) -> None:
        kind = self._open
        if kind is None:
            return
        self._open = None
        [part] = self._output[-1][kind.field]
        more = {"logprobs": self._logprobs} if kind == _WORDS else {}
        part |= more
        self._emit(f"{kind.text_event}.done", **self._part_place(kind), text=part["text"], **more)
        self._emit(f"{kind.part_event}.done", **self._part_place(kind), part=part)
        self._close_item(status)

    def _call(self, call: Message, status: str) -> None:
        name = call["function"]["name"]
        arguments = call["function"]["arguments"]
        item = self._open_item("function_call", "fc", {"call_id": call["id"], "name": name, "arguments": ""})
        item["arguments"] = arguments
        self._emit("function_call_arguments.delta", **self._place(), delta=arguments)
        self._emit("function_call_arguments.done", **self._place(), name=name, arguments=arguments)
        self._close_item(status)

    def _open_item(self, kind: str, id_prefix: str, fields: Json) -> Json:
        index = len(self._output)
        item = {"id": f"{id_prefix}_{self._key}_{index}", "type": kind, "status": "in_progress"} | fields
        self._output.append(item)
        self._emit("output_item.added", output_index=index, item=item)
        return item

    def _close_item(self, status: str) -> None:
        self._output[-1]["status"] = status
        self._emit("output_item.done", output_index=len(self._output) - 1, item=self._output[-1])

    def _place(self) -> Json:
        return {"item_id": self._output[-1]["id"], "output_index": len(self._output) - 1}

    def _part_place(self, kind: _TextKind) -> Json:
        return self._place() | {f"{kind.field}_index": 0}

    def _emit(self, event: str, /, **fields: object) -> None:
        """An event is written out at once, since the items in it go on growing."""
        if self.is_streamed:
            data = {"type": f"response.{event}", "sequence_number": next(self._numbers)} | fields
            self._unsent.append(f"event: {data['type']}\ndata: {json.dumps(data)}\n\n")
