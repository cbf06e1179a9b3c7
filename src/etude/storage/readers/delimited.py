"""Splits delimited text into rows, under whichever usual delimiter gives the best header."""

import contextlib
import csv
import io
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from etude.core.errors import EtudeError
from etude.storage.readers.header import HEAD_ROWS, Header, TableRow, find_header
from etude.storage.readers.table import NO_HEADER, read_table

MAX_CELL_CHARS = 2**20


class SplitText(NamedTuple):
    """A file's rows that aren't blank, with any title above its header."""

    delimiter: str
    header: TableRow
    rows: Iterator[TableRow]


def read_delimited(path: Path, text: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place and fields. Spaces around a cell are padding, unless they stand inside its quotes."""
    split = split_text(path, text, find_header)
    if split is None:
        raise EtudeError(f"{path}: {NO_HEADER}")
    return read_table(f"{path}, line", split.rows, split.header.line)


def split_text(path: Path, text: str, find: Callable[[Sequence[TableRow]], Header | None]) -> SplitText | None:
    """The rows under the delimiter with which `find` gives the best header, or None if it gives none."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARS))
    declared = re.match(r'"?sep=([^"\n])"?\n', text)
    delimiters = ",;\t|"
    if declared:  # Excel's first line, such as `sep=;`. Its line break stays, so that line numbers hold.
        delimiters = declared[1]
        text = text[declared.end() - 1 :]
    heads = {delimiter: _head(text, delimiter) for delimiter in delimiters}
    headers = {delimiter: found for delimiter, head in heads.items() if (found := find(head))}
    if not headers:
        return None
    delimiter = max(headers, key=lambda delimiter: headers[delimiter].fit)
    header = headers[delimiter].row
    title = [row for row in heads[delimiter] if row.line < header.line]
    rows = _sound_rows(path, text.split("\n", header.line - 1)[-1], delimiter, header.line)
    return SplitText(delimiter, header, chain(title, rows))


def _head(text: str, delimiter: str) -> list[TableRow]:
    rows: list[TableRow] = []
    with contextlib.suppress(csv.Error):  # reported when the rows are read
        rows.extend(islice(_rows(text[: 4 * MAX_CELL_CHARS], delimiter, 1), HEAD_ROWS))
    return rows


def _sound_rows(path: Path, text: str, delimiter: str, first_line: int) -> Iterator[TableRow]:
    """The rows, or an error at a stray quote. A guess there would merge rows or change their text."""
    quoting = csv.QUOTE_MINIMAL
    if not _is_well_quoted(text, delimiter):
        separator = re.escape(delimiter)
        padded_cell = rf'(?m)(?:^|(?<={separator}))( *"(?:[^"]|"")*+") *(?={separator}|$)'
        unpadded = re.sub(padded_cell, r"\1", text)
        if _is_well_quoted(unpadded, delimiter):
            text = unpadded
        elif delimiter == "\t":  # tab-separated files are often written with no quoting at all
            quoting = csv.QUOTE_NONE
    line = first_line
    try:
        for row in _rows(text, delimiter, first_line, strict=True, quoting=quoting):
            line = row.line
            yield row
    except csv.Error as error:
        raise EtudeError(f"{path}, after line {line}: {error}. Look for a stray quote.") from None


def _is_well_quoted(text: str, delimiter: str) -> bool:
    try:
        deque(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True), maxlen=0)
    except csv.Error:
        return False
    return True


def _rows(text: str, delimiter: str, first_line: int, **options: Any) -> Iterator[TableRow]:
    lines = io.StringIO(text)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **options)
    line = first_line
    start = 0
    for cells in reader:
        written = text[start : lines.tell()]
        if any(cell.strip() for cell in cells):
            yield TableRow.of(line, [_without_padding(cell, written) for cell in cells])
        line = first_line + reader.line_num
        start += len(written)


def _without_padding(cell: str, written: str) -> str:
    """`csv` doesn't say which cells were quoted, so the row as it was written is asked."""
    trimmed = cell.strip()
    if trimmed == cell or '"{}"'.format(cell.replace('"', '""')) in written:
        return cell
    return trimmed
