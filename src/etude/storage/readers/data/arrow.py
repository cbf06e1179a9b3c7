"""Reads a Parquet file, or a folder of its parts, as a table. The types are the file's own."""

import json
import re
from pathlib import Path
from typing import Any

from etude.core.errors import EtudeError, needing
from etude.storage.readers.data.dates import iso_texts, written_date
from etude.storage.readers.data.table import MAX_CELLS, MAX_COLUMNS, DataColumn, DataTable, column_names, identifier
from etude.storage.readers.parquet import PANDAS_INDEX

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def read_arrow(path: Path, max_mb: int) -> DataTable:
    """The table. Folders such as `year=2024` inside a folder of parts become columns."""
    with needing("parquet", "Reading a Parquet file"):
        import pyarrow
        import pyarrow.dataset
    try:
        parts = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive" if path.is_dir() else None)
        if len(parts.files) > 1:  # or a column that the first part lacks would be lost
            schema = pyarrow.unify_schemas([parts.schema, *(part.physical_schema for part in parts.get_fragments())])
            parts = parts.replace_schema(schema)
        headers = [name for name in parts.schema.names if not PANDAS_INDEX.fullmatch(name)]
        if len(set(headers)) < len(headers):
            raise ValueError(f"the column {max(headers, key=headers.count)!r} appears twice")
        if not 0 < len(headers) <= MAX_COLUMNS or parts.count_rows() * len(headers) > MAX_CELLS:
            raise ValueError(f"it must have 1 to {MAX_COLUMNS:,} columns, and at most {MAX_CELLS:,} cells")
        batches = []
        unpacked = 0
        for batch in parts.to_batches(batch_size=4096, use_threads=False):
            unpacked += batch.nbytes
            if unpacked > max_mb * 2**20:
                raise ValueError(f"unpacked, it is larger than the limit of {max_mb} MB")
            batches.append(batch)
        table = pyarrow.Table.from_batches(batches, parts.schema)
        columns = [_column(name, table[header]) for name, header in zip(column_names(headers), headers, strict=True)]
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise EtudeError(f"{path}: cannot be read as Parquet: {str(error).strip().rstrip('.')}.") from None
    return DataTable(identifier(path.stem), columns)


def _column(name: str, array: Any) -> DataColumn:
    import pyarrow
    from pyarrow import types

    if types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    kind = array.type
    if types.is_timestamp(kind):  # Python has no nanoseconds
        return _moments(name, array.cast(pyarrow.timestamp("us", kind.tz), safe=False).to_pylist())
    if types.is_float32(kind):  # through its shortest text, so that 0.1 stays 0.1
        array = array.cast(pyarrow.string()).cast(pyarrow.float64())
    if types.is_time(kind):
        array = array.cast(pyarrow.time64("us"), safe=False)
    if types.is_duration(kind):
        spans = array.cast(pyarrow.duration("us"), safe=False).to_pylist()
        return DataColumn(name, "REAL", [None if span is None else span.total_seconds() for span in spans])
    values = array.to_pylist(maps_as_pydicts="lossy")
    present = [value for value in values if value is not None]
    if types.is_boolean(kind):
        return DataColumn(name, "BOOLEAN", values)
    if types.is_integer(kind) or (types.is_decimal(kind) and kind.scale <= 0):
        if all(-(2**63) <= value < 2**63 for value in present):
            return DataColumn(name, "INTEGER", _each(int, values))
    elif types.is_floating(kind) or types.is_decimal(kind):
        return DataColumn(name, "REAL", _each(float, values))
    elif types.is_nested(kind):
        return DataColumn(name, "TEXT", _each(lambda value: json.dumps(value, ensure_ascii=False, default=str), values))
    elif present and isinstance(present[0], bytes):
        return DataColumn(name, "BLOB", values)
    texts = _each(str, values)
    if present and all(_ISO_DATE.match(text) for text in texts if text):
        dates = {text: written_date(text) for text in set(texts) if text}
        if dates and all(dates.values()):
            moments = {text: date.value("d") for text, date in dates.items() if date}
            return _moments(name, list(map(moments.get, texts)))
    return DataColumn(name, "TEXT", texts)


def _moments(name: str, values: list[Any]) -> DataColumn:
    kind, texts = iso_texts([value for value in values if value is not None])
    remaining = iter(texts)
    return DataColumn(name, kind, [None if value is None else next(remaining) for value in values])


def _each(convert: Any, values: list[Any]) -> list[Any]:
    return [None if value is None else convert(value) for value in values]
