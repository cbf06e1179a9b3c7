"""A benchmark's results, each saved as it arrives, so that the same command goes on where it stopped."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from etude.storage.atomic import write_json


def saved(folder: Path, name: str, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """The result `name`, which is measured unless `folder` has it. It is printed either way."""
    file = folder / "results" / f"{name}.json"
    if not file.exists():
        write_json(file, measure())
    result: dict[str, Any] = json.loads(file.read_bytes())
    shown = {key: value for key, value in result.items() if key != "by_task"}
    print(json.dumps({"result": name, **shown}), flush=True)
    return result
