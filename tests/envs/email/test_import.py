import csv
import gzip
import os
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import etude
from etude.envs.email import import_mail
from etude.envs.email.mail import sources
from etude.envs.email.mail.store import MailStore
from tests.envs.email.mails import ANN, found, mbox, raw, result, store
from tests.storage.limits import mode, usual_umask

THREE = [raw(f"Topic {n}", f"Body {n}\nFrom here on, é", day=n + 1) for n in range(3)]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def table(path, rows, encoding="utf-8", delimiter=","):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter).writerows([("file", "message"), *((n, m.decode()) for n, m in rows)])
    return path


def folder(root, name):
    for number, message in enumerate(THREE):
        write(root / "mail" / name.format(number), message)
    write(root / "mail" / ".DS_Store", b"\0")
    return root / "mail"


LAYOUTS = {
    "mbox": lambda root: write(root / "Inbox", mbox(*THREE)),
    "escaped": lambda root: write(root / "a.mbox", mbox(*THREE).replace(b"\nFrom here", b"\n>From here")),
    "takeout": lambda root: write(
        root / "All mail.mbox",
        b"".join(b"From 17@xxx Mon Apr 01 09:00:00 +0000 2024\n" + m + b"\n" for m in THREE).replace(b"\n", b"\r\n"),
    ),
    "gzip": lambda root: write(root / "a.mbox.gz", gzip.compress(mbox(*THREE))),
    "utf-16": lambda root: write(root / "a.mbox", mbox(*THREE).decode().encode("utf-16")),
    "old mac": lambda root: write(root / "a.mbox", mbox(*THREE).replace(b"\n", b"\r")),
    "maildir": lambda root: write(root / "mail/tmp/half", raw("Half")) and folder(root, "cur/{}.host:2,S"),
    "subfolder": lambda root: folder(root, ".Work/new/{}.host"),
    "eml": lambda root: folder(root, "a/b/{}.eml"),
    "enron": lambda root: folder(root, "lee-a/inbox/{}."),
    "csv": lambda root: table(root / "emails.csv", [("lee-a/inbox/1.", m) for m in THREE]),
    "excel": lambda root: table(root / "emails.csv", [("lee-a/inbox/1.", m) for m in THREE], "utf-16", ";"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_mail_and_owner(layout, tmp_path):
    source = LAYOUTS[layout](tmp_path)
    first, again = (import_mail(source, tmp_path / "s.db") for _ in range(2))
    assert (first.imported, first.skipped, first.owners) == (3, 0, {ANN: 3})
    assert (again.imported, again.duplicates) == (0, 3)
    for data in tmp_path / "s.db", source:
        assert result(data, "read", id="2").endswith("Apr 2 2024 09:00\nSubject: Topic 1\nBody 1\nFrom here on, é")


def test_a_duplicate_is_stored_once_and_its_id_stays(tmp_path):
    copies = [raw("Plan", "Same", Message_ID=f"<{name}@x>") for name in "ab"]
    data = store(tmp_path, *copies, raw("Plan", "Same", day=2), raw("Other", Message_ID="<a@x>"))
    assert MailStore(data).rows("SELECT COUNT(*) FROM mails") == [(3,)]
    assert result(data, "read", id="<b@x>") == result(data, "read", id="a@x") == result(data, "read", id="1")


@pytest.mark.parametrize("as_table", [True, False])
def test_the_corpus_has_a_mailbox_for_each_user_and_a_shared_mail_is_in_both(tmp_path, as_table):
    shared = raw("Shared", to=f"{ANN}, cy@example.com")
    rows = [("lee-a/inbox/1.", shared), ("lee-a/inbox/2.", raw("Secret")), ("fox-c/inbox/1.", shared)]
    rows.append(("fox-c/sent/1.", raw("Own", sender="cy@example.com", to="x@example.com")))
    for name, message in rows:
        write(tmp_path / "maildir" / name, message)
    imported = import_mail(table(tmp_path / "emails.csv", rows) if as_table else tmp_path / "maildir", tmp_path / "s")
    assert (imported.imported, imported.owners) == (3, {ANN: 2, "cy@example.com": 2})
    cy = {"inbox_address": "cy@example.com"}
    assert found(tmp_path / "s", "shared", cy) == found(tmp_path / "s", "shared") != []
    assert found(tmp_path / "s", "secret", cy) == []


def test_two_peoples_mail_stays_apart_and_so_does_a_bcc(tmp_path):
    bob = "bob@example.com"
    mail = {"sender": ANN, "to": "bob@example.com"}
    store(tmp_path, raw(**mail, Bcc="cy@example.com"))
    assert import_mail(write(tmp_path / "b", mbox(raw(**mail))), tmp_path / "mail.sqlite").owners == {bob: 1}
    [id] = found(tmp_path / "mail.sqlite", "hello", {"inbox_address": bob})
    assert "Bcc" not in result(tmp_path / "mail.sqlite", "read", {"inbox_address": bob}, id=id)


def test_loose_messages_and_ordinary_folders_are_one_mailbox(tmp_path):
    names = ["tax-q1/a.txt", "project-x/Courier delivery.eml", "Subscriptions"]
    paths = [write(tmp_path / "mail" / n, raw(n, to=to)) for n, to in zip(names, ["all@x.y", ANN, ANN], strict=True)]
    (tmp_path / "top").mkdir()
    (tmp_path / "top/link").symlink_to(tmp_path / "mail")
    (tmp_path / "mail/loop").symlink_to(tmp_path / "top")
    assert import_mail(paths, tmp_path / "a").owners == import_mail(tmp_path / "top", tmp_path / "b").owners == {ANN: 3}


def test_a_line_that_starts_with_from_is_text_unless_it_is_a_separator(tmp_path):
    body = "Hi\n\nFrom 9:00 to 10:00 on 3 May 2024 we meet.\nWhere: here\n\nFrom Bob"
    source = write(tmp_path / "a.mbox", mbox(raw(body=body)).rstrip())
    assert result(source, "read", id=1).endswith(body.replace("\n\n", "\n"))


def test_what_cannot_be_read_is_counted_and_named(command, monkeypatch):
    monkeypatch.setattr(sources, "_MAX_BYTES", 2000)
    write(Path("mail/a.mbox"), mbox(raw("One"), b"\x01\x02\n", raw("Big", "x\n" * 2000), raw("Two")))
    write(Path("mail/photo.png"), b"\x89PNG\0")
    write(Path("mail/cut.mbox.gz"), gzip.compress(mbox(raw("Three")))[:30])
    status, imported, _ = command("import", "mail", "mail", "--out", "mail/s.db", "--json")
    assert (status, imported["imported"], imported["skipped"]) == (0, 2, 4)
    names = ["a.mbox, message 2: it has no", "a.mbox, message 3: it is larger", "cut.mbox.gz", "photo.png"]
    assert all(name in fault for name, fault in zip(names, imported["faults"], strict=True))
    assert "Skipped mail/photo.png" in command("import", "mail", "mail", "--out", "mail/s.db")[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["gone", "--out", "s"], "gone: no such file"),
        (["notes.txt", "--out", "s"], "No mail was found"),
        (["a.zip", "--out", "s"], "Unpack it"),
        (["a.mbox", "--out", "a.mbox"], "is a source"),
        (["a.mbox", "--out", "notes.txt"], "not a mail store"),
        (["a.mbox", "--out", "other.db"], "not a mail store"),
        (["a.mbox", "--out", "."], "is a folder"),
        (["a.mbox", "--out", "s", "--owner", " "], "owner is empty"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(command, arguments, cause):
    write(Path("a.mbox"), mbox(raw())), write(Path("notes.txt"), b"notes"), write(Path("a.zip"), b"PK\3\4")
    sqlite3.connect("other.db").executescript("CREATE TABLE mine (x)").connection.close()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, _, errors = command("import", "mail", *arguments)
    assert (status, cause in errors) == (2, True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_store_from_a_newer_release_is_refused(tmp_path):
    data = store(tmp_path, raw())
    sqlite3.connect(data).execute("PRAGMA user_version = 2").connection.close()
    with pytest.raises(etude.EtudeError, match="newer Etude"):
        found(data, "x")


KILLED = """
import os, sys
from etude.envs.email.mail import importer, store
importer._BATCH_MAILS, hold = 100, store.MailStore._hold

def dying(self, id, *rest):
    self.rows("PRAGMA cache_size = 1")  # so that the open transaction has reached the file
    return os.kill(os.getpid(), 9) if id == 190 else hold(self, id, *rest)

store.MailStore._hold = dying
importer.import_mail(*sys.argv[1:])
"""


def test_a_killed_import_leaves_a_store_that_opens_and_goes_on(tmp_path):
    source = write(tmp_path / "a.mbox", mbox(*(raw(f"Mail n{n}", "word " * 500) for n in range(250))))
    assert subprocess.run([sys.executable, "-c", KILLED, source, tmp_path / "s"]).returncode == -signal.SIGKILL
    assert (tmp_path / "s-journal").exists()
    assert (found(tmp_path / "s", "n99"), found(tmp_path / "s", "n100")) == ([100], [])
    assert import_mail(source, tmp_path / "s").imported == 150


def test_every_public_sample_imports_with_readable_text(public_data, tmp_path):
    root = public_data / "mail_formats"
    imported = import_mail([root / "eml", root / "mbox"], tmp_path / "s", owner=ANN)
    assert (imported.skipped, imported.imported + imported.duplicates) == (0, 41)
    for origin, text in MailStore(tmp_path / "s").rows("SELECT origin, sender || subject || body FROM mails"):
        assert text.strip() and "\ufffd" not in text and "=?" not in text and "<html" not in text.lower(), origin


@pytest.mark.parametrize("is_new", [True, False])
def test_private_mail_is_in_no_file_that_others_can_read(tmp_path, monkeypatch, is_new):
    source = write(tmp_path / "Inbox", mbox(*THREE))
    out = tmp_path / "store" / "s.db"
    modes = {}
    source.chmod(0o600)
    if not is_new:
        import_mail(write(tmp_path / "Public", mbox(raw("News"))), out)
        out.chmod(0o644)

    def watching(text):  # Mail is indexed in the middle of a transaction.
        modes.update({file.name: mode(file) for file in out.parent.iterdir()})
        return text

    monkeypatch.setattr("etude.envs.email.mail.store.indexed", watching)
    with usual_umask():
        import_mail(source, out)
    assert modes == {"s.db": 0o600, "s.db-journal": 0o600}


def test_mail_given_as_data_leaves_no_copy_after_a_kill(tmp_path):
    source = write(tmp_path / "Inbox", mbox(*THREE))
    script = (
        "import os, sys; from etude.envs.email.mail.importer import open_store; "
        "open_store(sys.argv[1]); os.kill(os.getpid(), 9)"
    )
    ended = subprocess.run([sys.executable, "-c", script, source], env=os.environ | {"TMPDIR": str(tmp_path)})
    assert (ended.returncode, list(tmp_path.iterdir())) == (-signal.SIGKILL, [source])
