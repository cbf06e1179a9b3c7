"""Turns the names of a schema into English words, and inflects those."""

import functools
import re
from collections.abc import Collection

import inflection

from etude.envs.sql.questions.schema.lexicon import lexicon

_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[a-z]{3})(?=[0-9])")
_GLUED_ENDINGS = "name date type code number count time year price amount desc id".split()
_PREPOSITION = re.compile(r" (?:of|in|for|on|to|with|per|by|at|from)\b")
_PERIOD_OR_VERSION = re.compile(r"(19|20)[0-9]{2}|[qv][0-9]")
_NOT_PLURAL = re.compile(r"(ss|us|sis|ics|\bgas|\blens|\bhas|\balias|\bbias|\bcanvas|\batlas|\bis)$")


def split_words(identifier: str) -> list[str]:
    """Return the words of a name in CamelCase, snake_case or with spaces, in small letters."""
    spaced = _BOUNDARY.sub(" ", identifier).replace("%", " percent ").replace("#", " number ")
    return re.findall(r"[^\W_]+", spaced.lower()) or [identifier.strip() or "unnamed"]


def spelt_out(identifier: str, nouns: Collection[str] = (), owner: str = "") -> str:
    """Return a name as words, with abbreviations expanded and words that were run together set apart.

    `nouns` are the words of the database's tables, and `owner` is the noun of the column's own table. So `pname` of
    `projects` is "project name".
    """
    abbreviations = lexicon().abbreviations
    text = " ".join(split_words(identifier))
    for short, long in abbreviations.items():
        if " " in short and short in text:
            text = re.sub(rf"\b{short}\b", long, text)
    words = [part for word in text.split() for part in _unglued(word, nouns, owner)]
    if len(words) > 1 and words[0] not in abbreviations and not _is_known(words[0], nouns):
        words[0] = next((own for own in owner.split() if own.startswith(words[0])), words[0])
        if len(words[0]) == 1 and words[0].isalpha() and words[1] not in ("id", "code", "number"):
            del words[0]  # the initial of another table
    return " ".join(abbreviations.get(word, word) for word in words)


def _is_known(word: str, nouns: Collection[str]) -> bool:
    known = lexicon()
    in_lexicon = (known.measures, known.texts, known.things, known.events, known.acts, known.whole_words)
    return word in nouns or word in ("first", "last", "full") or any(word in words for words in in_lexicon)


def _unglued(word: str, nouns: Collection[str], owner: str) -> list[str]:
    if _is_known(word, nouns) or word in lexicon().abbreviations:
        return [word]
    for ending in _GLUED_ENDINGS:
        start = word.removesuffix(ending)
        if start and start != word and (len(start) >= 3 or owner.startswith(start) or ending == "id"):
            return [start, ending]
    if re.fullmatch(r"[a-z]{1,2}(no|num)", word) and owner.startswith(word[0]):
        return [owner, "number"]
    for cut in range(3, len(word) - 2):
        if _is_known(word[:cut], nouns) and _is_known(singular(word[cut:]), nouns):
            return [word[:cut], word[cut:]]
    return [word]


def table_noun(table: str, nouns: Collection[str] = ()) -> str:
    """Return the noun for one row of a table: "order item" for `tbl_OrderItems`."""
    words = spelt_out(table, nouns).split()
    affixes = lexicon().table_affixes
    words = [word for word in words if not _PERIOD_OR_VERSION.fullmatch(word)] or words
    while len(words) > 1 and words[0] in affixes:
        words.pop(0)
    while len(words) > 1 and words[-1] in affixes:
        words.pop()
    if not _PREPOSITION.search(" ".join(words)):  # `customers_cards` holds customer cards
        words = [word if word in ("sales", "sports", "goods") else singular(word) for word in words[:-1]] + words[-1:]
    return singular(" ".join(words))


@functools.lru_cache(4096)
def singular(phrase: str) -> str:
    """Return a noun phrase with its head in the singular."""
    before, head, after = _around_head(phrase)
    if head in lexicon().uncountable or _NOT_PLURAL.search(head) or not head.endswith(("s", "people", "men", "ren")):
        return phrase
    if re.search(r"(camp|bon|cens)uses$|lenses$", head):
        return before + head.removesuffix("es") + after
    if re.search(r"(bases|drives|leaves|curves|serves)$", head):
        return before + head.removesuffix("s") + after
    return before + inflection.singularize(head) + after


@functools.lru_cache(4096)
def plural(phrase: str) -> str:
    """Return a noun phrase with its head in the plural: "dates of birth". A head that is no noun stays as it is."""
    before, head, after = _around_head(phrase)
    if head in lexicon().uncountable or not head.isascii() or not head.isalpha() or len(head) < 2:
        return phrase
    if re.search(r"[a-z]{2}[^e]ed$", head) or head in ("born", "built", "paid", "sold", "due", "taken", "given"):
        return phrase
    if head.endswith(("us", "um", "lens")):
        return before + head + ("es" if head.endswith("s") else "s") + after
    return before + inflection.pluralize(head) + after


def is_plural(phrase: str) -> bool:
    """Return whether a phrase's head is in the plural."""
    return singular(phrase) != phrase


def _around_head(phrase: str) -> tuple[str, str, str]:
    found = _PREPOSITION.search(phrase)
    end = found.start() if found else len(phrase)
    before, space, head = phrase[:end].rpartition(" ")
    return before + space, head, phrase[end:]
