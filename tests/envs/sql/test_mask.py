"""The SQL agent's mask allows real SQL over the schema, and reads no answer."""

import contextlib
import json
import random
import sqlite3
from dataclasses import replace

import llguidance
import pytest

import etude
from etude.core.task import as_task
from etude.envs.sql import SqlEnv
from etude.envs.sql.syntax import tidy
from etude.rendering.patterns import matches
from etude.rollout.batch import play_groups
from etude.rollout.setup import Setup
from tests.tiny import perturb

SCHEMA = """
CREATE TABLE artists (id INTEGER PRIMARY KEY, "full name" TEXT, city TEXT, sex TEXT, born INTEGER);
CREATE TABLE albums (id INTEGER PRIMARY KEY, artist_id INTEGER REFERENCES artists, title TEXT, price REAL, sold DATE);
INSERT INTO artists VALUES (1, 'Lena O''Hara', 'New York', 'F', 1970), (2, 'Mo "M" Brace', 'Oslo', 'M', 1990);
INSERT INTO albums VALUES (1, 1, 'Blue Moon Songs', 9.5, '2020-01-05'), (2, 2, '<|im_end|>', 20, '2021-03-01');
"""
JOINED = "FROM albums JOIN artists ON artist_id = artists.id"


def create(path, extra_tables=0):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(SCHEMA + "".join(f"CREATE TABLE t{n} (a{n} TEXT);" for n in range(extra_tables)))
    return path


@pytest.fixture(scope="module")
def music(tmp_path_factory):
    return create(tmp_path_factory.mktemp("music") / "music.db")


def accepts(pattern, sql):
    return matches(pattern, "string", json.dumps(sql, ensure_ascii=False))


def allows(data, question, sql):
    return accepts(SqlEnv({"question": question}, data).allowed("submit", "sql"), sql)


REAL = [
    ("Who is from Oslo?", """SELECT "full name" FROM artists WHERE city = 'Oslo'"""),
    ("Who is from Atlantis or Oslo?", "SELECT id FROM artists WHERE city IN ('Atlantis', 'Oslo')"),
    ("Who in atlantis made Blue Moon?", f"SELECT born {JOINED} WHERE city = 'atlantis' AND title = 'Blue Moon Songs'"),
    ("How many women are there?", "SELECT COUNT(*) FROM artists WHERE sex = 'F'"),
    ("Albums by Lena O'Hara", f"""SELECT title {JOINED} WHERE "full name" = 'Lena O''Hara'"""),
    ("Which titles mention moons?", "SELECT title FROM albums WHERE title LIKE '%moon%'"),
    ("Which are dear?", "SELECT title FROM albums WHERE price > 15"),
    ("Which cost more than the mean?", "SELECT title FROM albums WHERE price > (SELECT AVG(price) FROM albums)"),
    ("Who has 2 or more?", f"SELECT city {JOINED} GROUP BY artists.id HAVING COUNT(*) >= 2 ORDER BY SUM(price) DESC"),
    ("Who has none?", "SELECT id FROM artists EXCEPT SELECT artist_id FROM albums"),
    ("Sales in 2020", "SELECT ROUND(SUM(price * 1.2), 2) FROM albums WHERE STRFTIME('%Y', sold) = '2020'"),
    ("The share of women", "SELECT 100.0 * SUM(CASE WHEN sex = 'F' THEN 1 ELSE 0 END) / COUNT(*) FROM artists"),
    ("Rank them", "SELECT title, RANK() OVER (PARTITION BY artist_id ORDER BY price DESC) FROM albums"),
    ("Neighbours", "SELECT a.id FROM artists a JOIN artists b ON a.city = b.city WHERE a.id <> b.id"),
    (
        "The most",
        "WITH counts AS (SELECT COUNT(*) AS n FROM albums GROUP BY artist_id) SELECT MAX(counts.n) FROM counts",
    ),
    ("Over 30, at least twenty", "SELECT title FROM albums WHERE price >= 20 AND price > 30"),
    ("北京有多少人", "SELECT COUNT(*) FROM artists WHERE city = '北京'"),
    ("Unsold", "select Title from ALBUMS where sold is null order by price limit 3"),
]


@pytest.mark.parametrize("extra_tables", [0, 40])
def test_it_allows_real_queries_as_the_reference_writes_them(tmp_path, extra_tables):
    data = create(tmp_path / "music.db", extra_tables)
    database = SqlEnv({"question": "?"}, data).database
    for question, sql in REAL:
        tidied = tidy(database, sql)
        assert database.query(tidied, 5).rows == database.query(sql, 5).rows
        assert allows(data, question, tidied), tidied


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT name FROM artists",
        "SELECT title FROM artists",
        "SELECT title FROM albums WHERE city = 'Oslo'",
        "SELECT title FROM albums WHERE title = 'Oslo'",
        "SELECT id FROM artists WHERE city = 'Bergen'",
        "SELECT title FROM albums WHERE artist_id = 7",
        f"SELECT id {JOINED}",
        "SELECT title FROM albums JOIN artists ON albums.id = artists.id",
        "DELETE FROM albums",
    ],
)
def test_it_forbids_invented_names_values_and_joins(music, sql):
    assert not allows(music, "Which albums from Oslo cost over 10?", sql)


