"""A study's `[grid]` as variants. A variant's name follows from its values alone, so a grid can grow and resume."""

import hashlib
import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from etude.core.errors import EtudeError
from etude.core.redaction import redacted
from etude.core.settings.layers import merge

MOST_VARIANTS = 256

_LONGEST_NAME = 160  # a run's folder has this name, and a file system allows 255 bytes
_PLAIN = re.compile(r"[a-z0-9_.+-]{1,40}")

Key = tuple[str, ...]
"""A setting's name, and after it the keys within a table, as in `("weights", "process")`."""


def cross(variants: Mapping[str, Mapping[str, Any]], grid: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each variant with each combination of the grid's values. With no variants, the combinations stand alone."""
    axes = dict(_leaves(grid))
    _require_lists(axes)
    for name, table in variants.items():
        if twice := axes.keys() & dict(_leaves(table)):
            raise EtudeError(f"both [grid] and the variant {name!r} set {'.'.join(min(twice))}. Keep one of them.")
    count = math.prod(map(len, axes.values())) * max(len(variants), 1)
    if count > MOST_VARIANTS:
        raise EtudeError(f"[grid] makes {count:,} variants, and a study takes {MOST_VARIANTS} at most.")
    crossed = {}
    for name, table in (variants or {"": {}}).items():
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            crossed[_name(name, point)] = merge(table, _nested(point))
    if len(crossed) < count:
        raise EtudeError("[grid] has values that differ only in a secret, so their variants would share a name.")
    return crossed


def _leaves(table: Mapping[str, Any], above: Key = ()) -> Iterator[tuple[Key, Any]]:
    for name, value in table.items():
        if isinstance(value, Mapping) and value:
            yield from _leaves(value, (*above, name))
        else:
            yield (*above, name), value


def _nested(point: Mapping[Key, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for (*above, name), value in point.items():
        table = settings
        for part in above:
            table = table.setdefault(part, {})
        table[name] = value
    return settings


def _require_lists(axes: Mapping[Key, Any]) -> None:
    for key, values in axes.items():
        name = ".".join(key)
        if not isinstance(values, list) or not values:
            raise EtudeError(f"under [grid], {name} must list its values, as in learning_rate = [1e-4, 3e-4].")
        if any(value in values[:index] for index, value in enumerate(values)):
            raise EtudeError(f"under [grid], {name} lists a value twice.")


def _name(variant: str, point: Mapping[Key, Any]) -> str:
    """Such as `process,group_size=4,learning_rate=0.0001`."""
    parts = [f"{_label('.'.join(key))}={_label(redacted(point[key], key[-1]))}" for key in sorted(point)]
    name = ",".join([variant, *parts] if variant else parts)
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}-{_digest(name)}"


def _label(value: Any) -> str:
    """A value as part of a file's name. One that had to be changed for that, such as a path, ends in its digest."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if _PLAIN.fullmatch(text):
        return text
    words = re.sub(r"[^a-z0-9_.]+", "-", text.lower())[-32:].strip("-")
    return f"{words}-{_digest(text)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
