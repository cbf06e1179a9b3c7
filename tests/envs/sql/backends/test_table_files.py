import contextlib
import csv
import os
import shutil
import sqlite3
import stat
from pathlib import Path

import pytest

import etude
from etude.envs.sql.database import QueryError
from etude.envs.sql.lookup import database_ids, find_database, is_folder

SHOP = {
    "Customers.csv": "Customer ID,Name,Rep ID,orders\n1,Ada,1,2\n2,Bo,2,1\n3,Cy,2,1\n",
    "employees.tsv": "id\tname\treports_to\n1\tDi\t\n2\tEd\t1\n",
    "products.csv": "sku;title;price\nA-1;Tea;2,50\nB-2;Jam;4,00\nC-3;Oil;9,90\n",
    "orders.csv": "order_no,cust_id,ordered,qty,country\n1,1,2023-04-05,3,Peru\n2,3,2024-01-02,1,Peru\n3,2,,2,Fiji\n",
    "order lines.csv": "order_no,item\n1,A-1\n1,B-2\n2,C-3\n3,A-1\n",
    "countries.csv": "name,people\nPeru,34\nFiji,1\n",
}


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


def references(database):
    columns = ((table, column) for table, columns in database.tables.items() for column in columns)
    return {f"{table}.{column.name}": ".".join(column.references) for table, column in columns if column.references}


def copies():
    return list(Path(os.environ["XDG_CACHE_HOME"]).glob("etude/tables/*/*.sqlite"))


def test_a_folder_of_files_is_one_database_with_its_likely_keys(tmp_path):
    others = {"README.txt": "Hello", "~$open.xlsx": "", "._orders.csv": "\0", "Thumbs.db": "", "empty.csv": ""}
    database = find_database(write(tmp_path / "shop", SHOP | others), None)
    assert not is_folder(tmp_path / "shop")
    assert {table: [c.name for c in columns if c.is_key] for table, columns in database.tables.items()} == {
        "countries": ["name"],
        "Customers": ["customer_id"],
        "employees": ["id"],
        "order_lines": ["order_no", "item"],
        "orders": ["order_no"],
        "products": ["sku"],
    }
    assert references(database) == {
        "Customers.rep_id": "employees.id",
        "employees.reports_to": "employees.id",
        "order_lines.order_no": "orders.order_no",
        "order_lines.item": "products.sku",
        "orders.cust_id": "Customers.customer_id",
        "orders.country": "countries.name",
    }
    joined = "orders JOIN order_lines USING (order_no) JOIN products ON item = sku"
    result = database.query(
        f"SELECT {database.month('ordered')} AS month, SUM(price) AS paid FROM {joined} GROUP BY 1", 5
    )
    assert (result.columns, result.rows) == (("month", "paid"), [(None, 2.5), ("2023-04", 6.5), ("2024-01", 9.9)])
    with pytest.raises(QueryError, match="read-only"):
        database.query("DELETE FROM orders", 5)


@pytest.mark.parametrize(
    ("buyers", "is_key"), [("1 2 3 4 5", True), ("1 2 3 4 9", True), ("1 2 7 8 9", False), ("1.0 2.0 NaN", True)]
)
def test_a_name_alone_makes_no_key(tmp_path, buyers, is_key):
    files = {"buyers.csv": "id\n1\n2\n3\n4\n5\n", "sales.csv": "\n".join(["buyer_id", *buyers.split()])}
    assert bool(references(find_database(write(tmp_path, files), None))) == is_key


def test_a_column_with_a_repeat_or_a_gap_is_no_primary_key(tmp_path):
    files = {"a.csv": "id,n\n1,1\n1,2\n", "b.csv": "id,n\n1,1\n,2\n"}
    tables = find_database(write(tmp_path, files), None).tables
    assert not any(column.is_key for columns in tables.values() for column in columns)


def test_tables_get_distinct_names_and_questions_with_their_queries_are_left_out(tmp_path, caplog):
    files = dict.fromkeys(["a b.csv", "a_b.tsv", "sqlite_master.csv", "'.csv"], "x,y\n1,2\n")
    files |= {"questions.csv": "question,sql\nHow many?,SELECT 1\n", "old.xls": ""}
    assert list(find_database(write(tmp_path, files), None).tables) == ["a_b", "a_b_2", "data", "master"]
    assert "questions.csv holds questions" in caplog.text and "old.xls is left out" in caplog.text


