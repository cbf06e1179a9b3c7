"""Keeps each costly result of a design under a hash of what it came from.

A design is deterministic, given the writer's replies and the person's decisions. So it resumes by running again from
its start, and finding here all that it did before.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from etude.core.errors import EtudeError
from etude.reward_design.teams.world import Values
from etude.storage.atomic import write_bytes

Kept = tuple[Any, Mapping[str, Values]]
"""Anything that JSON holds, and named arrays."""


class Memory:
    """`before_work` is called before each result that has to be computed."""

    def __init__(self, folder: Path, before_work: Callable[[], object]) -> None:
        self._folder, self._before_work = folder, before_work

    def keep(self, kind: str, source: object, compute: Callable[[], Kept]) -> Kept:
        digest = hashlib.sha256(json.dumps(source, sort_keys=True).encode()).hexdigest()[:24]
        path = self._folder / f"{kind}-{digest}.safetensors"
        if not path.exists():
            self._before_work()
            value, arrays = compute()
            whole = {name: np.array(array, order="C") for name, array in arrays.items()}
            write_bytes(path, safetensors.numpy.save(whole, {"value": json.dumps(value)}))
        try:
            with safetensors.safe_open(path, "np") as file:
                return json.loads(file.metadata()["value"]), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
            raise EtudeError(f"{path} is damaged ({error}). Delete it, and that part is done again.") from None

    def value(self, kind: str, source: object, compute: Callable[[], Any]) -> Any:
        return self.keep(kind, source, lambda: (compute(), {}))[0]
