"""The values most worth trying for a tool's argument: those that the conversation has named."""

import re
from collections.abc import Mapping
from typing import Any

_WORD = re.compile(r"\w+(?:[.@/:'+-]\w+)*")
_NUMBER = re.compile(r"(?<![\w.])-?\d{1,15}(?:\.\d{1,15})?(?!\w)")
_QUOTED = re.compile(r"\"([^\"]+)\"|“([^”]+)”|`([^`]+)`")
_MOST_WORDS = 64
_LONGEST_PHRASE = 3


def likely_arguments(schema: Any, request: str) -> list[Any] | None:
    """The request's numbers for a number, and its short phrases and quotations for a text. None limits nothing."""
    if not isinstance(schema, Mapping) or schema.keys() & {"enum", "const", "format", "pattern"}:
        return None
    if schema.get("type") in ("integer", "number"):
        found = _NUMBER.findall(request)
        numbers = [float(text) if "." in text else int(text) for text in found]
        return [number for number in numbers if schema["type"] == "number" or isinstance(number, int)] or None
    if schema.get("type") != "string":
        return None
    words = list(_WORD.finditer(request))[:_MOST_WORDS]
    phrases = [
        request[first.start() : last.end()]
        for start, first in enumerate(words)
        for last in words[start : start + _LONGEST_PHRASE]
    ]
    return [*phrases, *("".join(parts) for parts in _QUOTED.findall(request))] or None
