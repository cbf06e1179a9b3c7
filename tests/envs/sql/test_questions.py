"""Questions from a database alone: what they cover, that they mean their queries, and what the test holds out."""

import json
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

import etude
from etude.envs.sql import SqlEnv
from etude.envs.sql.database import Database
from etude.envs.sql.lookup import find_database
from etude.envs.sql.questions.schema.names import plural, spelt_out, table_noun
from etude.envs.sql.syntax import tidy
from etude.rendering.patterns import matches
from tests.envs.sql.bookshop import bookshop, create


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return bookshop(tmp_path_factory.mktemp("bookshop") / "books.sqlite")


@pytest.fixture(scope="module")
def train(data):
    return SqlEnv.tasks(data, "train", 1200)


@pytest.fixture(scope="module")
def held_out(data):
    return SqlEnv.tasks(data, "test", 60)


def rows(data, sql):
    return find_database(data, None).query(sql, 5).rows


@pytest.mark.parametrize(
    "pattern",
    [
        r"^SELECT COUNT\(\*\) FROM \w+ WHERE (Country|Genre) = ",
        r"^SELECT .*Title.* FROM Book JOIN Author ON .* WHERE Name = ",
        r"^SELECT Name FROM Author JOIN Book .* GROUP BY .* ORDER BY COUNT\(\*\) DESC LIMIT 1$",
        r"^SELECT FirstName, LastName FROM Customer JOIN Invoice .* ORDER BY SUM\(Total\) DESC LIMIT ",
        r"SUM\(UnitPrice \* Quantity\)",
        r" JOIN .* JOIN .* JOIN ",
        r"STRFTIME\('%Y', InvoiceDate\) = ",
        r"GROUP BY STRFTIME",
        r"WHERE .* AND .* [<>] ",
        r"WHERE ReportsTo IN \(SELECT ",
        r"[<>] \(SELECT AVG\(",
        *"HAVING|LIKE|IS NULL|NOT IN \\(SELECT|BETWEEN|OR|<>|INTERSECT|EXCEPT|DISTINCT".split("|"),
    ],
)
def test_training_covers_what_people_ask(train, pattern):
    assert any(re.search(pattern, task["sql"]) for task in train)


def test_questions_differ_and_favour_what_a_business_asks(train):
    assert len({task["question"].lower() for task in train}) == len(train) == 1200
    assert not [task["question"] for task in train if re.search(r"[{}|*~\x00-\x1f]|  | [,?]", task["question"])]
    uses = Counter(word for task in train for word in set(re.findall(r"\w+", task["sql"])))
    assert 20 * uses["Fax"] < min(uses["Country"], uses["Total"])


def test_the_same_database_gives_the_same_tasks(data, train):
    assert SqlEnv.tasks(data, "train", 40) == train[:40]


@pytest.mark.parametrize(
    ("words", "sql"),
    [
        (r"(the|\d) (cheapest|least expensive) book", r"Price IS NOT NULL ORDER BY Price LIMIT|MIN\(Price\)"),
        (r"(the|\d) most expensive book", r"ORDER BY Price DESC LIMIT|MAX\(Price\)"),
        (r"(the|\d) oldest author", r"ORDER BY BirthDate LIMIT|MIN\(BirthDate\)"),
        (r"(the|\d) youngest author", r"ORDER BY BirthDate DESC LIMIT|MAX\(BirthDate\)"),
        (r"\bspen[dt]", r"SUM\((Total|UnitPrice \* Quantity)\)"),
        (r"at least \$?\d", r">= \d"),
        (r"(?<!no )(?<!not )more than \$?\d", r"> \d"),
        (r"(?<!on or )before \d{4}", r"< '\d{4}"),
        (r"descending", r" DESC"),
        (r"\b(distinct|unique)\b", r"DISTINCT"),
    ],
)
def test_words_mean_their_sql(train, words, sql):
    worded = [task for task in train if re.search(words, task["question"].lower())]
    assert worded
    assert not [task for task in worded if not re.search(sql, task["sql"])]


def test_a_join_never_counts_a_row_twice(data, train):
    counts = [task["sql"] for task in train if task["shape"] == "count" and "COUNT(DISTINCT" in task["sql"]]
    assert counts
    for task in train:
        if task["shape"] == "count" and re.match(r"(?i)how many (different |distinct )?customers", task["question"]):
            assert rows(data, task["sql"])[0][0] <= 35


