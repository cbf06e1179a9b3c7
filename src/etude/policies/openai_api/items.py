"""Reads the Responses API's items as Chat Completions messages and tools.

It refuses nothing, so that it can read other servers' traffic and logs. Unknown fields are passed over. Each function
names in `left_out` the type of every item or tool that a chat cannot hold, such as a hosted web search.
"""

from collections.abc import Mapping
from typing import Any

from etude.core.episode import REASONING, Message
from etude.core.tools import as_text

Json = dict[str, Any]

_TEXT_PARTS = ("input_text", "output_text", "text", "refusal", "reasoning_text", "summary_text")
_CALLS = ("function_call", "custom_tool_call")
_RESULTS = ("function_call_output", "custom_tool_call_output")
_FINISHES = {"max_output_tokens": "length", "content_filter": "content_filter"}
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_GROWING_PARTS = {
    "response.output_text.delta": ("message", "content", "output_text"),
    "response.refusal.delta": ("message", "content", "refusal"),
    "response.reasoning_text.delta": ("reasoning", "content", "reasoning_text"),
    "response.reasoning_summary_text.delta": ("reasoning", "summary", "summary_text"),
}
"""By event: the type of the item that it adds to, the item's list of parts, and the type of the part."""
_GROWING_CALLS = {
    "response.function_call_arguments.delta": "arguments",
    "response.custom_tool_call_input.delta": "input",
}


def input_items(given: Any) -> list[Any]:
    """A request's `input` as a list of items. A text stands for one message of the user's."""
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    return [given] if isinstance(given, Mapping) else _listed(given)


def request_messages(request: Mapping[str, Any], left_out: list[str]) -> list[Message]:
    """A request's `instructions` and `input`. The turns behind a `previous_response_id` are not in a request."""
    instructions = request.get("instructions")
    if isinstance(instructions, str):
        instructions = [{"role": "system", "content": instructions}] if instructions else []
    return messages_of(_listed(instructions) + input_items(request.get("input")), left_out)


def messages_of(items: list[Any], left_out: list[str]) -> list[Message]:
    """The messages of a list of items. Reasoning, words and calls that follow each other are one assistant's turn.

    Content is text, unless it has a part that is none, such as an image. It is then a list of parts.
    """
    messages: list[Message] = []
    for item in map(_mapping, items):
        kind = item_type(item)
        if kind in _RESULTS:
            id = as_text(item.get("call_id") or "")
            messages.append({"role": "tool", "tool_call_id": id, "content": _content(item.get("output"))})
        elif kind == "message" and item.get("role") != "assistant":
            messages.append({"role": item.get("role"), "content": _content(item.get("content"))})
        elif kind in ("message", "reasoning", *_CALLS):
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            _add_to_turn(messages[-1], kind, item)
        elif kind != "additional_tools":
            left_out.append(kind)
    return messages


def item_type(item: Mapping[str, Any]) -> str:
    """An item's type, which a message and a reference may leave out."""
    implied = "item_reference" if item.keys() - {"type"} == {"id"} else "unknown"
    return as_text(item.get("type") or ("message" if "role" in item else implied))


def request_tools(request: Mapping[str, Any], left_out: list[str]) -> list[Json]:
    """The function tools of a request, or of a response, which repeats them. A custom tool takes one text, `input`."""
    tools = _listed(request.get("tools"))
    for item in map(_mapping, input_items(request.get("input"))):
        if item.get("type") == "additional_tools":
            tools += _listed(item.get("tools"))
    return _functions(tools, left_out)


def reply_message(response: Mapping[str, Any], left_out: list[str]) -> Message:
    """A response's `output` as one message of the assistant's, with the `finish_reason` that a chat would have.

    That is `error` for a response that failed or never ended.
    """
    turn: Message = {"role": "assistant", "content": ""}
    for item in map(_mapping, _listed(response.get("output"))):
        kind = item_type(item)
        if kind in ("message", "reasoning", *_CALLS):
            _add_to_turn(turn, kind, item)
        else:
            left_out.append(kind)
    status = response.get("status") or "completed"
    if status == "completed":
        finish = "tool_calls" if "tool_calls" in turn else "stop"
    elif status == "incomplete":
        finish = _FINISHES.get(as_text(_mapping(response.get("incomplete_details")).get("reason")), "length")
    else:
        finish = "error"
    return turn | {"finish_reason": finish}


def chat_usage(response: Mapping[str, Any]) -> Json:
    """A response's counts of tokens, under the names that a chat gives them."""
    usage = _mapping(response.get("usage"))
    names = {"input_tokens": "prompt_tokens", "output_tokens": "completion_tokens", "total_tokens": "total_tokens"}
    return {names[name]: count for name, count in usage.items() if name in names}


