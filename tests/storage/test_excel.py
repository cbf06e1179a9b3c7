import datetime

import openpyxl
import pytest

import etude
from tests.storage.test_tasks import ROWS

TABLE = [["Question", "SQL"], *(list(row.values()) for row in ROWS)]


def workbook(**sheets):
    book = openpyxl.Workbook()  # its first sheet stays empty
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def read(tmp_path, book):
    book.save(tmp_path / "t.xlsx")
    return etude.read_tasks(tmp_path / "t.xlsx")


def test_a_workbook_reads_like_a_clean_csv_file(tmp_path):
    book = workbook(Notes=[["Read me first"]], Tasks=[["Shop questions"], [], *TABLE], Old=TABLE[:2])
    book["Old"].sheet_state = "hidden"
    found = read(tmp_path, book)
    assert (found, found[0].origin) == (ROWS, f"{tmp_path / 't.xlsx'}, sheet 'Tasks', row 4")


def test_every_cell_becomes_text(tmp_path):
    cells = [150, 42.0, 0.1 + 0.2, True, datetime.date(2025, 5, 3), None, "  if x:\n    y"]
    book = workbook(Tasks=[["id", "answer"], *([f"q{number}", cell] for number, cell in enumerate(cells))])
    book["Tasks"]["B2"].number_format = "0000"
    answers = [task["answer"] for task in read(tmp_path, book)]
    assert answers == ["0150", "42", "0.3", "TRUE", "2025-05-03", "", "  if x:\n    y"]


def test_a_cell_merged_down_belongs_to_each_row(tmp_path):
    book = workbook(Tasks=TABLE)
    book["Tasks"].merge_cells("B2:B3")
    assert [task["sql"] for task in read(tmp_path, book)] == [ROWS[0]["sql"]] * 2


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"Train": TABLE, "Test": TABLE}, "'Train', 'Test' could each hold the tasks"),
        ({"Tasks": [*TABLE, ["Why?", "=1+1"]]}, "cell B4: its formula has no result"),
        ({"Tasks": [*TABLE, ["Why?", "#DIV/0!"]]}, "cell B4: it holds the error #DIV/0!"),
        ({"Tasks": [*TABLE, ["Total", 2]]}, "row 4: .* totals"),
        ({"Tasks": TABLE[1:]}, "no header row"),
        ({}, "holds no tasks"),
    ],
)
def test_a_workbook_that_would_be_misread_is_refused(tmp_path, sheets, message):
    with pytest.raises(etude.EtudeError, match=message):
        read(tmp_path, workbook(**sheets))
