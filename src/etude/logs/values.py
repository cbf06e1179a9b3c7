"""Reads single values as stores keep them: a structure may be JSON text, and a missing value may be null or NaN."""

import contextlib
import json
import math
from collections.abc import Mapping
from typing import Any

MAX_NUMBER = 1e100
"""Sums and squares of such numbers stay finite."""

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
"""What reading a record of the wrong shape may raise."""

_TRUTHS = {"true": True, "yes": True, "1": True, "1.0": True, "false": False, "no": False, "0": False, "0.0": False}


class UnreadableRecord(ValueError):
    """A record that cannot be read as a log. Its text completes "Skipped PLACE: ..."."""


def number(value: Any) -> float | None:
    """The value as a number within `MAX_NUMBER` of 0, which may be spelt as text. Anything else gives None."""
    try:
        return float(value) if abs(float(value)) <= MAX_NUMBER else None
    except (TypeError, ValueError, OverflowError):
        return None


def truth(value: Any) -> bool | None:
    """A logged value as true or false, or None if it is neither."""
    return _TRUTHS.get(str(value).strip().lower())


def mapping(value: Any) -> Mapping[str, Any]:
    """The value if it is a mapping, and else an empty one."""
    return value if isinstance(value, Mapping) else {}


def parsed(value: Any) -> Any:
    """The object or list that a text holds as JSON, even if it was encoded twice. Any other value stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[", '"{', '"[')):
        with contextlib.suppress(ValueError):
            inner = parsed(json.loads(value, strict=False))
            return value if isinstance(inner, str) else inner
    return value


def unquoted(value: Any) -> Any:
    """The text that a JSON string stands for. Any other value stays as it is."""
    if isinstance(value, str) and value.startswith('"'):
        with contextlib.suppress(ValueError):
            return json.loads(value)
    return value


def is_null(value: Any) -> bool:
    """pandas fills an empty cell with NaN."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def fields_of(value: Any) -> dict[str, Any]:
    """The fields of an object that have a value. A columnar store gives each row every field of any other, as null."""
    return {name: item for name, item in mapping(parsed(value)).items() if not is_null(item)}


def items_of(value: Any) -> list[Any]:
    """The items of a list, each of which may be JSON text too. Anything else has none."""
    value = parsed(value)
    columns = list(fields_of(value).values())
    if columns and all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        # The `Sequence` feature of `datasets` stores a list of objects as one list for each of their fields.
        return [dict(zip(fields_of(value), row, strict=True)) for row in zip(*columns, strict=True)]
    return [parsed(item) for item in value if not is_null(item)] if isinstance(value, list) else []


def first_of(fields: Mapping[str, Any], *names: str) -> Any:
    """The value of the first of these fields that has one."""
    return next((fields[name] for name in names if not is_null(fields.get(name))), None)
