"""Writes that either happen whole or leave the old file as it was."""

import contextlib
import errno
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from etude.core.errors import EtudeError

PARTIAL = ".partial"


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failed write into an error that names the file and the cause."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        cause = "the disk is full. Free some space and run the same command again" if full else error.strerror
        raise EtudeError(f"Cannot write {path}: {cause}. What was saved before is intact.") from error


def write_chunks(path: Path, chunks: Iterable[bytes]) -> None:
    with writing(path):
        if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
            with path.open("wb") as file:
                file.writelines(chunks)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        target = path.resolve()
        partial = target.with_name(f".{target.name}.{os.getpid()}{PARTIAL}")
        try:
            with partial.open("wb") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    write_chunks(path, [content])


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, json.dumps(value, indent=2).encode() + b"\n")


def json_line(row: Any) -> bytes:
    """Half of a surrogate pair, which UTF-8 cannot hold, becomes its JSON escape."""
    return json.dumps(row, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def write_json_lines(path: Path, rows: Iterable[Any]) -> None:
    write_chunks(path, map(json_line, rows))


def append_json_line(path: Path, row: Any) -> None:
    """A kill may cut the line short, so a reader must drop a last line that has no end."""
    with writing(path), path.open("ab") as file:
        file.write(json_line(row))
        file.flush()
        os.fsync(file.fileno())
