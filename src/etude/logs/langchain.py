"""Reads LangChain's messages, in each of the forms in which it serialises them."""

from typing import Any

from etude.core.episode import Message
from etude.core.tools import as_text
from etude.logs.values import fields_of, first_of, items_of, mapping, parsed

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "tool", "chat": None}


def from_langchain(logged: Any) -> Message | None:
    """The message with OpenAI's fields, or None if it is not LangChain's.

    Its own fields may be under `kwargs` beside the path of its class, under `data` beside its type, or at the top.
    """
    if isinstance(logged, list) and len(logged) == 2 and isinstance(logged[0], str):
        return {"role": logged[0], "content": logged[1]}
    outer = fields_of(logged)
    named = items_of(outer.get("id"))[-1:] if "lc" in outer else [outer.get("type")]
    kind = as_text(named[0] if named else "").removesuffix("Chunk").removesuffix("Message").lower()
    stored = mapping(parsed(first_of(outer, "kwargs", "data")) or logged)
    fields = fields_of(stored)
    if kind not in _ROLES or "content" not in fields or ("role" in outer and kind != "chat"):
        return None
    extra = fields_of(fields.get("additional_kwargs"))
    metadata = fields_of(fields.get("response_metadata"))
    message = {
        **stored,
        "role": _ROLES[kind] or fields.get("role"),
        "finish_reason": first_of(metadata, "finish_reason", "stop_reason"),
        "is_error": fields.get("status") == "error",
    }
    if kind == "ai":
        calls = items_of(fields.get("tool_calls")) + items_of(fields.get("invalid_tool_calls"))
        message["tool_calls"] = calls or extra.get("tool_calls")
        message["refusal"] = extra.get("refusal")
        if not calls:
            message["function_call"] = extra.get("function_call")
    return message
