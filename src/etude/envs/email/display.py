"""Mail as the agent sees it. Every token here is paid for in training, so it is terse."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import etude
from etude.envs.email.mail.mailbox import Hit
from etude.envs.email.mail.message import Mail
from etude.envs.email.mail.words import query_terms, stem

NO_HITS = "No mail found."
PARTIAL = "No mail has all the words."
REPEATED = "Same search, same result."
CUT = "..."

_SNIPPET_WORDS, _WHOLE_WORDS = 8, 16
_SNIPPET_CHARS = 90
_SCANNED_CHARS = 20_000
_HEADER_CHARS = 200
_LINE = re.compile(r"(?m)^(\d+)\. (.*?)(?: \| lacks (.*))?$")
_MORE = re.compile(r"\[Clipped\. Read page (\d+) of \d+ for more\.\]\Z")


@dataclass(frozen=True)
class Listed:
    """A line of a search's result."""

    id: str
    text: str
    missing: list[str]

    @property
    def subject(self) -> str:
        return self.text.partition(" | ")[0].partition(": ")[2]

    @property
    def snippet(self) -> str:
        return self.text.partition(" | ")[2]


def day(stamp: str, today: str = "") -> str:
    """As mail programs write it: without the year if that is today's."""
    if not stamp:
        return "undated"
    when = date.fromisoformat(stamp[:10])
    return f"{when:%b} {when.day}" + ("" if stamp[:4] == today[:4] else f" {when.year}")


def listing(hits: Sequence[Hit], query: str, today: str, filtered: bool) -> str:
    if not hits:
        return NO_HITS + " Try the query alone." * filtered
    stems = [stem(term) for term in query_terms(query)]
    lines = [PARTIAL] if all(hit.missing for hit in hits) else []
    for hit in hits:
        mail, lacks = hit.mail, [f"lacks {' '.join(hit.missing)}"] * bool(hit.missing)
        heading = f"{_clipped(mail.sender_name, 40)}, {day(mail.date, today)}: {_clipped(mail.subject, 80)}"
        cells = (cell.replace("|", "/") for cell in (heading, _snippet(mail.body, stems), *lacks))
        lines.append(f"{hit.id}. {' | '.join(cells)}")
    return "\n".join(lines)


def read_listing(text: str) -> list[Listed]:
    return [Listed(id, line, missing.split()) for id, line, missing in _LINE.findall(text)]


def page(mail: Mail, number: int, chars: int, owner: str, today: str) -> str:
    """Mail to the owner alone has no To line."""
    pages = _pages(re.sub(r"\n\s*\n\s*", "\n", re.sub(r"[ \t\xa0]+", " ", mail.body)), chars)
    if not 1 <= number <= len(pages):
        raise etude.ToolError(f"this mail has pages 1 to {len(pages)}")
    to, sent = mail.to * (mail.to != owner), mail.date and f"{day(mail.date, today)} {mail.date[11:16]}"
    fields = {"From": mail.sender, "To": to, "Cc": mail.cc, "Bcc": mail.bcc, "Date": sent}
    fields = fields | {"Subject": mail.subject} if number == 1 else {}
    head = [f"{name}: {_clipped(value, _HEADER_CHARS)}" for name, value in fields.items() if value]
    more = [f"[Clipped. Read page {number + 1} of {len(pages)} for more.]"] * (number < len(pages))
    return "\n".join([*head, pages[number - 1], *more])


def next_page(text: str) -> int | None:
    return int(found[1]) if (found := _MORE.search(text)) else None


def _pages(body: str, chars: int) -> list[str]:
    """Cut between words, where there is a gap in a page's last half."""
    pages, start = [], 0
    while len(body) - start > chars:
        gap = max(body.rfind(space, start + chars // 2, start + chars) for space in " \n")
        pages.append(body[start : (start := gap + 1 if gap > 0 else start + chars)])
    return [*pages, body[start:]]


def _snippet(body: str, stems: list[str]) -> str:
    """All of a short mail, which then needs no reading. Else the first run of words with the most of the query's."""
    words = body[:_SCANNED_CHARS].split()
    if len(words) <= _WHOLE_WORDS and len(whole := " ".join(words)) <= _SNIPPET_CHARS:
        return whole
    places = [(n, s) for n, word in enumerate(map(str.lower, words)) for s in stems if s in word][:200]
    starts = [0, *(max(min(place - 2, len(words) - _SNIPPET_WORDS), 0) for place, _ in places)]
    start = max(starts, key=lambda start: len({s for place, s in places if start <= place < start + _SNIPPET_WORDS}))
    text = " ".join(words[start : start + _SNIPPET_WORDS])
    if len(text) > _SNIPPET_CHARS:  # text without spaces, or a long link
        first = min((at for s in stems if (at := text.lower().find(s)) >= 0), default=0)
        return CUT + text[max(first - 20, 0) :][:_SNIPPET_CHARS] + CUT
    return CUT * (start > 0) + text + CUT * (start + _SNIPPET_WORDS < len(words))


def _clipped(text: str, chars: int) -> str:
    return text if len(text) <= chars else text[:chars] + CUT
