"""Cuts a mail into passages: runs of whole sentences, without the marks and the address lists of quoted mail."""

import functools
import re
from collections.abc import Iterable, Iterator

from etude.envs.email.mail.words import UNSPACED

PASSAGE_WORDS = 80
MAX_SCANNED_CHARS = 20_000

_LONGEST_WORD = 60
_LONGEST_SENTENCE = 40
_QUOTE_MARKS = re.compile(r"(?m)^[ \t>]+")
# A list of recipients goes on over the next lines for as long as they hold addresses.
_ROUTING = re.compile(
    r"(?im)^(?:to|b?cc|sent by|reply-to|x-mailer|content-(?:type|transfer-encoding)|mime-version|message-id):"
    r".*(?:\n(?![\w-]+:).*[@;].*)*"
)
_BANNER = re.compile(r"(?i)-{3,} ?(?:original message|forwarded (?:message|by[^-]{0,120})) ?-{3,}")
_ADDRESS_AFTER_NAME = re.compile(r"(?<=\w)(?:/[A-Z][\w ]{0,30}){1,3}@\w+|\[mailto:[^\]\n]{0,100}\]")
_RULE = re.compile(r"[-_=*~#]{3,}")
_NO_ABBREVIATION = r"(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St)\.)(?<!Mrs\.)(?<!Prof\.)"
_SENTENCE_END = re.compile(rf"{_NO_ABBREVIATION}(?<=[.!?])\s+(?![a-z\d\s])|\n\s*\n|(?<=[\u3002\uff01\uff1f])")


@functools.lru_cache(4096)
def cut(body: str) -> tuple[str, ...]:
    """Return the passages of a mail's text. Each begins with the last sentence of the one before, if that is short."""
    passages = []
    held: list[list[str]] = []
    for sentence in sentences(tidied(body)):
        if held and sum(map(_length, held)) + _length(sentence) > PASSAGE_WORDS:
            passages.append(_joined(held))
            held = [held[-1]] if _length(held[-1]) <= PASSAGE_WORDS // 3 else []
        held.append(sentence)
    return (*passages, _joined(held))


def tidied(body: str) -> str:
    """Return the start of a mail's text, without the marks, banners and recipients of the mail that it quotes."""
    text = _QUOTE_MARKS.sub("", body[:MAX_SCANNED_CHARS].replace("\r", ""))
    for clutter in _ROUTING, _BANNER, _ADDRESS_AFTER_NAME, _RULE:
        text = clutter.sub("", text)
    return text


def sentences(text: str) -> list[list[str]]:
    """Return the words of each sentence. A sentence or a word that is too long is cut into several."""
    return [run for part in _SENTENCE_END.split(text) for run in _runs(re.findall(rf"\S{{1,{_LONGEST_WORD}}}", part))]


def _runs(words: Iterable[str]) -> Iterator[list[str]]:
    run: list[str] = []
    length = 0
    for word in words:
        if run and length + _length([word]) > _LONGEST_SENTENCE:
            yield run
            run, length = [], 0
        run.append(word)
        length += _length([word])
    if run:
        yield run


def _length(words: list[str]) -> int:
    """Count words. A long one counts as several, and each character of a script without spaces as one."""
    return sum(1 + len(word) // 20 if word.isascii() else max(len(UNSPACED.findall(word)), 1) for word in words)


def _joined(held: list[list[str]]) -> str:
    return " ".join(word for sentence in held for word in sentence)
