"""Brings logged messages into one form: OpenAI's, with text for content and JSON text for arguments."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from etude.core.episode import Message
from etude.core.policy import Call, call_message
from etude.core.tools import as_text
from etude.logs.gaps import Gap
from etude.logs.langchain import from_langchain
from etude.logs.parts import read_content, with_parts_parsed
from etude.logs.tools import Tool, schemas_by_name, unpadded
from etude.logs.values import UnreadableRecord, fields_of, first_of, is_null, items_of, mapping, number, parsed
from etude.policies.openai_api.items import messages_of

INSTRUCTIONS = "instructions"
"""The `name` of a system message that holds a Responses request's `instructions`, which a later one doesn't inherit."""

_ROLES = {"developer": "system", "human": "user", "ai": "assistant", "model": "assistant", "function": "tool"}
_UNFINISHED = (
    *("length", "content_filter", "error"),
    *("max_tokens", "model_context_window_exceeded", "pause_turn", "refusal"),  # Anthropic's
)
_ITEMS = ("reasoning", "function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output")


def role_of(message: Mapping[str, Any]) -> str:
    role = str(message.get("role")).strip().lower()
    return _ROLES.get(role, role)


def listed_messages(logged: Any, gaps: list[Gap]) -> list[Message]:
    """A list of objects with a `role`, from JSON text, LangChain's messages or the Responses API's items."""
    listed = items_of(logged)
    if any(mapping(item).get("type") in _ITEMS and not mapping(item).get("role") for item in listed):
        left_out: list[str] = []
        listed = messages_of(list(map(fields_of, listed)), left_out)
        if left_out:
            gaps.append("parts")
    messages = [item if "role" in fields_of(item) else from_langchain(item) or {} for item in listed]
    if not (messages or parsed(logged) == []) or not all(message.get("role") for message in messages):
        raise UnreadableRecord("its messages are not a list of objects with a `role`")
    return messages


def plain_messages(listed: list[Message], tools: list[Tool], gaps: list[Gap]) -> Iterator[tuple[int, Message]]:
    """Messages with text for content, and a message for each result, each with the place of the one that it came from.

    A call's `arguments` are None if the log doesn't have them. The messages read the same when they are given again.
    """
    listed = with_parts_parsed(listed)
    schemas = schemas_by_name(tools) if any(map(_is_padded, listed)) else None
    for place, given in enumerate(listed, 1):
        for message in _split(given, gaps):
            for function in (call["function"] for call in message.get("tool_calls", ())):
                if schemas is not None and isinstance(function["arguments"], dict):
                    schema = schemas.get(function["name"], {})
                    function["arguments"] = unpadded(function["arguments"], schema, schema)
            yield place, message


def _is_padded(message: Message) -> bool:
    """Whether a columnar store has given it, or a text part of it, the fields of a call."""
    if role_of(message) != "assistant" and any(
        is_null(message.get(name, "")) for name in ("tool_calls", "function_call")
    ):
        return True
    parts = message.get("content", message.get("parts"))
    texts = [part for part in parts if mapping(part).get("type") == "text"] if isinstance(parts, list) else []
    return any(name in part for part in texts for name in ("input", "arguments"))


def tidy_messages(listed: list[Message], tools: list[Tool], faults: list[str], gaps: list[Gap]) -> list[Message]:
    """The logged messages in Etude's form, in which each result names the call that it answers.

    A message that must be left out is described in `faults`.
    """
    schemas = schemas_by_name(tools)
    messages: list[Message] = []
    waiting: list[dict[str, Any]] = []
    for place, message in plain_messages(listed, tools, gaps):
        if message["role"] == "tool":
            call = _answered_call(waiting, message.pop("tool_call_id"), message.pop("name", None))
            if call is None:
                faults.append(f"message {place} is a result with no call")
                continue
            waiting.remove(call)
            message["tool_call_id"] = call["id"]
        elif message["role"] == "assistant":
            waiting = []
            for index, call in enumerate(message.get("tool_calls", ())):
                if call["function"]["arguments"] is None and schemas.get(call["function"]["name"], {}).get("required"):
                    message["weight"] = 0
                    gaps.append("arguments")
                waiting.append(call_message(call["id"] or f"logged-{len(messages)}-{index}", call_of(call)))
            if waiting:
                message["tool_calls"] = list(waiting)
        elif message["role"] not in ("system", "user"):
            faults.append(f"message {place} has the role {message['role']!r:.40}")
            continue
        messages.append(message)
    return messages


def call_of(call: Mapping[str, Any]) -> Call:
    """The call of a plain message, with its arguments parsed."""
    arguments = call["function"]["arguments"]
    return Call.parse(call["function"]["name"], as_text({} if arguments is None else arguments))


def _answered_call(waiting: list[dict[str, Any]], id: str, name: str | None) -> dict[str, Any] | None:
    """The call that matches a result's id, or else its tool's name. Failing that, the first with no logged id."""
    if id:
        matching = [call for call in waiting if call["id"] == id]
    else:
        matching = [call for call in waiting if name in (None, call["function"]["name"])]
    matching = matching or [call for call in waiting if call["id"].startswith("logged-")]
    return matching[0] if matching else None


def _split(logged: Message, gaps: list[Gap]) -> Iterator[Message]:
    """The messages that one logged message stands for. Its parts may hold calls and results, as Anthropic's do."""
    given = fields_of(logged)
    role = role_of(given)
    content = read_content(first_of(given, "content", "parts"), role)
    if content.has_other_parts:
        gaps.append("parts")
    for result in content.results:
        yield from _split(result, gaps)
    message: Message = {"role": role, "content": content.text or as_text(given.get("refusal") or "")}
    if role == "assistant":
        if calls := calls_in(given, content.calls):
            message["tool_calls"] = calls
        if given.get("weight") == 0 or first_of(given, "finish_reason", "stop_reason") in _UNFINISHED:
            message["weight"] = 0  # as in OpenAI's fine-tuning files, such a turn is not trained
        is_given = _is_given(given)
        if is_given is not None:
            message["given"] = is_given
    elif role == "tool":
        message |= {"tool_call_id": as_text(given.get("tool_call_id") or ""), "name": given.get("name") or None}
        reward = number(given.get("reward", fields_of(given.get("metadata")).get("reward")))
        if reward is not None:
            message["reward"] = reward
        if given.get("is_error") is True:
            message["is_error"] = True
    is_hidden = role == "system" and bool(given.get("parts")) and not content.texts
    if content.texts or "tool_calls" in message or not (content.results or is_hidden):
        yield message


