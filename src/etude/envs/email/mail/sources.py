"""Finds the messages in files and folders, one at a time. What a file is comes from its content."""

import csv
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import etude

MAX_MESSAGE_MB = 100

_FAULTS = (OSError, EOFError, zlib.error, csv.Error, UnicodeError)
_MAX_BYTES = MAX_MESSAGE_MB * 2**20
_TOO_LARGE = f"it is larger than the limit of {MAX_MESSAGE_MB} MB"
_SEPARATOR = re.compile(
    rb"From (?:-? *\r?$|.{0,300} (?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? [\w ]{6,11} \d\d:\d\d[\w :+-]*\r?$)"
)
_LOOSE_SEPARATOR = re.compile(rb"From (?:\S+\s*$|\S*@)")
_HEADER = re.compile(rb"[A-Za-z][\w-]*:")
_ESCAPED = re.compile(rb"(?m)^>(>*From )")
_CSV_HEADER = re.compile(
    r'(?im)^[ "]*(?:\w*"?[,;\t][ "]*)?(?:file[ "]*([,;\t])[ "]*message|message[ "]*([,;\t])[ "]*file)\b'
)
_ENRON_USER = re.compile(r"[a-z]+(?:-[a-z]+)?-[a-z]\d?")
_ENRON_FILE = re.compile(r"\d+[._]?")
_NOT_MAIL = re.compile(r"(?i)\..*|thumbs\.db|.*\.msf")
_MAILDIR_INDEX = re.compile(r"(?:dovecot|courier)[\w.-]*|maildirfolder|maildirsize|subscriptions")


@dataclass(frozen=True)
class Found:
    """A message's bytes, or the `fault` that kept them from being read.

    `user` names the mailbox, where a source holds several as the Enron corpus does. `read` counts the source's bytes
    up to here.
    """

    origin: str
    user: str = ""
    raw: bytes = b""
    envelope: str = ""
    fault: str = ""
    read: int = 0


class _RawMessage(NamedTuple):
    """A message as its file holds it. Only a table names a `user`, and only an mbox has an `envelope`."""

    origin: str
    raw: bytes
    user: str = ""
    envelope: str = ""