def test_no_answer_is_empty_or_zero_and_no_test_ranking_ties(data, train, held_out):
    for task in [*train[:200], *held_out]:
        assert any(cell for row in rows(data, task["sql"]) for cell in row)
    rankings = [re.fullmatch(r"SELECT .*? (FROM .* ORDER BY (.*?)( DESC)? LIMIT )(\d+)", t["sql"]) for t in held_out]
    assert any(rankings)
    for found in filter(None, rankings):
        *_, last, beyond = rows(data, f"SELECT {found[2]} {found[1]}{int(found[4]) + 1}")
        assert last != beyond


def test_queries_are_tidy_and_the_mask_allows_them(data, train):
    assert not [task["sql"] for task in train[:200] if tidy(find_database(data, None), task["sql"]) != task["sql"]]
    patterns = [(SqlEnv(task, data).allowed("submit", "sql"), json.dumps(task["sql"])) for task in train[:20]]
    assert sum(matches(pattern, "string", sql) for pattern, sql in patterns) >= 19


def test_the_test_holds_out_queries_wordings_and_shapes(data, train, held_out):
    assert Counter(task["unseen"] for task in held_out) == {"query": 24, "wording": 24, "shape": 12}
    assert not {task["sql"] for task in train} & {task["sql"] for task in held_out}

    def outline(task):
        return tuple(re.findall(r"\b(?:[A-Z]{2,}\b)|[<>] \(", task["sql"]))

    def pairs(task):
        words = re.findall(r"[a-z']+", task["question"].lower())
        return set(pairwise(words))

    outlines = set(map(outline, train))
    trained_pairs = set().union(*map(pairs, train))
    assert not [task for task in held_out if task["unseen"] == "shape" and outline(task) in outlines]
    assert all(pairs(task) - trained_pairs for task in held_out if task["unseen"] == "wording")
    assert SqlEnv.prepare(held_out[1], data).items() >= {"unseen": "wording", "generated": True}.items()


def test_columns_of_secrets_are_never_read(data, monkeypatch):
    queries = []
    query = Database.query
    monkeypatch.setattr(Database, "query", lambda self, sql, *more: queries.append(sql) or query(self, sql, *more))
    SqlEnv.tasks(data, "train", 300)
    assert any("Email" in sql for sql in queries)
    assert not [sql for sql in queries if re.search(r"PasswordHash|api_token|SELECT \* FROM Customer", sql)]


def test_a_database_that_declares_no_keys_gets_joins(tmp_path):
    tasks = SqlEnv.tasks(bookshop(tmp_path / "keyless.sqlite", declares_keys=False), "train", 200)
    joins = {frozenset(pair) for task in tasks for pair in re.findall(r" ON (\S+) = (\S+)", task["sql"])}
    keys = [("Author", "Book"), ("Customer", "Invoice"), ("Invoice", "InvoiceLine"), ("Book", "InvoiceLine")]
    assert joins == {frozenset([f"{parent}.{parent}Id", f"{child}.{parent}Id"]) for parent, child in keys}


def test_numbers_that_are_stored_as_text_compare_as_numbers(tmp_path):
    boats = [(f"Boat {chr(65 + n)}", "ketch" if n % 3 else "sloop", 3 + n * n) for n in range(20)]
    schema = "CREATE TABLE boats (name TEXT, type TEXT, length {})"
    as_text = create(tmp_path / "text.sqlite", schema.format("TEXT"), boats=boats)
    as_numbers = create(tmp_path / "numbers.sqlite", schema.format("INTEGER"), boats=boats)
    queries = {task["sql"] for task in SqlEnv.tasks(as_text, "train", 250)}
    assert any("ORDER BY CAST(length AS REAL) DESC LIMIT 1" in sql for sql in queries)
    for sql in queries:
        found, expected = ([str(row).replace("'", "") for row in rows(data, sql)] for data in (as_text, as_numbers))
        assert found == expected if "ORDER BY CAST" in sql else sorted(found) == sorted(expected), sql


