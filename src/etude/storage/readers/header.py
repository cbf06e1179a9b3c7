"""Finds the row of a table that names its columns, and refuses to take a row of data for it."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

HEAD_ROWS = 50
"""The header is looked for among this many rows."""

TASK_FIELDS = frozenset({"id", "question", "prompt", "input", "task", "answer", "sql", "query"})

_COLUMN_NAMES = TASK_FIELDS | frozenset(
    "text label target output expected response completion instruction context problem solution request reference "
    "category class type name title description key value word sentence source translation message messages subject "
    "body content result score level difficulty split slice index idx number date city country code questions prompts "
    "answers a b q x y".split()
)
_NAME = re.compile(r"[^\W\d][\w .()/#-]{0,63}")
_NUMBER = re.compile(r"[-+(]?[$€£¥]? ?[-+]?\d[\d.,' \u00a0\u202f]* ?[%$€£¥]?\)?")
_WORDS_IN_A_NAME = 2


class TableRow(NamedTuple):
    """A row that isn't blank. `cells` leaves out the empty cells at its end, and `width` counts them too."""

    line: int
    cells: list[str]
    width: int

    @classmethod
    def of(cls, line: int, cells: Sequence[str]) -> "TableRow":
        """The row with these cells, on this line of a file or row of a sheet."""
        filled = list(cells)
        while filled and not filled[-1]:
            filled.pop()
        return cls(line, filled, len(cells))


class Header(NamedTuple):
    """A table's header. `fit` is how sure that is and then its width, so that ways to split a file can be compared."""

    fit: tuple[int, int]
    row: TableRow


def column_name(cell: str) -> str:
    """The field that a header's cell names: in lower case, with `_` for spaces."""
    return "_".join(cell.lower().split())


def is_number(cell: str) -> bool:
    """Whether the cell is a number as people write one, perhaps with a currency sign or separators."""
    return bool(_NUMBER.fullmatch(cell.strip()))


def task_fields(row: TableRow) -> int:
    """How many of the usual fields of a task the row names."""
    return len(TASK_FIELDS.intersection(map(column_name, row.cells)))


def find_header(rows: Sequence[TableRow]) -> Header | None:
    """The likeliest header among a table's first rows."""
    named = [row for row in rows if all(_NAME.fullmatch(cell.strip()) for cell in row.cells if cell)]
    widths = Counter(len(row.cells) for row in rows)
    usual_width = max(widths, key=lambda width: (widths[width], width), default=0)
    full = [row for row in named if len(row.cells) >= max(usual_width, 2)]
    usual = [row for row in rows if task_fields(row)]
    # One usual name doesn't unseat a full row above it, since a row of data can hold such a word.
    likely = [row for row in usual if row in named and len(row.cells) >= min(usual_width, 2)]
    for fit, candidates in (
        (3, [row for row in likely if task_fields(row) > 1]),
        (3, [row for row in likely if not full or row.line <= full[0].line]),
        (2, full),
        (2, [row for row in usual if len(row.cells) > 1]),
        (1, named if len(widths) == 1 else []),
    ):
        if candidates:
            width = len(candidates[0].cells)
            return Header((fit if width > 1 else 1, width), candidates[0])
    return None


def could_be_data(header: TableRow, body: Sequence[TableRow]) -> bool:
    """Whether nothing tells the supposed header from a task: neither its words, nor the look of the rows below."""
    cells = {column: cell for column, cell in enumerate(header.cells) if cell}
    known = {column for column, cell in cells.items() if column_name(cell) in _COLUMN_NAMES}
    phrases = [cell for cell in cells.values() if len(cell.split()) > _WORDS_IN_A_NAME and not cell.isupper()]
    if len(known) > len(phrases) or not body:
        return False
    distinct = {column for column, cell in cells.items() if _shape(cell) not in map(_shape, _column(body, column))}
    if known:
        return known.isdisjoint(distinct)
    recurs = any(cell in _column(body, column) for column, cell in cells.items())
    return recurs or bool(phrases) or not distinct


def looks_like_body(row: TableRow, header: TableRow, body: Sequence[TableRow]) -> bool:
    """Whether a row above the header is a task rather than a title, as when the header was sorted among the rows."""
    if len(row.cells) != len(header.cells) or not body:
        return False
    if row.line == header.line - 1 and _COLUMN_NAMES.isdisjoint(map(column_name, header.cells)):
        return True
    if any(cell.endswith("?") for cell in row.cells):
        return True
    shared = (_shape(cell) in map(_shape, _column(body, column)) for column, cell in enumerate(row.cells))
    return len(row.cells) > 1 and all(shared)


def _column(rows: Sequence[TableRow], column: int) -> list[str]:
    return [row.cells[column] for row in rows if column < len(row.cells)]


def _shape(cell: str) -> tuple[bool, ...]:
    """What cells of one column tend to have in common."""
    return (
        is_number(cell),
        cell[:1].isupper(),
        cell.isupper(),
        "_" in cell,
        cell.endswith("?"),
        len(cell.split()) > _WORDS_IN_A_NAME,
    )
