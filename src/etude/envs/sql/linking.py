"""Links a question to a database: the tables, texts and numbers that it speaks of. It never reads the answer.

A name that the database lacks is kept, so that a question about something absent is not turned into another.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from etude.envs.sql.stored_texts import StoredText, StoredTexts, name_stems, plain, stems

_MOST_CODES = 150
_MOST_MATCHES = 24
_MOST_WORDS = 200
_SHORTEST_CATEGORY = 3
_WORTH_OF_NAME = 3  # in words that a table shares with the question
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten".split()
_EVERYDAY = stems(
    "a all an and any are as at be by do each for from give has have how i in is it least list many me more most no "
    "not of on one or our show than that the their there to top us was we were what when where which who with yes you"
)
_SCALES = {"k": 3, "thousand": 3, "m": 6, "million": 6, "billion": 9}
_QUOTED = re.compile(r"""(?<!\w)["'\u2018\u201c]([^"\u201c\u201d]{1,80}?)["'\u2019\u201d](?!\w)""")
_NUMBER = re.compile(r"(?<![\w.:/-])([0-9]{1,3}(?:,[0-9]{3})+|[0-9]+)(\.[0-9]+)?(?![0-9:/-]|\.[0-9])(?: ?([a-zA-Z]+))?")
_AFTER_PREPOSITION = re.compile(r"\b(?:in|at|from|named|called) (?!(?:the|an?|our|each|all|every)\b)([a-z]+)")
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
"""Scripts in which a name is not set off by spaces, or takes its particles with none."""
_LONGEST_UNSPACED_NAME = 10
_SPEAKS_OF_IDS = re.compile(r"(?i)ids?\b|\bcode|#|\b(number|no\.?) [0-9]")


@dataclass(frozen=True)
class Links:
    """What a question and its database have in common."""

    texts: list[StoredText]
    """Each may be compared with its own column."""
    named: list[list[StoredText]]
    """For each name in the question that the database holds: the texts that it may stand for."""
    spelt_out: list[list[StoredText]]
    """For each other stored text that the question spells out, as in small letters: the columns that hold it."""
    tables: list[str]
    """The tables that hold those texts or share words with the question, the likeliest first."""
    unknown: list[str] | None
    """Names that the database lacks. It is None where those cannot be told, and any run of words may be one."""
    words: list[str]
    """The question's words in their likely spellings, of which a `LIKE` pattern is made."""
    stated: list[str]
    """The numbers that the question plainly states."""
    numbers: list[str]
    """All the numbers that it may mean."""
    speaks_of_ids: bool
    ids: list[str]
    """Those of them that may be ids, as in "order 17"."""


def link(stored: StoredTexts, question: str) -> Links:
    """Find the question's names and numbers, and the stored texts that share words with it."""
    asked = stems(question)
    shared = Counter(found for stem in asked for found in stored.by_stem.get(stem, ()))
    exact = sorted(found for found in shared if _contains(question, found.text))
    named = []
    unknown = [word for word in _AFTER_PREPOSITION.findall(question) if not stems(word) & stored.by_stem.keys()]
    schema_stems = set().union(*stored.schema_stems.values())
    for name in dict.fromkeys([*_names(question), *_categories(stored, exact)]):
        meanings = _meanings(name, exact, shared)
        if not meanings:
            unknown += [name, *name.split()]
        elif not stems(name) <= schema_stems and meanings not in named:
            named.append(meanings)
    texts = [*exact, *(found for meanings in named for found in meanings), *_in_namesakes(stored, exact)]
    unexplained = asked.difference(*(stems(found.text) for found in texts))
    similar = [found for found in shared if stems(found.text) & unexplained]
    similar.sort(key=lambda found: (-shared[found] / len(stems(found.text)), found))
    stated, numbers = _numbers(question, texts)
    relevance = Counter({table: len(own & asked) for table, own in stored.schema_stems.items()})
    spelt_out = _spelt_out(exact, named, schema_stems)
    for meanings in named:
        relevance.update(dict.fromkeys((found.table for found in meanings), _WORTH_OF_NAME))
    for meanings in spelt_out:
        relevance.update(dict.fromkeys((found.table for found in meanings), 1))
    # Of tables that share as many words, those that the question calls by their whole names come first.
    relevance.update(table for table in stored.schema_stems if name_stems(table) <= asked)
    return Links(
        texts=list(dict.fromkeys([*texts, *similar[:_MOST_MATCHES], *_codes(stored, exact)])),
        named=named,
        spelt_out=spelt_out,
        tables=[table for table, count in relevance.most_common() if count],
        unknown=unknown if named and not stored.is_partial and not _UNSPACED.search(question) else None,
        words=_spellings(question),
        stated=stated,
        numbers=numbers,
        speaks_of_ids=bool(_SPEAKS_OF_IDS.search(question)),
        ids=numbers if _SPEAKS_OF_IDS.search(question) else _after_schema_words(schema_stems, question),
    )


def _contains(text: str, part: str) -> bool:
    return f" {plain(part)} " in f" {plain(text)} "


