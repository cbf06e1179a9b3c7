"""The folder of an export. Files enter it only when all are written, and then by renaming, which needs no space."""

import contextlib
import filecmp
from collections.abc import Iterator
from pathlib import Path

from etude.core.errors import EtudeError
from etude.policies.exported import Export
from etude.storage.atomic import remove_abandoned, replace, scratch_folder, writing
from etude.storage.run import EXPORT_FILE

_UNFINISHED = "unfinished-export."
VARYING = ("grammar.gbnf", "grammar.lark", "model.safetensors", "model.safetensors.index.json", "model-*.safetensors")
"""Files that one export has and the next may lack. Left in place, they would be loaded with the new one."""


def require_export_folder(out: Path, format: str) -> None:
    """Refuse `out` unless it is missing or empty, or holds an export of this format."""
    if out.is_dir():
        remove_abandoned(out, _UNFINISHED)
    if out.exists() and (not out.is_dir() or (any(out.iterdir()) and not Export.exists(out))):
        raise EtudeError(f"{out} exists, and is no export. Give --out a new or empty folder.")
    if Export.exists(out) and (kind := Export.read(out).kind) != format:
        raise EtudeError(f"{out} holds an export in the format {kind}. Give --out another folder.")


@contextlib.contextmanager
def staging(out: Path, *, force: bool, private: bool) -> Iterator[Path]:
    """A folder to write the export in. Its files move to `out` if the block ends without an error."""
    is_new = not out.exists()
    try:
        with writing(out), scratch_folder(out, _UNFINISHED) as folder:
            yield folder
            _move(folder, out, force, private)
    finally:
        if is_new and out.is_dir() and not any(out.iterdir()):
            out.rmdir()


def _move(folder: Path, out: Path, force: bool, private: bool) -> None:
    # The description goes first, so that after a kill the folder is known as an export, and may be written again.
    files = sorted(folder.iterdir(), key=lambda file: file.name != EXPORT_FILE)
    stale = [old for pattern in VARYING for old in out.glob(pattern) if not (folder / old.name).exists()]
    changed = [
        file for file in files if (out / file.name).exists() and not filecmp.cmp(file, out / file.name, shallow=False)
    ]
    lost = [*changed, *stale]
    if lost and not force:
        raise EtudeError(
            f"{out} holds a different export, whose {lost[0].name} would be lost. "
            "Give --out a new folder, or replace the export with --force."
        )
    for file in files:
        replace(file, out / file.name, private=private)
    for file in stale:
        file.unlink()