def test_the_copy_is_private_follows_the_file_and_goes_with_it(tmp_path, caplog):
    file = write(tmp_path / "data", {"t.csv": "Title\na,b\n1,2\n"}) / "t.csv"
    first = find_database(file, None)
    [copy] = copies()
    assert (stat.S_IMODE(copy.stat().st_mode), stat.S_IMODE(copy.parents[1].stat().st_mode)) == (0o600, 0o700)
    assert (list(file.parent.iterdir()), first.place) == ([file], str(file))

    made = copy.stat().st_mtime_ns
    os.utime(file, (1, 1))
    assert find_database(file, None) is not first
    assert (copy.stat().st_mtime_ns, caplog.text.count("as a title")) == (made, 2)

    file.write_text("a,b\n7,8\n")
    assert (find_database(file, None).query("SELECT a FROM t", 5).rows, copies()) == ([(7,)], [copy])

    file.rename(tmp_path / "moved.csv")
    find_database(tmp_path / "moved.csv", None)
    assert len(copies()) == 1 and not copy.exists()


def test_a_copy_that_is_damaged_or_deleted_is_made_again(tmp_path):
    file = write(tmp_path, {"t.csv": "a,b\n1,2\n"}) / "t.csv"
    find_database(file, None)
    copies()[0].write_text("Damaged. " * 999)
    os.utime(file, (1, 1))
    assert find_database(file, None).query("SELECT a FROM t", 5).rows == [(1,)]
    shutil.rmtree(copies()[0].parents[1])
    assert find_database(file, None).query("SELECT a FROM t", 5).rows == [(1,)]


def test_a_file_that_is_refused_leaves_no_copy(tmp_path):
    with pytest.raises(etude.EtudeError, match=r"b\.csv, line 2: '01/02/2024'"):
        find_database(write(tmp_path, {"a.csv": "x,y\n1,2\n", "b.csv": "x,y\n1,01/02/2024\n"}), None)
    assert {path.name for path in Path(os.environ["XDG_CACHE_HOME"]).glob("*/*/*/*")} <= {"lock", "source.json"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", None, "t.csv: cannot be read: No such file"),
        ("t.csv", "", "holds no table"),
        ("t.xls", "", r"Save it as \.xlsx"),
        ("t.json", '{"a": 1}' * 99, "not a database, and is not named as a file of tables"),
        ("t.sqlite", "a,b\n1,2\n" * 99, "corrupt, or not a SQLite database"),
        (".", None, r"holds no SQLite or DuckDB database, and no \.csv"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, name, text, message):
    if text is not None:
        (tmp_path / name).write_text(text)
    with pytest.raises(etude.EtudeError, match=message):
        find_database(tmp_path / name, None)


def test_a_folder_with_a_database_stays_a_folder_of_databases(tmp_path):
    write(tmp_path, {"notes.csv": "a,b\n1,2\n"})
    (tmp_path / "music").mkdir()
    shutil.copy(find_database(None, None).path, tmp_path / "music" / "music.sqlite")
    (tmp_path / "._music.sqlite").touch()
    (tmp_path / "old.db").mkdir()
    assert (is_folder(tmp_path), database_ids(tmp_path)) == (True, ["music"])
    assert "notes" not in find_database(tmp_path, None).tables


def exported(path, folder):
    """The folder of a SQLite file's tables as CSV files."""
    folder.mkdir()
    with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as connection:
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        for table in find_database(path, None).tables:
            rows = connection.execute(f'SELECT * FROM "{table}"')
            with (folder / f"{table}.csv").open("w", newline="") as file:
                csv.writer(file).writerows([[name for name, *_ in rows.description], *rows])
    return folder


def test_chinook_as_csv_files_gets_its_own_keys_back(public_data, tmp_path):
    path = public_data / "chinook" / "Chinook_Sqlite.sqlite"

    def keys(database):
        return {
            table: [(c.name, c.is_key, c.references) for c in columns] for table, columns in database.tables.items()
        }

    assert keys(find_database(exported(path, tmp_path / "chinook"), None)) == keys(find_database(path, None))


@pytest.mark.slow
def test_most_of_spider_s_foreign_keys_are_found_and_few_others(public_data, tmp_path):
    declared = set()
    found = set()
    refused = []
    for path in sorted(public_data.glob("spider/database/*/*.sqlite")):
        original = find_database(path, None)
        try:
            copy = find_database(exported(path, tmp_path / path.stem), None)
        except etude.EtudeError:
            refused.append(path.stem)
            continue
        for keys, database in (declared, original), (found, copy):
            for source, target in references(database).items():
                if database.query(f'SELECT 1 FROM "{source.partition(".")[0]}" LIMIT 1', 5).rows:
                    keys.add((path.stem, source.lower(), target.partition(".")[0].lower()))
    print(f"{len(declared)} declared, {len(found)} found, {len(declared & found)} in both. Refused: {refused}")
    assert len(declared & found) > max(0.8 * len(declared), 0.9 * len(found)) and len(refused) < 5


def test_a_date_compares_with_a_year_as_a_text(tmp_path):
    database = find_database(write(tmp_path / "shop", SHOP), None)
    assert database.query("SELECT order_no FROM orders WHERE ordered >= '2024'", 5).rows == [(2,)]
