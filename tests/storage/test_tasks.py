import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import etude
from etude.rollout.gather import usable
from etude.rollout.setup import Setup
from etude.storage.atomic import json_line
from etude.storage.readers import tasks
from tests.storage.damage import damaged, spliced

ROWS = [
    {"question": "Who, or what; is “Zoë”?", "sql": "SELECT a, b FROM t WHERE c = 'x'"},
    {"question": 'Two\nlines, "quoted"', "sql": "SELECT 2"},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(delimiter=",", header=("question", "sql"), pad=""):
    cells = (['"' + cell.replace('"', '""') + '"' for cell in row.values()] for row in ROWS)
    return "".join(delimiter.join(row) + pad + "\n" for row in (header, *cells))


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return etude.read_tasks(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("name", "text"), [("t.jsonl", LINES), ("t.csv", table())])
def test_any_usual_encoding_and_line_ending_reads_the_same(tmp_path, encoding, newline, name, text):
    assert read(tmp_path, name, text.replace("\n", newline).encode(encoding)) == ROWS


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.json", json.dumps(ROWS, indent=2)),
        ("t.json", json.dumps({"version": 1, "tasks": ROWS})),
        ("t.json", LINES),
        ("t.jsonl", json.dumps(ROWS)),
        ("t.jsonl", "\n" + LINES.replace("}\n", "}  \n\n").rstrip()),
        ("t", LINES),
        ("t.csv", table(";")),
        ("t.txt", table("\t")),
        ("t.csv", "sep=|\n" + table("|")),
        ("t.csv", table(header=(" Question ", "SQL"))),
        ("t.csv", table(pad=",,") + ",,,\n\n"),
        ("t.csv", "Questions\n\n" + table()),
        ("t.csv", "Shop questions, May 2025\nExported by,Finance\n,\n" + table()),
        ("t.csv", "Questions, with answers;\n;\n" + table(";")),
        ("t.csv", table().replace("\n", "\n\n", 1) + "question,sql\n"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name, text):
    found = read(tmp_path, name, text)
    assert found == ROWS
    assert [task.id for task in found] == ["0", "1"]


def test_unusual_and_single_columns_read(tmp_path):
    assert read(tmp_path, "t.csv", "My list\nCity;Zip Code\nOslo;0150\n") == [{"city": "Oslo", "zip_code": "0150"}]
    assert read(tmp_path, "t.csv", "My list\n\nQuestion\nWhy not\n") == [{"question": "Why not"}]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", LINES + '{"question": \n', r"t.jsonl, line \d: not valid JSON"),
        ("t.jsonl", LINES + "42\n", "line 3: a task must be an object"),
        ("t.json", "[{}, null]", "item 2: a task must be an object"),
        ("t.jsonl", '{"id": 1}\n{"id": "1"}', "line 2: the id '1' is already used"),
        ("t.jsonl", '{"a":' * 70 + "1" + "}" * 70, "nested deeper than the limit of 64"),
        ("t.json", "[" * 1_000_000, "nested deeper"),
        ("t.jsonl", '{"a": "\\ud800"}', "line 1: .*surrogates"),
        ("t.jsonl", LINES + '{"a": "\0"}', "line 3: it holds a NUL character"),
        ("t.jsonl", "// Shop\n" + LINES, "line 1: .* no comments"),
        ("t.json", '[{"a": 1},\n]', "comma"),
        ("t.jsonl", " \n", "holds no tasks"),
        ("t.csv", "question,sql\n", "holds no tasks"),
        ("t.csv", "question,sql\nA?,SELECT a, b\n", "line 2: 3 cells under 2 columns"),
        ("t.csv", "question,sql,SQL\na,b,c\n", "'sql' appears twice"),
        ("t.csv", 'question,sql\nA?,"SELECT 1\nB?,SELECT 2\n', "stray quote"),
        ("t.csv", 'question,sql\nA?,"SELECT 1\nB?,SELECT 2', "stray quote"),
        ("t.xlsx", b"PK\x03\x04", "save it as CSV"),
        ("t.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0\0", "save it as CSV"),
        ("t.parquet", b"PAR1", "cannot be read as Parquet"),
        ("t.jsonl", '{"id": 1, "a": "x"}\n{"id": 1, "a": "X"}', "line 2: the id '1' is already used by a different"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_malformed_file_is_refused_with_its_place_and_cause(tmp_path, name, content, message):
    with pytest.raises(etude.EtudeError, match=message):
        read(tmp_path, name, content)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "id,question\n7,Who?\n8,Why?\n7,Who?\n"),
        ("t.jsonl", '{"id": 7, "a": NaN}\n{"a": NaN, "id": 7}\n{"id": 8}\n'),
    ],
)
def test_a_row_that_stands_twice_is_read_once(tmp_path, name, text):
    assert [task.id for task in read(tmp_path, name, text)] == ["7", "8"]


