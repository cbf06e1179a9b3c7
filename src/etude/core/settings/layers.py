"""Settings come in layers, such as an environment's defaults under the user's own values."""

from collections.abc import Mapping
from typing import Any

GIVEN = "given"
"""The origin of a layer that names none: the user's keywords, flags and `--config` file."""


class Layer(dict[str, Any]):
    """Settings, and words that say where they come from."""

    def __init__(self, origin: str, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.origin = origin


def resolve(*layers: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Each setting's value, and the origin of the last layer that has it. Tables are merged, key by key."""
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for layer in layers:
        for name, value in layer.items():
            are_tables = isinstance(value, Mapping) and isinstance(values.get(name), Mapping)
            values[name] = {**values[name], **value} if are_tables else value
            origins[name] = layer.origin if isinstance(layer, Layer) else GIVEN
    return values, origins


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """The values alone."""
    values, _ = resolve(*layers)
    return values
