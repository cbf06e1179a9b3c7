"""Reads JSON values from a file of any size: JSON Lines, an array, or values one after another, gzipped or not."""

import contextlib
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from etude.core.errors import EtudeError
from etude.storage.readers.text import open_text

MAX_RECORD_CHARS = 32 * 2**20

_DECODER = json.JSONDecoder(strict=False)
# A list of messages is one value, and any other outer list is not.
_GAP = re.compile(r'(?:[\s,\]\ufeff\0\x1a]|\[(?!\s*\{\s*"(?:role|content)")|```\w*)*+')
_UNDECODED = re.compile("[\udc80-\udcff]")
_TOO_LONG = f"longer than the limit of {MAX_RECORD_CHARS:,} characters"


class Read(NamedTuple):
    """A value, or the `fault` that kept it from being read."""

    place: str
    value: Any
    fault: str | None = None


def read_values(path: Path) -> Iterator[Read]:
    """In JSON Lines a fault costs one line. In other JSON it costs the rest of the file, and says so."""
    try:
        with _opened(path) as text:
            pieces = iter(lambda: text.readline(2**20), "")
            head = list(islice(pieces, 50))
            by_line = _is_json_lines(head)
            for line, value, fault in (_by_line if by_line else _by_value)(chain(head, pieces)):
                yield Read(f"{path}, line {line}", value, fault)
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
        yield Read(str(path), None, f"the rest of it is cut off or damaged ({error})")
    except OSError as error:
        raise EtudeError(f"{path}: cannot be read: {error.strerror}.") from None


class _Unzipped(io.RawIOBase):
    """Ends quietly where the archive breaks off, so that all before that is read."""

    def __init__(self, file: gzip.GzipFile) -> None:
        self._file = file
        self.error: Exception | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return 0 if self.error else self._file.readinto1(buffer)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            self.error = error
            return 0


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[io.TextIOWrapper]:
    with path.open("rb") as file:
        unzipped = _Unzipped(gzip.GzipFile(fileobj=file)) if file.peek(2).startswith(b"\x1f\x8b") else None
        raw: Any = io.BufferedReader(unzipped) if unzipped else file
        with open_text(raw) as text:
            yield text
        if unzipped and unzipped.error:
            raise unzipped.error


def _is_json_lines(head: list[str]) -> bool:
    """The first line may be cut, as after a rotation. A document's first line only opens it."""
    lines = [line for line in head if line.strip() and not line.startswith("```")]
    if not lines or (lines[0].lstrip().startswith("[") and not lines[0].endswith("\n") and len(lines) > 1):
        return False
    opens = lines[0].lstrip().startswith(("[", "{")) and _decoded(lines[0])[1] is not None
    is_long = not lines[0].endswith("\n") and len(lines) > 1
    return not opens or is_long or any(_is_record(line) for line in lines[1:2])


def _is_record(line: str) -> bool:
    return line.startswith("{") and line.rstrip().endswith("}") and _decoded(line)[1] is None


def _decoded(line: str) -> tuple[Any, str | None]:
    if not line.isascii() and _UNDECODED.search(line):
        return None, "not UTF-8 text"
    try:
        return _DECODER.decode(line.strip("\ufeff\0\x1a \t\n").removesuffix(",")), None
    except (ValueError, RecursionError) as error:
        return None, _cause(error)


def _cause(error: Exception) -> str:
    return (
        "nested too deeply"
        if isinstance(error, RecursionError)
        else f"cut off, or not JSON ({getattr(error, 'msg', error)})"
    )


def _by_line(pieces: Iterator[str]) -> Iterator[tuple[int, Any, str | None]]:
    number, size, parts = 1, 0, list[str]()
    for piece in chain(pieces, ["\n"]):
        size += len(piece)
        if size <= MAX_RECORD_CHARS:
            parts.append(piece)
        if piece.endswith("\n"):
            line = "".join(parts)
            if size > MAX_RECORD_CHARS:
                yield number, None, _TOO_LONG
            elif not _GAP.fullmatch(line):
                yield number, *_decoded(line)
            number, size, parts = number + 1, 0, []


def _by_value(pieces: Iterator[str]) -> Iterator[tuple[int, Any, str | None]]:
    """An outer array's brackets are passed over as gaps, so that its items come one at a time."""
    text, at, line, is_all = "", 0, 1, False
    while True:
        start = _GAP.match(text, at).end()  # type: ignore[union-attr]
        line, at = line + text.count("\n", at, start), start
        if is_all and at == len(text):
            return
        try:
            value, end = _DECODER.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            if is_all or len(text) - at > MAX_RECORD_CHARS:
                cause = _cause(error) if is_all else f"not JSON, or {_TOO_LONG}"
                yield line, None, f"{cause}, so the rest of the file is left out"
                return
            parts, wanted = [text[at:]], max(len(text) - at, 2**16)
            while wanted > 0 and not (is_all := not (piece := next(pieces, ""))):
                parts.append(piece)
                wanted -= len(piece)
            text, at = "".join(parts), 0
        else:
            yield (line, None, "not UTF-8 text") if _UNDECODED.search(text, at, end) else (line, value, None)
            line, at = line + text.count("\n", at, end), end
