"""Settings as people write them: a TOML file, and `name=value` pairs."""

import tomllib
from pathlib import Path
from typing import Any

from etude.core.errors import EtudeError
from etude.core.settings import Settings
from etude.storage.text import read_text
from etude.storage.values import require_storable

MAX_CONFIG_MB = 1


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = tomllib.loads(read_text(path, MAX_CONFIG_MB))
        require_storable(config)
    except (ValueError, RecursionError) as error:
        raise EtudeError(f"{path}: not valid TOML: {error}.") from None
    return config


def parse_assignment(text: str) -> dict[str, Any]:
    """`name=value` or `table.name=value`. The value is TOML, `none`, or bare text."""
    name, equals, raw = (part.strip() for part in text.partition("="))
    if not equals:
        raise EtudeError(f"--set {text}: write it as name=value.")
    name, dot, key = name.partition(".")
    name = name.replace("-", "_")
    field = Settings.model_fields.get(name)
    value: Any
    try:
        value = tomllib.loads(f"value = {raw}")["value"]
    except (ValueError, RecursionError):
        value = None if raw.lower() in ("none", "null") else raw
    if field and field.annotation is str and not isinstance(value, str):
        value = raw
    if field and isinstance(field.default, tuple) and isinstance(value, str):
        value = [item.strip() for item in value.split(",")]
    assignment = {name: {key: value} if dot else value}
    try:
        require_storable(assignment)
    except ValueError as error:
        raise EtudeError(f"--set {name}: {error}.") from None
    return assignment
