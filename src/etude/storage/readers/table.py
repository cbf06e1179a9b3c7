"""Turns the rows of a CSV file or a sheet into fields. A row that may not be a task stops it, and is named."""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from etude.core.errors import EtudeError
from etude.storage.readers.header import HEAD_ROWS, TableRow, column_name, could_be_data, is_number, looks_like_body

log = logging.getLogger("etude")

NO_HEADER = "no header row. The first row should name the columns, as in `question,sql`."

_DELETE_IT = "Delete it. If it is a task, save the tasks as JSON Lines."
TOTAL = re.compile(
    r"(?i)(?:(?:grand |sub-? ?)?totals?(?: (?:rows|questions|tasks|items|count))?"
    r"|summe|gesamt|totale|totaal|итого|合计) ?:?(?: \(?\d+(?: \w+)?\)?)?"
)
CLOSING_FIGURE = re.compile(r"(?i)(?:sum|average|avg|mean|count):?")
FOOTNOTE = re.compile(
    r"(?i)(?:sources?|notes?):|(?:exported|generated|printed)(?::| (?:on|at|by|from) )|\(?\d+ (?:rows?|records?)\b"
    r"|page \d+ of \d+$|end of (?:report|file|data)$"
)
UNIT = re.compile(
    r"(?i)\([^\d()]{1,30}\)|\[[^\d\[\]]{1,30}\]|:?-+:?|[%$€£¥#]|n/a|units?|text|str|string|varchar|int|integer|int64"
    r"|float|float64|decimal|number|numeric|count|bool|boolean|date|datetime|object|sql|usd|eur|gbp|kg|km|cm|mm|ms"
)


def read_table(place: str, rows: Iterable[TableRow], header_line: int) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place and fields. Column names are in lower case, with `_` for spaces.

    A row's place is `place` and its number, as in `tasks.csv, line 3`.
    """
    rows = iter(rows)
    title: list[TableRow] = []
    header = next(rows)
    while header.line < header_line:
        title.append(header)
        header = next(rows)
    names = list(map(column_name, header.cells))
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise EtudeError(f"{place} {header.line}: the column {repeated[0]!r} appears twice.")
    body = (row for row in rows if list(map(column_name, row.cells)) != names)
    head = list(islice(body, HEAD_ROWS))
    _require_header(place, title, header, head)
    if _is_units_row(head):
        raise EtudeError(f"{place} {head[0].line}: {shown(head[0])} looks like a row of units or types. {_DELETE_IT}")
    above: list[TableRow] = []
    for row in chain(head, body):
        if is_labelled_figure(row, TOTAL):
            raise EtudeError(f"{place} {row.line}: {shown(row)} looks like a row of totals. {_DELETE_IT}")
        require_width(place, row, len(names))
        cells = row.cells + [""] * (len(names) - len(row.cells))
        yield f"{place} {row.line}", {name: cell for name, cell in zip(names, cells, strict=True) if name}
        above.append(row)
    if len(above) > 1 and _is_footer(above[-1], above[:-1]):
        last = above[-1]
        raise EtudeError(f"{place} {last.line}: {shown(last)} looks like a row of totals or a note. {_DELETE_IT}")


def _require_header(place: str, title: Sequence[TableRow], header: TableRow, body: Sequence[TableRow]) -> None:
    if could_be_data(header, body):
        raise EtudeError(
            f"{place} {header.line}: {shown(header)} looks like a task, so there is {NO_HEADER} "
            "If this is the header, write its names as single words with `_`, or in capitals."
        )
    for row in title:
        if looks_like_body(row, header, body):
            raise EtudeError(
                f"{place} {row.line}: {shown(row)} looks like a task, but stands above what looks like the header, "
                f"{shown(header)}. Make the header the first row."
            )
    if wide := [row for row in title if len(row.cells) > 1]:
        log.warning("%s %d is read as the header, and %s as a title.", place, header.line, shown(wide[0]))


def require_width(place: str, row: TableRow, columns: int) -> None:
    """Refuse a row with too many cells or too few, since they may stand under the wrong names."""
    if len(row.cells) > columns:
        raise EtudeError(
            f"{place} {row.line}: {len(row.cells)} cells under {columns} columns. "
            "Name every column, and put quotes around a cell that holds the delimiter."
        )
    if row.width < columns:
        raise EtudeError(
            f"{place} {row.line}: {shown(row)} has cells for only {row.width} of the {columns} columns. "
            "Complete the row or delete it. A cell that is meant to be empty still needs its delimiter."
        )


def _is_units_row(body: Sequence[TableRow]) -> bool:
    """Whether the first row holds only units, or words above columns of numbers, and the second does not."""
    if len(body) < 2 or all(UNIT.fullmatch(cell) for cell in body[1].cells if cell):
        return False
    for column, cell in enumerate(body[0].cells):
        below = [row.cells[column] for row in body[1:] if column < len(row.cells)]
        heads_numbers = bool(below) and all(map(is_number, below)) and not any(map(str.isdigit, cell))
        if cell and not UNIT.fullmatch(cell) and not (heads_numbers and column > 0):
            return False
    return True


def is_labelled_figure(row: TableRow, label: re.Pattern[str]) -> bool:
    """Whether the row's only text is such a label, beside any numbers."""
    texts = (cell.strip() for cell in row.cells if cell.strip() not in ("", "-") and not is_number(cell))
    return bool(label.fullmatch(next(texts, ""))) and next(texts, None) is None


def _is_footer(last: TableRow, above: Sequence[TableRow]) -> bool:
    """A note in one cell, or figures that sum up the rows above and have less text than any of them."""
    filled = [cell for cell in last.cells if cell]
    if len(filled) == 1 and FOOTNOTE.match(filled[0]) and not any(FOOTNOTE.match(row.cells[0]) for row in above):
        return True
    if any(_words(row) <= _words(last) for row in above):
        return False
    if is_labelled_figure(last, CLOSING_FIGURE):
        return True
    columns = range(len(last.cells))
    return _words(last) <= 1 and len(above) > 1 and any(_is_sum(column, last, above) for column in columns)


def _is_sum(column: int, last: TableRow, above: Sequence[TableRow]) -> bool:
    try:
        total = float(last.cells[column])
        return total != 0 and math.isclose(total, sum(float(row.cells[column]) for row in above))
    except (ValueError, IndexError):
        return False


def _words(row: TableRow) -> int:
    return sum(len(cell.split()) for cell in row.cells if not is_number(cell))


def shown(row: TableRow) -> str:
    """The start of a row, for a message."""
    return repr(", ".join(row.cells)[:80])
