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

CachedResult = tuple[Any, Mapping[str, Values]]
"""Anything that JSON holds, and named arrays."""


class ResultCache:
    """A folder of results, each written whole or not at all. `before_work` is called before one is computed."""

    def __init__(self, folder: Path, before_work: Callable[[], object]) -> None:
        self._folder = folder
        self._before_work = before_work

    def get_or_compute(self, kind: str, source: object, compute: Callable[[], CachedResult]) -> CachedResult:
        """Return the result for `source`, which is all that it depends on. It is always read back from its file."""
        digest = hashlib.sha256(json.dumps(source, sort_keys=True).encode()).hexdigest()[:24]
        path = self._folder / f"{kind}-{digest}.safetensors"
        if not path.exists():
            self._before_work()
            value, arrays = compute()
            contiguous = {name: np.array(array, order="C") for name, array in arrays.items()}
            write_bytes(path, safetensors.numpy.save(contiguous, {"value": json.dumps(value)}))
        try:
            with safetensors.safe_open(path, "np") as file:
                stored = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - it is not iterable
                return json.loads(file.metadata()["value"]), stored
        except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
            raise EtudeError(f"{path} is damaged ({error}). Delete it, and that part is done again.") from None

    def value(self, kind: str, source: object, compute: Callable[[], Any]) -> Any:
        """Like `get_or_compute`, for a result without arrays."""
        value, _ = self.get_or_compute(kind, source, lambda: (compute(), {}))
        return value
