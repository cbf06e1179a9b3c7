"""Reads a user's text file in whatever encoding it was saved."""

import codecs
import logging
import re
from pathlib import Path

from etude.core.errors import EtudeError

log = logging.getLogger("etude")

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, max_mb: int) -> str:
    """The file's text, with `\\n` for every line ending."""
    limit = max_mb * 2**20
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > limit or len(raw := file.read(limit + 1)) > limit
    except OSError as error:
        raise EtudeError(f"{path}: cannot be read: {error.strerror}.") from None
    if too_large:
        raise EtudeError(f"{path}: larger than the limit of {max_mb} MB.")
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"SQLite format", b"PAR1")):
        raise EtudeError(f"{path}: a spreadsheet, archive or database, not text. Unpack it, or save it as CSV.")
    text = _decode(path, raw)
    if "\0" in text.rstrip("\0"):
        raise EtudeError(f"{path}: not a text file.")
    text = text.lstrip("\ufeff").rstrip("\0\x1a").replace("\r\n", "\n").replace("\r", "\n")
    # Text pasted from a chat keeps its code fence. The opening line stays, blank, so that line numbers hold.
    fenced = re.fullmatch(r"(?s)```\w*(\n.*\n)```", text.rstrip())
    return fenced[1] if fenced else text


def _decode(path: Path, raw: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if raw.startswith(mark)), None)
    if encoding is None and raw[:400].count(0) > len(raw[:400]) // 4:
        encoding = "utf-16-le" if raw[1:400:2].count(0) > raw[:400:2].count(0) else "utf-16-be"
    try:
        return raw.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        # Windows-1252 is a fair guess only if nothing in the file is sound multi-byte UTF-8.
        if encoding is None and raw.decode(errors="ignore").isascii() and not set(raw) & set(b"\x81\x8d\x8f\x90\x9d"):
            log.warning("%s is not UTF-8, so it is read as Windows-1252.", path)
            return raw.decode("cp1252")
        line = raw.count(b"\n", 0, error.start) + 1
        raise EtudeError(f"{path}, line {line}: not valid {encoding or 'utf-8'} text. Save it as UTF-8.") from None
