"""The record that marks a folder as a reward model, and its format version. Nothing here imports torch."""

import json
import os
from pathlib import Path
from typing import Any

from etude.core.errors import EtudeError
from etude.storage.atomic import write_json

_RECORD_FILE = "reward_model.json"
_FORMAT = 1


def is_reward_model(name: str) -> bool:
    """Whether `name` is the path of a reward model's folder."""
    return os.path.isfile(Path(name) / _RECORD_FILE)  # noqa: PTH113 - `Path.is_file` raises on an overlong name


def write_record(folder: Path, record: dict[str, Any]) -> None:
    """Store how the model in `folder` was trained, with the format's version."""
    write_json(folder / _RECORD_FILE, {"format": _FORMAT, **record})


def require_readable(folder: Path) -> None:
    """Raise `EtudeError` if the folder's record is damaged, or from a newer release."""
    file = folder / _RECORD_FILE
    try:
        version = json.loads(file.read_bytes())["format"]
        is_newer = version > _FORMAT
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise EtudeError(f"{file} is damaged, or not Etude's: {error}.") from None
    if is_newer:
        raise EtudeError(f"{file}: reward model format {version} is from a newer Etude. Upgrade to use it.")
