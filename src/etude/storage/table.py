"""Reads delimited text as spreadsheets save it: any usual delimiter, a title above the header, blank rows."""

import contextlib
import csv
import io
import logging
import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from etude.core.errors import EtudeError

if TYPE_CHECKING:
    import _csv

log = logging.getLogger("etude")

MAX_CELL_CHARS = 2**20

_USUAL_NAMES = {"id", "question", "prompt", "input", "task", "answer", "sql", "query"}
_NAME = re.compile(r"[^\W\d][\w .()/#-]{0,63}")
_HEAD_ROWS = 50

_Row = tuple[int, list[str]]


def read_table(path: Path, text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row with its line number. Column names are in lower case, with `_` for spaces."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARS))
    declared = re.match(r'"?sep=([^"\n])"?\n', text)
    text = text[declared.end() - 1 :] if declared else text
    layouts = ((_header(text, delimiter), delimiter) for delimiter in (declared[1] if declared else ",;\t|"))
    (_, header_line, cells), delimiter = max(layouts, key=lambda layout: layout[0][0])
    if not cells:
        raise EtudeError(f"{path}: no header row. The first row should name the columns, as in `question,sql`.")
    names = list(map(_folded, cells))
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise EtudeError(f"{path}, line {header_line}: the column {repeated[0]!r} appears twice.")
    *title, body = text.split("\n", header_line - 1)
    if title := [line for line in title if delimiter in line.strip(f"{delimiter} ")]:
        log.warning("%s: line %d is read as the header, and %r as a title.", path, header_line, title[0][:80])
    line = header_line
    try:
        for line, cells in _rows(_sound(body, delimiter), header_line):
            if line == header_line or list(map(_folded, cells)) == names:
                continue
            if len(cells) > len(names):
                raise EtudeError(
                    f"{path}, line {line}: {len(cells)} cells under {len(names)} columns. "
                    f"Name every column, and put quotes around a cell that holds {delimiter!r}."
                )
            yield line, {name: cell for name, cell in zip(names, cells + [""] * len(names), strict=False) if name}
    except csv.Error as error:
        raise EtudeError(f"{path}, after line {line}: {error}. Look for a stray quote.") from None


def _usual_names(row: _Row) -> int:
    return len(_USUAL_NAMES & set(map(_folded, row[1])))


def _folded(name: str) -> str:
    return "_".join(name.lower().split())


def _sound(text: str, delimiter: str) -> "_csv.Reader":
    """A reader that never guesses at a stray quote, since that would merge rows or change their text."""
    unpadded = re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', text, flags=re.MULTILINE)
    for candidate in (text, unpadded):
        with contextlib.suppress(csv.Error):
            deque(_reader(candidate, delimiter, strict=True), maxlen=0)
            return _reader(candidate, delimiter)
    # Tab-separated files are often written with no quoting at all.
    return _reader(text, delimiter, strict=True, quoting=csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL)


def _reader(text: str, delimiter: str, **options: Any) -> "_csv.Reader":
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, **options)


def _rows(reader: "_csv.Reader", first_line: int = 1) -> Iterator[_Row]:
    """Rows that aren't blank, with cells trimmed and without the empty cells at their end."""
    line = first_line
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield line, cells
        line = first_line + reader.line_num


def _header(text: str, delimiter: str) -> tuple[tuple[int, int], int, list[str]]:
    """How well the delimiter fits, and the line and cells of the likeliest header under it."""
    rows: list[_Row] = []
    with contextlib.suppress(csv.Error):  # reported when the rows are read
        rows.extend(islice(_rows(_reader(text[: 4 * MAX_CELL_CHARS], delimiter)), _HEAD_ROWS))
    named = [(line, cells) for line, cells in rows if all(_NAME.fullmatch(cell) for cell in cells if cell)]
    widths = Counter(len(cells) for _, cells in rows)
    usual_width = max(widths, key=lambda width: (widths[width], width), default=0)
    full = [row for row in named if len(row[1]) >= max(usual_width, 2)]
    usual = [row for row in rows if _usual_names(row)]
    # One usual name doesn't unseat a full row above it, since a row of data can hold such a word.
    likely = [row for row in usual if row in named and len(row[1]) >= min(usual_width, 2)]
    for fit, candidates in (
        (3, [row for row in likely if _usual_names(row) > 1]),
        (3, [row for row in likely if not full or row[0] <= full[0][0]]),
        (2, full),
        (2, [row for row in usual if len(row[1]) > 1]),
        (1, named if len(widths) == 1 else []),
    ):
        if candidates:
            return (fit if len(candidates[0][1]) > 1 else 1, len(candidates[0][1])), *candidates[0]
    return (0, 0), 0, []
