import contextlib
import json
import sqlite3
from collections import Counter

import pytest

import etude
from etude.envs.sql import SqlEnv, shop
from etude.envs.sql.backends.sqlite import open_sqlite
from etude.envs.sql.database import MAX_ROWS, QueryError
from etude.evaluation.splits.splits import Splits
from etude.policies.scripted import reference_policy
from etude.rollout.setup import Setup

SCHEMA = """
CREATE TABLE artists (id INTEGER PRIMARY KEY, "full name" TEXT, born INTEGER);
CREATE TABLE "order" (id INTEGER PRIMARY KEY, artist_id INTEGER REFERENCES artists, "group" TEXT, "a""b" REAL);
INSERT INTO artists VALUES (1, 'Lena O''Hara', 1970), (2, 'Mo {Brace}', 1980), (3, 'Ünal Yıldız', 1990);
INSERT INTO "order" VALUES (1, 1, 'x', 1.5), (2, 1, 'y', 2.5), (3, 2, 'y', 4.0), (4, 3, NULL, NULL);
"""
TASK = {"question": "Who was born after 1975?", "sql": 'SELECT "full name" FROM artists WHERE born > 1975'}


def create(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    connection = sqlite3.connect(path)
    connection.executescript(SCHEMA)
    connection.close()
    return path


@pytest.fixture
def music(tmp_path):
    return create(tmp_path / "my music #1?.db")


def play(data, *moves, task=TASK, **settings):
    return etude.roll_out("sql", [task], etude.ScriptedPolicy(moves), data=data, group_size=2, **settings)[0][0]


def test_the_tools_show_tables_columns_and_rows(music):
    looks = [("list_tables", {}), ("describe_table", {"table": "ORDER"}), ("describe_table", {"table": "x'; --"})]
    episode = play(music, looks, ("run_sql", {"sql": "SELECT id, born FROM artists"}), options={"shown_rows": 2})
    assert [step.result for step in episode.steps] == [
        'artists, "order"',
        'id INTEGER key, artist_id INTEGER -> artists, "group" TEXT, "a""b" REAL',
        "Error: no such table: x'; --",
        "1 | 1970\n2 | 1980\n... 1 more rows",
    ]
    assert 'artists(id, "full name", born)' in episode.messages[0]["content"]
    assert "born" not in play(music, options={"schema_chars": 30}).messages[0]["content"]


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM artists",
        "WITH x AS (SELECT 1) INSERT INTO artists(id) SELECT 9 FROM x",
        "UPDATE artists SET born = 0 RETURNING id",
        "UPDATE sqlite_master SET sql = ''",
        "SELECT 1; DROP TABLE artists",
        "CREATE TEMP TABLE artists (id)",
        "ATTACH '{folder}/new.db' AS other",
        "ATTACH ':memory:' AS other",
        "VACUUM INTO '{folder}/copy.db'",
        "PRAGMA query_only = OFF",
        "PRAGMA journal_mode = WAL",
        "PRAGMA case_sensitive_like = ON",
        "BEGIN EXCLUSIVE",
        "ANALYZE",
        "SELECT load_extension('{folder}/x')",
        "SELECT zeroblob(900000000) || zeroblob(9)",
        "SELECT '\0'",
        "",
    ],
)
def test_no_sql_changes_the_database_or_makes_a_file(music, sql):
    before, sql = music.read_bytes(), sql.format(folder=music.parent)
    episode = play(music, ("run_sql", {"sql": sql}), ("submit", {"sql": sql}))
    assert episode.steps[0].error
    assert episode.success is False
    assert (music.read_bytes(), list(music.parent.iterdir())) == (before, [music])
    assert play(music, ("submit", {"sql": TASK["sql"]})).success


