"""Imports mail into a store. It streams, and commits in batches, so a kill keeps all but the last."""

import functools
import logging
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import etude
from etude.envs.email.mail import sources
from etude.envs.email.mail.message import Mail, Unreadable, addresses, parse
from etude.envs.email.mail.owners import guess_owners
from etude.envs.email.mail.store import Store, is_database

log = logging.getLogger("etude")

PathLike = str | os.PathLike[str]

_BATCH_MAILS = 2000
_BATCH_CHARS = 20_000_000
_MOST_NAMED = 1000


@dataclass
class Imported:
    """`imported` counts mails that are new to the store. `faults` names the first thousand that were `skipped`."""

    imported: int = 0
    duplicates: int = 0
    skipped: int = 0
    undated: int = 0
    faults: list[str] = field(default_factory=list)
    owners: Counter[str] = field(default_factory=Counter)
    """How many of the messages read went to each mailbox."""


Progress = Callable[[float, Imported], object]


def import_mail(
    source: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    owner: str | None = None,
    progress: Progress | None = None,
) -> Imported:
    """Add the mail of files and folders to the store `out`, which is made if it doesn't exist.

    Without an `owner`, each source's is guessed. `progress` is given the share that is done, after each batch.
    """
    paths, out = list(map(Path, [source] if isinstance(source, str | os.PathLike) else source)), Path(out)
    _require_sound(paths, out, owner)
    is_new = not out.exists()
    _create_or_restrict(out, paths)
    with closing(Store(out, writable=True)) as store:
        result = _fill(store, paths, {out.resolve(), out.resolve().with_name(f"{out.name}-journal")}, owner, progress)
    if is_new and not result.owners:
        out.unlink()
    _require_mail(result, paths)
    return result


def _create_or_restrict(out: Path, paths: list[Path]) -> None:
    """A new store is for its owner alone, and an old one becomes so before it takes private mail.

    SQLite gives its journal the store's mode.
    """
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        if not out.exists():
            out.touch(0o600)
        elif out.stat().st_mode & 0o077 and any(map(_is_private, paths)):
            out.chmod(out.stat().st_mode & 0o700)
    except OSError as error:
        raise etude.EtudeError(f"Cannot write {out} for its owner alone: {error.strerror}.") from None


def _is_private(source: Path) -> bool:
    """Whether other users are kept from one of its files, by that file's mode or by a folder above it."""
    folders: set[Path] = set()
    for file in sources.files(source):
        if not file.stat().st_mode & stat.S_IROTH:
            return True
        folders.update(file.resolve().parents)
    return any(not folder.stat().st_mode & stat.S_IXOTH for folder in folders)


def _fill(
    store: Store, paths: list[Path], own: set[Path], owner: str | None = None, progress: Progress | None = None
) -> Imported:
    """`own` holds the store's files, which are no source."""
    sizes = {path: sum(file.stat().st_size for file in sources.files(path)) for path in paths}
    result = Imported()
    done = 0
    for group in _mailboxes(paths):
        owners = {} if owner else guess_owners(_messages(group, own), store.owners())
        for batch, read in _batches(_messages(group, own), result):
            placed = [(mail, owner_name(owner or owners[found.user]), found.origin) for mail, found in batch]
            added = store.add(placed)
            result.imported += added
            result.duplicates += len(batch) - added
            result.owners.update(name for _, name, _ in placed)
            result.undated += sum(not mail.date for mail, _ in batch)
            if progress:
                progress(min((done + read) / max(sum(sizes.values()), 1), 1), result)
        done += sum(sizes[path] for path in group)
    return result


def _require_mail(result: Imported, paths: list[Path]) -> None:
    if not result.owners:
        cause = f" {result.faults[0]}." if result.faults else ""
        raise etude.EtudeError(f"No mail was found in {', '.join(map(str, paths[:3]))}.{cause}")


def owner_name(text: str) -> str:
    return next(iter(addresses(text)), text.strip().lower())


def open_store(data: PathLike) -> Store:
    """A store, or any source of mail, which is imported once into a store that lasts as long as the process."""
    try:
        status = Path(data).stat()
    except OSError as error:
        raise etude.EtudeError(f"{data}: cannot be read: {error.strerror}.") from None
    return _opened(Path(data).resolve(), status.st_ino, status.st_mtime_ns)


@functools.lru_cache(16)
def _opened(path: Path, *_version: int) -> Store:
    if is_database(path):
        return Store(path)
    _require_source(path)
    store = Store(None, writable=True)
    result = _fill(store, [path], set())
    _require_mail(result, [path])
    store.set_writable(False)
    log.info(
        "Read %d mails from %s, for %s. `etude import mail` would keep them.",
        result.imported,
        path,
        ", ".join(result.owners),
    )
    if result.skipped:
        log.warning("Skipped %d messages. The first is %s.", result.skipped, result.faults[0])
    return store


def _require_source(path: Path) -> None:
    if not (path.is_file() or path.is_dir()):
        raise etude.EtudeError(f"{path}: {'not a file or folder' if path.exists() else 'no such file or folder'}.")


def _require_sound(paths: list[Path], out: Path, owner: str | None) -> None:
    if owner is not None and not owner.strip():
        raise etude.EtudeError("The owner is empty. Give an address, or leave it out to have it guessed.")
    for path in paths:
        _require_source(path)
        if path.resolve() == out.resolve():
            raise etude.EtudeError(f"{out} is a source. Give --out another file.")
    if out.is_dir():
        raise etude.EtudeError(f"{out} is a folder. A mail store is one file, such as {out / 'mail.sqlite'}.")
    if out.exists() and out.stat().st_size and not is_database(out):
        raise etude.EtudeError(f"{out} exists, and is not a mail store. Give --out another file.")


def _mailboxes(paths: list[Path]) -> list[list[Path]]:
    """Each source is a mailbox, except that single messages are one together."""
    single = {path: None for path in paths if sources.is_one_message(path)}
    return [[path] for path in paths if path not in single] + ([list(single)] if single else [])


def _messages(group: list[Path], without: set[Path]) -> Iterator[sources.Found]:
    return chain.from_iterable(sources.messages(path, without) for path in group)


def _batches(
    found: Iterable[sources.Found], result: Imported
) -> Iterator[tuple[list[tuple[Mail, sources.Found]], int]]:
    """Parsed mails, and the bytes read so far. What cannot be parsed is counted in `result`."""
    batch: list[tuple[Mail, sources.Found]] = []
    size = read = 0
    for message in found:
        read = message.read
        try:
            if message.fault:
                raise Unreadable(message.fault)
            batch.append((parse(message.raw, message.envelope), message))
            size += len(message.raw)
        except Unreadable as fault:
            result.skipped += 1
            result.faults += [f"{message.origin}: {fault}"][: _MOST_NAMED - len(result.faults)]
        if len(batch) == _BATCH_MAILS or size > _BATCH_CHARS:
            yield batch, read
            batch, size = [], 0
    if batch:
        yield batch, read
