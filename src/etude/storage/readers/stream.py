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
    """A JSON value and its place in a file, or the `fault` that kept it from being read."""

    place: str
    value: Any
    fault: str | None = None


def read_values(path: Path) -> Iterator[Read]:
    """Yield each value of the file. A fault costs one line of JSON Lines, and in other JSON the rest of the file."""
    try:
        with _opened(path) as text:
            pieces = iter(lambda: text.readline(2**20), "")
            head = list(islice(pieces, 50))
            parse = _by_line if _is_json_lines(head) else _by_value
            for line, value, fault in parse(chain(head, pieces)):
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
    if not lines:
        return False
    first = lines[0].lstrip()
    is_long = not first.endswith("\n") and len(lines) > 1  # it goes on in the next piece
    if is_long:
        return not first.startswith("[")
    opens_document = first.startswith(("[", "{")) and not _is_json(lines[0])
    return not opens_document or (len(lines) > 1 and _is_record(lines[1]))


def _is_record(line: str) -> bool:
    return line.startswith("{") and line.rstrip().endswith("}") and _is_json(line)


def _is_json(line: str) -> bool:
    _, fault = _decoded(line)
    return fault is None


def _decoded(line: str) -> tuple[Any, str | None]:
    """The line's value, and the fault if it has none."""
    if not line.isascii() and _UNDECODED.search(line):
        return None, "not UTF-8 text"
    try:
        return _DECODER.decode(line.strip("\ufeff\0\x1a \t\n").removesuffix(",")), None
    except (ValueError, RecursionError) as error:
        return None, _cause(error)


def _cause(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "nested too deeply"
    return f"cut off, or not JSON ({getattr(error, 'msg', error)})"


def _by_line(pieces: Iterator[str]) -> Iterator[tuple[int, Any, str | None]]:
    number = 1
    size = 0
    parts: list[str] = []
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
            number += 1
            size = 0
            parts = []


def _by_value(pieces: Iterator[str]) -> Iterator[tuple[int, Any, str | None]]:
    """An outer array's brackets are passed over as gaps, so that its items come one at a time."""
    text = ""
    at = 0
    line = 1
    is_exhausted = False
    while True:
        start = _GAP.match(text, at).end()  # type: ignore[union-attr]
        line += text.count("\n", at, start)
        at = start
        if is_exhausted and at == len(text):
            return
        try:
            value, end = _DECODER.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            if is_exhausted or len(text) - at > MAX_RECORD_CHARS:
                cause = _cause(error) if is_exhausted else f"not JSON, or {_TOO_LONG}"
                yield line, None, f"{cause}, so the rest of the file is left out"
                return
            # The value may go on in what is still unread. Doubling the text keeps the retries linear in all.
            wanted = max(len(text) - at, 2**16)
            more = _take(pieces, wanted)
            is_exhausted = len(more) < wanted
            text = text[at:] + more
            at = 0
            continue
        if _UNDECODED.search(text, at, end):
            yield line, None, "not UTF-8 text"
        else:
            yield line, value, None
        line += text.count("\n", at, end)
        at = end


def _take(pieces: Iterator[str], chars: int) -> str:
    """The next pieces, joined: at least `chars` characters, unless the file ends first."""
    taken = []
    for piece in pieces:
        taken.append(piece)
        chars -= len(piece)
        if chars <= 0:
            break
    return "".join(taken)
