"""Gives columns of text their types. Where a value could be read in two ways, it stops and names the value."""

import datetime
import re
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from etude.core.errors import EtudeError
from etude.storage.readers.data.dates import (
    BOTH_ORDERS,
    LAST_SHORT_YEAR,
    WrittenDate,
    clock_time,
    iso_texts,
    written_date,
)
from etude.storage.readers.data.numbers import BOTH_MARKS, WrittenNumber, written_number
from etude.storage.readers.data.table import DataColumn, date_order

T = TypeVar("T")

_ALWAYS_MISSING = frozenset({"", "NULL", "\\N", "#N/A"})
_MISSING = re.compile(
    r"(?i)|null|\\n|none|nil|nan|nat|<na>|#?n[/.]?a\.?|missing|unknown|[$€£]? ?[-\u2013\u2014]+|[?.]|0000-00-00[ 0:]*"
    r"|#(?:div/0!|value!|ref!|num!|null!|name\?)"
)
"""Among texts these may be values, as `NA` is Namibia's code."""
_CODE_NAME = re.compile(
    r"(?:^|_)(?:(?:zip|post|postal|bar)?code|zip|plz|sku|isbn|ean|upc|iban|ssn|ip|version|text)"
    r"(?:_?(?:no|number|\d+))?$"
)
_COUNT_NAME = re.compile(r"(?:^(?:n|num|count)|_of)_(?!text$)[a-z]+$")
"""`lines_of_code` and `num_sku` count things. A name that ends in `text` always asks for text."""
_PHONE_NAME = re.compile(r"(?:^|_)(?:(?:tele)?phone|tel|mobile|fax)(?:_?(?:no|number|\d+))?$")
_PHONE_DIGITS = 7
_PADDED_COUNT_NAME = re.compile(r"(?:^|_)(?:hour|minute|day|week|month)$")
_DATE_NAME = re.compile(r"(?:^|_)date$|^date_|ed_(?:at|on)$")
_RUNNING_TOTAL_NAME = re.compile(r"_to_date$")
_DAY_COUNT = re.compile(r"[2-5][0-9]{4}(\.[0-9]+)?")
"""What Excel shows for a date from 1954 to 2064 with no format."""
_ID_NAME = re.compile(r"(?:^|_)(?:id|key|no|number|year)$")
_EXCEL_EPOCH = datetime.datetime(1899, 12, 30)
_TYPED_SHARE = 0.75
_TRUTH = {"true": True, "false": False}
_CONVENTIONS = {".": "a decimal point", ",": "a decimal comma", "d": "its day first", "m": "its month first"}
_AS_TEXT = "To keep the column as text, end its name with `text`."