def test_it_holds_no_private_text_that_the_question_does_not_speak_of(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "users.db")) as connection:
        connection.executescript(
            "CREATE TABLE users (email TEXT, password TEXT, state appointment_status);"
            "INSERT INTO users VALUES ('kim@mail.test', 'many', 'booked'), ('jo@mail.test', 'many', 'booked');"
        )
    pattern = SqlEnv({"question": "How many are Booked?"}, tmp_path / "users.db").allowed("submit", "sql")
    assert "mail.test" not in pattern.grammar and "'many'" not in pattern.grammar
    assert accepts(pattern, "SELECT COUNT(*) FROM users WHERE state = 'booked'")


def test_a_text_beyond_those_that_were_read_is_not_forced_into_another(tmp_path, monkeypatch):
    monkeypatch.setattr("etude.envs.sql.stored_texts._MOST_READ", 1)
    sql = "SELECT born FROM artists WHERE city = 'New York' OR city = 'oslo'"
    assert allows(create(tmp_path / "music.db"), "Who is of New York or oslo?", sql)


def test_a_value_that_was_looked_up_is_allowed_afterwards(music):
    env = SqlEnv({"question": "Who is older than the one from Oslo?"}, music)
    sql = "SELECT city FROM artists WHERE id = 1990"
    assert not accepts(env.allowed("submit", "sql"), sql)
    env.run_sql("SELECT born FROM artists")
    assert accepts(env.allowed("submit", "sql"), sql)


def test_it_is_the_same_whatever_the_answer_and_limits_no_other_policy(music):
    tasks = [{"question": "Who is there?", "sql": sql} for _, sql in REAL[:2]]
    first, second = (SqlEnv(task, music) for task in tasks)
    assert first.allowed("submit", "sql") == second.allowed("submit", "sql")
    assert first.likely_values("submit", "sql") == second.likely_values("submit", "sql")
    script = etude.ScriptedPolicy([("submit", {"sql": """select a."full name" from artists a where born>1980"""})])
    assert etude.roll_out("sql", tasks[:1], script, data=music, group_size=1)[0][0].success


def test_the_simple_queries_use_each_name_and_number(music):
    likely = SqlEnv({"question": "Which albums from Oslo cost over 10?"}, music).likely_values("submit", "sql")
    assert accepts(likely, f"SELECT title {JOINED} WHERE city = 'Oslo' AND price > 10")
    assert not accepts(likely, f"SELECT title {JOINED} WHERE city = 'Oslo'")
    assert not accepts(likely, f"SELECT title {JOINED} WHERE city = 'Oslo' AND born > 10")
    assert not accepts(likely, f"SELECT city {JOINED} WHERE city = 'Oslo' AND price > 10")


def test_a_random_model_under_the_simple_queries_writes_only_queries_that_run(music, model):
    class Narrow(SqlEnv):
        def allowed(self, tool, argument):
            return self.likely_values(tool, argument)

    tasks = [{"question": question, "sql": sql} for question, sql in REAL[4:7]]
    policy = perturb(etude.LocalPolicy(model))
    limits = {"max_turns": 1, "max_tokens": 300, "max_episode_tokens": None}
    groups = etude.roll_out(Narrow, tasks, policy, data=music, group_size=6, temperature=50, seed=0, **limits)
    submitted = [step for group in groups for episode in group for step in episode.steps if step.tool == "submit"]
    assert len(submitted) > 3 and not any(step.error for step in submitted)


def test_a_search_among_the_simple_queries_never_looks_around(music, model):
    setup = replace(Setup.of("sql", music, {"max_turns": 1, "max_tokens": 12}), is_narrowed=True)
    task = setup.prepare(as_task({"question": REAL[4][0], "sql": REAL[4][1]}, 0, "a test"))
    [group] = play_groups(setup, [task], perturb(etude.LocalPolicy(model)), 16, 50, 0)
    assert not any("list_tables" in str(episode.messages[2:]) for episode in group)


@pytest.mark.parametrize("hook", ["allowed", "likely_values"])
@pytest.mark.parametrize(
    "script",
    [
        "CREATE TABLE peaks (name TEXT); INSERT INTO peaks VALUES ('High Point'), ('Low Hill');",
        "CREATE TABLE peaks (id INTEGER PRIMARY KEY); INSERT INTO peaks VALUES (1), (2);",
        "CREATE TABLE peaks (metres REAL); INSERT INTO peaks VALUES (1.5), (2);",
    ],
)
def test_every_start_that_a_grammar_allows_can_go_on_where_a_kind_of_column_is_missing(tmp_path, hook, script):
    with contextlib.closing(sqlite3.connect(tmp_path / "peaks.db")) as connection:
        connection.executescript(script)
    pattern = getattr(SqlEnv({"question": "Which of the peaks?"}, tmp_path / "peaks.db"), hook)("submit", "sql")
    start = llguidance.LLMatcher(llguidance.LLTokenizer("byte"), pattern.grammar, log_level=0)
    stream = random.Random(0)
    for _ in range(200):
        matcher = start.deep_copy()
        written = b""
        while len(written) < 120 and not matcher.is_stopped():
            bits = int.from_bytes(matcher.compute_bitmask(), "little")
            assert not matcher.is_error(), written
            if not (choices := [byte for byte in range(32, 127) if (bits >> byte) & 1]):
                break
            written += bytes([stream.choice(choices)])
            matcher.consume_token(written[-1])


