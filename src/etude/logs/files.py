"""Finds the files of a log, and reads their values one at a time. A file is JSON of any layout, or Parquet."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from etude.core.errors import EtudeError, needing
from etude.storage.readers.stream import Read, read_values
from etude.storage.run import Run, episode_files

LogSource = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet")
_ROWS_AT_ONCE = 64


def log_files(sources: LogSource) -> list[Path]:
    """Each file once. A run's folder stands for its training episodes."""
    files: list[Path] = []
    if isinstance(sources, str | os.PathLike):
        sources = [sources]
    for source in map(Path, sources):
        if Run.exists(source):
            files += episode_files(Run(source))
        elif source.is_dir():
            files += sorted(filter(_is_log, source.rglob("*")))
        else:
            files.append(source)
    if not files:
        raise EtudeError(f"There is no log to read. In a folder, their names hold {', '.join(_SUFFIXES)}.")
    return list({file.resolve(): file for file in files}.values())


def _is_log(path: Path) -> bool:
    """Any of its suffixes may say so, as in `chat.jsonl.1.gz`."""
    return path.is_file() and any(suffix in _SUFFIXES for suffix in path.suffixes)


def values_of(file: Path) -> Iterator[Read]:
    """Each value or row of the file with its place, or the fault that kept it from being read."""
    return _rows(file) if file.suffix == ".parquet" else read_values(file)


def _rows(file: Path) -> Iterator[Read]:
    with needing("parquet", "Reading a Parquet file"):
        import pyarrow
        import pyarrow.parquet
    number = 0
    try:
        with pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False) as table:
            row_type = pyarrow.struct(table.schema_arrow)
            for batch in table.iter_batches(_ROWS_AT_ONCE, use_threads=False):
                for row in batch.to_pylist(maps_as_pydicts="lossy"):
                    number += 1
                    yield Read(f"{file}, row {number}", to_jsonable_python(_decoded(row, row_type), bytes_mode="hex"))
    except FileNotFoundError:
        raise EtudeError(f"{file}: cannot be read: No such file or directory.") from None
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        yield Read(str(file), None, f"from row {number + 1} on, it cannot be read as Parquet ({str(error).strip()})")


def _decoded(value: Any, kind: Any) -> Any:
    """The value with all that has Arrow's JSON type parsed. `datasets` stores a field of mixed types so."""
    import pyarrow

    if value is None:
        return None
    if isinstance(kind, pyarrow.JsonType):
        return json.loads(value)
    if isinstance(kind, pyarrow.StructType):
        return {field.name: _decoded(value[field.name], field.type) for field in kind}
    if isinstance(value, list):
        return [_decoded(item, kind.value_type) for item in value]
    return value