@pytest.mark.parametrize(
    "sql",
    [
        "WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM c) SELECT COUNT(*) FROM c",
        # One instruction that would take hours, during which SQLite checks for no interrupt.
        "SELECT instr(printf('%.*c', 40000000, 'a'), printf('%.*c', 20000000, 'a') || 'b')",
    ],
)
def test_a_runaway_query_is_stopped_and_the_next_one_works(music, sql):
    database = open_sqlite(music)
    with pytest.raises(QueryError, match=r"timed out after 0\.2 s"):
        database.query(sql, 0.2)
    assert database.query("SELECT value FROM json_each('[7]')", 5).rows == [(7,)]


def test_rows_and_bytes_are_capped():
    database = open_sqlite(shop.path())
    many = database.query("SELECT 1 FROM orders a, orders b, orders c", 30)
    assert (len(many.rows), many.capped) == (MAX_ROWS, True)
    wide = database.query("SELECT printf('%.*c', 6000000, 'a') FROM orders", 30)
    assert (len(wide.rows), wide.capped) == (2, True)


def test_the_process_reward_rises_with_progress_and_the_outcome_reward_does_not(music):
    attempts = ["hello", "SELECT id FROM artists", 'SELECT "full name" FROM artists WHERE born < 1975']
    attempts += ["SELECT a.[full name] FROM artists a WHERE id > 1"]

    def rewards(**settings):
        return [play(music, ("submit", {"sql": sql}), **settings).reward for sql in attempts]

    assert rewards(reward="outcome") == [0, 0, 0, 1]
    graded = rewards(reward="process")
    assert graded == sorted(set(graded))
    assert graded[-1] == 1.5


def test_a_task_with_no_gold_query_is_scored_where_success_has_no_weight(music):
    script = etude.ScriptedPolicy([("submit", {"sql": "SELECT id FROM artists"})])
    [[episode]] = etude.roll_out(
        "sql", [{"question": "Who?"}], script, data=music, group_size=1, weights={"success": 0}
    )
    assert (episode.error, episode.reward) == (None, 0)
    assert play(music, *[("list_tables", {})] * 3, ("submit", {"sql": TASK["sql"]})).reward < 1.5


def test_a_task_whose_gold_is_empty_fails_or_hangs_is_skipped_and_reported(music, caplog):
    endless = "WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x FROM c) SELECT COUNT(*) FROM c"
    tasks = [TASK, *({"question": "?", "sql": sql} for sql in ("SELECT 1 WHERE 0", "SELECT nope", endless))]
    [score] = etude.evaluate("sql", tasks, "reference", data=music, options={"timeout": 0.2}).policies
    assert (score.n, score.success) == (1, 1)
    assert "Skipped 3 tasks: the gold query fails (2), the gold result is empty (1)" in caplog.text


def test_spider_and_bird_files_load_on_a_folder_of_databases(tmp_path):
    for db_id in ("one", "two"):
        create(tmp_path / "database" / db_id / f"{db_id}.sqlite")
    rows = [
        {"db_id": "one", "question": "A?", "query": TASK["sql"], "sql": {"from": []}},
        {"question_id": 41, "db_id": "two", "question": "B?", "evidence": "A hint.", "SQL": TASK["sql"]},
    ]
    (tmp_path / "dev.json").write_text(json.dumps(rows))
    for data in (tmp_path, tmp_path / "database"):
        played = etude.evaluate("sql", tmp_path / "dev.json", "reference", data=data).policies[0].played
        assert [(episode.task_id, episode.success) for episode in played] == [("0", True), ("41", True)]
    assert played[1].messages[1]["content"].endswith("B?\nA hint.")
    with pytest.raises(etude.EtudeError, match=r"task 0: .* has no database"):
        etude.evaluate("sql", [TASK | {"db_id": "../database/one/one"}], "reference", data=tmp_path / "database")
    with pytest.raises(etude.EtudeError, match="needs a `db_id`"):
        etude.evaluate("sql", [TASK], "reference", data=tmp_path)