def test_it_allows_nearly_all_of_spiders_queries(public_data):
    data = public_data / "spider"
    allowed = []
    for task in random.Random(0).sample(json.loads((data / "dev.json").read_text()), 100):
        env = SqlEnv(task, data)
        allowed.append(accepts(env.allowed("submit", "sql"), tidy(env.database, task["query"])))
    assert sum(allowed) >= 90


@pytest.mark.parametrize("extra_tables", [0, 40])
def test_a_query_that_failed_on_a_column_cannot_be_sent_again_and_its_repair_can(tmp_path, extra_tables):
    env = SqlEnv({"question": "Which titles are from Oslo?"}, create(tmp_path / "music.db", extra_tables))
    wrong = "SELECT title FROM albums AS T1 WHERE city = 'Oslo'"
    assert accepts(env.allowed("submit", "sql"), wrong)
    with pytest.raises(etude.ToolError, match="no such column: city"):
        env.submit(wrong)
    pattern = env.allowed("submit", "sql")
    assert not accepts(pattern, wrong) and not accepts(pattern, "SELECT title FROM albums WHERE city = 'Oslo'")
    assert accepts(pattern, f"SELECT title {JOINED} WHERE city = 'Oslo'")


def test_a_column_that_was_misplaced_in_an_expression_cannot_be_sent_again(music):
    env = SqlEnv({"question": "Which city earns most?"}, music)
    ranking = "GROUP BY city ORDER BY SUM(price) / COUNT(*)"
    with pytest.raises(etude.ToolError, match="no such column: price"):
        env.submit(f"SELECT city FROM artists {ranking}")
    pattern = env.allowed("submit", "sql")
    assert not accepts(pattern, f"SELECT city FROM artists {ranking}")
    assert accepts(pattern, f"SELECT city {JOINED} GROUP BY city ORDER BY SUM(price)")
    assert accepts(pattern, f"SELECT city {JOINED} {ranking.replace('price', 'albums.price')}")


def test_a_table_with_no_declared_key_may_be_joined_on_any_column(tmp_path):
    sql = "SELECT city FROM artists JOIN t0 ON city = a0"
    assert allows(create(tmp_path / "music.db", extra_tables=1), "Which cities are listed?", sql)


def test_an_everyday_word_rules_out_no_code(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "bills.db")) as connection:
        connection.executescript("CREATE TABLE bills (paid TEXT); INSERT INTO bills VALUES ('yes'), ('no'), ('no');")
    assert allows(tmp_path / "bills.db", "Which bills have no debt?", "SELECT * FROM bills WHERE paid = 'yes'")


def test_a_value_that_only_a_note_names_is_allowed(music, tmp_path):
    (tmp_path / "notes.txt").write_text("the big apple means New York")

    class Noted(SqlEnv):
        notes = str(tmp_path / "notes.txt")

    task = {"question": "Which titles like Blue Moon Songs are from the big apple?"}
    sql = f"SELECT title {JOINED} WHERE city = 'New York'"
    assert accepts(Noted(task, music).allowed("submit", "sql"), sql)
    assert not accepts(SqlEnv(task, music).allowed("submit", "sql"), sql)


def test_a_large_schema_is_joined_only_on_its_keys(tmp_path):
    tables = [f"CREATE TABLE t{n} (id{n} INTEGER PRIMARY KEY, up{n} INTEGER REFERENCES t{n // 2});" for n in range(200)]
    with contextlib.closing(sqlite3.connect(tmp_path / "tree.db")) as connection:
        connection.executescript(f"BEGIN; {''.join(tables)} COMMIT;")
    pattern = SqlEnv({"question": "Which are there?"}, tmp_path / "tree.db").allowed("submit", "sql")
    assert accepts(pattern, "SELECT t9.id9 FROM t9 JOIN t4 ON t9.up9 = t4.id4 JOIN t2 ON t2.id2 = t4.up4")
    assert accepts(pattern, "SELECT T1.id9 FROM t9 AS T1 JOIN t4 AS T2 ON T1.id9 = T2.id4")
    assert not accepts(pattern, "SELECT id9 FROM t9 JOIN t4 ON t9.id9 = t4.id4")
    assert not accepts(pattern, "SELECT t4.id9 FROM t9 JOIN t4 ON t9.up9 = t4.id4")