def test_two_links_between_the_same_tables_are_told_apart(tmp_path):
    schema = """
    CREATE TABLE ports (id INTEGER PRIMARY KEY, name TEXT);
    CREATE TABLE ferries (
        id INTEGER PRIMARY KEY, fare INTEGER,
        origin_id INTEGER REFERENCES ports, destination_id INTEGER REFERENCES ports
    );
    """
    ports = list(enumerate(["Kiel", "Oslo", "Turku", "Visby", "Gdansk"]))
    ferries = [(n, 20 + 3 * n, n % 5, n * n % 4) for n in range(30)]
    tasks = SqlEnv.tasks(create(tmp_path / "sea.sqlite", schema, ports=ports, ferries=ferries), "train", 200)
    for role in ("origin", "destination"):
        linked = [task["question"].lower() for task in tasks if f"{role}_id" in task["sql"]]
        assert linked
        assert not [question for question in linked if role not in question]


@pytest.mark.slow
def test_a_schema_of_200_tables_is_asked_about_throughout(tmp_path):
    names = [f"{a}{b}{c}_items" for a in "bdfgk" for b in "aeiou" for c in "lmnprtvz"]
    schema = "".join(f"CREATE TABLE {name} (id INTEGER PRIMARY KEY, name TEXT, price INTEGER);" for name in names)
    data = create(
        tmp_path / "wide.sqlite", schema, **{name: [(1, "Oak", 5), (2, "Elm", 8), (3, "Ash", 9)] for name in names}
    )
    tasks = SqlEnv.tasks(data, "train", 150)
    assert len({re.search(r"FROM (\w+)", task["sql"])[1] for task in tasks}) > 80


def test_a_slow_database_gives_fewer_queries_and_says_so(data, monkeypatch, caplog):
    ticks = iter(range(10**6))
    monkeypatch.setattr("etude.envs.sql.questions.verify.monotonic", lambda: next(ticks))
    tasks = SqlEnv.tasks(data, "train")
    assert 2 * len({task["sql"] for task in tasks}) < len(tasks) < 700
    assert "A copy with fewer rows" in caplog.text


def test_a_database_with_no_rows_is_refused(tmp_path):
    with pytest.raises(etude.EtudeError, match="no table has rows"):
        SqlEnv.tasks(create(tmp_path / "empty.sqlite", "CREATE TABLE t (a TEXT)"), "train")


@pytest.mark.parametrize(
    ("column", "owner", "words"),
    [
        ("BillingPostalCode", "invoice", "billing postal code"),
        ("EMP_LNAME", "employee", "employee last name"),
        ("pname", "project", "project name"),
        ("createdate", "post", "create date"),
        ("amount_paid", "bill", "amount paid"),
        ("QtyOnHand", "product", "quantity on hand"),
        (" ", "sheet", "unnamed"),
        ("Größe", "schuh", "größe"),
    ],
)
def test_names_become_words(column, owner, words):
    assert spelt_out(column, owner=owner) == words


@pytest.mark.parametrize(
    ("table", "one", "many"),
    [
        ("tbl_OrderItems", "order item", "order items"),
        ("People", "person", "people"),
        ("addresses", "address", "addresses"),
        ("Campuses", "campus", "campuses"),
        ("ref_order_status", "order status", "order statuses"),
        ("categories", "category", "categories"),
        ("staff", "staff", "staff"),
        ("points_of_sale", "point of sale", "points of sale"),
    ],
)
def test_tables_become_nouns(table, one, many):
    assert (table_noun(table), plural(table_noun(table))) == (one, many)


def test_a_result_says_when_its_test_questions_are_generated(command, data, held_out, model, no_curve):
    real = {"id": "real", "question": "How many books?", "sql": "SELECT COUNT(*) FROM Book"}
    Path("test.jsonl").write_text("\n".join(map(json.dumps, [*held_out[:2], real])))
    notice = "2 of these 3 test tasks were generated"
    inputs = ["sql", "--data", data, "--eval-tasks", "test.jsonl"]
    assert notice in command("eval", *inputs, "--policy", "reference")[1]
    assert "generated" not in str(etude.evaluate("sql", [real], "reference", data=data))
    assert etude.evaluate("sql", SqlEnv.tasks(None, "test", 2), "reference").as_dict()["generated_tasks"] == 2
    Path("train.jsonl").write_text(json.dumps(held_out[2]))
    limits = [
        f"--set={each}" for each in ("warm_start_steps=0", "steps=0", "max_tokens=4", "max_turns=1", "mask=false")
    ]
    assert notice in command("train", *inputs, "--tasks", "train.jsonl", "--model", model, "--run", "run", *limits)[1]
    assert command("export", "run", "--out", "export")[0] == 0
    assert notice in Path("export/README.md").read_text()
