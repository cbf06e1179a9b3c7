"""Leaves out rows of totals, which a query would count twice, and the notes under a table."""

import math
import re
from collections.abc import Sequence

from etude.core.errors import EtudeError
from etude.storage.readers.data.numbers import written_number
from etude.storage.readers.header import TableRow, is_number
from etude.storage.readers.table import CLOSING_FIGURE, FOOTNOTE, TOTAL, is_labelled_figure, shown

_GROUP_TOTAL = re.compile(r"(?i)(.{1,60}) (?:sub)?total:?|(?:sub)?total (.{1,60})")
_WHOLE = re.compile(r"(?i)(?:(?:grand )?totals?|all|overall)(?:[ :(].{0,60})?")
_ROUNDING = 1e-3
_WORDS_IN_A_NOTE = 4


def without_totals(place: str, body: list[TableRow], header: TableRow, notes: list[str]) -> list[TableRow]:
    """The rows that are data. A row among them counts as a subtotal only if its figures are the sums of those above."""
    closing: list[TableRow] = []
    end = len(body)
    while end > 1 and _is_note(body[end - 1], body[end - 2], header):
        end -= 1
        closing.append(body[end])
    kept, subtotals, doubtful = _without_subtotals(body[:end])
    while len(kept) > 1 and _is_closing_figure(place, kept[-1], kept[:-1]):
        closing.append(kept.pop())
    if len(kept) > 2 and _sums_up(kept[0], kept[1:]):
        closing.append(kept.pop(0))
    if left_out := sorted([*subtotals, *closing]):
        more = f", and so are {len(left_out) - 1} more" if len(left_out) > 1 else ""
        notes.append(f"{place} {left_out[0].line}: {shown(left_out[0])} is left out, as totals or a note{more}.")
    if doubtful := [row for row in doubtful if row.line <= kept[-1].line]:
        notes.append(f"{place} {doubtful[0].line}: {shown(doubtful[0])} is kept. If it holds totals, sums count twice.")
    return kept


def _without_subtotals(body: list[TableRow]) -> tuple[list[TableRow], list[TableRow], list[TableRow]]:
    """The rows to keep, the subtotals, and the kept rows that are labelled as totals.

    Unless every such row above the last adds up, none is left out: `Total` may be a firm, and a sum may be chance.
    """
    labelled = [index for index in range(1, len(body)) if _is_labelled(body[index], body[index - 1])]
    starts = [0, *(index + 1 for index in labelled)]
    sums = {index for start, index in zip(starts, labelled, strict=False) if _adds_up(body[index], body[start:index])}
    if not sums.issuperset(index for index in labelled if index < len(body) - 1):
        return list(body), [], [body[index] for index in labelled]
    return [row for index, row in enumerate(body) if index not in sums], [body[index] for index in sums], []


def _is_labelled(row: TableRow, above: TableRow) -> bool:
    """Whether one of its first cells is like `Subtotal`, or like `East Total` under a row of `East`."""
    for cell in row.cells[:3]:
        group = _GROUP_TOTAL.fullmatch(cell)
        if TOTAL.fullmatch(cell) or (group and (group[1] or group[2]) in above.cells):
            return True
    return False


def _is_closing_figure(place: str, last: TableRow, above: Sequence[TableRow]) -> bool:
    if is_labelled_figure(last, CLOSING_FIGURE):
        return _is_sparser(last, above) or _adds_up(last, above)
    if is_labelled_figure(last, TOTAL):
        if _is_sparser(last, above) or _adds_up(last, above):
            return True
        if not any(TOTAL.fullmatch(cell) for row in above for cell in row.cells[:3]):
            raise EtudeError(
                f"{place} {last.line}: {shown(last)} looks like a row of totals, but the rows above don't add up to "
                "it. Delete it. If it is data, move it up."
            )
        return False
    if len(above) > 1 and _sums_up(last, above):
        return True
    if len(above) < 2 or is_number(last.cells[0]):  # the id 3 is the sum of 1 and 2
        return False
    return _texts(last) <= 1 and _is_sparser(last, above) and _adds_up(last, above)


def _sums_up(row: TableRow, others: Sequence[TableRow]) -> bool:
    """Whether it has a label such as `Total sales` or `All regions`, and its figures are the sums of the others."""
    return is_labelled_figure(row, _WHOLE) and _adds_up(row, others)


def _is_note(last: TableRow, above: TableRow, header: TableRow) -> bool:
    text, *others = (cell for cell in last.cells if cell)
    if others or len(header.cells) == 1:
        return False
    if FOOTNOTE.match(text) or text.startswith(("*", "# ", "©")):
        return True
    stands_apart = last.width == 1 or last.line > above.line + 1 + "".join(above.cells).count("\n")
    return stands_apart and len(text.split()) >= _WORDS_IN_A_NOTE


def _is_sparser(row: TableRow, others: Sequence[TableRow]) -> bool:
    """Whether it lacks a cell that every other row has, or has a word where each has a number."""
    for index, cell in enumerate(others[0].cells):
        own = row.cells[index] if index < len(row.cells) else ""
        column = (other.cells[index] if index < len(other.cells) else "" for other in others)
        if (not own and all(column)) or (
            own and is_number(cell) and not is_number(own) and all(map(is_number, column))
        ):
            return True
    return False


def _adds_up(total: TableRow, rows: Sequence[TableRow]) -> bool:
    """Whether each figure is its column's sum, or repeats the last row's as a year would, and one is a sum."""
    has_sum = False
    for index, cell in enumerate(total.cells):
        if (figure := written_number(cell)) is None:
            continue
        cells = [row.cells[index] for row in rows if index < len(row.cells)]
        parts = [part for part in map(written_number, cells) if part]
        sums = ((figure.value(mark), sum(p.value(mark) for p in parts if mark in p.marks)) for mark in figure.marks)
        if any(stated != 0 and math.isclose(stated, found, rel_tol=_ROUNDING) for stated, found in sums):
            has_sum = True
        elif cells[-1:] != [cell]:
            return False
    return has_sum


def _texts(row: TableRow) -> int:
    return sum(not is_number(cell) for cell in row.cells if cell)
