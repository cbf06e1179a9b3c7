"""Gives every database's rows the same caps and the same types, so that all results compare in one way."""

import json
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any


def take_rows(found: Iterable[Sequence[object]], max_rows: int, max_bytes: int) -> tuple[list[tuple[Any, ...]], bool]:
    """Return the rows that fit the caps, and whether there were more."""
    rows: list[tuple[Any, ...]] = []
    size = 0
    for cells in found:
        row = tuple(map(_plain, cells))
        size += sum(len(cell) if isinstance(cell, str | bytes) else 8 for cell in row)
        if len(rows) == max_rows or size > max_bytes:
            return rows, True
        rows.append(row)
    return rows, False


def _plain(value: object) -> object:
    """Return a value as one of SQLite's types."""
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or isinstance(value, int | float | str | bytes):
        return value
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value.adjusted() < 99 and value == int(value) else float(value)
    if isinstance(value, list | tuple | dict):
        return json.dumps(_nested(value), ensure_ascii=False)
    return str(value)


def _nested(value: object) -> object:
    """Return a list, a struct or a map as JSON values."""
    if isinstance(value, dict):
        return {str(key): _nested(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_nested, value))
    if isinstance(value, bytes):
        return value.hex()
    return value if isinstance(value, bool) else _plain(value)
