"""Numbers as people write them: with either decimal mark, separators of thousands, and currency or percent signs."""

import re
from typing import NamedTuple

BOTH_MARKS = frozenset(".,")

_CURRENCY = (
    r"(?:US|[ACRS]|AU|CA|NZ|HK)?\$|[€£¥₹₩₽₺₪฿]"
    r"|USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|NZD|INR|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR"
)
_WRITTEN = re.compile(
    rf"(?P<opening>[-+(]?) ?(?:(?P<before>[$€£¥₹₩₽₺₪฿]|(?:{_CURRENCY})(?= |(?<=\$))) ?)?(?P<sign>[-+(]?)"
    r"(?P<digits>[0-9](?:[0-9.,' ]*[0-9])?|[.,][0-9]+)(?P<exponent>[eE][-+]?[0-9]{1,3})?"
    rf"(?P<closing>[-)]?) ?(?P<after>%|{_CURRENCY}|kr\.?|zł|Kč)?(?P<end>\)?)"
)
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("9") + 1)}
_LOOKALIKES = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019", "--   '") | _FULL_WIDTH
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}
# Digits with no separator, in threes, or in the Indian way, as in 12,34,567.
_DIGITS = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}([,' ])\d{3}(\2\d{3})*|[1-9]\d?(,\d\d)+,\d{3})(\.\d+)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}([.' ])\d{3}(\2\d{3})*)(,\d+)?"),
}
_POINT = frozenset(".")


class StoredNumber(str):
    """The text of a number that a workbook stores as one. Its decimal mark is a point, whatever other cells use."""


class WrittenNumber(NamedTuple):
    """A number's parts. `marks` are the decimal marks under which it can be read."""

    sign: int
    digits: str
    exponent: str
    unit: str
    marks: frozenset[str]
    is_stored: bool = False

    def value(self, mark: str) -> int | float:
        """Its value if that is the decimal mark. `5%` is 5."""
        whole, has_fraction, fraction = self.digits.partition("." if self.is_stored else mark)
        if not whole.isdecimal():
            whole = re.sub(r"\D", "", whole)
        if has_fraction or self.exponent:
            return self.sign * float(f"{whole}.{fraction}{self.exponent}")
        return self.sign * int(whole)

    @property
    def is_ambiguous(self) -> bool:
        """Whether the decimal mark changes its value, as it does that of `1.234`."""
        return self.marks == BOTH_MARKS and not self.is_stored and ("." in self.digits or "," in self.digits)


def written_number(cell: str) -> WrittenNumber | None:
    """The cell's number, or None if it holds anything else."""
    if len(cell) > 64:
        return None
    if cell.isascii() and cell.isdecimal():
        return WrittenNumber(1, cell, "", "", BOTH_MARKS)
    found = _WRITTEN.fullmatch(cell if cell.isascii() else cell.translate(_LOOKALIKES))
    if not found or (found["before"] and found["after"]):
        return None
    sign = _SIGNS.get(found["opening"] + found["sign"] + found["closing"] + found["end"])
    digits = found["digits"]
    exponent = found["exponent"] or ""
    if exponent[1:].isdecimal() and BOTH_MARKS.isdisjoint(digits):  # 12E4 is a code, and 1.25E4 is a number
        return None
    unit = found["before"] or found["after"] or ""
    marks = frozenset(mark for mark, pattern in _DIGITS.items() if pattern.fullmatch(digits))
    if sign is None or not marks:
        return None
    if exponent and marks == BOTH_MARKS:  # the mark in 1.234E7 never stands for thousands
        marks = marks.intersection(digits) or marks
    number = WrittenNumber(sign, digits, exponent, unit, marks)
    if isinstance(cell, StoredNumber):
        return number._replace(marks=BOTH_MARKS, is_stored=True)
    if number.is_ambiguous and found["before"] in ("$", "£") and "," in digits:  # no price has three decimals there
        return number._replace(marks=_POINT)
    return number
