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
from etude.envs.email.mail.message import Mail, UnreadableMail, addresses, parse
from etude.envs.email.mail.owners import guess_owners
from etude.envs.email.mail.store import MailStore, is_database

log = logging.getLogger("etude")

PathLike = str | os.PathLike[str]

_BATCH_MAILS = 2000
_BATCH_CHARS = 20_000_000
_MOST_NAMED = 1000


@dataclass
class ImportedMail:
    """The counts of an import.

    `imported` counts mails that are new to the store. `faults` names the first thousand that were `skipped`.
    """

    imported: int = 0
    duplicates: int = 0
    skipped: int = 0
    undated: int = 0
    faults: list[str] = field(default_factory=list)
    owners: Counter[str] = field(default_factory=Counter)
    """How many of the messages read went to each mailbox."""


Progress = Callable[[float, ImportedMail], object]


def import_mail(
    source: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    owner: str | None = None,
    progress: Progress | None = None,
) -> ImportedMail:
    """Add the mail of files and folders to the store `out`, which is made if it doesn't exist, and return the counts.

    Without an `owner`, each source's is guessed. After each batch, `progress` is given the share that is done and the
    counts so far.
    """
    given = [source] if isinstance(source, str | os.PathLike) else source
    paths = [Path(path) for path in given]
    out = Path(out)
    _require_sound(paths, out, owner)
    is_new = not out.exists()
    _create_or_restrict(out, paths)
    with closing(MailStore(out, writable=True)) as store:
        own_files = {out.resolve(), out.resolve().with_name(f"{out.name}-journal")}
        result = _fill(store, paths, own_files, owner, progress)
    if is_new and not result.owners:
        out.unlink()
    _require_mail(result, paths)
    return result


def _create_or_restrict(out: Path, paths: list[Path]) -> None:
    """Make a new store readable by its owner alone, and an old one too before it takes private mail.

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
    store: MailStore, paths: list[Path], own: set[Path], owner: str | None = None, progress: Progress | None = None
) -> ImportedMail:
    """Add the sources' mail to the store. `own` holds the store's own files, which are passed over."""
    sizes = {path: sum(file.stat().st_size for file in sources.files(path)) for path in paths}
    result = ImportedMail()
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


def _require_mail(result: ImportedMail, paths: list[Path]) -> None:
    if not result.owners:
        cause = f" {result.faults[0]}." if result.faults else ""
        raise etude.EtudeError(f"No mail was found in {', '.join(map(str, paths[:3]))}.{cause}")


def owner_name(text: str) -> str:
    """Return the name of a mailbox: the first address in the text, or else the text, in lower case."""
    return next(iter(addresses(text)), text.strip().lower())


def open_store(data: PathLike) -> MailStore:
    """Open a store. Any other source of mail is imported once, into a store that lasts as long as the process."""
    try:
        status = Path(data).stat()
    except OSError as error:
        raise etude.EtudeError(f"{data}: cannot be read: {error.strerror}.") from None
    return _opened(Path(data).resolve(), status.st_ino, status.st_mtime_ns)


@functools.lru_cache(16)
def _opened(path: Path, *_version: int) -> MailStore:
    if is_database(path):
        return MailStore(path)
    _require_source(path)
    store = MailStore(None, writable=True)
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
    """Group the sources by mailbox. Each is its own, except that all single messages form one."""
    single = {path: None for path in paths if sources.is_one_message(path)}
    groups = [[path] for path in paths if path not in single]
    if single:
        groups.append(list(single))
    return groups


def _messages(group: list[Path], without: set[Path]) -> Iterator[sources.Found]:
    return chain.from_iterable(sources.messages(path, without) for path in group)


def _batches(
    found: Iterable[sources.Found], result: ImportedMail
) -> Iterator[tuple[list[tuple[Mail, sources.Found]], int]]:
    """Yield batches of parsed mails, with the bytes read so far. What cannot be parsed is counted in `result`."""
    batch: list[tuple[Mail, sources.Found]] = []
    size = 0
    read = 0
    for message in found:
        read = message.read
        try:
            if message.fault:
                raise UnreadableMail(message.fault)
            batch.append((parse(message.raw, message.envelope), message))
            size += len(message.raw)
        except UnreadableMail as fault:
            result.skipped += 1
            if len(result.faults) < _MOST_NAMED:
                result.faults.append(f"{message.origin}: {fault}")
        if len(batch) == _BATCH_MAILS or size > _BATCH_CHARS:
            yield batch, read
            batch = []
            size = 0
    if batch:
        yield batch, read
