"""What the names of columns and tables say about keys. The rules assume English."""

import functools
import re
from enum import IntEnum

_KEY_WORDS = frozenset("id key code no nr num number uuid guid ref pk fk".split())
_KEYS_BY_THEMSELVES = frozenset("sku isbn ean upc vin iata icao iso ssn slug ticker".split())
_NOISE = frozenset("tbl table dim fact fct ref raw stg data dataset export list master info sheet".split())
_ROLES = """
    rep representative manager supervisor boss owner agent assignee author approver salesperson head lead advisor
    reviewer creator
"""
_PEOPLE = "employee staff user person people member agent worker faculty"


class Match(IntEnum):
    """How surely a column's name points at a table."""

    NONE = 0
    ROLE = 1
    """`manager_id` and `employees`, or `parent_id` and its own table."""
    SHORTENED = 2
    """`cust_id` and `customers`."""
    LAST_WORD = 3
    """`category_id` and `product_categories`."""
    ENDING = 4
    """`billing_address_id` and `addresses`."""
    WHOLE = 5
    """`CustomerId` and `customers`."""


@functools.lru_cache(4096)
def _words(name: str) -> tuple[str, ...]:
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    if len(words) == 1 and words[0] not in _KEY_WORDS and (joined := re.fullmatch(r"(.+)(id|key|code)", words[0])):
        return joined.groups()  # as in `customerid`
    return tuple(words)


def _stem(word: str) -> str:
    """Return what a word's singular and plural have in common."""
    return re.sub(r"y$", "i", word.rstrip("se")) or word


def _subject(column: str) -> list[str]:
    return [word for word in _words(column) if word not in _KEY_WORDS]


def is_key_name(column: str) -> bool:
    """Return whether the name is like `id`, `order_no`, `id_client` or `sku`."""
    words = _words(column)
    return bool(words) and (words[-1] in _KEY_WORDS | _KEYS_BY_THEMSELVES or words[0] in ("id", "pk", "fk"))


def is_generic(column: str) -> bool:
    """Return whether the name says only that it is a key, so that two tables may use it for different things."""
    return not _subject(column)


def is_same_name(a: str, b: str) -> bool:
    """Return whether two names differ only in their letter case and separators."""
    return re.sub(r"[\W_]", "", a).lower() == re.sub(r"[\W_]", "", b).lower()


def match(column: str, table: str, *, is_own_table: bool) -> Match:
    """Return how surely the column's name points at the table."""
    subject = _subject(column)
    if subject[-1:] == ["name"]:
        subject.pop()
    things = [word for word in _words(table) if word not in _NOISE] or list(_words(table))
    if not subject or not things:
        return Match.NONE
    if re.search(r"[^su]s$", _words(column)[-1]):  # `orders` and `num_orders` count them
        return Match.NONE
    for start in range(len(subject)):
        if _stem("".join(subject[start:])) == _stem("".join(things)):
            return Match.WHOLE if start == 0 else Match.ENDING
    if _stem(subject[-1]) == _stem(things[-1]):
        return Match.LAST_WORD
    if is_key_name(column) and _is_short_for(subject[-1], things[-1]):
        return Match.SHORTENED
    is_role = subject[-1] in _ROLES.split() or (len(subject) > 1 and subject[-1] in ("by", "to"))
    if is_role and _stem(things[-1]) in map(_stem, _PEOPLE.split()):
        return Match.ROLE
    return Match.ROLE if is_own_table and subject == ["parent"] else Match.NONE


def _is_short_for(short: str, word: str) -> bool:
    """Return whether it is the word's start, with perhaps one later letter, as `dept` is of `department`."""
    if len(short) < 3:
        return False
    return word.startswith(short) or (len(short) > 3 and word.startswith(short[:-1]) and short[-1] in word[3:])