def test_questions_for_an_awkward_schema_are_verified_and_split_by_query(music):
    train, test = SqlEnv.tasks(music, "train", 80), SqlEnv.tasks(music, "test", 4)
    assert {task["shape"] for task in train} >= {"filter", "count", "aggregate", "top rows", "group", "pairs", "lookup"}
    assert not {task["sql"] for task in train} & {task["sql"] for task in test}
    assert etude.evaluate("sql", train + test, "reference", data=music).success == 1


def test_the_shop_holds_out_whole_queries_of_every_shape():
    train, test = SqlEnv.tasks(None, "train"), SqlEnv.tasks(None, "test")
    shapes = Counter(task["shape"] for task in test)
    assert (len(test), len(shapes)) == (100, 7)
    assert not {task["sql"] for task in train} & {task["sql"] for task in test}
    for task, [episode, _] in zip(test, etude.roll_out("sql", test, reference_policy(), group_size=2), strict=True):
        assert episode.success
        if task["shape"] == "lookup":
            stored = episode.task["sql"].split("'")[1]
            assert stored not in episode.task["question"]
            assert stored in episode.messages[1]["content"]


@pytest.mark.parametrize(
    ("data", "tasks"), [("geoquery/geography.sqlite", "geoquery/test.jsonl"), ("spider", "spider/dev.json")]
)
def test_gold_matches_itself_on_public_data(public_data, data, tasks):
    assert etude.evaluate("sql", public_data / tasks, "reference", data=public_data / data).success == 1


def test_a_failing_submission_is_an_error_that_ends_the_episode_with_no_answer(music):
    episode = play(music, ("submit", {"sql": "DELETE FROM artists"}))
    assert (episode.end, episode.steps[0].error, episode.answer, episode.success) == ("final", True, None, False)


def test_a_hand_written_loop_reads_tasks_as_training_does(music, tmp_path):
    rows = [{"question": "A?", "query": TASK["sql"], "sql": {}}, {"question": "B?", "query": "SELECT 1 WHERE 0"}]
    (tmp_path / "spider.json").write_text(json.dumps(rows))
    [group] = etude.roll_out("sql", tmp_path / "spider.json", "reference", data=music)
    assert all(episode.success for episode in group)


def test_a_question_is_held_out_however_its_gold_is_spelt(music):
    other = {"question": "How many?", "sql": "SELECT COUNT(*) FROM artists"}
    twin = {"question": TASK["question"].upper(), "sql": TASK["sql"] + ";", "db_id": "music"}
    splits = Splits.of(Setup.of("sql", music), [TASK, other], None, [twin])
    assert splits.train == [other | {"slice": "one-step"}]


def test_a_live_database_with_its_own_collation_and_an_rtree_is_scored_on_its_present_rows(music):
    with contextlib.closing(sqlite3.connect(music, isolation_level=None)) as owner:
        owner.create_collation("LOCALIZED", lambda a, b: (a > b) - (a < b))
        owner.executescript("""
            PRAGMA journal_mode = WAL;
            CREATE INDEX by_group ON "order" ("group" COLLATE LOCALIZED);
            CREATE VIRTUAL TABLE boxes USING rtree(id, low, high); INSERT INTO boxes VALUES (7, 0, 1);
        """)
        moves = ("run_sql", {"sql": "SELECT id FROM boxes"}), ("submit", {"sql": TASK["sql"]})
        assert play(music, *moves).steps[0].result == "7"
        owner.execute("INSERT INTO artists VALUES (4, 'New', 2000)")
        assert play(music, *moves).success


def test_tasks_counts_its_rejections_and_never_replaces_a_database(command, music):
    before = music.read_bytes()
    status, _, error = command("tasks", "sql", "--data", music, "--out", music, "--force")
    assert (status, music.read_bytes()) == (2, before)
    assert "holds data" in error
    _, result, _ = command("tasks", "sql", "--data", music, "--out", "tasks.jsonl", "--limit", 100, "--json")
    assert (
        result["rejected"] == sum(result["reasons"].values()) > result["reasons"]["the answer is nothing or zero"] > 0
    )
