"""A user's notes on their terms: reading them, and finding those that bear on a question."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

import etude
from etude.envs.sql.questions.schema.names import singular, split_words

MAX_NOTES_CHARS = 100_000

_MOST_SHOWN = 5
_MOST_PROSE_SHOWN = 2
_LONGEST_TERM = 4
_BULLET = re.compile(r"([-*\u2022]|[0-9]+[.)])\s+")
_DEFINITION = re.compile(r"(?i)(.+?)\s*(?:=|:|\s(?:means|refers to|stands for|is short for)\s)\s*(.+)")
_HEADINGS = ("note", "nb", "warning", "important", "remember", "tip")
_COMMON_WORDS = """
    a about all also an and any are as at be been but by can do doe does each every for from give ha had has have how
    in is it list many me most much no not number of on one only or our per show so than that the their them there these
    they this to us use wa was we were what when where which who with you
"""


@dataclass(frozen=True)
class Note:
    """One line or sentence of the notes. A definition has `terms` and a `meaning`, and prose has neither."""

    text: str
    terms: tuple[str, ...] = ()
    meaning: str = ""


def read_user_text(file: str, option: str) -> str:
    """Return the text of the file that an option names."""
    try:
        with Path(file).expanduser().open("rb") as opened:
            text = etude.open_text(opened).read(MAX_NOTES_CHARS + 1)
    except OSError as error:
        raise etude.EtudeError(f"The option {option} names {file}, which cannot be read: {error.strerror}.") from None
    if len(text) > MAX_NOTES_CHARS:
        raise etude.EtudeError(f"{file}: the option {option} takes at most {MAX_NOTES_CHARS:,} characters.")
    if "\0" in text:
        raise etude.EtudeError(f"{file} is no text file. Save it as plain text.")
    return text


@functools.lru_cache(16)
def parse_notes(text: str) -> tuple[Note, ...]:
    """Return a note for each definition, and for each sentence of the rest. A line that begins with # is left out."""
    notes = []
    prose = ""
    for raw in text.splitlines():
        line = _BULLET.sub("", raw.strip(), count=1) if _BULLET.match(raw.strip()) else raw.strip()
        definition = _definition(line)
        if definition or not line or line.startswith("#"):
            prose += "\n"
            notes += [definition] if definition and not line.startswith("#") else []
        else:
            is_continued = line == raw.strip() and not line[0].isupper()
            prose += f" {line}" if is_continued else f"\n{line}"
    sentences = (sentence.strip() for sentence in re.split(r"\n|(?<=[.!?])\s+(?=[A-Z])", prose))
    return (*notes, *(Note(sentence) for sentence in sentences if sentence))


def _definition(line: str) -> Note | None:
    found = _DEFINITION.fullmatch(line)
    if found is None:
        return None
    terms = [
        re.sub(r"(?i)^(an?|the) ", "", term).strip(" \"'`*\u201c\u201d") for term in re.split(r",|/| or ", found[1])
    ]
    terms = [term for term in terms if term]
    are_terms = all(len(term.split()) <= _LONGEST_TERM and term.isprintable() for term in terms)
    if not terms or not are_terms or terms[0].lower() in _HEADINGS:
        return None
    return Note(line, tuple(terms), found[2].strip().rstrip(".;").strip("`"))


def notes_on(question: str, notes: tuple[Note, ...]) -> list[str]:
    """Return the definitions of the question's terms, and then the sentences that share most words with it."""
    asked = _words(question)
    spoken = f" {' '.join(asked)} "
    defined = [note for note in notes if any(f" {' '.join(_words(term))} " in spoken for term in note.terms)]
    telling = set(asked) - set(_COMMON_WORDS.split())
    shared = {note: len(telling & set(_words(note.text))) for note in notes if not note.terms}
    prose = sorted((note for note in shared if shared[note]), key=lambda note: -shared[note])
    return [note.text for note in [*defined, *prose[:_MOST_PROSE_SHOWN]]][:_MOST_SHOWN]


def _words(text: str) -> list[str]:
    return [singular(word) for word in split_words(re.sub(r"\b([A-Z]{2,})s\b", r"\1", text))]
