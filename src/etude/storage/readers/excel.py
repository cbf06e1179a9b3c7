"""Reads the table of an Excel workbook, with every cell as text, as in a CSV file."""

import datetime
import importlib
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from etude.core.errors import EtudeError, needing
from etude.storage.readers.header import HEAD_ROWS, TableRow, find_header, task_fields
from etude.storage.readers.table import NO_HEADER, read_table
from etude.storage.readers.text import read_bytes

MAX_CELLS = 5_000_000


def read_excel(path: Path, max_mb: int) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place and fields. Hidden and empty sheets are passed over, and so is a sheet of notes."""
    values, formulas = open_workbook(path, max_mb)
    sheets = visible_sheets(path, values, cell_text)
    if not any(sheets.values()):
        return iter(())
    headers = {name: header.row for name, rows in sheets.items() if (header := find_header(rows[:HEAD_ROWS]))}
    tables = [name for name, header in headers.items() if task_fields(header)] or list(headers)
    if not tables:
        raise EtudeError(f"{path}: {NO_HEADER}")
    if len(tables) > 1:
        listed = ", ".join(map(repr, tables))
        raise EtudeError(f"{path}: the sheets {listed} could each hold the tasks. Hide or delete all but one.")
    name = tables[0]
    _refuse_errors(f"{path}, sheet {name!r}", values[name])
    require_results(f"{path}, sheet {name!r}", values[name], formulas[name])
    return read_table(f"{path}, sheet {name!r}, row", sheets[name], headers[name].line)


def open_workbook(path: Path, max_mb: int) -> tuple[Any, Any]:
    """The workbook twice: with its formulas' stored results, and with the formulas themselves."""
    with needing("excel", "Reading an Excel workbook"):
        importlib.import_module("openpyxl")
    raw = read_bytes(path, max_mb)
    return _workbook(path, raw, max_mb, data_only=True), _workbook(path, raw, max_mb, data_only=False)


def visible_sheets(path: Path, workbook: Any, text: Callable[[Any], str]) -> dict[str, list[TableRow]]:
    """The rows of each sheet that isn't hidden, by its name. `text` gives a cell's text."""
    return {sheet.title: _rows(path, sheet, text) for sheet in workbook.worksheets if sheet.sheet_state == "visible"}


def _workbook(path: Path, raw: bytes, max_mb: int, *, data_only: bool) -> Any:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            if sum(member.file_size for member in archive.infolist()) > max_mb * 2**20:
                raise ValueError(f"unpacked, it is larger than the limit of {max_mb} MB")
        with warnings.catch_warnings(action="ignore"):  # they are about styles and extensions, which aren't read
            return openpyxl.load_workbook(io.BytesIO(raw), data_only=data_only, keep_links=False)
    except Exception as error:  # openpyxl raises all kinds on a damaged file
        raise EtudeError(
            f"{path}: cannot be read as a workbook: {error}. Save it as .xlsx with no password, or save it as CSV."
        ) from None


def _rows(path: Path, sheet: Any, text: Callable[[Any], str]) -> list[TableRow]:
    if sheet.max_row * sheet.max_column > MAX_CELLS:
        raise EtudeError(f"{path}, sheet {sheet.title!r}: more than the limit of {MAX_CELLS:,} cells. Save it as CSV.")
    grid = [[text(cell) for cell in cells] for cells in sheet.iter_rows()]
    for merged in sheet.merged_cells.ranges:
        # A cell that is merged down several rows belongs to each of them.
        column = merged.min_col - 1
        for cells in grid[merged.min_row : merged.max_row]:
            cells[column] = grid[merged.min_row - 1][column]
    return [TableRow.of(number, cells) for number, cells in enumerate(grid, 1) if any(cells)]


def _refuse_errors(place: str, values: Any) -> None:
    """A formula that failed must not pass for an answer."""
    for cells in values.iter_rows():
        for cell in cells:
            if cell.data_type == "e":
                raise EtudeError(f"{place}, cell {cell.coordinate}: it holds the error {cell.value} for a value.")


def require_results(place: str, values: Any, formulas: Any) -> None:
    """A formula that a program wrote and Excel never computed must not pass for an empty cell."""
    for cells in formulas.iter_rows():
        for cell in cells:
            result = values.cell(cell.row, cell.column)
            if cell.data_type == "f" and result.value is None and result.data_type == "n":
                raise EtudeError(
                    f"{place}, cell {cell.coordinate}: its formula has no result yet. Open the workbook, and save it."
                )


def cell_text(cell: Any) -> str:
    """A cell's stored value as text. A date is in ISO form."""
    from openpyxl.utils.escape import unescape

    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) and re.fullmatch("0+", cell.number_format):  # a code with leading zeros
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, float):
        return f"{value:.15g}"  # Excel's own precision, so that 0.1 + 0.2 is 0.3
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    text: str = unescape(str(value)).replace("\r\n", "\n").encode(errors="replace").decode()
    return text if "\n" in text.strip() else text.strip()