def files(source: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files that may hold mail, in a fixed order.

    A folder that cannot be listed is yielded itself, so that its fault is reported.
    """
    if not source.is_dir():
        yield source
        return
    if source.resolve() in above:  # a link back up
        return
    try:
        entries = sorted(os.scandir(source), key=lambda entry: entry.name)
    except OSError:
        yield source
        return
    is_maildir = any(entry.name == "cur" for entry in entries)
    for entry in entries:
        if entry.is_dir():
            if not (is_maildir and entry.name == "tmp") and entry.name not in (".git", "__MACOSX"):
                yield from files(Path(entry.path), (*above, source.resolve()))
        elif entry.is_file():
            is_index = is_maildir and _MAILDIR_INDEX.fullmatch(entry.name)
            if not (is_index or _NOT_MAIL.fullmatch(entry.name)):
                yield Path(entry.path)


def messages(source: Path, without: set[Path]) -> Iterator[Found]:
    """Yield each message of a file or folder. `without` holds files to pass over, such as the store itself."""
    before = 0
    for path in files(source):
        if path.name in {other.name for other in without} and path.resolve() in without:
            continue
        folder_user = _user(path.relative_to(source).parts[:-1])
        try:
            with path.open("rb") as file:
                for origin, raw, user, envelope in _in_file(path, file):
                    fault = _TOO_LARGE if len(raw) > _MAX_BYTES else ""
                    if folder_user and not user and _is_from_enron(path, raw):
                        user = folder_user
                    yield Found(origin, user, raw, envelope, fault, before + file.tell())
            before += path.stat().st_size
        except _FAULTS as error:
            cause = getattr(error, "strerror", None) or error
            yield Found(str(path), fault=f"it cannot be read on: {cause}", read=before)


def is_one_message(path: Path) -> bool:
    """Return whether a file is a single message, and not an mbox or a table."""
    try:
        with path.open("rb") as file:
            first = next(_in_file(path, file), None)
    except _FAULTS:
        return False
    return (first is not None and first.origin == str(path)) or path.suffix.lower() == ".eml"


def _is_from_enron(path: Path, raw: bytes) -> bool:
    return bool(_ENRON_FILE.fullmatch(path.name)) or b"\nX-Origin:" in raw[:100_000]


def _user(folders: tuple[str, ...]) -> str:
    return next((folder for folder in folders if _ENRON_USER.fullmatch(folder)), "")


def _in_file(path: Path, file: io.BufferedReader | gzip.GzipFile) -> Iterator[_RawMessage]:
    start = file.read(4096)
    file.seek(0)
    if start.startswith(b"\x1f\x8b"):
        with gzip.GzipFile(fileobj=file) as unpacked:
            yield from _in_file(path, unpacked)
        return
    if start.startswith((b"PK\x03\x04", b"!BDN", b"\xd0\xcf\x11\xe0")) or start[257:262] == b"ustar":
        raise OSError("it is an archive or an Outlook file. Unpack it, or export it as mbox")
    with etude.open_text(file) as text:
        opening = text.read(4096).lstrip()
        text.seek(0)
        if opening.startswith("From ") and not re.match(r"From +:", opening):
            lines = map(_as_sent, iter(partial(text.readline, 2**20), ""))
            for number, (envelope, raw) in enumerate(_in_mbox(lines, path.suffix.lower() == ".eml"), 1):
                yield _RawMessage(f"{path}, message {number}", raw, envelope=envelope)
        elif (header := _CSV_HEADER.search(opening)) and (".csv" in path.name.lower() or not header.start()):
            yield from _in_table(path, text, header[1] or header[2])
        else:
            yield _RawMessage(str(path), _as_sent(text.read(_MAX_BYTES + 1)))


def _as_sent(text: str) -> bytes:
    """Encode text back into the bytes that were sent, since each part of a message declares its own charset.

    Files that were joined keep their byte order marks, each at the start of a line, and those are dropped.
    """
    return text.lstrip("\ufeff").encode(errors="surrogateescape")


def _in_mbox(lines: Iterator[bytes], is_single: bool) -> Iterator[tuple[str, bytes]]:
    """Yield the separator line and the bytes of each message.

    Many writers don't escape a body's `From `. So a separator must look like one, or stand before a header.
    """
    envelope = next(line for line in lines if line.strip())
    raw = bytearray()
    held = b""
    after_blank = False
    for line in lines:
        if held:
            if _HEADER.match(line) or (after_blank and _SEPARATOR.match(held)):
                yield envelope.decode("latin-1"), _ESCAPED.sub(rb"\1", raw)
                envelope = held
                raw = bytearray()
            else:
                raw += held
            held = b""
        if line.startswith(b"From ") and not is_single:
            after_blank = raw.endswith((b"\n\n", b"\n\r\n")) or not raw.strip()
            if _SEPARATOR.match(line) or (after_blank and _LOOSE_SEPARATOR.match(line)):
                held = line
                continue
        if len(raw) <= _MAX_BYTES:
            raw += line
    yield envelope.decode("latin-1"), _ESCAPED.sub(rb"\1", raw + held)


def _in_table(path: Path, text: io.TextIOWrapper, delimiter: str) -> Iterator[_RawMessage]:
    """Read Enron's `emails.csv`, in which a row has a message's path in the corpus and its text."""
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_BYTES))
    rows = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    lowered = ([cell.strip().lower() for cell in row] for row in rows)
    names = next((cells for cells in lowered if "message" in cells), [])
    for row in rows:
        if any(cell.strip() for cell in row):
            cells = dict(zip(names, row, strict=False))
            name = cells.get("file", "").strip()
            raw = _as_sent(cells.get("message", ""))
            user = _user(tuple(name.split("/")[:-1]))
            yield _RawMessage(f"{path}, line {rows.line_num} ({name[:100]})", raw, user)
