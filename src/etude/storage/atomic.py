"""Writes that either happen whole or leave the old file as it was.

A replaced file keeps its mode, and a `private` one is for its owner alone from its first byte. On Linux a file has no
name until it is whole, so a kill leaves nothing. What a kill leaves elsewhere goes at the next write to the same path.
"""

import contextlib
import errno
import glob
import json
import os
import re
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from etude.core.errors import EtudeError

if sys.platform != "win32":
    import fcntl

PARTIAL = ".partial"

_FULL = "the disk is full. Free some space and run the same command again"
_OPEN_FILES = Path("/proc/self/fd")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failed write in this block, by any library, into an error that names `path` and the cause."""
    try:
        yield
    except EtudeError:
        raise
    except Exception as error:
        if (cause := _cause(error)) is None:
            raise
        raise EtudeError(f"Cannot write {path}: {cause}. What was saved before is intact.") from error


def _cause(error: Exception) -> str | None:
    """The cause of a failed write in words, or None if the error is not the file system's."""
    number = error.errno if isinstance(error, OSError) else None
    # `safetensors` and `tokenizers` give the number only in their text, and so does `shutil` for a folder.
    if not number and (found := re.search(r"(?:\(os error |\[Errno )(\d+)", str(error))):
        number = int(found[1])
    if number in (errno.ENOSPC, errno.EDQUOT) or getattr(error, "sqlite_errorname", "") == "SQLITE_FULL":
        return _FULL
    if number:
        return os.strerror(number)
    if isinstance(error, OSError) and re.search(r"\d+ requested and \d+ written", str(error)):  # NumPy's short write
        return _FULL
    is_of_disk = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_IOERR", "SQLITE_CANTOPEN"))
    return str(error) if is_of_disk or isinstance(error, OSError) else None


def write_chunks(path: Path, chunks: Iterable[bytes], *, private: bool = False) -> None:
    """Replace the file with these chunks, atomically, and make its folder if that is missing."""
    with writing(path):
        if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
            with path.open("wb") as file:
                file.writelines(chunks)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        target = path.resolve()
        remove_abandoned(target.parent, f".{target.name}.")
        partial = target.with_name(f".{target.name}.{os.getpid()}{PARTIAL}")
        mode = 0o600 if private or target.exists() else 0o666
        nameless = _open_nameless(target.parent, mode)
        try:
            with contextlib.ExitStack() as stack:
                with open(nameless or partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                    stack.enter_context(_locked(_OPEN_FILES / str(nameless) if nameless else partial))
                    file.writelines(chunks)
                    file.flush()
                    os.fsync(file.fileno())
                    if nameless:
                        # Python follows the link in /proc only when it is given a `src_dir_fd`.
                        os.link(_OPEN_FILES / str(nameless), partial, src_dir_fd=nameless)
                replace(partial, target, private=private)
        finally:
            partial.unlink(missing_ok=True)


def replace(new: Path, target: Path, *, private: bool = False) -> None:
    """Rename the file `new` to `target`. Nobody may read it who could not read the file that was there."""
    old = target.stat() if target.exists() else new.stat()
    mode = stat.S_IMODE(old.st_mode) & (0o700 if private else 0o777)
    if (old.st_uid, old.st_gid) != (new.stat().st_uid, new.stat().st_gid):
        try:
            os.chown(new, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
        except OSError:
            mode &= ~0o070
    with contextlib.suppress(OSError):  # some file systems have no modes
        new.chmod(mode)
    new.replace(target)


@contextlib.contextmanager
def scratch_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """A folder for its owner alone, for libraries that write by name. It is not hidden, since a kill leaves it."""
    remove_abandoned(parent, prefix)
    folder = parent / f"{prefix}{os.getpid()}{PARTIAL}"
    folder.mkdir(0o700, parents=True)
    try:
        with _locked(folder):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned(parent: Path, prefix: str) -> None:
    """Remove each partial file or scratch folder of this prefix that no living process holds."""
    for path in parent.glob(f"{glob.escape(prefix)}*{PARTIAL}"):
        if not path.name.removeprefix(prefix).removesuffix(PARTIAL).isdecimal():
            continue
        with contextlib.suppress(OSError), _locked(path) as was_free:
            if was_free and path.is_dir():
                shutil.rmtree(path)
            elif was_free:
                path.unlink()


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[bool]:
    """Lock a file or a folder, and say whether that worked. The system frees the lock when the process dies."""
    if sys.platform == "win32":  # where a file that is open cannot be removed anyway
        yield path.is_file()
        return
    with contextlib.ExitStack() as stack:
        try:
            descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_locked = True
        except OSError:
            is_locked = False
        yield is_locked


def _open_nameless(folder: Path, mode: int) -> int | None:
    """The descriptor of a new file that has no name yet, or None where the system has no such files."""
    if hasattr(os, "O_TMPFILE") and _OPEN_FILES.is_dir():
        with contextlib.suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, mode)
    return None


def write_bytes(path: Path, content: bytes) -> None:
    """Replace the file with `content`, atomically."""
    write_chunks(path, [content])


def write_json(path: Path, value: Any) -> None:
    """Replace the file with indented JSON, atomically."""
    write_bytes(path, json.dumps(value, indent=2).encode() + b"\n")


def json_line(row: Any) -> bytes:
    """The row as a line of JSON in UTF-8. Half of a surrogate pair, which UTF-8 cannot hold, becomes its escape."""
    return json.dumps(row, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def write_json_lines(path: Path, rows: Iterable[Any], *, private: bool = False) -> None:
    """Replace the file with a line of JSON for each row, atomically."""
    write_chunks(path, map(json_line, rows), private=private)


def append_json_line(path: Path, row: Any) -> None:
    """Add a line and flush it to disk. A kill may cut it short, so a reader must drop a last line that has no end."""
    with writing(path), path.open("ab") as file:
        file.write(json_line(row))
        file.flush()
        os.fsync(file.fileno())