def test_a_row_stands_twice_under_an_id_that_the_environment_gives():
    class Numbered(etude.Env):
        @classmethod
        def prepare(cls, task, data):
            return {"id": task["number"], "question": task["question"]}

        def prompt(self):
            return self.task.question

        def success(self, episode):
            return True

    def played(*questions):
        rows = [{"number": number, "question": question} for number, question in questions]
        return [task.id for task in usable(Setup.of(Numbered, None, {}), rows, "train")]

    assert played((7, "Who?"), (8, "Why?"), (7, "Who?")) == ["7", "8"]
    with pytest.raises(etude.EtudeError, match="task 1: the id '7' is already used by a different task"):
        played((7, "Who?"), (7, "Why?"))


@pytest.mark.parametrize(("name", "module", "extra"), [("t.xlsx", "openpyxl", "excel"), ("t.pq", "pyarrow", "parquet")])
def test_a_missing_library_gives_its_install_command(tmp_path, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(etude.EtudeError, match=rf"pip install 'etude\[{extra}]'"):
        read(tmp_path, name, b"")


def test_a_file_over_the_size_limit_is_refused_unread(tmp_path):
    with (tmp_path / "t.jsonl").open("wb") as file:
        file.truncate(tasks.MAX_FILE_MB * 2**20 + 1)
    with pytest.raises(etude.EtudeError, match="limit of 256 MB"):
        etude.read_tasks(tmp_path / "t.jsonl")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (
            "t.csv",
            "a,b\nhi,x\ny,id\n",
            [{"a": "hi", "b": "x"}, {"a": "y", "b": "id"}],
        ),
        ("t.csv", "Task,Weekly export\nquestion,sql\na,b\n", [{"question": "a", "sql": "b"}]),
        ("t.csv", 'question,sql\n"a, b" ,"c" \n', [{"question": "a, b", "sql": "c"}]),
        ("t.tsv", 'question\tsql\n"Blue" songs?\tb\n', [{"question": '"Blue" songs?', "sql": "b"}]),
        ("t.jsonl", '{"text": "a", "items": [{"n": 1}]}\n', [{"text": "a", "items": [{"n": 1}]}]),
    ],
)
def test_look_alikes_of_headers_quotes_and_wrappers_lose_nothing(tmp_path, name, text, expected):
    assert read(tmp_path, name, text) == expected


def test_a_stray_quote_never_merges_rows(tmp_path):
    with pytest.raises(etude.EtudeError, match=r"after line 1: .* stray quote"):
        read(tmp_path, "t.csv", 'question,sql\n"a,SELECT 1\n"b","SELECT 2"\nc,SELECT 3\n')


@pytest.mark.parametrize(("name", "text"), [("t.jsonl", LINES), ("t.csv", table())])
def test_a_code_fence_is_not_a_row(tmp_path, name, text):
    assert read(tmp_path, name, f"```text\n{text}```\n") == ROWS


def test_a_damaged_file_gives_tasks_that_can_be_stored_or_an_error_that_names_it(tmp_path):
    tables = [text.encode() for text in (table(), table("\t"), "sep=;\nA title\n" + table(";"))]
    tables.append(table().encode("utf-16"))
    accepted = []

    @settings(max_examples=70)
    @given(
        st.tuples(st.sampled_from(["t.jsonl", "t"]), damaged([row | {"id": n} for n, row in enumerate(ROWS)]))
        | st.tuples(st.sampled_from(["t.json", "t"]), damaged([{"tasks": ROWS}]))
        | st.tuples(st.sampled_from(["t.jsonl", "t.json", "t.csv", "t"]), st.one_of(*map(spliced, tables), st.binary()))
    )
    def check(saved):
        name, content = saved
        try:
            found = read(tmp_path, name, content)
        except etude.EtudeError as error:
            assert str(error).startswith(str(tmp_path / name))
        else:
            accepted.append(found)
            assert len([json_line(task.stored()) for task in found]) == len({task.id for task in found}) > 0

    check()
    assert len(accepted) >= 14
