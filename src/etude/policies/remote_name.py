"""An endpoint's name: `openai:MODEL?FIELD=VALUE&FIELD=VALUE@BASE_URL`, of which the fields and the URL are optional.

The fields are in the name, so that they go wherever a model is named, and results under other fields stay apart.
"""

import json
import re
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from etude.core.errors import EtudeError
from etude.core.redaction import redacted

_NAME = re.compile(r"openai:(?P<model>.+?)(?:\?(?P<fields>.*?))?(?:@(?P<url>https?://\S+))?")
_RESERVED = ("model", "messages", "tools", "stream", "n")


class EndpointName(NamedTuple):
    """`fields` go into each request. One that is None is left out of it."""

    model: str
    fields: dict[str, Any]
    url: str | None

    @classmethod
    def parse(cls, name: str) -> "EndpointName":
        """Take a name apart, or raise an `EtudeError` that says what is wrong with it."""
        parts = _NAME.fullmatch(name)
        if not parts or (not parts["url"] and "@" in name):
            raise EtudeError(f"{name!r}: write an endpoint as openai:MODEL@BASE_URL, with a URL that starts with http.")
        try:
            urlsplit(parts["url"] or "").port  # noqa: B018 - reading it checks it
        except ValueError as error:
            raise EtudeError(f"{name!r}: not a valid URL: {error}.") from None
        try:
            return cls(parts["model"], _fields(parts["fields"] or ""), parts["url"])
        except ValueError as error:
            raise EtudeError(
                f"{redacted(name)!r}: {error}. Write fields as in openai:MODEL?reasoning_effort=low&top_p=0.9@BASE_URL."
            ) from None


def _fields(query: str) -> dict[str, Any]:
    """A dot in a name reaches into an object, as in `thinking.type=enabled`."""
    fields: dict[str, Any] = {}
    for name, text in parse_qsl(query, keep_blank_values=True, strict_parsing=True):
        *above, last = keys = name.split(".")
        if keys[0] in _RESERVED:
            raise ValueError(f"Etude sets the field {keys[0]} itself")
        table: Any = fields
        for key in above:
            table = table.setdefault(key, {}) if isinstance(table, dict) else None
        if not (all(keys) and isinstance(table, dict)) or last in table:
            raise ValueError(f"the field {name!r} is given twice, or lacks a name")
        table[last] = _value(text)
    return fields


def _value(text: str) -> Any:
    """A value is JSON if it reads as that, and else a text."""
    try:
        return json.loads(text, parse_constant=str)
    except ValueError:
        return text
