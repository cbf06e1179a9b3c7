"""Digests that recognise a task again, whichever file or format it comes from."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from etude.core.task import fingerprint


def text_key(value: Any) -> str:
    """A digest that is equal for values that read alike. Case and spacing don't count, and `1` is the same as `"1"`."""
    return fingerprint(_as_cells(to_jsonable_python(value, fallback=str, bytes_mode="hex")))


def fields_key(fields: Mapping[str, Any]) -> str:
    """A digest of a task's fields apart from `id` and `split`, or of its id where it has nothing else."""
    content = {name: value for name, value in fields.items() if name not in ("id", "split")}
    return text_key(content or fields.get("id"))


def _as_cells(value: Any) -> Any:
    """As a CSV file would hold it: every scalar is text, and an empty field is no field."""
    if isinstance(value, dict):
        return {name: _as_cells(item) for name, item in value.items() if item not in (None, "")}
    if isinstance(value, list):
        return [_as_cells(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)
