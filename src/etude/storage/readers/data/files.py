"""Reads a file of data by its kind."""

import os
from pathlib import Path

from etude.storage.readers.data.arrow import read_arrow
from etude.storage.readers.data.grid import find_data_header, read_grid
from etude.storage.readers.data.table import DataTable, identifier
from etude.storage.readers.data.workbook import read_workbook
from etude.storage.readers.delimited import split_text
from etude.storage.readers.tasks import MAX_FILE_MB
from etude.storage.readers.text import read_text


def read_tables(file: str | os.PathLike[str]) -> tuple[list[DataTable], list[str]]:
    """Read a CSV, TSV, Excel or Parquet file of at most 256 MB as tables of typed values, one for each sheet.

    It returns the tables, and notes for the user on what was left out, such as a title or a row of totals. A table has
    a `name` and `columns`, and a column has a `name`, an SQL `type` and `values`. An empty file gives no table. A value
    that could be read in two ways raises an `EtudeError` that names it.
    """
    path = Path(file)
    notes: list[str] = []
    if path.suffix.lower() in (".parquet", ".pq"):
        return [read_arrow(path, MAX_FILE_MB)], notes
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return read_workbook(path, MAX_FILE_MB, notes), notes
    split = split_text(path, read_text(path, MAX_FILE_MB), find_data_header)
    if split is None:
        return [], notes
    # Where the comma marks decimals, programs separate cells with something else.
    usual_mark = "." if split.delimiter == "," else None
    columns = read_grid(f"{path}, line", split.rows, split.header, usual_mark, notes)
    return [DataTable(identifier(path.stem), columns)], notes
