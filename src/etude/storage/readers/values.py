"""The limits within which a value from a user's file can be shown, stored and read again."""

from typing import Any

MAX_DEPTH = 64
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"


def require_storable(value: Any, depth: int = MAX_DEPTH) -> None:
    """Raise a `ValueError` that gives the cause, if the value is too deep, or cannot be written as JSON in UTF-8."""
    if isinstance(value, dict | list):
        if depth == 0:
            raise ValueError(TOO_DEEP)
        items = [*value, *value.values()] if isinstance(value, dict) else value
        for item in items:
            require_storable(item, depth - 1)
    elif isinstance(value, str) and not value.isascii():
        value.encode()  # half a surrogate pair can be spelt in JSON, but never stored or tokenised
    elif isinstance(value, int):
        str(value)  # TOML can spell in hexadecimal more digits than Python will print
