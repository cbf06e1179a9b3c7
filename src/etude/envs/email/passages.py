"""Cuts a mail into passages: runs of whole sentences, without the marks and the address lists of quoted mail."""

import functools
import re

PASSAGE_WORDS = 80
MAX_SCANNED_CHARS = 20_000

_LONGEST_WORD = 60
_LONGEST_SENTENCE = 40
_QUOTE_MARKS = re.compile(r"(?m)^[ \t>]+")
# A list of recipients goes on over the next lines for as long as they hold addresses.
_ROUTING = re.compile(
    r"(?im)^(?:to|b?cc|sent by|reply-to|importance|x-[\w-]+|content-[\w-]+|mime-version|received|message-id):"
    r".*(?:\n(?![\w-]+:).*[@;].*)*"
)
_BANNER = re.compile(r"(?i)-{3,} ?(?:original message|forwarded (?:message|by[^-]{0,120})) ?-{3,}")
_ADDRESS_AFTER_NAME = re.compile(r"(?m)(?<=\w)(?:/[A-Z][\w ]{0,30}){1,3}@\w+|\[mailto:[^\]\n]{0,100}\]")
_RULE = re.compile(r"[-_=*~#]{3,}")
_SENTENCE_END = re.compile(
    r"(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St)\.)(?<!Mrs\.)(?<!Prof\.)(?<=[.!?])\s+(?![a-z\d\s])|\n\s*\n"
)


@functools.lru_cache(4096)
def cut(body: str) -> tuple[str, ...]:
    """Return the passages of a mail's text. Each begins with the last sentence of the one before, if that is short."""
    passages = []
    held: list[list[str]] = []
    for sentence in sentences(body):
        if sum(map(len, held)) + len(sentence) > PASSAGE_WORDS:
            passages.append(_joined(held))
            held = [held[-1]] if len(held[-1]) <= PASSAGE_WORDS // 3 else []
        held.append(sentence)
    return (*passages, _joined(held))


def _joined(held: list[list[str]]) -> str:
    return " ".join(word for sentence in held for word in sentence)


def sentences(body: str) -> list[list[str]]:
    """Return the words of each sentence. A sentence or a word that is too long is cut into several."""
    text = _QUOTE_MARKS.sub("", body[:MAX_SCANNED_CHARS].replace("\r", ""))
    for clutter in _ROUTING, _BANNER, _ADDRESS_AFTER_NAME, _RULE:
        text = clutter.sub("", text)
    found = []
    for sentence in _SENTENCE_END.split(text):
        words = re.findall(rf"\S{{1,{_LONGEST_WORD}}}", sentence)
        found += [words[start : start + _LONGEST_SENTENCE] for start in range(0, len(words), _LONGEST_SENTENCE)]
    return found
