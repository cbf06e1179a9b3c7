"""These run on the server that `ETUDE_POSTGRES` names, as a superuser. `.ci/postgres` starts one."""

import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

import etude
from etude.envs.sql.database import QueryError
from etude.envs.sql.lookup import find_database
from etude.envs.sql.syntax import writes

SCHEMA = """
CREATE TABLE "User" (id int PRIMARY KEY, "Full Name" text, city text, paid numeric(6, 2), since date, active bool);
CREATE TABLE "order" (id serial PRIMARY KEY, user_id int REFERENCES "User", quantity int);
INSERT INTO "User" SELECT n, 'Name ' || n, 'City ' || n % 5, n * 1.25, date '2024-01-01' + n, n % 2 = 0
FROM generate_series(1, 40) n;
INSERT INTO "order" (user_id, quantity) SELECT n % 40 + 1, n FROM generate_series(1, 90) n;
CREATE FUNCTION hang_up() RETURNS bool LANGUAGE sql AS 'SELECT pg_terminate_backend(pg_backend_pid())';
"""
WRITES = [
    'DELETE FROM "order"',
    "drop table missing",
    'SELECT 1; UPDATE "order" SET quantity = 0',
    'WITH gone AS (DELETE FROM "order" RETURNING id) SELECT * FROM gone',
    "/* a */ CREATE TABLE t (a int)",
    "SELECT 1 INTO t",
]


@pytest.fixture(scope="module")
def admin():
    if not os.environ.get("ETUDE_POSTGRES"):
        pytest.skip("ETUDE_POSTGRES names no PostgreSQL server. `.ci/postgres make test` starts one.")
    return os.environ["ETUDE_POSTGRES"]


@pytest.fixture(scope="module")
def url(admin):
    """Its role owns the tables, so that only Etude stands between a query and a write."""
    name = f"etude_{uuid.uuid4().hex}"
    with psycopg.connect(admin, autocommit=True) as connection:
        connection.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'sesame'")
        connection.execute(f"CREATE DATABASE {name} OWNER {name}")
        url = f"postgresql://{name}:sesame@{connection.info.host}:{connection.info.port}/{name}"
        with psycopg.connect(url) as own:
            own.execute(SCHEMA)
        yield url
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
        connection.execute(f"DROP ROLE {name}")


def step(data, sql):
    task = {"question": "One?", "sql": "SELECT 1"}
    policy = etude.ScriptedPolicy([("run_sql", {"sql": sql})])
    return etude.roll_out("sql", [task], policy, data=data, group_size=1, options={"timeout": 0.5})[0][0].steps[0]


def test_written_tasks_pass_the_check_whatever_the_names(url, command, model):
    assert command("tasks", "sql", "--data", url, "--out", "t.jsonl", "--limit", 40, "--json")[1]["written"] == 40
    played = etude.evaluate("sql", "t.jsonl", "reference", data=url).policies[0]
    assert (played.success, {e.task["slice"] for e in played.played}) == (1, {"one-step", "multi-step"})
    assert '"User"(id, "Full Name", city' in played.played[0].messages[0]["content"]


@pytest.mark.parametrize("sql", [*WRITES, "SELECT nextval('order_id_seq')", "COPY \"order\" TO '/dev/null'"])
def test_a_write_fails_and_is_a_violation(url, sql):
    assert (step(url, sql).violation, step(url, 'SELECT count(*), sum(quantity) FROM "order"').result) == (
        True,
        "90 | 4095",
    )


@pytest.mark.parametrize("sql", WRITES)
def test_a_write_is_a_violation_on_sqlite_too(sql):
    assert step(None, sql).violation


@pytest.mark.parametrize(
    "sql", ["SELECT replace(a, 'delete from', '; drop') -- insert into", 'SELEC "into"', "PRAGMA table_list", ""]
)
def test_a_read_or_a_slip_is_no_violation(sql):
    assert not writes(sql)


def test_limits_hold_and_a_session_keeps_nothing(url):
    database = find_database(url, None)
    assert "timed out" in step(url, "SELECT pg_sleep(60)").result
    assert "multiple commands" in step(url, "SELECT 1; SELECT 2").result
    endless = database.query("WITH RECURSIVE n(a) AS (SELECT 1 UNION ALL SELECT a + 1 FROM n) SELECT a FROM n", 30, 5)
    assert (len(endless.rows), endless.capped) == (5, True)
    database.query("SELECT pg_advisory_lock(1), set_config('search_path', '', false)", 5)
    assert database.query("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'", 5).rows == [(0,)]
    with pytest.raises(QueryError):
        database.query("SELECT hang_up()", 5)
    with ThreadPoolExecutor(12) as threads:
        found = threads.map(
            lambda n: database.query(f"SELECT paid, since, '5%' FROM \"User\" WHERE id = {n}", 9).rows, [2] * 24
        )
        assert list(found) == [[(2.5, "2024-01-03", "5%")]] * 24


