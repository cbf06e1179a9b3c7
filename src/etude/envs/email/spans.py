"""Finds the parts of a sentence that a person might ask for: figures, names and phrases."""

import re
from typing import Literal, NamedTuple

_MONTH = r"(?:(?:Jan|Febr)uary|March|April|May|June|July|August|(?:Septem|Octo|Novem|Decem)ber)"
FIGURES = {
    "amount": r"[$€£]\d(?:[\d,]*\d)?(?:\.\d+)?(?: ?(?:million|billion|[kK])\b)?",
    "percentage": r"\b\d+(?:\.\d+)?%",
    "phone number": r"(?:\(\d{3}\) ?|\b\d{3}[-. ])\d{3}[-. ]\d{4}\b",
    "time": r"\b\d\d?(?::\d\d)? ?[AaPp]\.?[Mm]\b",
    "date": rf"\b(?:{_MONTH} \d\d?(?:st|nd|rd|th)?|\d\d? {_MONTH}|\d{{4}}-\d\d-\d\d)\b",
    "reference number": r"\b[A-Z]{2,5}-?\d{3,10}\b",
}

_ANY_MONTH = rf"(?:{_MONTH}|(?:Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec)\b\.?)"
_WEEKDAY = r"(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day"
_ORDINAL = r"\d\d?(?:st|nd|rd|th)?"
_DAYS = rf"{_ORDINAL}(?:(?:-| (?:and|or|&|to) ){_ORDINAL})?"
_DATE = rf"(?:{_ANY_MONTH} (?:the )?{_DAYS}|{_DAYS} (?:of )?{_ANY_MONTH}|\d\d?/\d\d?/\d{{2,4}})\b(?:,? \d{{4}})?"
_CLOCK = r"(?:\d\d?(?:[:.]\d\d)? ?[AaPp]\.?[Mm]\b|\d\d?:\d\d\b)"
_PERIOD = rf"{_CLOCK}(?: ?(?:-|to) ?{_CLOCK})?"
_DAY = rf"(?:(?:{_WEEKDAY},? )?{_DATE}|{_WEEKDAY}(?: morning| afternoon| evening)?)"
_MOMENT = rf"\b{_DAY}(?:,? (?:at|from) {_PERIOD})?|\b{_PERIOD}"
_COUNT = r"\b(?:\d[\d,.-]*|two|three|four|five|six|seven|eight|nine|ten|twelve) [a-z]{3,}s\b"
_ADDRESS = r"[\w.-]+@[\w.-]+\w|\b(?:https?://|www\.)\S+\w"
_FIGURE = re.compile("|".join([_MOMENT, *FIGURES.values(), _COUNT, _ADDRESS]))
_WORD = r"[A-Z][\w&-]+"
_NAME = re.compile(rf"(?:^| )[a-z]+ ((?:(?:Dr|Prof|Mrs?|Ms)\.? )?{_WORD}(?:(?: of| and| &| [A-Z]\.)? {_WORD}){{0,5}})")
_PHRASE = re.compile(
    r"(?i)\b(?:about|regarding|because|since|discuss|please|(?:like|wants?|needs?|plans?|going|decided) (?:you )?to|"
    r"needs?|suggests?|recommends?|proposes?|interested in|attached is|working on|thinks?(?: that)?|is that|includes?|"
    r"such as|called|titled|is to) ((?:[^\s.;:!?()]+ ){1,15}[^\s.;:!?()]+)(?=[.;:!?](?!\w)|$)"
)


class Span(NamedTuple):
    """A possible answer."""

    kind: Literal["figure", "name", "phrase"]
    text: str


def spans(sentence: str) -> list[Span]:
    """Return the possible answers in a sentence. A name is never a part of a figure."""
    return [
        *(Span("figure", found[0]) for found in _FIGURE.finditer(sentence)),
        *(Span("name", name) for name in _NAME.findall(_FIGURE.sub("-", sentence))),
        *(Span("phrase", phrase) for phrase in _PHRASE.findall(sentence)),
    ]
