"""A table of data, and the names by which a query can call it and its columns."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

MAX_COLUMNS = 2000
MAX_CELLS = 20_000_000

_SIGNS = {"%": " percent ", "#": " number ", "&": " and "}
_DATE_ORDER = re.compile(r"(?i)\b(dd?[-/.]mm?|mm?[-/.]dd?)[-/.]y+\b")


class DataColumn(NamedTuple):
    """A column. Its `type` is `INTEGER`, `REAL`, `TEXT`, `BOOLEAN`, `DATE`, `DATETIME`, `TIME` or `BLOB`.

    Dates are ISO texts, and a missing value is None.
    """

    name: str
    type: str
    values: list[Any]


@dataclass(frozen=True)
class DataTable:
    """The table of a file or a sheet."""

    name: str
    columns: list[DataColumn]


def date_order(header: str) -> str | None:
    """`d` or `m`, for whichever comes first in a header such as `Sold (DD/MM/YYYY)`."""
    found = _DATE_ORDER.search(header)
    return found[0][0].lower() if found else None


def identifier(text: str) -> str:
    """A name that needs no quotes: `Unit Price ($)` becomes `unit_price`, and `UnitPrice` stays. It may be empty."""
    text = unicodedata.normalize("NFKC", text).strip()
    if text.isidentifier():
        return text
    text = _DATE_ORDER.sub("", text).lower()
    spelled = "".join(_SIGNS.get(sign, sign if f"a{sign}".isidentifier() else " ") for sign in text)
    return "_".join(spelled.split())


def column_names(headers: Iterable[str]) -> list[str]:
    """A name for each header. A blank one is named by its position, and a repeat gets a number: `city`, `city_2`."""
    wanted = [identifier(header) or f"column_{position}" for position, header in enumerate(headers, 1)]
    taken = {name.lower() for name in wanted}
    seen: set[str] = set()
    names = []
    for name in wanted:
        if name.lower() in seen:
            numbered = (f"{name}_{number}" for number in range(2, len(wanted) + 2))
            name = next(free for free in numbered if free.lower() not in taken)
            taken.add(name.lower())
        seen.add(name.lower())
        names.append(name)
    return names
