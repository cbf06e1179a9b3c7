"""Brings logged messages and tools into one form: OpenAI's, with text for content and JSON text for arguments."""

from collections.abc import Iterator, Mapping
from typing import Any

from etude.core.episode import Message
from etude.core.policy import Call, call_message
from etude.core.tools import as_text

MAX_NUMBER = 1e100
"""Sums and squares of such numbers stay finite."""

_ROLES = {"developer": "system", "human": "user", "ai": "assistant", "model": "assistant", "function": "tool"}
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")


class UnreadableRecord(ValueError):
    """A record that cannot be read as a log. Its text completes "Skipped PLACE: ..."."""


def number(value: Any) -> float | None:
    """The value as a number within `MAX_NUMBER` of 0, which may be spelt as text. Anything else gives None."""
    try:
        return float(value) if abs(float(value)) <= MAX_NUMBER else None
    except (TypeError, ValueError, OverflowError):
        return None


def mapping(value: Any) -> Mapping[str, Any]:
    """The value if it is a mapping, and else an empty one."""
    return value if isinstance(value, Mapping) else {}


def tidy_messages(logged: Any, faults: list[str]) -> list[Message]:
    """The logged messages in Etude's form, in which each result names the call that it answers.

    A message that must be left out is described in `faults`.
    """
    if not isinstance(logged, list) or not all(isinstance(message, dict) and message.get("role") for message in logged):
        raise UnreadableRecord("its messages are not a list of objects with a `role`")
    messages: list[Message] = []
    waiting: list[dict[str, Any]] = []
    for place, given in enumerate(logged, 1):
        for message in _split(given):
            if message["role"] == "tool":
                call = _answered_call(waiting, message.pop("tool_call_id"), message.pop("name", None))
                if call is None:
                    faults.append(f"message {place} is a result with no call")
                    continue
                waiting.remove(call)
                message["tool_call_id"] = call["id"]
            elif message["role"] == "assistant":
                waiting = list(message.get("tool_calls", ()))
                for index, call in enumerate(waiting):
                    call["id"] = call["id"] or f"logged-{len(messages)}-{index}"
            elif message["role"] not in ("system", "user"):
                faults.append(f"message {place} has the role {message['role']!r:.40}")
                continue
            messages.append(message)
    return messages


def _answered_call(waiting: list[dict[str, Any]], id: str, name: str | None) -> dict[str, Any] | None:
    """The call that matches a result's id, or else its tool's name. Failing that, the first with no logged id."""
    if id:
        matching = [call for call in waiting if call["id"] == id]
    else:
        matching = [call for call in waiting if name in (None, call["function"]["name"])]
    matching = matching or [call for call in waiting if call["id"].startswith("logged-")]
    return matching[0] if matching else None


def _split(given: Mapping[str, Any]) -> Iterator[Message]:
    """The messages that one logged message stands for. Its parts may hold calls and results, as Anthropic's do."""
    role = str(given["role"]).strip().lower()
    role = _ROLES.get(role, role)
    calls = list(given.get("tool_calls") or ())
    if given.get("function_call"):
        calls.append(given["function_call"])
    texts = []
    has_results = False
    for part in _parts(given.get("content", given.get("parts")), role):
        kind = mapping(part).get("type")
        if kind in ("tool_call", "tool_use"):
            calls.append(part)
        elif kind in ("tool_call_response", "tool_result"):
            result = next((part[key] for key in ("response", "result", "content") if key in part), None)
            yield from _split(
                {"role": "tool", "content": result, "tool_call_id": part.get("id", part.get("tool_use_id"))}
            )
            has_results = True
        elif kind in _TEXT_PARTS:
            texts.append(as_text(part.get("text") or part.get("content") or part.get("refusal") or ""))
        elif kind not in ("reasoning", "thinking"):
            texts.append(as_text(part) if kind is None or role == "tool" else f"[{as_text(kind)}]")
    message: Message = {"role": role, "content": "\n".join(texts) or as_text(given.get("refusal") or "")}
    if role == "assistant":
        if calls:
            message["tool_calls"] = list(map(_call, calls))
        if given.get("weight") == 0 or given.get("finish_reason") == "length":
            message["weight"] = 0  # as in OpenAI's fine-tuning files, such a turn is not trained
        is_given = _is_given(given)
        if is_given is not None:
            message["given"] = is_given
    elif role == "tool":
        message |= {"tool_call_id": as_text(given.get("tool_call_id") or ""), "name": given.get("name")}
        reward = number(given.get("reward", mapping(given.get("metadata")).get("reward")))
        if reward is not None:
            message["reward"] = reward
    if texts or calls or not has_results:
        yield message


def _parts(content: Any, role: str) -> list[Any]:
    """A list is a message's parts, unless it is a tool's own data. Any other content is one text."""
    if content is None:
        return []
    if isinstance(content, list) and (role != "tool" or all("type" in mapping(part) for part in content)):
        return content
    return [as_text(content)]


def _is_given(logged: Mapping[str, Any]) -> bool | None:
    """Whether the agent's program wrote this assistant message, and not the model. None if the log doesn't say."""
    if isinstance(logged.get("given"), bool):
        return bool(logged["given"])
    if logged.get("name") == "example_assistant" or logged.get("example") is True:
        return True
    if logged.get("finish_reason") or logged.get("logprobs") or logged.get("weight") == 1:
        return False
    return None


def _call(given: Any) -> dict[str, Any]:
    function = mapping(mapping(given).get("function") or mapping(given).get("custom") or given)
    if not isinstance(function.get("name"), str):
        raise UnreadableRecord("a tool call has no name")
    arguments: Any = next(
        (function[key] for key in ("arguments", "args", "input") if function.get(key) is not None), {}
    )
    return call_message(as_text(given.get("id") or ""), Call.parse(function["name"], as_text(arguments)))


def tidy_tools(logged: Any) -> list[dict[str, Any]]:
    """The logged tools that are functions, in OpenAI's form."""
    if not isinstance(logged, list):
        return []
    tools = []
    for given in logged:
        function = mapping(mapping(given).get("function") or given)
        if isinstance(function.get("name"), str):
            schema = Call.parse("", as_text(function.get("parameters", function.get("input_schema")))).arguments
            parameters = {"type": "object", "properties": {}, **mapping(schema)}
            described = {"name": as_text(function["name"]), "description": as_text(function.get("description") or "")}
            tools.append({"type": "function", "function": described | {"parameters": parameters}})
    return tools
