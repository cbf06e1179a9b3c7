"""What `Env.prompt` returns, as the chat messages that open an episode."""

import inspect
from collections.abc import Mapping

from etude.core.episode import Message
from etude.core.errors import EtudeError
from etude.core.tools import as_text

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_TEXT_PARTS = ("text", "input_text", "output_text")
_UNSUPPORTED = ("tool_calls", "function_call")


def prompt_messages(value: object) -> list[Message]:
    """At most one system message, then the others in order. The last is the user's, and each has text as `content`.

    Text is one user message. A list of chat messages, or a single one, keeps its roles, and its assistant turns are
    marked `given`, so they are never trained. Any other value is one user message of JSON.
    """
    if value is None or inspect.isawaitable(value) or inspect.isgenerator(value) or inspect.isasyncgen(value):
        raise EtudeError(f"prompt() returned {value!r:.80}. Return text, or a list of chat messages.")
    items = _chat_items(value)
    if items is None:
        return [{"role": "user", "content": as_text(value)}]
    messages = [_message(item, number) for number, item in enumerate(items, 1)]
    if not messages or messages[-1]["role"] != "user":
        raise EtudeError("The messages of prompt() must end with one of the role `user`, which the model answers.")
    first = next(place for place, message in enumerate(messages) if message["role"] != "system")
    for number, message in enumerate(messages[first:], first + 1):
        if message["role"] == "system":
            raise EtudeError(f"Message {number} of prompt() is a system message. Put it before the others.")
    system = "\n\n".join(message["content"] for message in messages[:first] if message["content"])
    return [{"role": "system", "content": system}, *messages[first:]] if system else messages[first:]


def _chat_items(value: object) -> list[object] | None:
    """None for a value that is data, such as a list of numbers, or of staff who each have a `role`."""
    if hasattr(value, "tolist"):  # pandas reads a column of lists as arrays
        value = value.tolist()
    if isinstance(value, Mapping) and value.keys() == {"messages"}:
        value = value["messages"]
    if not isinstance(value, list | tuple):
        value = [value]
    items = [item.model_dump() if hasattr(item, "model_dump") else item for item in value]
    return items if not items or any(map(_is_meant_as_message, items)) else None


def _is_meant_as_message(item: object) -> bool:
    if isinstance(item, tuple):
        return len(item) == 2 and isinstance(item[0], str) and item[0] in _ROLES
    if not isinstance(item, Mapping):
        return False
    if item.keys() == {"from", "value"}:  # ShareGPT's spelling, which gets an error that shows the right one
        return item["from"] in ("system", "human", "gpt")
    has_chat_role = isinstance(item.get("role"), str) and item["role"] in _ROLES
    return item.keys() >= {"role", "content"} or (has_chat_role and len(item) <= 2 and "name" not in item)


def _message(item: object, number: int) -> Message:
    where = f"Message {number} of prompt()"
    if not (isinstance(item, Mapping) and item.keys() >= {"role", "content"}):
        raise EtudeError(f'{where} is {item!r:.80}. Write it as {{"role": "user", "content": "..."}}.')
    role = _ROLES.get(item["role"]) if isinstance(item["role"], str) else None
    if role is None:
        raise EtudeError(f"{where} has the role {item['role']!r:.80}. The roles are system, user and assistant.")
    if any(item.get(name) for name in _UNSUPPORTED):
        raise EtudeError(f"{where} holds a tool call. A prompt's messages hold text alone.")
    message: Message = {"role": role, "content": as_text(_text(item["content"], where))}
    return message | {"given": True} if role == "assistant" else message


def _text(content: object, where: str) -> str:
    if isinstance(content, str):
        return content
    if hasattr(content, "tolist"):
        content = content.tolist()
    if not isinstance(content, list | tuple):
        raise EtudeError(f"{where} has the content {content!r:.80}. Give text, or a list of text parts.")
    for part in content:
        if not (isinstance(part, Mapping) and part.get("type") in _TEXT_PARTS and isinstance(part.get("text"), str)):
            raise EtudeError(f'{where} has the part {part!r:.80}. Write it as {{"type": "text", "text": "..."}}.')
    return "\n".join(part["text"] for part in content)
