"""Reads each visible sheet of an Excel workbook as a table."""

import datetime
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from etude.core.errors import EtudeError
from etude.storage.readers.data.grid import find_data_header, read_grid
from etude.storage.readers.data.numbers import StoredNumber
from etude.storage.readers.data.table import DataTable, identifier
from etude.storage.readers.excel import cell_text, open_workbook, require_results, visible_sheets
from etude.storage.readers.header import HEAD_ROWS, TableRow

_UNNAMED_SHEET = re.compile(r"(?i)(sheet|tabelle|feuil|hoja|foglio|blad|planilha|arkusz|ark|лист|table|data) ?\d*")
_NOTES_SHEET = re.compile(r"(?i)read ?me|about|cover|instructions|notes?|info")
_WORDS_IN_A_SENTENCE = 4


def read_workbook(path: Path, max_mb: int, notes: list[str]) -> list[DataTable]:
    """A table for each sheet, under the sheet's name. A lone sheet with a name such as `Sheet1` takes the file's."""
    values, formulas = open_workbook(path, max_mb)
    sheets = {title: rows for title, rows in visible_sheets(path, values, _text).items() if rows}
    remarks = [title for title, rows in sheets.items() if _is_remarks(title, rows)]
    if len(remarks) < len(sheets):
        notes += [f"{path}: the sheet {title!r} is left out, as notes." for title in remarks]
        sheets = {title: rows for title, rows in sheets.items() if title not in remarks}
    tables = []
    for title, rows in sheets.items():
        place = f"{path}, sheet {title!r}"
        header = find_data_header(rows[:HEAD_ROWS])
        assert header
        try:
            require_results(place, values[title], formulas[title])
            columns = read_grid(f"{place}, row", rows, header.row, None, notes)
        except EtudeError as error:
            if len(sheets) == 1:
                raise
            raise EtudeError(f"{error} To leave the sheet out, hide it.") from None
        is_unnamed = len(sheets) == 1 and _UNNAMED_SHEET.fullmatch(title)
        tables.append(DataTable(identifier(path.stem if is_unnamed else title), columns))
    return tables


def _is_remarks(title: str, rows: Sequence[TableRow]) -> bool:
    """Whether no row has a second cell, and the sheet's name or its first row is not that of a list."""
    cells = [[cell for cell in row.cells if cell] for row in rows]
    if any(len(filled) > 1 for filled in cells):
        return False
    return len(rows) == 1 or bool(_NOTES_SHEET.fullmatch(title)) or len(cells[0][0].split()) >= _WORDS_IN_A_SENTENCE


def _text(cell: Any) -> str:
    """A percentage is read as it is shown, as it would be from a CSV file. A duration is in seconds, as in Parquet."""
    value = cell.value
    if isinstance(value, datetime.timedelta):
        return StoredNumber(f"{value.total_seconds():.15g}")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return cell_text(cell)
    if "%" in re.sub(r'"[^"]*"|\\.', "", cell.number_format):
        return StoredNumber(f"{value * 100:.15g}%")
    return StoredNumber(cell_text(cell))
