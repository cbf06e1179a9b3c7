"""The tests with the fixture `mysql` run on the servers that `.ci/mysql` starts."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlglot

import etude
from etude.envs.sql.backends.mysql import MySql
from etude.envs.sql.database import ForeignKey, QueryError, literal
from etude.envs.sql.lookup import find_database
from etude.envs.sql.match import gold_answer

pytestmark = pytest.mark.slow

ENDLESS = 'FROM "order" a, "order" b, "order" c, "order" d, "order" e, "order" f'


@pytest.fixture
def database(mysql):
    return find_database(mysql.url, None)


def wait_until_nothing_runs(mysql):
    deadline = time.monotonic() + 10
    while mysql.execute("SELECT 1 FROM information_schema.processlist WHERE user = '$name' AND info IS NOT NULL"):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_schema_has_its_keys_and_only_reserved_names_are_quoted(database):
    assert list(database.tables) == ["order", "plain", "User"]
    assert [(column.is_key, column.references) for column in database.tables["order"]] == [
        (True, None),
        (False, ForeignKey("User", "id")),
        (False, None),
    ]
    names = [database.name(column.name) for column in database.tables["User"]]
    assert names == ["id", '"Full Name"', "city", "paid", "since", '"key"', "name"]


def test_results_have_sqlite_s_types_and_their_columns_names(database):
    dates = f"{database.year('since')} AS y, {database.month('since')} AS m"
    named = database.contains('"Full Name"', "NÄME")
    result = database.query(f"SELECT paid, since, {dates}, 1 / 3 AS third FROM User WHERE id = 2 AND {named}", 5)
    assert result.rows == [(2.5, "2024-01-03", "2024", "2024-01", pytest.approx(1 / 3, rel=1e-11))]
    assert result.columns == ("paid", "since", "y", "m", "third")
    assert database.query("SELECT id FROM User WHERE 0", 5).columns == ("id",)


def test_a_gold_query_s_result_is_kept_for_ten_seconds(database, monkeypatch):
    golds = []
    for now in 100.0, 109.0, 110.0:
        monkeypatch.setattr(time, "monotonic", lambda now=now: now)
        golds.append(gold_answer(database, "SELECT UUID()", 5).rows)
    assert golds[0] == golds[1] != golds[2]


def test_quotes_and_backslashes_mean_the_same_to_the_server_and_to_sqlglot(database):
    texts = ", ".join(map(literal, ["end\\", 'it\'s "5%" 🙂', "# into /*! -- "]))
    sql = f"SELECT \"Full Name\" || '!', {texts} FROM User WHERE name = 'C:\\new' AND \"key\" = 1"
    assert database.query(sql, 5).rows == [("Näme 1!", "end\\", 'it\'s "5%" 🙂', "# into /*! -- ")]
    assert sqlglot.parse_one(sql, database.dialect).sql(database.dialect) == sql
    assert database.query("SELECT `key` FROM User WHERE id = 3 # it's into", 5).rows == [(3,)]


@pytest.mark.parametrize(
    "sql",
    [
        'DELETE FROM "order"',
        'SELECT 1; UPDATE "order" SET quantity = 0',
        'WITH one AS (SELECT 1) DELETE FROM "order"',
        '# note\nDROP TABLE "order"',
        "SET SESSION TRANSACTION READ WRITE",
        "SELECT add_row()",
        'SELECT * FROM "order" FOR UPDATE',
        "SELECT 1 INTO @a",
        "SELECT 1 INTO OUTFILE '{folder}/out'",
        "SELECT 1 AS `'` INTO DUMPFILE '{folder}/out'",
        "SELECT LOAD_FILE('{folder}/in')",
        "LOAD DATA LOCAL INFILE '{folder}/in' INTO TABLE plain",
    ],
)
def test_a_write_or_a_reach_outside_fails_and_is_marked(database, tmp_path, sql):
    (tmp_path / "in").write_text("1\n")
    with pytest.raises(QueryError, match="not allowed") as caught:
        database.query(sql.format(folder=tmp_path), 5)
    assert caught.value.wrote and not (tmp_path / "out").exists()
    assert database.query('SELECT SUM(quantity), (SELECT COUNT(*) FROM plain) FROM "order"', 5).rows == [(4095, 0)]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("-- nothing", "no query given"),
        ("SHOW TABLES", "must start with SELECT"),
        ("SELECT 1; SELECT 2", "^syntax error near 'SELECT 2'"),
        ("SELECT nme FROM User", "Unknown column 'nme'"),
        ("SELECT /*+ MAX_EXECUTION_TIME(99999) */ 1", "hint"),
        ("SELECT 1 /*! , 2 */", "executable comment"),
        ("SELECT '\ud800'", "not text"),
    ],
)
def test_a_slip_is_named_and_is_no_write(database, sql, message):
    with pytest.raises(QueryError, match=message) as caught:
        database.query(sql, 5)
    assert not caught.value.wrote


@pytest.mark.parametrize("sql", ["SELECT SLEEP(60)", f"SELECT SUM(a.id * f.quantity) {ENDLESS}", "SELECT spin()"])
def test_a_long_query_ends_on_the_server_too(mysql, database, sql):
    with pytest.raises(QueryError, match="timed out"):
        database.query(sql, 0.2)
    wait_until_nothing_runs(mysql)


def test_a_long_result_is_capped_and_a_session_keeps_nothing(mysql, database):
    endless = database.query('SELECT SPACE(99999), SLEEP(0.01) FROM "order" a, "order" b', 20, 5)
    assert (len(endless.rows), endless.capped) == (5, True)
    wait_until_nothing_runs(mysql)
    fresh = MySql(mysql.url)
    [(session, *_)] = fresh.query("SELECT CONNECTION_ID(), GET_LOCK('held', 0), @kept := 1", 5).rows
    assert fresh.query("SELECT CONNECTION_ID(), IS_FREE_LOCK('held'), @kept", 5).rows == [(session, 1, None)]
    mysql.execute(f"KILL {session}")  # as the server does to a connection that idles
    assert fresh.query("SELECT 1", 5).rows == [(1,)]
    with ThreadPoolExecutor(12) as threads:
        found = threads.map(lambda n: database.query(f"SELECT {n}", 9).rows, range(24))
        assert list(found) == [[(n,)] for n in range(24)]


def test_a_connection_that_is_lost_in_a_query_is_not_the_query_s_failure(mysql):
    fresh = MySql(mysql.url)
    [(session,)] = fresh.query("SELECT CONNECTION_ID()", 5).rows
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(fresh.query, "SELECT SLEEP(20)", 20)
        while not running.done() and not mysql.execute(
            "SELECT 1 FROM information_schema.processlist WHERE info = 'SELECT SLEEP(20)'"
        ):
            time.sleep(0.05)
        mysql.execute(f"KILL {session}")
        with pytest.raises(etude.EtudeError, match="connection was lost"):
            running.result()


def test_an_account_that_can_reach_past_the_database_is_refused(mysql):
    with pytest.raises(etude.EtudeError, match="this account has"):
        MySql(mysql.admin_url)
    is_mariadb = "MariaDB" in mysql.connection.get_server_info()
    mysql.execute("CREATE ROLE $name_outer; CREATE ROLE $name_inner; GRANT FILE ON *.* TO $name_inner")
    try:
        mysql.execute("GRANT $name_inner TO $name_outer; GRANT $name_outer TO $name")
        mysql.execute(f"SET DEFAULT ROLE $name_outer {'FOR' if is_mariadb else 'TO'} $name")
        with pytest.raises(etude.EtudeError, match="this account has FILE"):
            MySql(mysql.url)
    finally:
        mysql.execute("DROP ROLE $name_outer; DROP ROLE $name_inner")


def test_an_account_sees_the_columns_and_keys_that_it_may_read(mysql):
    mysql.execute("CREATE USER $name_r IDENTIFIED BY 'sé@s/+ame'")
    try:
        mysql.execute("GRANT SELECT ON `order` TO $name_r; GRANT SELECT (id, city), INSERT ON User TO $name_r")
        tables = MySql(mysql.url.replace(":sesame", "_r:s%C3%A9%40s%2F+ame")).tables
        assert ([column.name for column in tables["User"]], list(tables)) == (["id", "city"], ["order", "User"])
        assert tables["order"][1].references == ForeignKey("User", "id")
    finally:
        mysql.execute("DROP USER $name_r")


def test_tls_is_used_where_it_is_asked_for_or_the_connection_fails(mysql):
    with pytest.raises(etude.EtudeError, match="Cannot connect"):  # no server here has a certificate that is trusted
        MySql(f"{mysql.url}?ssl-mode=VERIFY_IDENTITY")
    has_tls = any(cipher for _, cipher in mysql.execute("SHOW STATUS LIKE 'Ssl_cipher'"))
    if has_tls:
        assert MySql(f"{mysql.url}?ssl-mode=REQUIRED").tables
    else:
        with pytest.raises(etude.EtudeError, match="Cannot connect"):
            MySql(f"{mysql.url}?ssl-mode=REQUIRED")


@pytest.mark.parametrize(
    "password", ["sesame!", "ses@sesame", "sesame/x", "1/sesame", "sesame#x", "sesame?x", "ses ame"]
)
def test_a_wrong_or_badly_written_password_is_not_quoted(mysql, password):
    with pytest.raises(etude.EtudeError, match=r"Access denied|Percent-encode") as caught:
        find_database(mysql.url.replace("sesame", password), None)
    assert "ame" not in str(caught.value)
