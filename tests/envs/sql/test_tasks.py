"""Questions that are written from a database: their hints, their cost, and their stability."""

import contextlib
import hashlib
import json
import sqlite3

import pytest

import etude
from etude.envs.sql import SqlEnv
from etude.envs.sql.database import Database

EARLY = [("Golden Inn", 3), ("Émeraude Bar", 4), ("Lonely Oak", 5)]
LATE = [("The GOLDEN Fox", 6), ("Old émeraude", 7)]
SHOPS = EARLY + [("-", 1)] * 10 + LATE
"""Two of the first titles share their longest word with a title beyond the sample."""


def create(path, rows):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE shops (name TEXT, staff INTEGER)")
        connection.executemany("INSERT INTO shops VALUES (?, ?)", rows)
    return path


def hinted_titles(data):
    tasks = SqlEnv.tasks(data, "train", 150)
    named = [(title, task) for task in tasks for title, _ in EARLY if f"'{title}'" in task["sql"]]
    return {title for title, task in named if title.lower() not in task["question"].lower()}


def test_a_hint_fits_one_value_of_the_whole_table(tmp_path, monkeypatch):
    monkeypatch.setattr("etude.envs.sql.questions.schema.profile._FEWEST_ROWS", 2)
    monkeypatch.setattr("etude.envs.sql.questions.schema.profile._MOST_ROWS", 2)
    monkeypatch.setattr("etude.envs.sql.questions.sampling.conditions._HINTED", 0.5)
    assert hinted_titles(create(tmp_path / "all.sqlite", SHOPS)) == {"Lonely Oak"}


@pytest.mark.parametrize("data", [[], ["--data", "shops/0.sqlite"], ["--data", "shops"]])
def test_a_limit_does_work_in_proportion_and_keeps_the_splits_apart(command, tmp_path, monkeypatch, data):
    (tmp_path / "shops").mkdir()
    for number in range(3):
        create(tmp_path / f"shops/{number}.sqlite", [(f"Shop {n}", n) for n in range(300)])
    queries = []
    query = Database.query

    def counted(self, sql, *limits, **named):
        queries.append(sql)
        return query(self, sql, *limits, **named)

    monkeypatch.setattr(Database, "query", counted)
    for split in "train", "test":
        queries.clear()
        assert command("tasks", "sql", *data, "--out", split, "--split", split, "--limit", 10)[0] == 0
        assert len(queries) < 80
    train, test = ([task["sql"] for task in etude.read_tasks(split)] for split in ("train", "test"))
    assert (len(train), len(test), set(train) & set(test)) == (10, 10, set())


@pytest.mark.parametrize(("split", "digest"), [("train", "9732d5394282451e"), ("test", "5005d2d7ab7ec404")])
def test_the_shops_tasks_stay_the_same_so_that_stored_runs_resume(split, digest):
    tasks = SqlEnv.tasks(None, split)
    assert hashlib.sha256(json.dumps(tasks).encode()).hexdigest()[:16] == digest


def test_damage_that_a_query_meets_stops_the_job(tmp_path, monkeypatch):
    monkeypatch.setattr("etude.envs.sql.backends.sqlite.Sqlite._check_pages", lambda self: None)  # as for a large file
    path = create(tmp_path / "damaged.sqlite", SHOPS)
    path.write_bytes(path.read_bytes()[:-4096] + b"\xff" * 4096)
    policy = etude.ScriptedPolicy([("run_sql", {"sql": "SELECT SUM(staff) FROM shops"})])
    with pytest.raises(etude.EtudeError, match="corrupt"):
        etude.roll_out("sql", [{"question": "One?", "sql": "SELECT 1"}], policy, data=path, group_size=1)