@dataclass(frozen=True)
class TextColumn:
    """A column as it is written. `place` and an item of `lines` name a cell's row, as in `sales.csv, line 3`."""

    name: str
    header: str
    cells: list[str]
    place: str
    lines: Sequence[int]

    def error(self, cell: str, fault: str) -> EtudeError:
        """The error about the first cell with that text."""
        line = next(line for line, other in zip(self.lines, self.cells, strict=True) if _bare(other) == cell)
        return EtudeError(f"{self.place} {line}: {cell[:80]!r} in the column {self.name!r} {fault}")

    def is_named(self, pattern: re.Pattern[str]) -> bool:
        """Whether the pattern is found in its name, in small letters and with `_` between its words."""
        return bool(pattern.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", self.name).lower()))

    def typed(self, kind: str, values: Mapping[str, Any]) -> DataColumn:
        """The column with these values for its cells, and None for the others."""
        by_cell = {cell: values.get(_bare(cell)) for cell in set(self.cells)}
        return DataColumn(self.name, kind, [by_cell[cell] for cell in self.cells])


def is_missing(cell: str) -> bool:
    """Whether the cell stands for no value, in a column of numbers or dates."""
    return bool(_MISSING.fullmatch(cell))


def typed_columns(columns: Sequence[TextColumn], usual_mark: str | None, notes: list[str]) -> list[DataColumn]:
    """The columns with their types. One whose own cells don't settle its convention follows the others of its table.

    `usual_mark` is the decimal mark if no column settles it.
    """
    found = [_recognised(column, notes) for column in columns]
    settled = {min(each.possible) for each in found if isinstance(each, _Written) and len(each.possible) == 1}
    if usual_mark and settled.isdisjoint(BOTH_MARKS):
        settled.add(usual_mark)
    return [each.typed(settled, usual_mark, notes) if isinstance(each, _Written) else each for each in found]


class _Written(ABC):
    """A column of numbers or dates. `possible` holds the conventions under which every cell can be read."""

    either: str
    """Says how an ambiguous cell could be read, and what to do."""

    def __init__(self, column: TextColumn, conventions: Mapping[str, frozenset[str]], ambiguous: str | None) -> None:
        self.column = column
        self.ambiguous = ambiguous
        self.possible = BOTH_MARKS | BOTH_ORDERS
        settled_by = ""
        for cell, own in conventions.items():
            if self.possible.isdisjoint(own):
                raise column.error(cell, f"is written in another way than {settled_by!r}. Write all in one. {_AS_TEXT}")
            if not self.possible <= own:
                self.possible &= own
                settled_by = cell

    def typed(self, settled: set[str], usual_mark: str | None, notes: list[str]) -> DataColumn:
        choices = self.possible & settled or self.possible
        convention = min(choices)
        if self.ambiguous is not None and len(choices) > 1:
            raise self.column.error(self.ambiguous, self.either)
        if self.ambiguous is not None and len(self.possible) > 1 and convention != usual_mark:
            reading = f"is read with {_CONVENTIONS[convention]}, as another column is written."
            notes.append(str(self.column.error(self.ambiguous, reading)))
        return self._read(convention)

    @abstractmethod
    def _read(self, convention: str) -> DataColumn: ...


class _Numbers(_Written):
    either = (
        "has a mark that could stand for thousands or for decimals, and no other cell settles it. "
        "Write one value so that it does, as in 1,234.00 or 1.2340."
    )

    def __init__(self, column: TextColumn, numbers: Mapping[str, WrittenNumber]) -> None:
        ambiguous = next((cell for cell, number in numbers.items() if number.is_ambiguous), None)
        super().__init__(column, {cell: number.marks for cell, number in numbers.items()}, ambiguous)
        self.numbers = numbers
        units = {number.unit: cell for cell, number in reversed(list(numbers.items())) if number.digits.strip("0.,")}
        if "%" not in units:  # a bare 5 beside $4 is dollars too, but 0.05 beside 4% could be either
            units.pop("", None)
        if len(units) > 1:
            first, other, *_ = (cell for cell in numbers if cell in units.values())
            raise column.error(other, f"has another unit than {first!r}, so they cannot be added up. {_AS_TEXT}")

    def _read(self, convention: str) -> DataColumn:
        values = {cell: number.value(convention) for cell, number in self.numbers.items()}
        if self.column.is_named(_ID_NAME) and all(value % 1 == 0 for value in values.values()):
            values = {cell: int(value) for cell, value in values.items()}  # pandas writes 3.0 once an id is missing
        if all(isinstance(value, int) and abs(value) < 2**63 for value in values.values()):
            return self.column.typed("INTEGER", values)
        return self.column.typed("REAL", {cell: float(value) for cell, value in values.items()})


class _Dates(_Written):
    either = (
        "could have its day or its month first, and no other cell settles it. "
        "Add (DD/MM/YYYY) or (MM/DD/YYYY) to the column's header, or write dates as 2024-01-31."
    )

    def __init__(self, column: TextColumn, dates: Mapping[str, WrittenDate]) -> None:
        ambiguous = next((cell for cell, date in dates.items() if date.is_ambiguous), None)
        orders = {cell: BOTH_ORDERS if len(d.readings) > 1 else frozenset(d.readings) for cell, d in dates.items()}
        if stated := date_order(column.header):
            orders = {column.header: frozenset(stated), **orders}
        super().__init__(column, orders, ambiguous)
        self.dates = dates

    def _read(self, convention: str) -> DataColumn:
        kind, texts = iso_texts([date.value(convention) for date in self.dates.values()])
        return self.column.typed(kind, dict(zip(self.dates, texts, strict=True)))


def _recognised(column: TextColumn, notes: list[str]) -> _Written | DataColumn:
    counts: Counter[str] = Counter()
    for cell, count in Counter(column.cells).items():
        if not is_missing(bare := _bare(cell)):
            counts[bare] += count
    if not counts or _is_named_as_text(column, counts):
        return _texts(column)
    if all(cell.lower() in _TRUTH for cell in counts):
        return column.typed("BOOLEAN", {cell: _TRUTH[cell.lower()] for cell in counts})
    if all(map(clock_time, counts)):
        return column.typed("TIME", {cell: clock_time(cell) for cell in counts})
    if dates := _most(counts, _date_reader(column)):
        if len(dates) < len(counts):
            return _mixed(column, counts, dates, "date", notes)
        if days := next(filter(_DAY_COUNT.fullmatch, dates), None):
            reading = f"is read as Excel's count of days, {dates[days].readings['d']}. If it is no date, rename it."
            notes.append(str(column.error(days, reading)))
        if any(date.has_short_year for date in dates.values()):
            years = f"{LAST_SHORT_YEAR - 99} to {LAST_SHORT_YEAR}"
            notes.append(
                f"{column.place} {column.lines[0]}: years of two digits in {column.name!r} are read as {years}."
            )
        return _Dates(column, dates)
    numbers = _most(counts, written_number)
    if not numbers or _are_codes(column, numbers):
        return _texts(column)
    if len(numbers) == len(counts):
        return _Numbers(column, numbers)
    others = [cell for cell in counts if cell not in numbers]
    if not (_are_digits(numbers) and any(map(_could_be_code, others))):
        return _mixed(column, counts, numbers, "number", notes)
    if not column.is_named(_ID_NAME):  # `C536379` beside `536379` is a code, but `1.2k` beside `500` is an amount
        notes.append(_sorts_as_text(column, others[0], "number"))
    return _texts(column)


def _is_named_as_text(column: TextColumn, counts: Counter[str]) -> bool:
    """A name such as `mobile` may also stand over visits or sales, which are shorter than a telephone's number."""
    if column.is_named(_PHONE_NAME):
        return bool(_most(counts, _phone_number))
    return column.is_named(_CODE_NAME) and not column.is_named(_COUNT_NAME)


def _phone_number(cell: str) -> str | None:
    is_amount = re.search(r",|\.(?!0$)\d{1,2}$", cell) and written_number(cell)
    return cell if sum(map(str.isdecimal, cell)) >= _PHONE_DIGITS and not is_amount else None


def _mixed(column: TextColumn, counts: Counter[str], read: Collection[str], kind: str, notes: list[str]) -> DataColumn:
    """As text, numbers and dates sort wrongly. So a few other cells among them stop it, and more are noted."""
    odd = next(cell for cell in counts if cell not in read)
    if sum(counts[cell] for cell in read) >= _TYPED_SHARE * counts.total():
        raise column.error(odd, f"is not a {kind}, as most of its cells are. Correct it or empty it. {_AS_TEXT}")
    notes.append(_sorts_as_text(column, odd, kind))
    return _texts(column)


def _sorts_as_text(column: TextColumn, odd: str, kind: str) -> str:
    return str(column.error(odd, f"is not a {kind}, so the column is read as text, and sorts as text."))


def _most(counts: Counter[str], read: Callable[[str], T | None]) -> dict[str, T]:
    """The cells that can be read so, if half of them or more can."""
    allowance = counts.total() / 2
    found = {}
    for cell, count in counts.items():
        if (value := read(cell)) is not None:
            found[cell] = value
        elif (allowance := allowance - count) < 0:
            return {}
    return found


def _date_reader(column: TextColumn) -> Callable[[str], WrittenDate | None]:
    """Under a date's name, numbers can be dates too. But 25000 under `sales_to_date` is an amount."""
    if not column.is_named(_DATE_NAME):
        return written_date
    return _compact_date if column.is_named(_RUNNING_TOTAL_NAME) else _date_or_count_of_days


def _date_or_count_of_days(cell: str) -> WrittenDate | None:
    if _DAY_COUNT.fullmatch(cell):
        cell = str(_EXCEL_EPOCH + datetime.timedelta(seconds=round(float(cell) * 86400)))
    return _compact_date(cell)


def _compact_date(cell: str) -> WrittenDate | None:
    """Also reads `20240131`."""
    return written_date(re.sub(r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3", cell))


def _are_codes(column: TextColumn, numbers: Collection[str]) -> bool:
    """Whether digits name things here, as `00123` and `+4930123456` do."""
    if not _are_digits(numbers):
        return False
    if any(len(cell) > 18 or (cell[0] == "+" and len(cell) > 8) for cell in numbers):
        return True
    return any(cell[0] == "0" and len(cell) > 1 for cell in numbers) and not column.is_named(_PADDED_COUNT_NAME)


def _are_digits(cells: Collection[str]) -> bool:
    return all(cell.removeprefix("+").replace(" ", "").isdecimal() for cell in cells)


def _could_be_code(cell: str) -> bool:
    """Whether it has a digit, and is no phrase such as `about 4`."""
    return bool(re.search(r"\d", cell)) and not re.search(r"[a-z]{2} ", cell)


def _texts(column: TextColumn) -> DataColumn:
    """A no-break space becomes a space, and accents are composed, since that is how a question is typed."""
    texts = (unicodedata.normalize("NFC", _unwrapped(cell)).replace("\u00a0", " ") for cell in column.cells)
    values = [None if text.strip() in _ALWAYS_MISSING else text for text in texts]
    return DataColumn(column.name, "TEXT", values)


def _bare(cell: str) -> str:
    """The cell without padding. One that has none is returned itself, so that a `StoredNumber` stays one."""
    stripped = _unwrapped(cell.strip())
    return cell if stripped == cell else stripped


def _unwrapped(cell: str) -> str:
    """Programs write `="00123"` so that Excel keeps the zeros."""
    return str(cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell)
