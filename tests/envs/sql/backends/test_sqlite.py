"""A fault of the file or of a worker is never the query's."""

import contextlib
import sqlite3

import pytest

import etude
from etude.envs.sql.backends.file import WorkerPool
from etude.envs.sql.database import QueryError
from etude.envs.sql.lookup import find_database


@pytest.fixture
def writer(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "t.sqlite", isolation_level=None)) as connection:
        connection.execute("CREATE TABLE t AS SELECT 7 AS n")
        yield connection


def test_a_writer_s_lock_stops_the_job(writer, tmp_path):
    database = find_database(tmp_path / "t.sqlite", None)
    writer.execute("BEGIN EXCLUSIVE")
    with pytest.raises(etude.EtudeError, match="is locked by a program") as caught:
        database.query("SELECT n FROM t", 2)
    assert not isinstance(caught.value, QueryError)
    writer.execute("ROLLBACK")
    assert database.query("SELECT n FROM t", 2).rows == [(7,)]


def test_a_worker_that_was_killed_while_idle_is_replaced(writer, tmp_path):
    pool = WorkerPool("sqlite")
    request = {"path": str(tmp_path / "t.sqlite"), "stamp": "", "sql": "SELECT n FROM t", "seconds": 5, "caps": (9, 99)}
    pool.ask(request, 5)
    worker = pool.idle.get()
    worker.kill()
    worker.wait()
    pool.idle.put(worker)
    assert pool.ask(request, 5)["rows"] == [[7]]