def _names(question: str) -> Iterator[str]:
    """Yield each quoted text, and each run of capitalised words that doesn't begin a sentence."""
    yield from (text for text in _QUOTED.findall(question) if plain(text))
    for sentence in re.split(r"[.?!:]\s+|\n", _QUOTED.sub(",", question)):
        run: list[str] = []
        for word in [*re.findall(r"\w+(?:[/&.-]\w+)*|[^\w\s]", sentence)[1:], ""]:
            if word[:1].isupper() and word != "I":
                run.append(word)
            elif run:
                yield " ".join(run)
                run = []


def _categories(stored: StoredTexts, exact: Sequence[StoredText]) -> Iterator[str]:
    """Yield the texts that the question spells out, of columns that sort rows into a few kinds."""
    for table, column, text in exact:
        is_word = len(text) >= _SHORTEST_CATEGORY and stored.kinds[table, column] == "text"
        is_inside_another = any(_contains(other.text, text) and plain(other.text) != plain(text) for other in exact)
        if is_word and len(stored.codes.get((table, column), ())) > 1 and not is_inside_another:
            yield text


def _meanings(name: str, exact: Sequence[StoredText], similar: Iterable[StoredText]) -> list[StoredText]:
    """Return the stored texts that equal a name. Failing that, those that contain it."""
    if equal := [found for found in exact if plain(found.text) == plain(name)]:
        return equal
    around = [found for found in exact if _contains(found.text, name)]
    return around or sorted(found for found in similar if _contains(found.text, name))[:_MOST_MATCHES]


def _spelt_out(
    exact: Sequence[StoredText], named: Sequence[Sequence[StoredText]], schema_stems: set[str]
) -> list[list[StoredText]]:
    """Group the texts by their words. A part of a longer one, and one of only everyday or schema words, is left out."""
    taken = [found.text for meanings in named for found in meanings]
    by_words = defaultdict(list)
    for found in exact:
        words = plain(found.text)
        is_part = any(_contains(other.text, words) and plain(other.text) != words for other in exact)
        is_telling = len(words) >= _SHORTEST_CATEGORY and stems(words) - schema_stems - _EVERYDAY
        if is_telling and not is_part and not any(_contains(text, words) for text in taken):
            by_words[words].append(found)
    return list(by_words.values())


def _in_namesakes(stored: StoredTexts, exact: Sequence[StoredText]) -> Iterator[StoredText]:
    """Yield each text for the columns of the same name too. A customer's city may be one that has no supplier."""
    for table, column in stored.kinds:
        yield from (StoredText(table, column, found.text) for found in exact if found.column == column)


def _codes(stored: StoredTexts, exact: Sequence[StoredText]) -> list[StoredText]:
    """Return the shortest codes, but for those of a column that the question has spelt out one of.

    An everyday word settles nothing: a question with "no" in it may well be about the code 'yes'.
    """
    settled = {(found.table, found.column) for found in exact if stems(found.text) - _EVERYDAY}
    codes = [found for column, own in stored.codes.items() if column not in settled for found in own]
    return sorted(codes, key=lambda found: len(found.text))[:_MOST_CODES]


def _numbers(question: str, texts: Iterable[StoredText]) -> tuple[list[str], list[str]]:
    """Return the numbers that are plainly stated, and all that may be meant, such as 0.05 by "5%"."""
    in_texts = plain(" ".join([*(found.text for found in texts), *_QUOTED.findall(question)])).split()
    stated = []
    meant = [str(number) for number, word in enumerate(_NUMBER_WORDS) if _contains(question, word)]
    for found in _NUMBER.finditer(question):
        number = found[1].replace(",", "") + (found[2] or "")
        unit = (found[3] or "").lower()
        meant.append(number)
        if unit in _SCALES:
            meant.append(f"{float(number) * 10 ** _SCALES[unit]:.0f}")
        elif unit == "percent" or question[found.end() :].startswith("%"):
            meant.append(f"{float(number) / 100:g}")
        elif number not in ("0", "1", *in_texts) and unit not in ("st", "nd", "rd", "th", "s"):
            stated.append(number)
    return list(dict.fromkeys(stated)), meant


def _after_schema_words(schema_stems: set[str], question: str) -> list[str]:
    pairs = re.findall(r"(\w+) ([0-9]+)\b", question)
    return [number for word, number in pairs if stems(word) <= schema_stems]


def _spellings(question: str) -> list[str]:
    """Return the question's words as it has them, in small letters and with a capital, and without a plural's s."""
    words = re.findall(r"\w+(?:'\w+)?|[^\w\s.,?'\"]", _UNSPACED.sub(" ", question))[:_MOST_WORDS]
    for run in _UNSPACED.findall(question[:_MOST_WORDS]):
        words += [run[start : start + size] for start in range(len(run)) for size in range(1, _LONGEST_UNSPACED_NAME)]
    words += [re.sub(r"'?s$", "", word) for word in words if len(word) > 3]
    return list(dict.fromkeys(form for word in words for form in (word, word.lower(), word.capitalize())))
