import sqlite3

import pytest

from etude.envs.sql.backends.sqlite import open_sqlite
from etude.envs.sql.match import gold_answer
from etude.envs.sql.syntax import tidy


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    path = tmp_path_factory.mktemp("match") / "t.sqlite"
    connection = sqlite3.connect(path)
    connection.executescript("""
        CREATE TABLE t (id INTEGER, name TEXT, n INTEGER);
        INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 5), (3, 'c', 5), (4, 'd', 9);
        CREATE TABLE u (id INTEGER, t_id INTEGER); INSERT INTO u VALUES (1, 2);
    """)
    connection.close()
    return open_sqlite(path)


@pytest.mark.parametrize(
    ("gold", "given", "matches"),
    [
        ("VALUES (1), (2)", "VALUES (1), (1), (2)", False),
        ("VALUES (1), (2), (2)", "VALUES (1), (1), (2)", False),
        ("SELECT id FROM t", "SELECT id FROM t ORDER BY id DESC", True),
        ("SELECT id FROM t ORDER BY id", "SELECT id FROM t ORDER BY id DESC", False),
        ("SELECT id FROM (SELECT id FROM t ORDER BY id)", "SELECT id FROM t ORDER BY id DESC", True),
        ("SELECT id FROM t WHERE name != 'order by'", "SELECT id FROM t ORDER BY id DESC", True),
        ("SELECT name FROM t ORDER BY n", "VALUES ('a'), ('c'), ('b'), ('d')", True),
        ("SELECT name FROM t ORDER BY n", "VALUES ('c'), ('a'), ('b'), ('d')", False),
        ("SELECT name FROM t ORDER BY n, id", "VALUES ('a'), ('c'), ('b'), ('d')", False),
        ("SELECT name, n AS k FROM t ORDER BY k", "SELECT n, name FROM t ORDER BY n, id DESC", True),
        ("SELECT * FROM t ORDER BY 3", "SELECT * FROM t ORDER BY n, id DESC", True),
        ("SELECT * FROM t ORDER BY n", "SELECT * FROM t ORDER BY n, id DESC", True),
        ("SELECT DISTINCT name FROM t ORDER BY n", "VALUES ('a'), ('c'), ('b'), ('d')", True),
        (
            "SELECT name, n FROM t UNION SELECT 'z', 5 ORDER BY n",
            "VALUES ('a',1),('z',5),('c',5),('b',5),('d',9)",
            True,
        ),
        ("SELECT name FROM t ORDER BY n LIMIT 2", "VALUES ('a'), ('c')", True),
        ("SELECT name FROM t ORDER BY n LIMIT 2", "VALUES ('a'), ('d')", False),
        ("SELECT name FROM t ORDER BY n LIMIT 1 OFFSET 1", "VALUES ('c')", True),
        ("SELECT n FROM t GROUP BY n ORDER BY COUNT(*) LIMIT 1", "VALUES (9)", True),
        ("SELECT n FROM t GROUP BY n ORDER BY COUNT(*) LIMIT 1", "VALUES (5)", False),
        ("SELECT DISTINCT n FROM t", "SELECT n FROM t", False),
        ("SELECT COUNT(DISTINCT n) FROM t", "SELECT COUNT(n) FROM t", False),
        ("SELECT MAX(n), COUNT(*) FROM t", "SELECT AVG(n), COUNT(*) FROM t", False),
        ("SELECT COUNT(id) FROM t", "SELECT COUNT(*) FROM t", True),
        ("SELECT id, name, n FROM t", "SELECT n, id, name FROM t", True),
        ("VALUES (1, 2), (3, 4)", "VALUES (2, 1), (3, 4)", False),
        ("VALUES (1, 2)", "VALUES (1, 1)", False),
        ("SELECT id FROM t", "SELECT id, id FROM t", False),
        ("SELECT 0.3, 'x', 1", "SELECT 1.0, 0.1 + 0.2, 'x'", True),
        ("SELECT 0.3", "SELECT 0.3001", False),
        ("SELECT 1234567.89", "SELECT 1234568.89", False),
        ("SELECT julianday('2024-01-01')", "SELECT julianday('2024-01-02')", False),
        ("SELECT 1700000000.0", "SELECT 1700000001.0", False),
        ("SELECT 1e-7", "SELECT 5e-7", False),
        ("SELECT 1.0 / 3", "SELECT 0.333333", True),
        ("SELECT column1 FROM (VALUES ('a'), ('A')) ORDER BY column1 COLLATE NOCASE", "VALUES ('A'), ('a')", True),
        ("SELECT 100000000001", "SELECT 100000000002", False),
        ("SELECT 1", "SELECT '1'", False),
        ("SELECT NULL, x'00', 1", "SELECT NULL, x'00', 1", True),
        ("SELECT NULL, 1", "SELECT 0, 1", False),
        ("SELECT 1", "-- note\nSELECT 1; ", True),
        ("SELECT 1 WHERE 0", "SELECT 2 WHERE 0", False),
    ],
)
def test_execution_match(database, gold, given, matches):
    assert gold_answer(database, gold, 5).matches(database.query(given, 5)) is matches


def test_a_distinct_row_with_several_sort_keys_earns_no_second_place(database):
    gold = gold_answer(database, "SELECT DISTINCT id % 2 FROM t ORDER BY n", 5)
    assert gold.matches(database.query("VALUES (1), (0)", 5))
    assert not gold.matches(database.query("VALUES (1), (1)", 5))


@pytest.mark.parametrize(
    ("sql", "short"),
    [
        ('select Talias0.NAME from T as Talias0 where Talias0.NAME = "a" ;', "SELECT name FROM t WHERE name = 'a'"),
        (
            "SELECT T1.name, T2.id FROM t AS T1 JOIN u AS T2 ON T1.id = T2.t_id",
            "SELECT name, u.id FROM t JOIN u ON t.id = u.t_id",
        ),
        ("SELECT a.id FROM t AS a JOIN t AS b ON a.n = b.id", "SELECT T1.id FROM t AS T1 JOIN t AS T2 ON T1.n = T2.id"),
        (
            "SELECT a.id FROM t AS a WHERE a.n > (SELECT MIN(n) FROM t WHERE id < a.id)",
            "SELECT T1.id FROM t AS T1 WHERE T1.n > (SELECT MIN(n) FROM t WHERE id < T1.id)",
        ),
    ],
)
def test_tidying_drops_only_the_aliases_that_are_not_needed(database, sql, short):
    assert tidy(database, sql) == short
