"""A step's metrics for experiment trackers."""

import os
from collections.abc import Mapping
from typing import Any

from etude.core.errors import needing


def scalars(row: Mapping[str, Any]) -> dict[str, float]:
    """The numbers of a row that `on_step` gets, under flat names such as `rl/components/brevity`."""
    return _flattened({name: value for name, value in row.items() if name != "format"}, row["phase"])


def _flattened(value: Any, name: str) -> dict[str, float]:
    if isinstance(value, Mapping):
        return {path: x for key, item in value.items() for path, x in _flattened(item, f"{name}/{key}").items()}
    return {name: float(value)} if isinstance(value, int | float) else {}


class TensorBoard:
    """An `on_step` that writes each step to an event file in `folder`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        with needing("tensorboard", "TensorBoard"):
            from torch.utils.tensorboard import SummaryWriter
        self._open = SummaryWriter
        self._folder = os.fspath(folder)
        self._writer: SummaryWriter | None = None

    def __call__(self, row: Mapping[str, Any]) -> None:
        self._writer = self._writer or self._open(self._folder)  # not before, since the folder may lie in a new run's
        for name, value in scalars(row).items():
            self._writer.add_scalar(name, value, row["step"])
        self._writer.flush()
