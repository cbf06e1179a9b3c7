"""The mail store: one SQLite file. A mail is kept once, and indexed for each mailbox that holds it.

A holding's key is its mailbox's number and its mail's, so a mailbox is one range of the full-text index.
"""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import etude
from etude.envs.email.mail.message import Mail, addresses, bare_id
from etude.envs.email.mail.words import address_term, indexed

STORE_FORMAT = 1
MAILBOX_KEYS = 2**32

_APPLICATION = int.from_bytes(b"EtuM")
_COLUMNS = 'date, sender, "to", subject, body, cc, bcc, parent, message_id'
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE mails (
    id INTEGER PRIMARY KEY, digest BLOB UNIQUE, message_id TEXT, parent TEXT, date TEXT, sender TEXT, "to" TEXT,
    cc TEXT, bcc TEXT, subject TEXT, origin TEXT, body TEXT
);
CREATE TABLE aliases (message_id TEXT, mail INTEGER, PRIMARY KEY (message_id, mail)) WITHOUT ROWID;
CREATE TABLE mailboxes (id INTEGER PRIMARY KEY, owner TEXT UNIQUE, mails INTEGER, characters INTEGER);
CREATE TABLE holdings (key INTEGER PRIMARY KEY, mailbox INTEGER, date TEXT, characters INTEGER);
CREATE INDEX holdings_by_date ON holdings (mailbox, date);
CREATE VIRTUAL TABLE words USING fts5(
    subject, body, sender, recipients, content='', columnsize=0, tokenize='porter unicode61 remove_diacritics 2'
);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {STORE_FORMAT};
COMMIT;
"""


def is_database(path: Path) -> bool:
    """Return whether a file starts as a SQLite database does."""
    try:
        with path.open("rb") as file:
            return file.read(16) == b"SQLite format 3\0"
    except OSError:
        return False


class _Holding(NamedTuple):
    mailbox: int
    id: int
    mail: Mail


class MailStore:
    """An open mail store, which threads may share. Unless it is `writable`, nothing changes the mail.

    With no `path` it is temporary: SQLite keeps it in a file that has no name, so not even a kill leaves it behind.
    """

    def __init__(self, path: Path | None, *, writable: bool = False) -> None:
        self._name = str(path or "The temporary mail store")
        self._lock = threading.RLock()
        with self._faults():
            # Even a reader asks for write access, without which SQLite cannot undo what a killed import left half done.
            mode = "rwc" if writable else "rw"
            uri = f"{path.resolve().as_uri()}?mode={mode}" if path else ""
            self._connection = sqlite3.connect(uri, 30, uri=True, isolation_level=None, check_same_thread=False)
        try:
            self._open(writable)
        except BaseException:
            self.close()
            raise

    def _open(self, writable: bool) -> None:
        if writable and not self.rows("SELECT 1 FROM sqlite_master LIMIT 1"):
            with self._faults():
                self._connection.executescript(_SCHEMA)
        [(application, version)] = self.rows("SELECT * FROM pragma_application_id, pragma_user_version")
        if application != _APPLICATION:
            raise etude.EtudeError(f"{self._name} is a database, but not a mail store. `etude import mail` makes one.")
        if version > STORE_FORMAT:
            raise etude.EtudeError(
                f"{self._name}: mail store format {version} is from a newer Etude. Upgrade to open it."
            )
        self.set_writable(writable)

    def set_writable(self, writable: bool) -> None:
        """Allow or forbid changes. An import gets a larger page cache."""
        self.rows(f"PRAGMA cache_size = {-200_000 if writable else -64_000}")
        self.rows(f"PRAGMA query_only = {not writable}")

    def close(self) -> None:
        """Close the file. A temporary store is then gone."""
        self._connection.close()

    def rows(self, sql: str, *values: Any) -> list[Any]:
        """Run a statement and return all its rows. A failure raises an `EtudeError` that names the cause."""
        with self._faults():
            return self._connection.execute(sql, values).fetchall()

    def owners(self) -> list[str]:
        """Return the owner of each mailbox, in the order of their import."""
        return [owner for (owner,) in self.rows("SELECT owner FROM mailboxes ORDER BY id")]

    def mail(self, id: int) -> Mail:
        """Return the mail with this id, whichever mailbox holds it."""
        return Mail(*self.rows(f"SELECT {_COLUMNS} FROM mails WHERE id = ?", id)[0])

    def find(self, name: str) -> list[int]:
        """Return the ids of the mails that a short id or a Message-ID names, in any mailbox."""
        name = name.strip().strip("#[].").encode(errors="replace").decode()
        if name.isascii() and name.isdigit() and len(name) < 10:
            return [id for (id,) in self.rows("SELECT id FROM mails WHERE id = ?", int(name))]
        return [id for (id,) in self.rows("SELECT mail FROM aliases WHERE message_id = ?", bare_id(name))]

    def add(self, batch: Sequence[tuple[Mail, str, str]]) -> int:
        """Add `(mail, owner, origin)` in one transaction. Returns how many of the mails are new to the store."""
        with self._faults(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            owners = {owner: self._mailbox(owner) for owner in dict.fromkeys(owner for _, owner, _ in batch)}
            added = 0
            holdings = []
            for mail, owner, origin in batch:
                id, is_new = self._keep(mail, origin)
                holdings.append(_Holding(owners[owner], id, mail))
                if is_new:
                    added += 1
            # The index takes rising keys much faster than others.
            for holding in sorted(holdings, key=lambda holding: (holding.mailbox, holding.id)):
                self._hold(holding.id, holding.mail, holding.mailbox)
            return added

    def _mailbox(self, owner: str) -> int:
        self.rows("INSERT OR IGNORE INTO mailboxes VALUES (NULL, ?, 0, 0)", owner)
        return int(self.rows("SELECT id FROM mailboxes WHERE owner = ?", owner)[0][0])

    def _keep(self, mail: Mail, origin: str) -> tuple[int, bool]:
        """Store a mail unless it has a copy there already. Return its id, and whether it is new."""
        execute = self._connection.execute
        digest = mail.digest
        if known := execute("SELECT id FROM mails WHERE digest = ?", [digest]).fetchone():
            id = known[0]
        else:
            values = [*vars(mail).values(), digest, origin.encode(errors="replace").decode()]
            id = execute(f"INSERT INTO mails ({_COLUMNS}, digest, origin) VALUES ({'?, ' * 10}?)", values).lastrowid
        if mail.message_id:
            execute("INSERT OR IGNORE INTO aliases VALUES (?, ?)", [mail.message_id, id])
        return id, not known

    def _hold(self, id: int, mail: Mail, mailbox: int) -> None:
        """Put a stored mail into a mailbox, and index it there."""
        execute = self._connection.execute
        key = mailbox * MAILBOX_KEYS + id
        size = len(mail.body)
        if execute("INSERT OR IGNORE INTO holdings VALUES (?, ?, ?, ?)", [key, mailbox, mail.date, size]).rowcount:
            texts = mail.subject, mail.body, _people(mail.sender), _people(f"{mail.to} {mail.cc} {mail.bcc}")
            execute(
                "INSERT INTO words (rowid, subject, body, sender, recipients) VALUES (?, ?, ?, ?, ?)",
                [key, *map(indexed, texts)],
            )
            execute("UPDATE mailboxes SET mails = mails + 1, characters = characters + ? WHERE id = ?", [size, mailbox])

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.DatabaseError as error:
            cause = {
                "SQLITE_NOTADB": "not a mail store. `etude import mail` makes one",
                "SQLITE_FULL": "the disk is full. Free some space and run the same command again",
                "SQLITE_BUSY": "another process is writing to it. Wait for that one",
                "SQLITE_CORRUPT": "the store is damaged. Import the mail again into a new one",
            }.get(getattr(error, "sqlite_errorname", ""), error)
            raise etude.EtudeError(f"{self._name}: {cause}.") from None


def _people(field: str) -> str:
    return " ".join([field, *map(address_term, addresses(field))])