def _is_given(logged: Mapping[str, Any]) -> bool | None:
    """Whether the agent's program wrote this assistant message, and not the model. None if the log doesn't say."""
    if isinstance(logged.get("given"), bool):
        return bool(logged["given"])
    if logged.get("name") == "example_assistant" or logged.get("example") is True:
        return True
    if logged.get("finish_reason") or logged.get("stop_reason") or logged.get("logprobs") or logged.get("weight") == 1:
        return False
    return None


def calls_in(message: Mapping[str, Any], among_parts: Sequence[Any] = ()) -> list[dict[str, Any]]:
    """A logged message's calls. LangChain has each both in `tool_calls` and among the parts of the content."""
    logged = parsed(message.get("tool_calls"))
    if isinstance(logged, str) and logged.strip() not in ("", "null"):
        raise UnreadableRecord(f"a message's tool calls are text that is not JSON: {logged!r:.40}")
    listed = items_of(logged) or [call for call in (logged, message.get("function_call")) if fields_of(call)]
    calls = list(map(_call, listed))
    ids = {call["id"] for call in calls if call["id"]}
    return calls + [call for call in map(_call, among_parts) if call["id"] not in ids]


def _call(logged: Any) -> dict[str, Any]:
    given = fields_of(logged)
    function = fields_of(given.get("function")) or fields_of(given.get("custom")) or given
    if not isinstance(function.get("name"), str):
        raise UnreadableRecord("a tool call has no name")
    arguments = first_of(function, "arguments", "args", "input")
    id = as_text(first_of(given, "call_id", "id") or "")
    return {"id": id, "function": {"name": function["name"], "arguments": arguments}}
