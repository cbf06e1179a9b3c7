import errno
import json
import os
import shutil
import sqlite3

import pytest

import etude
from etude.storage.atomic import append_json_line, scratch_folder, write_chunks, write_json_lines, writing
from etude.storage.journal import journal
from etude.storage.privacy import make_folder
from tests.storage.limits import mode, usual_umask


@pytest.fixture(params=["nameless", "named"])
def either_system(request, monkeypatch):
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    with usual_umask():
        yield


def test_any_text_comes_back_from_a_line_that_was_written_or_appended(tmp_path):
    row = {"text": "caf\xe9 \ud83d \\ \u2028\n"}
    write_json_lines(tmp_path / "rows.jsonl", [row])
    append_json_line(tmp_path / "rows.jsonl", row)
    assert [json.loads(line) for line in (tmp_path / "rows.jsonl").read_bytes().splitlines()] == [row, row]


@pytest.mark.usefixtures("either_system")
@pytest.mark.parametrize(
    ("old", "private", "new"),
    [(None, False, 0o644), (None, True, 0o600), (0o600, False, 0o600), (0o660, False, 0o660), (0o644, True, 0o600)],
)
def test_a_write_never_widens_a_mode_not_even_halfway(tmp_path, old, private, new):
    def chunks():
        yield b"secret"
        assert all(mode(file) | new == new for file in tmp_path.iterdir() if file.name != "file")

    if old:
        (tmp_path / "file").touch()
        (tmp_path / "file").chmod(old)
    write_chunks(tmp_path / "file", chunks(), private=private)
    assert [(file.name, mode(file)) for file in tmp_path.iterdir()] == [("file", new)]


@pytest.mark.usefixtures("either_system")
def test_a_write_removes_what_a_dead_writer_left_and_nothing_else(tmp_path):
    for name in ".file.123.partial", ".file.old.partial", ".other.123.partial":
        (tmp_path / name).write_text("half")
    write_chunks(tmp_path / "file", [b"whole"])
    assert sorted(file.name for file in tmp_path.iterdir()) == [".file.old.partial", ".other.123.partial", "file"]


def test_a_scratch_folder_in_use_is_left_alone(tmp_path, monkeypatch):
    with scratch_folder(tmp_path, "work.") as first:
        monkeypatch.setattr(os, "getpid", lambda: 1)
        with scratch_folder(tmp_path, "work.") as second:
            assert (mode(first), mode(second)) == (0o700, 0o700)
    assert not list(tmp_path.iterdir())


def test_a_folder_and_a_journal_are_private_when_their_input_is(tmp_path):
    with usual_umask():
        (tmp_path / "open").touch(0o644)
        (tmp_path / "closed").touch(0o600)
        make_folder(tmp_path / "a", [tmp_path / "open", None, "postgresql://localhost/shop"])
        make_folder(tmp_path / "b", [tmp_path / "open", tmp_path / "closed"])
        with journal(tmp_path / "journal", {}, private=True) as log:
            log.add([{"question": "secret"}])
    assert [mode(tmp_path / name) for name in ("a", "b", "journal")] == [0o755, 0o700, 0o600]


def fill_a_database():
    connection = sqlite3.connect(":memory:")
    connection.executescript("PRAGMA max_page_count = 2; CREATE TABLE t AS SELECT zeroblob(100000)")


def raising(error):
    def fail():
        raise error

    return fail


@pytest.mark.parametrize(
    "fail",
    [
        fill_a_database,
        raising(OSError(errno.ENOSPC, "No space left on device")),
        raising(Exception("Error while serializing: I/O error: No space left on device (os error 28)")),
        raising(OSError("4096 requested and 12 written")),
        raising(shutil.Error([("a", "b", "[Errno 28] No space left on device")])),
    ],
    ids=["sqlite", "python", "safetensors", "numpy", "shutil"],
)
def test_a_full_disk_is_named_whichever_library_meets_it(tmp_path, fail):
    with pytest.raises(etude.EtudeError, match="the disk is full"), writing(tmp_path):
        fail()


def test_an_error_that_is_not_the_disks_passes(tmp_path):
    with pytest.raises(ZeroDivisionError), writing(tmp_path):
        raise ZeroDivisionError
