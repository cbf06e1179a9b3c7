"""Settings as people write them: a TOML file, and `name=value` pairs."""

import tomllib
from pathlib import Path
from typing import Any

from etude.core.errors import EtudeError
from etude.core.settings import Settings
from etude.storage.readers.text import read_text
from etude.storage.readers.values import require_storable

MAX_CONFIG_MB = 1


def read_config(path: Path) -> dict[str, Any]:
    """The tables of a TOML file. A decimal among the `options`, such as `1.10`, keeps its spelling."""
    try:
        text = read_text(path, MAX_CONFIG_MB)
        config = tomllib.loads(text)
        require_storable(config)
        _keep_spelling(config, tomllib.loads(text, parse_float=str))
    except (ValueError, RecursionError) as error:
        raise EtudeError(f"{path}: not valid TOML: {error}.") from None
    return config


def parse_assignment(text: str) -> dict[str, Any]:
    """The setting that `name=value` or `table.name=value` gives. The value is TOML, `none`, or bare text."""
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
    is_text = field is not None and field.annotation is str
    is_option = name == "options" and bool(dot)
    if not isinstance(value, str) and (is_text or (is_option and not _prints_as(value, raw))):
        value = raw
    if field and isinstance(field.default, tuple) and isinstance(value, str):
        value = [item.strip() for item in value.split(",")]
    assignment = {name: {key: value} if dot else value}
    try:
        require_storable(assignment)
    except ValueError as error:
        raise EtudeError(f"--set {name}: {error}.") from None
    return assignment


def _prints_as(value: Any, written: str) -> bool:
    """Only the environment knows whether an option is text. So `1.10` stays text until it converts that itself."""
    return type(value) in (int, float) and str(value) == written


def _keep_spelling(table: dict[str, Any], written: dict[str, Any], is_options: bool = False) -> None:
    """`written` is the same table, with the text of each decimal number in its place."""
    for name, value in table.items():
        if isinstance(value, dict):
            _keep_spelling(value, written[name], name == "options")
        elif is_options and isinstance(value, float) and not _prints_as(value, written[name]):
            table[name] = written[name]
