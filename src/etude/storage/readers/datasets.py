"""Reads the rows of a Hugging Face dataset, by its id or from a folder that `save_to_disk` wrote.

A source is written `NAME[:CONFIG][:SPLIT]`, and may end in a slice such as `[:500]`. No dataset's own code runs.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from etude.core.errors import EtudeError, describe, needing
from etude.storage.hub import HUB_NAME
from etude.storage.readers.parquet import PANDAS_INDEX, json_fields

_PREFIX = "hf:"
_SOURCE = re.compile(
    r"(?P<name>.+?)(?:(?::(?P<config>[\w.-]+))?:(?P<split>[\w.]+))?(?:\[(?P<start>\d{0,9}):(?P<stop>\d{0,9})\])?"
)
_FILE_SUFFIXES = (
    ".json",
    ".jsonl",
    ".ndjson",
    ".csv",
    ".tsv",
    ".txt",
    ".xlsx",
    ".xlsm",
    ".xls",
    ".parquet",
    ".pq",
    ".gz",
)
_SPLIT_NAMES = {"validation": ("validation", "valid", "val", "dev")}


class DatasetSource(NamedTuple):
    """A dataset, and the part of it that was asked for."""

    name: str
    config: str | None
    split: str | None
    rows: slice

    @classmethod
    def of(cls, source: str | os.PathLike[str]) -> "DatasetSource | None":
        """It is None for what looks like a file, so a mistyped path is not sent to the Hub. `hf:` removes all doubt."""
        text = os.fspath(source)
        parts = _SOURCE.fullmatch(text.removeprefix(_PREFIX))
        if not parts or os.path.isfile(text):  # noqa: PTH113 - `Path.is_file` raises on an overlong name
            return None
        name = parts["name"]
        is_id = isinstance(source, str) and HUB_NAME.fullmatch(name) and not Path(name).parent.exists()
        if not (text.startswith(_PREFIX) or _is_saved(name) or (is_id and not name.lower().endswith(_FILE_SUFFIXES))):
            return None
        start, stop = (int(bound) if bound else None for bound in (parts["start"], parts["stop"]))
        return cls(name, parts["config"], parts["split"], slice(start, stop))

    @property
    def saved_files(self) -> list[Path]:
        """The files that hold the rows of a saved dataset. One on the Hub has none."""
        return sorted(Path(self.name).rglob("data-*.arrow")) if _is_saved(self.name) else []

    def read(self, usual_split: str, max_mb: int) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each row's place and fields. If no split was named, it is the only one, or else the `usual_split`."""
        with needing("datasets", f"There is no file {self.name}. Reading it as a dataset"):
            import datasets
        try:
            if _is_saved(self.name):
                loaded = datasets.load_from_disk(self.name)
            else:
                loaded = datasets.load_dataset(self.name, self.config)
        except Exception as error:  # the Hub, the file system and each format have errors of their own
            raise EtudeError(
                f"{self.name} is no file, and cannot be read as a dataset, whose parts are named as in "
                f"OWNER/NAME:CONFIG:SPLIT. {' '.join(describe(error).split()):.400}"
            ) from None
        if self.config and _is_saved(self.name):
            raise EtudeError(f"{self.name} is a saved dataset, which has no configurations. Leave out :{self.config}.")
        splits = loaded if isinstance(loaded, dict) else {str(loaded.split or self.split or usual_split): loaded}
        split = self._choose(list(splits), usual_split)
        numbers = range(len(splits[split]))[self.rows]
        if not numbers:
            return
        chosen = splits[split].select(numbers)
        if chosen.data.nbytes > max_mb * 2**20:
            raise EtudeError(f"{self.name}: larger than the limit of {max_mb} MB. Take a part, as in {split}[:10000].")
        names = [name for name in chosen.column_names if not PANDAS_INDEX.fullmatch(name)]
        try:
            for number, row in zip(numbers, chosen.select_columns(names).with_format(None), strict=True):
                place = f"{self.name}:{split}, row {number + 1}"
                yield place, json_fields(place, row)
        except (ImportError, RuntimeError, OSError) as error:  # from the decoder of an image, a sound or a video
            raise EtudeError(
                f"{self.name}: a column cannot be read as JSON values. Drop it. {describe(error)}"
            ) from None

    def _choose(self, splits: list[str], usual: str) -> str:
        if not self.split and len(splits) == 1:
            return splits[0]
        wanted = [self.split] if self.split else _SPLIT_NAMES.get(usual, (usual,))
        if found := next((name for name in wanted if name in splits), None):
            return found
        raise EtudeError(
            f"{self.name} has no split {wanted[0]!r}. It has: {', '.join(splits)}. "
            f"Name one, as in {self.name}:SPLIT or {self.name}:CONFIG:SPLIT."
        )


def _is_saved(name: str) -> bool:
    return any(os.path.isfile(Path(name) / mark) for mark in ("dataset_dict.json", "state.json"))  # noqa: PTH113
