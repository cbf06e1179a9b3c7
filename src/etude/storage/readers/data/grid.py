"""Finds the table among the rows of a CSV file or a sheet: its header, and the rows that are data."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, islice

from etude.core.errors import EtudeError
from etude.storage.readers.data.columns import TextColumn, is_missing, typed_columns
from etude.storage.readers.data.dates import written_date
from etude.storage.readers.data.numbers import written_number
from etude.storage.readers.data.table import MAX_CELLS, MAX_COLUMNS, DataColumn, column_names
from etude.storage.readers.data.totals import without_totals
from etude.storage.readers.header import HEAD_ROWS, Header, TableRow, could_be_data
from etude.storage.readers.table import UNIT, require_width, shown

_YEAR = re.compile(r"(19|20)\d\d")
_RULE = re.compile(r"(:?-+:?)?")
_UNNAMED = re.compile(r"|Unnamed: \d+")  # the second is how pandas writes a blank header back


def find_data_header(rows: Sequence[TableRow]) -> Header | None:
    """The first row that is about as full as the table is wide. `fit` counts the rows that have as many cells."""
    if not rows:
        return None
    # The column of the rows' labels often has no name, so an empty first cell counts if that column is in use.
    has_labels = any(row.cells[0] for row in rows)
    spans = {row.line: _filled(row) + 1 if has_labels and _lacks_label(row) else _filled(row) for row in rows}
    fullest = max(map(_filled, rows))
    widths = Counter(row.width for row in rows)
    typed = _typed_columns(rows)
    wide = [row for row in rows if 2 * spans[row.line] > fullest and not _is_remark(row, widths)]
    header = next(iter(wide), rows[0])
    if spans[header.line] < fullest:  # a title of several cells, or names for groups of columns
        full = next((row for row in wide if spans[row.line] >= fullest), header)
        if _has_words_for_values(full, typed) and not all(UNIT.fullmatch(cell) for cell in full.cells if cell):
            header = full
    position = rows.index(header)
    below = [row for row in rows[position + 1 :] if not _repeats(row, header)]
    if position and _filled(rows[position - 1]) > 1 and _is_data(header, below, typed):
        header = rows[position - 1]  # most of its names are blank
    alike = sum(row.width == header.width for row in rows if row.line >= header.line)
    return Header((alike if header.width > 1 else 0, header.width), header)


def read_grid(
    place: str, rows: Iterable[TableRow], header: TableRow, usual_mark: str | None, notes: list[str]
) -> list[DataColumn]:
    """The table's columns. A title, a row of units, totals and footnotes are left out, and named in `notes`."""
    rows = iter(rows)
    title: list[TableRow] = []
    for row in rows:
        if row.line >= header.line:
            header = row
            break
        title.append(row)
    if len(header.cells) > MAX_COLUMNS:
        raise EtudeError(f"{place} {header.line}: more than the limit of {MAX_COLUMNS:,} columns.")
    if title:
        notes.append(f"{place} {header.line} is read as the header, and {shown(title[0])} above it as a title.")
    most_rows = MAX_CELLS // len(header.cells)
    body = list(islice((row for row in rows if not _repeats(row, header) and not _is_rule(row)), most_rows + 1))
    if len(body) > most_rows:
        raise EtudeError(f"{place} {body[-1].line}: more than the limit of {MAX_CELLS:,} cells. Load it into DuckDB.")
    typed = _typed_columns(body[:HEAD_ROWS])
    _require_header(place, header, body[:HEAD_ROWS], typed, notes)
    body = without_totals(place, _without_units(place, body, typed, notes), header, notes)
    for row in body:
        require_width(place, row, max(len(header.cells), min(header.width, len(row.cells))))
    return typed_columns(_text_columns(place, header, body), usual_mark, notes)


def _text_columns(place: str, header: TableRow, body: Sequence[TableRow]) -> list[TextColumn]:
    """A column with no name is left out if it is empty, or if it only numbers the rows from 0, as pandas does."""
    lines = [row.line for row in body]
    kept = []
    for index in range(min(max(len(row.cells) for row in chain([header], body)), MAX_COLUMNS)):
        cells = [_cell(row, index) for row in body]
        name = "" if _UNNAMED.fullmatch(_cell(header, index).strip()) else _cell(header, index)
        if name or not (set(cells) <= {""} or cells == list(map(str, range(len(body))))):
            kept.append((name, cells))
    names = column_names(name for name, _ in kept)
    return [TextColumn(name, *column, place, lines) for name, column in zip(names, kept, strict=True)]