class StreamedResponse:
    """Gathers a stream's events into the response that a plain request would have got."""

    def __init__(self) -> None:
        self.has_ended = False
        self._response: Mapping[str, Any] = {"status": "in_progress"}
        self._items: list[Json] = []
        self._places: dict[str, int] = {}
        """Where in `_items` the latest item of each `output_index` is."""

    def add(self, event: Mapping[str, Any]) -> None:
        """Take the parsed `data` of the next event."""
        kind = as_text(event.get("type"))
        if isinstance(event.get("response"), Mapping):
            self._response = event["response"]
        if kind in _ENDINGS:
            self.has_ended = True
            self._response = {"status": kind.removeprefix("response."), **self._response}
        elif kind == "response.output_item.added":
            self._open(event).update(_mapping(event.get("item")))
        elif kind == "response.output_item.done":
            item = _mapping(event.get("item"))
            self._item(event, item.get("id"), item.get("type")).update(item)
        elif kind in _GROWING_CALLS:
            call = self._item(event, event.get("item_id"), "function_call")
            name = _GROWING_CALLS[kind]
            call[name] = as_text(call.get(name) or "") + as_text(event.get("delta") or "")
        elif kind in _GROWING_PARTS:
            self._grow_part(event, *_GROWING_PARTS[kind])

    @property
    def response(self) -> Json:
        """The response so far. If the last event has no `output`, that comes from the earlier ones."""
        output = _listed(self._response.get("output")) if self.has_ended else []
        return {**self._response, "output": output or self._items}

    def _open(self, event: Mapping[str, Any]) -> Json:
        self._places[as_text(event.get("output_index"))] = len(self._items)
        self._items.append({})
        return self._items[-1]

    def _item(self, event: Mapping[str, Any], id: Any, kind: Any) -> Json:
        """The item that an event is about. Some servers give all items one index, and some give them all one id."""
        place = self._places.get(as_text(event.get("output_index")))
        indexed = [] if place is None else [self._items[place]]
        for item in *indexed, *reversed(self._items):
            if id and item.get("id") == id:
                return item
        is_unannounced = not indexed or (indexed[0].get("status") == "completed" and id)
        item = self._open(event) if is_unannounced else indexed[0]
        item.setdefault("id", id)
        item.setdefault("type", kind)
        return item

    def _grow_part(self, event: Mapping[str, Any], item_kind: str, field: str, part_kind: str) -> None:
        item = self._item(event, event.get("item_id"), item_kind)
        parts = _listed(item.get(field))
        text = "refusal" if part_kind == "refusal" else "text"
        index = event.get(f"{field}_index")
        is_new = not parts or (isinstance(index, int) and index >= len(parts))
        before = "" if is_new else as_text(_mapping(parts.pop()).get(text) or "")
        item[field] = [*parts, {"type": part_kind, text: before + as_text(event.get("delta") or "")}]


def _add_to_turn(turn: Message, kind: str, item: Mapping[str, Any]) -> None:
    if kind == "message":
        turn["content"] = _joined(turn["content"], _content(item.get("content")))
    elif kind == "reasoning":
        if thought := _content(item.get("content") or item.get("summary")):
            turn[REASONING] = _joined(turn.get(REASONING, ""), thought)
    else:
        arguments = item.get("arguments") if kind == "function_call" else {"input": item.get("input")}
        function = {"name": item.get("name"), "arguments": "{}" if arguments is None else as_text(arguments)}
        id = as_text(item.get("call_id") or item.get("id") or "")
        turn.setdefault("tool_calls", []).append({"id": id, "type": "function", "function": function})


def _content(content: Any) -> str | list[Any]:
    if not isinstance(content, list):
        return "" if content is None else as_text(content)
    texts = [_text_of(part) for part in content]
    if None not in texts:
        return "\n".join(filter(None, texts))
    return [part if text is None else {"type": "text", "text": text} for part, text in zip(content, texts, strict=True)]


def _text_of(part: Any) -> str | None:
    if isinstance(part, str):
        return part
    if _mapping(part).get("type") in _TEXT_PARTS:
        return as_text(part.get("text") or part.get("refusal") or "")
    return None


def _joined(first: str | list[Any], second: str | list[Any]) -> str | list[Any]:
    return _content([part for each in (first, second) if each for part in (each if isinstance(each, list) else [each])])


def _functions(tools: list[Any], left_out: list[str]) -> list[Json]:
    functions = []
    for tool in map(_mapping, tools):
        kind = tool.get("type", "function")
        if kind == "namespace":
            functions += _functions(_listed(tool.get("tools")), left_out)
        elif kind in ("function", "custom"):
            given = _mapping(tool.get("function")) or tool
            function = {name: given[name] for name in ("name", "description", "parameters", "strict") if name in given}
            if kind == "custom":
                text = {"input": {"type": "string"}}
                function["parameters"] = {"type": "object", "properties": text, "required": ["input"]}
            functions.append({"type": "function", "function": function})
        else:
            left_out.append(as_text(kind))
    return functions


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else []
