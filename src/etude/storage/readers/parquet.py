"""Reads the rows of a Parquet file, as the JSON values that the same rows would have in JSON Lines."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from etude.core.errors import EtudeError, needing
from etude.storage.readers.text import read_bytes
from etude.storage.readers.values import require_storable

PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def read_parquet(path: Path, max_mb: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row's place and fields. Dates, times and decimals become text."""
    with needing("parquet", "Reading a Parquet file"):
        import pyarrow
        import pyarrow.parquet
    raw = read_bytes(path, max_mb)
    number = 0
    unpacked = 0
    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(raw))
        names = [name for name in file.schema_arrow.names if not PANDAS_INDEX.fullmatch(name)]
        if len(set(names)) < len(names):
            raise ValueError(f"the column {max(names, key=names.count)!r} appears twice")
        for batch in file.iter_batches(batch_size=1024, use_threads=False):
            unpacked += batch.nbytes
            if unpacked > max_mb * 2**20:
                raise ValueError(f"unpacked, it is larger than the limit of {max_mb} MB")
            for row in batch.select(names).to_pylist(maps_as_pydicts="strict"):
                number += 1
                yield f"{path}, row {number}", json_fields(f"{path}, row {number}", row)
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise EtudeError(f"{path}: cannot be read as Parquet: {str(error).strip().rstrip('.')}.") from None


def json_fields(place: str, row: dict[str, Any]) -> dict[str, Any]:
    """A row of a columnar table, as JSON values."""
    return {name: _json_value(place, name, value) for name, value in row.items()}


def _json_value(place: str, name: str, value: Any) -> Any:
    try:
        require_storable(value)
        return to_jsonable_python(value)
    except ValueError as error:
        raise EtudeError(f"{place}: the column {name!r} cannot be stored as JSON: {error}. Drop it.") from None