def _require_header(place: str, header: TableRow, body: Sequence[TableRow], typed: set[int], notes: list[str]) -> None:
    if _is_data(header, body, typed):
        raise EtudeError(f"{place} {header.line}: {shown(header)} looks like data. Add a row that names the columns.")
    if not any(_cell(header, index) for index in typed) and could_be_data(header, body):
        notes.append(f"{place} {header.line}: {shown(header)} is read as the header. If it is data, add one above it.")


def _is_data(row: TableRow, body: Sequence[TableRow], typed: set[int]) -> bool:
    """Whether it has a value where values belong or, in a table of texts, an address or a text that recurs below."""
    for index, cell in enumerate(row.cells):
        below = [_cell(other, index) for other in body]
        if index in typed and _is_value(cell) and not _names_a_period(cell, below):
            return True
        if cell and not typed and (cell in below or re.fullmatch(r"\S+@\S+\.\w+", cell)):
            return True
    return False


def _names_a_period(cell: str, below: Sequence[str]) -> bool:
    """Whether it is a year or a date above figures of another kind, as in a table with a column for each year."""
    if _YEAR.fullmatch(cell):
        return not all(_YEAR.fullmatch(other) for other in below if other)
    return written_date(cell) is not None and not any(map(written_date, below))


def _without_units(place: str, body: list[TableRow], typed: set[int], notes: list[str]) -> list[TableRow]:
    """A row under the header with words where numbers and dates belong gives units, or is a second header."""
    if len(body) < 2 or not _has_words_for_values(body[0], typed) or _has_words_for_values(body[1], typed):
        return body
    first = body[0]
    if not all(UNIT.fullmatch(cell) for cell in first.cells if cell):
        raise EtudeError(
            f"{place} {first.line}: {shown(first)} has words where the rows below have numbers or dates. "
            "If it belongs to the header, make the header one row, with no row above it. If it is data, correct it."
        )
    notes.append(f"{place} {first.line}: {shown(first)} is left out, as a row of units or types.")
    return body[1:]


def _typed_columns(rows: Sequence[TableRow]) -> set[int]:
    """The columns that mostly hold numbers or dates, in the later half of the rows."""
    votes: Counter[int] = Counter()
    for row in rows[len(rows) // 2 :]:
        for index, cell in enumerate(row.cells):
            if not is_missing(cell):
                votes[index] += 1 if _is_value(cell) else -1
    return {index for index, lead in votes.items() if lead > 0}


def _has_words_for_values(row: TableRow, typed: set[int]) -> bool:
    cells = [cell for index in typed if not is_missing(cell := _cell(row, index))]
    return bool(cells) and not any(re.search(r"\d", cell) for cell in cells)


def _is_remark(row: TableRow, widths: Counter[int]) -> bool:
    """Whether it is like `Exported:,2024-01-31`, or a comment whose commas are no delimiters."""
    first = next(cell for cell in row.cells if cell)
    is_usual = widths[row.width] > 1 or len(widths) == 1
    return (first.endswith(":") and not row.cells[-1].endswith(":")) or (first.startswith("# ") and not is_usual)


def _repeats(row: TableRow, header: TableRow) -> bool:
    """Files that were joined end to end repeat their header, perhaps with its byte order mark."""
    return row.cells[1:] == header.cells[1:] and row.cells[0].strip('\ufeff"') == header.cells[0]


def _is_rule(row: TableRow) -> bool:
    """Whether it holds only dashes, as does the line that SQL clients print under the header."""
    return all(_RULE.fullmatch(cell) for cell in row.cells)


def _is_value(cell: str) -> bool:
    return written_number(cell.strip()) is not None or written_date(cell.strip()) is not None


def _filled(row: TableRow) -> int:
    return len(row.cells) - row.cells.count("")


def _lacks_label(row: TableRow) -> bool:
    return not row.cells[0] and bool(row.cells[1])


def _cell(row: TableRow, index: int) -> str:
    return row.cells[index] if index < len(row.cells) else ""
