"""An answer is quoted from mail: the mask that allows only quotations, and the checks of a finished answer."""

import functools
import json
import re
from collections.abc import Iterable

import etude
from etude.envs.email.checker import is_grounded, match
from etude.envs.email.facts import facts
from etude.envs.email.mail.words import UNSPACED, indexed
from etude.envs.email.passages import sentences

_PIECE = re.compile(rf"((?:(?!{UNSPACED.pattern})\w)+|\S)(\s?)")
_VERDICT = re.compile(r"(?i)^\s*(?:yes|no)(?:[,.!]\s*|$)")
_HEADER = re.compile(r"(?m)^((?:From|To|Cc|Bcc|Date|Subject): .*)$")
_MOST_QUOTED_WORDS = 15


def sentence_around(words: str, texts: Iterable[str]) -> str | None:
    """Return the first sentence of the texts that has these very words. Each header of a mail counts as a sentence."""
    run = re.compile(rf"(?<![A-Za-z0-9]){re.escape(' '.join(words.split()))}(?![A-Za-z0-9])")
    parts = (part for text in texts for part in _HEADER.split(text))
    whole = (" ".join(sentence) for part in parts for sentence in sentences(part))
    return next(filter(run.search, whole), None)


def states(question: str, claim: str, text: str) -> bool:
    """Return whether a text has each name and figure of the claim, and most of its other words."""
    return is_grounded(question, claim, text) and has_its_names(claim, f"{question}\n{text}")


@functools.lru_cache(64)
def quotations(texts: tuple[str, ...]) -> etude.Pattern | list[str]:
    """Return a pattern for each run of words within a sentence of the texts. If they have no words, nothing is allowed.

    Each piece of a sentence is a terminal that may go on to the next, so the grammar grows only with the texts' length.
    """
    starts = []
    rules = []
    for number, sentence in enumerate(dict.fromkeys(" ".join(words) for text in texts for words in sentences(text))):
        pieces = _PIECE.findall(sentence)
        for place, (piece, space) in enumerate(pieces):
            name = f"S{number}_{place}"
            rest = f" ({json.dumps(space) if space else ''} S{number}_{place + 1})?" if place + 1 < len(pieces) else ""
            rules.append(f"{name}: {json.dumps(piece, ensure_ascii=False)}{rest}")
            if piece[0].isalnum() or (place + 1 < len(pieces) and not space):
                starts.append(name)
    if not starts:
        return []
    return etude.Pattern(grammar="\n".join(["start: QUOTED", f"QUOTED: {' | '.join(starts)}", *rules]))


def stands_in(question: str, answer: str, texts: Iterable[str]) -> bool:
    """Return whether the texts hold the answer: word for word, or all of its names and figures and most other words."""
    text = "\n".join(texts)
    claim = _VERDICT.sub("", answer)
    words = " ".join(indexed(claim).split())
    if re.search(rf"(?<!\w){re.escape(words)}(?!\w|[,.:]\d)", " ".join(indexed(text).split())) or not words:
        return bool(text)
    return states(question, claim, text)


def has_its_names(claim: str, text: str) -> bool:
    """Return whether a text holds each name and each figure of the claim."""
    known = facts(text, fillers=True)
    return all(any(map(fact.agrees, known)) for fact in facts(claim) if fact.is_figure or fact.kind == "name")


def quote(question: str, gold: str, text: str) -> str:
    """Return the shortest run of the text's words that is a right answer, or else the gold answer as it is."""
    if gold in text:
        return gold
    for length in range(1, _MOST_QUOTED_WORDS + 1):
        for words in sentences(text):
            for start in range(len(words) - length + 1):
                if match(question, gold, run := " ".join(words[start : start + length]).strip(".,;:")):
                    return run
    return gold
