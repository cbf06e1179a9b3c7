import subprocess
import sys
import time

import duckdb
import pytest

import etude
from etude.envs.sql.database import ForeignKey, QueryError
from etude.envs.sql.lookup import find_database

SCHEMA = """
CREATE TABLE "User" (id int PRIMARY KEY, "Full Name" text, paid decimal(6, 2), since date, active bool, "pivot" uint8);
CREATE TABLE "order" (id int PRIMARY KEY, buyer int REFERENCES "User", quantity int);
INSERT INTO "User" SELECT n, 'Näme ' || n, n * 1.25, date '2024-01-01' + n::int, n % 2 = 0, n FROM range(1, 41) t(n);
INSERT INTO "order" SELECT n, n % 40 + 1, n FROM range(1, 91) t(n);
CREATE SEQUENCE numbers;
CREATE VIEW outside AS FROM 'outside.csv';
"""


def create(path, schema):
    with duckdb.connect(path) as connection:
        connection.execute(schema)
    return path


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("duckdb")
    (folder / "outside.csv").write_text("word\nhidden\n")
    return create(folder / "shop.duckdb", SCHEMA.replace("outside.csv", str(folder / "outside.csv")))


@pytest.fixture(scope="module")
def database(path):
    return find_database(path, None)


def test_lists_and_structs_come_as_json_and_a_time_with_a_zone_as_text(database):
    sql = "SELECT [1.5, NULL], {'día': date '2024-01-02', 'on': true}, timestamptz '2024-06-15 10:00+02'"
    [(listed, struct, moment)] = database.query(sql, 5).rows
    assert (listed, struct, moment[:7]) == ("[1.5, null]", '{"día": "2024-01-02", "on": true}', "2024-06")


def test_the_schema_has_its_keys_and_no_view_that_reads_a_file(database):
    assert list(database.tables) == ["order", "User"]
    assert [(column.is_key, column.references) for column in database.tables["order"]] == [
        (True, None),
        (False, ForeignKey("User", "id")),
        (False, None),
    ]
    names = [database.name(column.name) for column in database.tables["User"]]
    assert names == ["id", '"Full Name"', "paid", "since", "active", '"pivot"']


def test_results_have_sqlite_s_types_and_their_columns_names(database):
    dates = f"{database.year('since')} AS y, {database.month('since')} AS m"
    named = database.contains('"Full Name"', "NÄME")
    result = database.query(
        f"SELECT paid, since, active, {dates}, 'a'::blob b FROM \"User\" WHERE id = 2 AND {named}", 5
    )
    assert result.rows == [(2.5, "2024-01-03", "true", "2024", "2024-01", b"a")]
    assert result.columns == ("paid", "since", "active", "y", "m", "b")
    assert database.query('SELECT id FROM "User" WHERE false', 5).columns == ("id",)


@pytest.mark.parametrize(
    "sql",
    [
        'DELETE FROM "order"',
        'SELECT 1; UPDATE "order" SET quantity = 0',
        'WITH gone AS (DELETE FROM "order" RETURNING id) SELECT * FROM gone',
        'CREATE TEMP TABLE "order" (quantity int)',
        "SELECT nextval('numbers')",
        "COPY \"order\" TO '{folder}/copy.csv'",
        "EXPORT DATABASE '{folder}/copy'",
        "ATTACH '{folder}/other.duckdb'",
        "LOAD json",
        "SET memory_limit = '8GB'",
        "CHECKPOINT",
        "SELECT * FROM read_csv('{folder}/outside.csv')",
        "SELECT * FROM '{folder}/outside.csv'",
        "SELECT * FROM outside",
        "SELECT (SELECT size FROM system.main.\"READ_BLOB\"('{folder}/shop.duckdb'))",
        "SELECT * FROM query('SELECT 1')",
        "FROM enable_logging()",
    ],
)
def test_a_write_or_a_reach_outside_fails_and_is_marked(path, database, sql):
    with pytest.raises(QueryError, match="not allowed") as caught:
        database.query(sql.format(folder=path.parent), 5)
    assert caught.value.wrote
    assert database.query('SELECT count(*), sum(quantity) FROM "order"', 5).rows == [(90, 4095)]
    assert sorted(file.name for file in path.parent.iterdir()) == ["outside.csv", "shop.duckdb"]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("", "no query given"),
        ("SELECT 1; SELECT 2", "one statement"),
        ("PRAGMA enable_profiling", "must start with SELECT"),
        ('SELECT nme FROM "User"', '^Referenced column "nme" not found'),
        ("SELECT * FROM tables_of('x')", "tables_of does not exist"),
        ("SELECT * FROM cursor", "cursor does not exist"),  # a variable of the code that runs the query
        ("SELECT '\0'", "null character"),
        ("SELECT '\ud800'", "surrogates"),
    ],
)
def test_a_slip_is_named_and_is_no_write(database, sql, message):
    with pytest.raises(QueryError, match=message) as caught:
        database.query(sql, 5)
    assert not caught.value.wrote


def test_a_long_query_ends_and_a_long_result_is_capped(database):
    with pytest.raises(QueryError, match="timed out"):
        database.query("SELECT sum(a.range * b.range) FROM range(10000000) a, range(10000000) b", 0.1)
    endless = database.query("FROM range(1000000000000)", 30, 5)
    assert (len(endless.rows), endless.capped) == (5, True)
    assert database.query("SELECT repeat('x', 9000000) FROM range(3)", 30).capped


@pytest.mark.slow
@pytest.mark.parametrize(
    "sql",
    ["SELECT length(repeat('x', 4000000000))", "SELECT count(DISTINCT repeat('x', 999) || n) FROM range(9999999) t(n)"],
)
def test_a_query_cannot_take_all_memory_or_spill_to_disk(path, database, sql):
    with pytest.raises(QueryError, match="memory"):
        database.query(sql, 60)
    assert sorted(file.name for file in path.parent.iterdir()) == ["outside.csv", "shop.duckdb"]
    assert database.query("SELECT 1", 5).rows == [(1,)]


def test_a_file_named_db_is_recognised_and_its_keys_are_inferred(tmp_path):
    schema = """
    CREATE TABLE customers AS SELECT range AS id FROM range(9);
    CREATE TABLE sales AS SELECT range % 4 AS customer_id, range % 4 AS quantity FROM range(20);
    """
    tables = find_database(create(tmp_path / "sales.db", schema), None).tables
    assert [column.references for column in tables["sales"]] == [ForeignKey("customers", "id"), None]


def test_a_file_that_is_damaged_or_being_written_says_so(tmp_path):
    (tmp_path / "text.duckdb").write_text("Not a database. " * 999)
    with pytest.raises(etude.EtudeError, match="not a DuckDB database"):
        find_database(tmp_path / "text.duckdb", None)
    with duckdb.connect(tmp_path / "busy.duckdb"), pytest.raises(etude.EtudeError, match="open for writing"):
        find_database(tmp_path / "busy.duckdb", None)


@pytest.mark.slow
def test_its_owner_can_write_once_the_queries_pause(tmp_path):
    path = create(tmp_path / "live.duckdb", "CREATE TABLE t AS SELECT 1 AS a")
    database = find_database(path, None)
    before = database.version()
    write = [sys.executable, "-c", f"import duckdb; duckdb.connect({str(path)!r}).execute('INSERT INTO t VALUES (2)')"]
    deadline = time.monotonic() + 30
    while subprocess.run(write, capture_output=True).returncode != 0:
        assert time.monotonic() < deadline
    assert (database.query("SELECT sum(a) FROM t", 5).rows, database.version() != before) == ([(3,)], True)
