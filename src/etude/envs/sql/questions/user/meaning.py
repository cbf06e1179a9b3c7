"""Checks, with no model, that a reworded question has kept the values, numbers, negation and direction of the first.

They only spare the writer a round trip for a question that is plainly wrong, and catch what a round trip can miss.
"""

import re

from etude.envs.sql.questions.schema.lexicon import lexicon

_LONGEST_QUESTION = 400
_NUMBER_WORDS = {word: number for number, word in enumerate("two three four five six seven eight nine ten".split(), 2)}
_SCALES = {"k": 1e3, "thousand": 1e3, "million": 1e6, "billion": 1e9}
_NUMBER = re.compile(r"(?<![\w.])([0-9]{1,3}(?:,[0-9]{3})+|[0-9]+)(\.[0-9]+)?(?: ?(k|thousand|million|billion)\b)?")
_SQL = re.compile(r"\bSELECT\b.*\bFROM\b|\b(GROUP|ORDER) BY\b|\bCOUNT\(")
_BOUNDS = {
    r"(no|not) (more|higher|greater|later) than|at most|up to|a maximum of": " less ",
    r"(no|not) (less|fewer|lower|earlier) than|at least|a minimum of": " more ",
    r"at least one|one or more|without (duplicates|repeats)|not (null|missing)": " ",
}
_NEGATION = re.compile(
    r"\b(no|not|non|none|never|without|except|excluding|other than|outside|anything but|neither|zero|"
    r"missing|lack\w*|null|unknown|blank|false)\b|n't\b"
)
_UP = """
    more most above over greater greatest higher highest larger largest bigger biggest longer longest maximum max top
    after later latest exceeds exceeding descending decreasing
"""
_DOWN = """
    less least fewer fewest below under lower lowest smaller smallest shorter shortest cheaper cheapest minimum min
    bottom before earlier earliest ascending increasing
"""


def change_of_meaning(first: str, reworded: str, sql: str) -> str | None:
    """Return why the reworded question cannot mean the query, or None if it may."""
    if len(reworded.split()) < 2 or len(reworded) > _LONGEST_QUESTION or _SQL.search(reworded):
        return "it is no question"
    before = _plain(first)
    after = _plain(reworded)
    if before == after:
        return "it is not reworded"
    for quoted in re.findall(r"'((?:[^']|'')*)'", sql):
        value = _plain(quoted.replace("''", "'"))
        if value.strip() and value in before:
            if not any(form in after for form in _forms(value)):
                return "it drops a value"
            if not value.strip().isdecimal():  # a title's own "No" or "2" is no negation or number
                first = re.sub(rf"(?i)\b{re.escape(quoted.strip('%'))}\b", " ", first)
                reworded = re.sub(rf"(?i)\b{re.escape(quoted.strip('%'))}\b", " ", reworded)
    if _numbers(first) != _numbers(reworded):
        return "it changes a number"
    before = _with_plain_bounds(first)
    after = _with_plain_bounds(reworded)
    if bool(_NEGATION.search(before)) != bool(_NEGATION.search(after)):
        return "it changes a negation"
    if _directions(before) and _directions(after) and not _directions(before) & _directions(after):
        return "it changes a direction"
    return None


def _plain(text: str) -> str:
    words = re.findall(r"[^\W_]+", text.casefold())
    return f" {' '.join(words)} "


def _forms(value: str) -> list[str]:
    known = lexicon()
    name = value.strip()
    others = [*known.country_names.get(name, ()), known.country_adjectives.get(name, name), f"{name}s"]
    return [value, *map(_plain, others)]


def _numbers(text: str) -> set[float]:
    """One is left out, since "the top 1" and "the top one" come and go with no change of meaning."""
    lowered = text.lower()
    numbers = {float(_NUMBER_WORDS[word]) for word in re.findall(r"[a-z]+", lowered) if word in _NUMBER_WORDS}
    for whole, fraction, scale in _NUMBER.findall(lowered):
        numbers.add(round(float(whole.replace(",", "") + fraction) * _SCALES.get(scale, 1), 6))
    return numbers - {1}


def _with_plain_bounds(text: str) -> str:
    lowered = text.lower().replace("\u2019", "'")
    for pattern, word in reversed(_BOUNDS.items()):
        lowered = re.sub(rf"\b(?:{pattern})\b", word, lowered)
    return re.sub(r"\bleast (expensive|recent)", "less", lowered)


def _directions(text: str) -> set[str]:
    words = set(re.findall(r"[a-z]+", text))
    return {name for name, own in (("up", _UP), ("down", _DOWN)) if words & set(own.split())}
