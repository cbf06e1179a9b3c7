"""What the SQL agent is told about a question, what it may do after a failed query, and what its votes compare."""

import sqlite3

import pytest

import etude
from etude.envs.sql import SqlEnv

SCHEMA = """
CREATE TABLE artist (id INTEGER PRIMARY KEY, name TEXT, password TEXT);
CREATE TABLE album (id INTEGER PRIMARY KEY, title TEXT, made_by INTEGER REFERENCES artist);
CREATE TABLE track (id INTEGER PRIMARY KEY, name TEXT, album_id INTEGER REFERENCES album);
INSERT INTO artist VALUES (1, 'Rust O''Lantern', 'Tin Roof'), (2, 'The Moths', 'x');
INSERT INTO album VALUES (1, 'Tin Roof', 1), (2, 'Lamp Light', 2);
INSERT INTO track VALUES (1, 'Opening', 1), (2, 'Closing', 2);
"""
COUNT = "SELECT COUNT(*) FROM track"


def create(path, further_tables=0):
    connection = sqlite3.connect(path)
    tables = (f"CREATE TABLE ledger_{n} (id INTEGER PRIMARY KEY, amount REAL);" for n in range(further_tables))
    connection.executescript(f"BEGIN; {''.join(tables)} {SCHEMA} COMMIT;")
    connection.close()
    return path


@pytest.fixture
def music(tmp_path):
    return create(tmp_path / "music.sqlite")


def play(data, question, *queries, sql=COUNT, **settings):
    policy = etude.ScriptedPolicy([("submit", {"sql": query}) for query in queries])
    [[episode]] = etude.roll_out(
        "sql", [{"question": question, "sql": sql}], policy, data=data, group_size=1, **settings
    )
    return episode


def hints(data, question, **settings):
    return play(data, question, **settings).messages[1]["content"].splitlines()[1:]


def test_a_value_is_shown_as_it_is_stored_with_the_key_that_no_name_reveals(music):
    assert hints(music, "which albums did rust o'lantern make?") == [
        "Keys: album.made_by = artist.id",
        "Values: artist.name = 'Rust O''Lantern'",
    ]
    assert hints(music, "How many tracks does Tin Roof have?") == ["Values: album.title = 'Tin Roof'"]
    assert hints(music, "How many tracks are there?") == []


def test_hints_do_not_depend_on_the_gold_query_and_can_be_turned_off(music):
    question = "How many tracks does Tin Roof have?"
    assert hints(music, question, sql="SELECT id FROM artist WHERE name = 'The Moths'") == hints(music, question)
    assert hints(music, question, hints=False) == []


def test_of_200_tables_those_of_the_question_are_shown_with_the_one_that_joins_them(tmp_path):
    shown = hints(create(tmp_path / "large.sqlite", 197), "How many tracks have The Moths got?")
    assert sorted(shown[:3]) == ["album(id, title, made_by)", "artist(id, name, password)", "track(id, name, album_id)"]
    assert shown[3:] == ["Keys: album.made_by = artist.id", "Values: artist.name = 'The Moths'"]


def test_a_failed_query_can_be_repaired_but_a_write_ends_the_episode(music):
    repaired = play(music, "How many tracks?", "SELECT COUNT(*) FROM tracks", COUNT)
    assert [step.error for step in repaired.steps] == [True, False]
    assert "no such table: tracks" in repaired.steps[0].result and repaired.success
    wrote = play(music, "How many tracks?", "DELETE FROM track", COUNT)
    assert len(wrote.steps) == 1 and wrote.steps[0].violation and not wrote.success


def test_votes_agree_on_rows_in_any_order_but_not_on_finding_nothing(music):
    def outcome(sql):
        env = SqlEnv({"question": "Which?"}, music)
        env.submit(sql)
        return env.outcome(None)

    assert outcome("SELECT id, name FROM track") == outcome("SELECT name, id FROM track ORDER BY id DESC")
    assert outcome("SELECT id FROM track") != outcome("SELECT id FROM track UNION ALL SELECT 1")
    for head in ("name", "COUNT(*)", "MAX(id)"):
        assert outcome(f"SELECT {head} FROM track WHERE id = 7") != outcome(f"SELECT {head} FROM track WHERE id = 8")


def test_check_says_what_a_constant_query_scores(music):
    gold = [COUNT, "SELECT COUNT(*) FROM album", "SELECT name FROM track", "SELECT title FROM album"]
    tasks = [{"question": f"Question {number}?", "sql": sql} for number, sql in enumerate(gold)]
    constant = etude.check("sql", tasks, data=music).best_constant
    assert "SELECT 2" in constant.move and constant.success == 0.5
