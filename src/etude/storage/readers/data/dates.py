"""Dates and times as people write them. Months may be named in English."""

import datetime
import functools
import re
from collections.abc import Collection
from typing import NamedTuple

from dateutil import parser

BOTH_ORDERS = frozenset("dm")
LAST_SHORT_YEAR = 2029
"""A year of two digits is in the hundred years up to this one, as in Excel."""

_DAY = r"(?:0?[1-9]|[12]\d|3[01])"
_YEAR = r"(?:[12]\d{3}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_ORDINAL = rf"{_DAY}(?:st|nd|rd|th|\.)?"
_MONTH = r"[a-z]{3,9}\.?"
_FORMS = (
    rf"(?:[012]\d{{3}}|9999)[-/.]{_DAY}[-/.]{_DAY}",
    rf"{_DAY}/{_DAY}/{_YEAR}|{_DAY}-{_DAY}-{_YEAR}",
    rf"{_DAY}\. ?{_DAY}\. ?[12]\d{{3}}|\d\d\.\d\d\.\d\d",  # not 1.2.10, which is a version
    rf"{_WEEKDAY}{_ORDINAL}[- /]?{_MONTH},?[- /]?{_YEAR}",
    rf"{_WEEKDAY}{_MONTH}[- ]{_ORDINAL},?[- ]{_YEAR}",
)
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?(?: ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?))?"
_WRITTEN = re.compile(rf"(?ai)(?P<date>{'|'.join(_FORMS)})(?:(?:T|,? +|,? at )(?P<time>{_TIME}))?")
_ENGLISH = parser.parserinfo()
_MIDNIGHT = datetime.time()


class WrittenDate(NamedTuple):
    """A date under each order in which it exists: `d` for the day first, and `m` for the month first."""

    readings: dict[str, datetime.date]
    time: datetime.time
    has_short_year: bool

    def value(self, order: str) -> datetime.datetime:
        """Its value in that order."""
        return datetime.datetime.combine(self.readings[order], self.time)

    @property
    def is_ambiguous(self) -> bool:
        """Whether the order changes it, as it does `01/02/2024`."""
        return len(set(self.readings.values())) > 1


def written_date(cell: str) -> WrittenDate | None:
    """The cell's date, or None if it holds anything else, or a day that doesn't exist."""
    found = _WRITTEN.fullmatch(cell.replace("\u202f", " ").replace("\u00a0", " "))
    if not found:
        return None
    readings, has_short_year = _readings(found["date"])
    time = _time(found["time"]) if found["time"] else _MIDNIGHT
    return WrittenDate(readings, time, has_short_year) if readings and time else None


def iso_texts(moments: Collection[datetime.datetime]) -> tuple[str, list[str]]:
    """A column's type, and its values as SQLite's date functions read them.

    Times keep their clock's reading, so that a sale on 1 January stays in its year. If their offsets differ by more
    than summer time's hour, the readings would not compare, and all are given in UTC.
    """
    offsets = {offset for moment in moments if (offset := moment.utcoffset()) is not None}
    if offsets and max(offsets) - min(offsets) > datetime.timedelta(hours=1):
        moments = list(map(_in_utc, moments))
    if all(moment.time() == _MIDNIGHT for moment in moments):
        return "DATE", [moment.date().isoformat() for moment in moments]
    return "DATETIME", [moment.replace(tzinfo=None).isoformat(" ") for moment in moments]


def clock_time(cell: str) -> str | None:
    """A time with no date in a form that sorts, as `13:05` for `1:05 PM`. None if the cell holds anything else."""
    found = re.fullmatch(r"(?ai)\d{1,2}:\d\d(:\d\d)?(?: ?[ap]m)?", cell)
    time = found and _time(cell)
    return time.isoformat("seconds" if found[1] else "minutes") if found and time else None


def _in_utc(moment: datetime.datetime) -> datetime.datetime:
    """The years 1 and 9999 stand for "always" and "never", and could overflow."""
    return moment.astimezone(datetime.UTC) if moment.tzinfo and 1 < moment.year < 9999 else moment


@functools.lru_cache(2**16)
def _readings(text: str) -> tuple[dict[str, datetime.date], bool]:
    numbers = re.findall(r"\d+", text)
    months = [month for word in re.findall("[A-Za-z]+", text) if (month := _ENGLISH.month(word))]
    if len(numbers) + len(months) != 3:
        return {}, False
    if len(numbers[0]) == 4:
        year = numbers[0]
        orders = dict.fromkeys(BOTH_ORDERS, (numbers[1], numbers[2]))
    elif months:
        year = numbers[1]
        orders = dict.fromkeys(BOTH_ORDERS, (str(months[0]), numbers[0]))
    else:
        year = numbers[2]
        orders = {"d": (numbers[1], numbers[0]), "m": (numbers[0], numbers[1])}
        if "." in text:  # no country writes the month first with points
            del orders["m"]
    is_short = len(year) == 2
    whole_year = LAST_SHORT_YEAR - (LAST_SHORT_YEAR - int(year)) % 100 if is_short else int(year)
    readings = {}
    for order, (month_number, day) in orders.items():
        try:
            readings[order] = datetime.date(whole_year, int(month_number), int(day))
        except ValueError:
            continue
    return readings, is_short


@functools.lru_cache(2**17)
def _time(text: str) -> datetime.time | None:
    try:
        return datetime.time.fromisoformat(text)
    except ValueError:
        pass
    try:
        return parser.parse(re.sub("(?i)utc|gmt", "+00", text)).timetz()
    except (ValueError, OverflowError):
        return None
