"""The one place where a user's bytes become text. chardet names the encoding, and Python decodes it."""

import functools
import gzip
import io
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import chardet

from etude.core.errors import EtudeError

log = logging.getLogger("etude")

_MARKED_OR_UTF8 = ("utf-8", "utf-8-sig", "utf-16", "utf-32")
_UNICODE = (*_MARKED_OR_UTF8, "ascii", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
# What Windows and Excel save in. With rarer encodings among the candidates, short Windows-1252 is often misread.
_CODE_PAGES = (*(f"cp125{digit}" for digit in range(7)), "cp932", "gb18030", "cp949", "big5")


def _encoding(raw: bytes, candidates: Sequence[str], default: str = "utf-8") -> str:
    found = chardet.detect(
        raw, max_bytes=len(raw) + 1, include_encodings=candidates, no_match_encoding=default, compat_names=False
    )
    return found["encoding"] or default


def decode_text(raw: bytes, declared: str | None = None) -> str:
    """Return the text of bytes in Unicode or a Windows code page. A byte that the encoding lacks becomes U+FFFD.

    `declared` is the encoding that the bytes are said to have, as in a mail's header. The only other candidate is then
    UTF-8, which is often sent under another name.
    """
    candidates = ("utf-8", declared) if declared else (*_UNICODE, *_CODE_PAGES)
    return raw.decode(_encoding(raw, candidates, declared or "utf-8"), "replace")


def open_text(file: io.BufferedReader | gzip.GzipFile) -> io.TextIOWrapper:
    """Return a binary file of any size as a stream of text, with `\\n` for every line ending.

    It is UTF-8, or UTF-16 or UTF-32 with a byte order mark. No code page is considered, since one damaged byte must
    not garble a whole log. A byte that isn't UTF-8 is kept as a lone surrogate, and
    `line.encode(errors="surrogateescape")` gives it back. Closing the stream closes the file.
    """
    return io.TextIOWrapper(file, _stream_encoding(file.peek(4)[:4]), "surrogateescape")


@functools.lru_cache(256)  # a folder of mail is many small files that start alike
def _stream_encoding(start: bytes) -> str:
    return _encoding(start, _MARKED_OR_UTF8)


def read_bytes(path: Path, max_mb: int) -> bytes:
    """The whole content of a file, which is refused if it is larger than `max_mb`."""
    limit = max_mb * 2**20
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            raw = file.read(limit + 1) if size <= limit else b""  # a pipe has no size, so the read is limited too
    except OSError as error:
        raise EtudeError(f"{path}: cannot be read: {error.strerror}.") from None
    if max(size, len(raw)) > limit:
        raise EtudeError(f"{path}: larger than the limit of {max_mb} MB.")
    return raw


def read_text(path: Path, max_mb: int) -> str:
    """The whole text of a file in Unicode or a Windows code page, with `\\n` for every line ending."""
    raw = read_bytes(path, max_mb)
    encoding = _encoding(raw, (*_UNICODE, *_CODE_PAGES))
    advice = "Save it as UTF-8. If it is an archive or a database, unpack it, or save it as CSV."
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise EtudeError(f"{path}, line {line}: not valid {encoding} text. {advice}") from None
    text = text.lstrip("\ufeff").rstrip("\0\x1a").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise EtudeError(f"{path}, line {line}: it holds a NUL character, so it is not text. {advice}")
    if not encoding.startswith("utf") and (sample := re.search(r"[^\0-\x7f].{0,30}", text)):
        log.warning("%s is read as %s, which gives %r. If that is wrong, save it as UTF-8.", path, encoding, sample[0])
    # Text pasted from a chat keeps its code fence. The opening line stays, blank, so that line numbers hold.
    fenced = re.fullmatch(r"(?s)```\w*(\n.*\n)```", text.rstrip())
    return fenced[1] if fenced else text
