"""Reads delimited text as spreadsheets save it: any usual delimiter, a title above the header, blank rows."""

import contextlib
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from etude.core.errors import EtudeError

MAX_CELL_CHARS = 2**20

_USUAL_NAMES = {"id", "question", "prompt", "input", "task", "answer", "sql", "query"}
_NAME = re.compile(r"[^\W\d][\w .()/#-]{0,63}")
_HEAD_ROWS = 50
_END = "\ufdd0"  # a last line of our own: if it lands inside a cell, a quote was left open

_Row = tuple[int, list[str]]


def read_table(path: Path, text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row with its line number. Column names are in lower case, with `_` for spaces."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARS))
    declared = re.match(r'"?sep=(.)"?\n', text)
    text = text[declared.end() - 1 :] if declared else text
    layouts = ((_header(text, delimiter), delimiter) for delimiter in (declared[1] if declared else ",;\t|"))
    (_, header_line, cells), delimiter = max(layouts, key=lambda layout: layout[0][0])
    if not cells:
        raise EtudeError(f"{path}: no header row. The first row should name the columns, as in `question,sql`.")
    names = list(map(_folded, cells))
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise EtudeError(f"{path}, line {header_line}: the column {repeated[0]!r} appears twice.")
    line = header_line
    try:
        for line, cells in _rows(text, delimiter, header_line):
            if line == header_line or list(map(_folded, cells)) == names:
                continue
            if len(cells) > len(names):
                raise EtudeError(
                    f"{path}, line {line}: {len(cells)} cells under {len(names)} columns. "
                    f"Put quotes around a cell that holds {delimiter!r}."
                )
            yield line, {name: cell for name, cell in zip(names, cells + [""] * len(names), strict=False) if name}
    except csv.Error as error:
        raise EtudeError(f"{path}, after line {line}: {error}. Look for a quote that is never closed.") from None


def _folded(name: str) -> str:
    return "_".join(name.lower().split())


def _rows(text: str, delimiter: str, first_line: int = 1) -> Iterator[_Row]:
    """Rows that aren't blank, with cells trimmed and without the empty cells at their end."""
    lines = islice(io.StringIO(f"{text}\n{_END}"), first_line - 1, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = first_line
    for row in reader:
        if row and row[-1].endswith(_END):
            if row != [_END]:
                raise csv.Error("the file ends inside a cell")
            return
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
        rows.extend(islice(_rows(text[: 4 * MAX_CELL_CHARS], delimiter), _HEAD_ROWS))
    named = [(line, cells) for line, cells in rows if all(_NAME.fullmatch(cell) for cell in cells if cell)]
    widths = Counter(len(cells) for _, cells in rows)
    usual_width = max(widths, key=lambda width: (widths[width], width), default=0)
    usual = [(line, cells) for line, cells in rows if _USUAL_NAMES & set(map(_folded, cells))]
    for fit, candidates in (
        (3, [row for row in usual if row in named and len(row[1]) >= min(usual_width, 2)]),
        (2, [row for row in named if len(row[1]) >= max(usual_width, 2)]),
        (2, [row for row in usual if len(row[1]) > 1]),
        (1, named if len(widths) == 1 else []),
    ):
        if candidates:
            return (fit if len(candidates[0][1]) > 1 else 1, len(candidates[0][1])), *candidates[0]
    return (0, 0), 0, []
