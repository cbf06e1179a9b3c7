"""What is written from input that other users cannot read is for its owner alone."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from etude.storage.atomic import writing
from etude.storage.readers.datasets import DatasetSource


def is_private(sources: Iterable[object], out: Path) -> bool:
    """Whether a file among `sources`, or in a folder among them, is closed to some who could otherwise read `out`.

    A file is closed by its own mode, or by a folder above it that is not above `out` too. What only a group may read
    is closed, since `out` may get another group. A source that names no file or folder, such as a URL, doesn't count.
    """
    above_out = set(out.resolve().parents)
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            continue
        dataset = DatasetSource.of(source)  # its folder may be followed by a split
        name = dataset.name if dataset else source
        if not os.path.exists(name):  # noqa: PTH110 - never raises
            continue
        path = Path(name)
        if any(_is_closed(folder, stat.S_IXOTH) for folder in set(path.resolve().parents) - above_out):
            return True
        inside = path.rglob("*") if path.is_dir() else ()
        if _is_closed(path, stat.S_IROTH) or any(_is_closed(entry, stat.S_IROTH) for entry in inside):
            return True
    return False


def make_folder(folder: Path, sources: Iterable[object]) -> None:
    """Make the folder if it is missing. If any of `sources` is private, only its owner may enter it from now on."""
    private = is_private(sources, folder)
    with writing(folder):
        folder.mkdir(0o700 if private else 0o777, parents=True, exist_ok=True)
        if private and folder.stat().st_mode & 0o077:
            folder.chmod(0o700)


def _is_closed(path: Path, permission: int) -> bool:
    try:
        return not path.stat().st_mode & permission
    except FileNotFoundError:  # a broken link, or a file that was just rotated away
        return False
    except OSError:
        return True