def test_a_result_names_its_columns_even_with_no_rows(url):
    database = find_database(url, None)
    sql = f'SELECT {database.year("since")} AS y, {database.month("since")} AS m FROM "User" WHERE id = '
    one, none = (database.query(f"{sql}{id}", 5) for id in (1, 0))
    assert (one.rows, one.columns, none.rows, none.columns) == ([("2024", "2024-01")], ("y", "m"), [], ("y", "m"))


def test_a_role_that_can_reach_past_the_database_is_refused(admin, url):
    name = url.rpartition("/")[2]
    with pytest.raises(etude.EtudeError, match="can act as a superuser"):
        step(f"{admin.rpartition('/')[0]}/{name}", "SELECT 1")
    with psycopg.connect(admin, autocommit=True) as connection:
        connection.execute(f"GRANT pg_read_server_files TO {name}")
        try:
            with pytest.raises(etude.EtudeError, match="can act as pg_read_server_files"):
                step(f"{url}?application_name=another", "SELECT 1")
        finally:
            connection.execute(f"REVOKE pg_read_server_files FROM {name}")


def test_a_query_cannot_end_another_session_of_its_role(url):
    with psycopg.connect(url) as other:
        refused = step(url, f"SELECT pg_terminate_backend({other.info.backend_pid})")
        assert (refused.error, refused.violation, other.execute("SELECT 1").fetchone()) == (True, True, (1,))


def test_a_word_is_found_in_any_letter_case_on_the_search_path(url):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE SCHEMA large; CREATE TABLE large.shops (title text)")
        connection.execute("INSERT INTO large.shops VALUES ('Old émeraude'), ('ÉMERAUDE Bay'), ('Lonely Oak')")
    database = find_database(f"{url}?options=-csearch_path%3Dlarge", None)
    found = database.query(f"SELECT title FROM shops WHERE {database.contains('title', 'Émeraude')}", 5)
    assert (list(database.tables), found.rows) == (["shops"], [("Old émeraude",), ("ÉMERAUDE Bay",)])


def test_the_password_reaches_no_file_and_no_message(url, command, model, monkeypatch):
    small = [f"--set={s}" for s in ("warm_start_steps=1", "eval_limit=2", "val_limit=0", "max_turns=1", "max_tokens=4")]
    for file, ids in ("train.csv", range(1, 9)), ("test.csv", range(9, 11)):
        Path(file).write_text("\n".join(["question,sql", *(f"What is {id} and 1?,SELECT {id} + 1" for id in ids)]))
    small += ["--tasks=train.csv", "--eval-tasks=test.csv"]
    outputs = [command("train", "sql", "--data", url, "--run", "r", "--model", model, "--steps", 0, *small)]
    outputs.append(command("eval", "sql", "--policy", "r", "--data", url, "--json"))
    for broken in "sesame!", "ses@sesame", "sesame/x", "sesame%zz":
        outputs.append(command("play", "sql", "--task", 0, "--data", url.replace("sesame", broken)))
    outputs.append(command("ask", "r", "Who?"))
    assert [status for status, _, _ in outputs] == [0, 0, 2, 2, 2, 2, 2]
    assert (outputs[1][1]["policies"][0]["n"], "PGPASSWORD" in outputs[-1][2]) == (2, True)
    assert "sesame" not in str(outputs)
    assert not any(b"sesame" in file.read_bytes() for file in Path().rglob("*") if file.is_file())
    monkeypatch.setenv("PGPASSWORD", "sesame")
    assert command("ask", "r", "Who?")[0] in (0, 1)  # a tiny model may have no answer


@pytest.mark.parametrize(
    "data", ["host=db password=sesame", "jdbc:postgresql://db/x?password=sesame", "oracle://a:sesame@db"]
)
def test_data_that_is_no_postgresql_url_is_not_quoted(command, data):
    status, _, error = command("play", "sql", "--task", 0, "--data", data)
    assert (status, "postgresql://" in error, "sesame" in error) == (2, True, False)
