"""What a short text states, with its dates, times and numbers each in one spelling."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from etude.envs.email.mail.words import STOPWORDS, stem

_CHANGERS = frozenset(
    "after almost before except least less more most never no nor not or over since under until".split()
)
"""Words that change what the rest of an answer claims."""

_FILLERS = (STOPWORDS | set("also answer called just mr mrs ms dr named now please s that's it's".split())) - _CHANGERS
_MONTHS = "january february march april may june july august september october november december".split()
_COUNTS = "zero one two three four five six seven eight nine ten eleven twelve".split()
_SCALES = {"k": 10**3, "thousand": 10**3, "m": 10**6, "mm": 10**6, "million": 10**6, "bn": 10**9, "billion": 10**9}
_UNITS = {"dollar": "$", "usd": "$", "euro": "€", "eur": "€", "pound": "£", "gbp": "£", "percent": "%"}

_MONTH = rf"(?:{'|'.join(_MONTHS)}|sept|{'|'.join(month[:3] for month in _MONTHS)})\b\.?"
_WEEKDAY = r"(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?\.?,?\s+(?:the\s+)?)?"
_ORDINAL = r"(?:st|nd|rd|th)?\b(?![:.]\d)"
_TOKEN = re.compile(
    rf"""\b{_WEEKDAY}(?:
        (?P<m1>{_MONTH})\s*(?:the\s+)?(?P<d1>\d\d?){_ORDINAL}(?:,?\s+(?P<y1>(?:19|20)\d\d)\b)?
      | (?P<d2>\d\d?){_ORDINAL}\s+(?:of\s+)?(?P<m2>{_MONTH})(?:,?\s+(?P<y2>(?:19|20)\d\d)\b)?
      | (?P<y3>\d{{4}})-(?P<m3>\d\d)-(?P<d3>\d\d)\b
      | (?P<m4>\d\d?)/(?P<d4>\d\d?)/(?P<y4>\d\d(?:\d\d)?)\b
    )
    | \b(?P<hour>\d\d?)(?=:\d\d|\s?[ap]\.?m\b)(?::(?P<minute>\d\d))?(?:\s?(?P<half>[ap])\.?m\b\.?)?
    | (?P<sign>(?<![\w-])-)?(?:(?P<symbol>[$€£])\s?)?
      \b(?P<number>(?:\d{{1,3}}(?:,\d{{3}})+|\d{{1,30}})(?:\.\d{{1,30}})?)
      (?:\s?(?P<scale>{"|".join(_SCALES)})\b|(?:st|nd|rd|th)?\b)(?:\s?(?P<unit>%|(?:{"|".join(_UNITS)})s?\b))?
    | (?P<word>[^\W_]+(?:n't)?)
    | (?P<comma>[,;|/\n])""",
    re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True)
class Fact:
    """One thing that a text states.

    A `detail`, such as a date's year, may be left out. But two facts whose details differ are different facts.
    """

    kind: Literal["date", "time", "number", "code", "name", "word", "comma"]
    value: str
    detail: str = ""

    @property
    def is_figure(self) -> bool:
        """Whether it is a date, a time, a number or a code, which an answer must get exactly right."""
        return self.kind in ("date", "time", "number", "code")

    def agrees(self, other: "Fact") -> bool:
        """Return whether both have the same value, and no details that conflict."""
        return self.value == other.value and (self.detail == other.detail or not (self.detail and other.detail))


def facts(text: str, *, fillers: bool = False) -> list[Fact]:
    """Return a text's facts in order. `and` counts as a comma, and filler words count only with `fillers`."""
    decomposed = unicodedata.normalize("NFKD", text.replace("\u2019", "'"))
    plain = "".join(character for character in decomposed if not unicodedata.combining(character))
    plain = re.sub(r"(?i)\b(x|ext)(?=\d)", r"\1 ", plain)
    plain = re.sub(r"(?i)\bnoon\b", "12 pm", plain)
    found = (_fact(token, fillers) for token in _TOKEN.finditer(plain))
    return [fact for fact in found if fact]


def _fact(token: re.Match[str], fillers: bool) -> Fact | None:
    if word := token["word"]:
        character_before = token.string[: token.start()][-3:].strip()[-1:]
        return _word(word, character_before in ("", ".", "!", "?", ":"), fillers)
    if token["comma"]:
        return Fact("comma", ",")
    if token["hour"]:
        hour = int(token["hour"])
        if token["half"]:
            half = token["half"].lower()
        elif hour > 12:
            half = "p"
        else:
            half = "a" if token["hour"].startswith("0") else ""
        return Fact("time", f"{hour % 12}:{token['minute'] or '00'}", half)
    if digits := token["number"]:
        number = Decimal(digits.replace(",", "")) * _SCALES.get((token["scale"] or "").lower(), 1)
        unit = (token["symbol"] or token["unit"] or "").lower().removesuffix("s")
        value = digits if re.match(r"0\d", digits) or len(digits) > 20 else f"{number.normalize():f}"
        return Fact("number", (token["sign"] or "") + value, _UNITS.get(unit, unit))
    month = _date_part(token, "m")
    day = _date_part(token, "d")
    year = _date_part(token, "y")
    if token["m4"] and int(month) > 12:
        month, day = day, month
    ordinal = int(month) if month.isdigit() else [name[:3] for name in _MONTHS].index(month[:3].casefold()) + 1
    return Fact("date", f"{ordinal}/{int(day)}", year[-2:])


def _date_part(token: re.Match[str], part: str) -> str:
    """Return the month, day or year from whichever of the four forms of a date matched."""
    return next(filter(None, (token[f"{part}{form}"] for form in "1234")), "")


def _word(word: str, opens_sentence: bool, fillers: bool) -> Fact | None:
    folded = word.casefold()
    if folded == "and":
        return Fact("comma", ",")
    if word == "OR":  # Oregon
        return Fact("name", word)
    if folded.endswith("n't") or folded in _CHANGERS:
        return Fact("word", folded if folded in _CHANGERS else "not")
    if folded in _COUNTS:
        return Fact("number", str(_COUNTS.index(folded)))
    if any(map(str.isdigit, word)):
        return Fact("code", folded)
    is_name = word[0].isupper() and not opens_sentence and word != "I"
    if folded in _FILLERS and not (fillers or (is_name and len(word) == 1)):
        return None
    return Fact("name" if is_name else "word", stem(folded))
