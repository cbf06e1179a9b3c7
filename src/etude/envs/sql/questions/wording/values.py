"""Writes stored values, numbers and dates as people type them, and the comparisons that go with them."""

import calendar
from collections.abc import Sequence
from typing import Any

from etude.envs.sql.questions.schema.entities import Attribute
from etude.envs.sql.questions.schema.lexicon import lexicon
from etude.envs.sql.questions.wording.voice import Voice

_NUMBER_WORDS = "zero one two three four five six seven eight nine ten".split()
_IN_A_MINUTE = {"milliseconds": 60_000, "seconds": 60}
_SCALES = ("thousand", "million", "billion")

_QUANTITIES = {
    ">": "(7*more than|2*over|~upwards of) {x}",
    "<": "(5*less than|2*under|{fewer} than) {x}",
    ">=": "5*at least {x}|2*{x} or more|0.4*no less than {x}|~a minimum of {x}",
    "<=": "5*at most {x}|2*{x} or {fewer}|no more than {x}|up to {x}|~a maximum of {x}",
    "=": "2*{x}|exactly {x}|~precisely {x}",
    "BETWEEN": "6*between {x} and {y}|{x} to {y}",
}
_LEVELS = {
    ">": "(3*greater than|3*above|2*higher than|2*more than|2*over|larger than|0.5*bigger than|~in excess of) {x}",
    "<": "(3*less than|3*below|2*lower than|2*under|smaller than|~short of) {x}",
    ">=": "4*at least {x}|{x} or (more|higher|above)|greater than or equal to {x}|0.5*(no|not) less than {x}",
    "<=": "4*at most {x}|{x} or (less|lower|below)|less than or equal to {x}|(no|not) (more|higher) than {x}",
    "=": "4*{x}|exactly {x}|equal to {x}",
    "BETWEEN": "8*between {x} and {y}|(from|in the range) {x} to {y}|~anywhere from {x} to {y}",
}
_TIMES = {
    "=": "8*{on} {x}|{during} {x}",
    ">": "6*after {x}|later than {x}|~subsequent to {x}",
    "<": "6*before {x}|earlier than {x}|prior to {x}|~ahead of {x}",
    ">=": "2*since {x}|2*{on} or after {x}|{on} {x} or later|from {x} onwards",
    "<=": "2*{on} or before {x}|{on} {x} or earlier|no later than {x}",
    "BETWEEN": "4*between {x} and {y}|from {x} to {y}",
}


def typed_text(voice: Voice, attribute: Attribute, value: Any, *, may_quote: bool = True) -> str:
    """Return a stored value as a person gives it: perhaps quoted, in another letter case, or by another name."""
    if not isinstance(value, str):
        return typed_number(voice, attribute, value)
    others: list[str] = [*voice.profile.aliases.get(value, ())]
    if others and voice.chance(0.5):
        return voice.one_of(others)
    if attribute.concept.is_country and voice.chance(0.2):
        stored = {text.lower() for text in attribute.values} - {value.lower()}
        names = lexicon().country_names.get(value.lower(), ())
        if names and not stored & {name.lower() for name in names}:
            return voice.one_of(names)
    mark = voice.quote_mark if may_quote else ""
    is_hard_to_see = len(value.split()) > 4 or value[-1] in ".?!," or len(value) == 1
    if is_hard_to_see and may_quote and voice.chance(0.8):
        mark = mark or '"'
    if mark and mark in value:
        mark = "" if '"' in value else '"'
    text = value
    if voice.chance(0.04 if mark else 0.22):
        text = _in_another_case(voice, value)
    rivals = {other for other in attribute.values if other.lower() == text.lower()} if text != value else set()
    return f"{mark}{value if rivals - {value} else text}{mark}"


def _in_another_case(voice: Voice, value: str) -> str:
    spaced = value.replace("_", " ") if value.islower() or value.isupper() else value
    if value.islower():
        return spaced if spaced != value else value.title()
    return spaced.title() if value.isupper() and len(value) > 3 and voice.chance(0.5) else spaced.lower()


def small_number(voice: Voice, number: float) -> str:
    """Return a count, often as a word if it is small."""
    is_small = isinstance(number, int) and 0 < number < len(_NUMBER_WORDS)
    return _NUMBER_WORDS[int(number)] if is_small and voice.chance(0.6 if number < 3 else 0.35) else str(number)


def typed_number(voice: Voice, attribute: Attribute | None, number: float, *, with_unit: bool = False) -> str:
    """Return a number, perhaps with separators, a word for its scale, a dollar sign or its unit."""
    if attribute is None or (attribute.counted and number <= 10):
        return small_number(voice, number)
    if attribute.kind != "number":
        return str(number)
    unit = attribute.unit
    if with_unit and unit in _IN_A_MINUTE and number and number % _IN_A_MINUTE[unit] == 0:
        minutes = int(number // _IN_A_MINUTE[unit])
        return f"{small_number(voice, minutes)} {'minute' if minutes == 1 else 'minutes'}"
    text = str(number)
    if unit not in _SCALES and number >= 1e6 and number % 1e5 == 0 and voice.chance(0.4):
        text = f"{number / 1e9:g} billion" if number % 1e9 == 0 else f"{number / 1e6:g} million"
    elif number >= 1e4 and number % 1e3 == 0 and number < 1e6 and voice.chance(0.08):
        text = f"{number / 1e3:g}k"
    elif number >= 1e3 and voice.chance(0.3):
        text = f"{number:,}"
    if attribute.concept.is_money and unit in ("", "dollars") and number > 0 and voice.chance(0.35):
        return voice.say("4*${x}|{x} dollars", x=text)
    must_say_unit = unit in _IN_A_MINUTE or unit == "cents"
    return f"{text} {unit}" if with_unit and unit and (must_say_unit or voice.chance(0.6)) else text


def quantity(voice: Voice, operator: str, bounds: Sequence[str], *, is_count: bool = False) -> str:
    """Return a comparison that can stand before a noun or after a verb: "more than 5"."""
    return _filled(voice, _QUANTITIES[operator], bounds, fewer="fewer" if is_count else "less")


def level(voice: Voice, operator: str, bounds: Sequence[str]) -> str:
    """Return a comparison that can follow "is": "above 5"."""
    return _filled(voice, _LEVELS[operator], bounds)


def when(voice: Voice, operator: str, bounds: Sequence[Any]) -> str:
    """Return a comparison with years, months or days: "before March 2020"."""
    is_day = len(str(bounds[0])) > len("2020-03")
    style = voice.pick([(5, "words"), (2, "digits"), (1, "day first")])
    typed = [_typed_date(str(bound), style) for bound in bounds]
    if len(bounds) == 1 and len(typed[0]) == len("2020") and voice.chance(0.12):
        typed = [voice.say("(the year|year) {year}", year=typed[0])]
    return _filled(voice, _TIMES[operator], typed, on="on" if is_day else "in", during="on" if is_day else "during")


def _typed_date(date: str, style: str) -> str:
    year, *rest = date.split("-")
    if not rest or not year or (style == "digits" and len(rest) == 2):
        return date
    month = calendar.month_name[int(rest[0])]
    if len(rest) == 1:
        return f"{month} {year}"
    return f"{int(rest[1])} {month} {year}" if style == "day first" else f"{month} {int(rest[1])}, {year}"


def _filled(voice: Voice, template: str, bounds: Sequence[str], **slots: str) -> str:
    return voice.say(template, x=bounds[0], y=bounds[-1], **slots)
