"""Mail as the agent sees it, and how the reference reads that back. It is terse, since every token costs time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import etude
from etude.envs.email.mail.mailbox import Hit
from etude.envs.email.mail.message import Mail
from etude.envs.email.mail.words import query_terms, stem
from etude.envs.email.retrieval import Passage

NO_HITS = "No mail found."
PARTIAL = "No mail has all the words."
REPEATED = "Same search, same result."
CUT = "..."
LIKELY = "Mail that may answer it:"

_MATCHES = {
    "good": "They match the question well.",
    "fair": "They match it only in part.",
    "poor": "No mail matches it.",
}
_SNIPPET_WORDS = 8
_WHOLE_WORDS = 16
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
        """The mail's subject, as far as the line shows it."""
        return self.text.partition(" | ")[0].partition(": ")[2]

    @property
    def snippet(self) -> str:
        """The piece of the mail's text that the line shows."""
        return self.text.partition(" | ")[2]

    @property
    def quotable(self) -> list[str]:
        """The line's piece of the mail, and then its heading."""
        return self.text.split(" | ")[1::-1]


def day(stamp: str, today: str = "") -> str:
    """Return a date as mail programs write it, without the year if that is today's."""
    if not stamp:
        return "undated"
    when = date.fromisoformat(stamp[:10])
    return f"{when:%b} {when.day}" + ("" if stamp[:4] == today[:4] else f" {when.year}")


def listing(hits: Sequence[Hit], query: str, today: str, filtered: bool) -> str:
    """Return a search's result, with a line for each hit. `filtered` says whether the search had a filter."""
    if not hits:
        return f"{NO_HITS} Try the query alone." if filtered else NO_HITS
    stems = [stem(term) for term in query_terms(query)]
    lines = [PARTIAL] if all(hit.missing for hit in hits) else []
    for hit in hits:
        cells = [_heading(hit.mail, today), _snippet(hit.mail.body, stems)]
        if hit.missing:
            cells.append(f"lacks {' '.join(hit.missing)}")
        lines.append(_line(hit.id, cells))
    return "\n".join(lines)


def passage_listing(passages: Sequence[Passage], today: str, is_reranked: bool) -> str:
    """Return the passages that were looked up for a question, with a line for each, and how well the best matches."""
    if not passages:
        return NO_HITS
    lines = [LIKELY, *(_line(passage.id, [_heading(passage.mail, today), passage.text]) for passage in passages)]
    if is_reranked:
        lines.append(_MATCHES[passages[0].match])
    return "\n".join(lines)


def _heading(mail: Mail, today: str) -> str:
    return f"{_clipped(mail.sender_name, 40)}, {day(mail.date, today)}: {_clipped(mail.subject, 80)}"


def _line(id: int, cells: Sequence[str]) -> str:
    return f"{id}. " + " | ".join(cell.replace("|", "/") for cell in cells)


def read_listing(text: str) -> list[Listed]:
    """Parse the text that `listing` wrote."""
    return [Listed(id, line, missing.split()) for id, line, missing in _LINE.findall(text)]


def page(mail: Mail, number: int, chars: int, owner: str, today: str) -> str:
    """Return one page of a mail, counted from 1. The first has the headers, but no To if that is the owner alone."""
    pages = _pages(re.sub(r"\n\s*\n\s*", "\n", re.sub(r"[ \t\xa0]+", " ", mail.body)), chars)
    if not 1 <= number <= len(pages):
        raise etude.ToolError(f"this mail has pages 1 to {len(pages)}")
    lines = []
    if number == 1:
        fields = {
            "From": mail.sender,
            "To": "" if mail.to == owner else mail.to,
            "Cc": mail.cc,
            "Bcc": mail.bcc,
            "Date": f"{day(mail.date, today)} {mail.date[11:16]}" if mail.date else "",
            "Subject": mail.subject,
        }
        lines += [f"{name}: {_clipped(value, _HEADER_CHARS)}" for name, value in fields.items() if value]
    lines.append(pages[number - 1])
    if number < len(pages):
        lines.append(f"[Clipped. Read page {number + 1} of {len(pages)} for more.]")
    return "\n".join(lines)


def whole(mail: Mail) -> str:
    """Return all that the agent can be shown of a mail."""
    sent = f"{day(mail.date)} {mail.date[11:16]}"
    return "\n".join([mail.sender, mail.to, mail.cc, mail.bcc, sent, mail.subject, mail.body])


def next_page(text: str) -> int | None:
    """Return the number of the page that follows the one in `text`, or None if it is the last."""
    found = _MORE.search(text)
    return int(found[1]) if found else None


def _pages(body: str, chars: int) -> list[str]:
    """Cut between words, where there is a gap in a page's last half."""
    pages = []
    start = 0
    while len(body) - start > chars:
        gap = max(body.rfind(space, start + chars // 2, start + chars) for space in " \n")
        end = gap + 1 if gap > 0 else start + chars
        pages.append(body[start:end])
        start = end
    return [*pages, body[start:]]


def _snippet(body: str, stems: list[str]) -> str:
    """Return all of a short mail, or else the first run of words that holds the most of the query's terms."""
    words = body[:_SCANNED_CHARS].split()
    whole = " ".join(words)
    if len(words) <= _WHOLE_WORDS and len(whole) <= _SNIPPET_CHARS:
        return whole
    matches: list[tuple[int, str]] = []
    for place, word in enumerate(map(str.lower, words)):
        matches += [(place, term) for term in stems if term in word]
    matches = matches[:200]

    def terms_shown(start: int) -> int:
        return len({term for place, term in matches if start <= place < start + _SNIPPET_WORDS})

    last_start = len(words) - _SNIPPET_WORDS
    starts = [max(min(place - 2, last_start), 0) for place, _ in matches]
    start = max([0, *starts], key=terms_shown)
    text = " ".join(words[start : start + _SNIPPET_WORDS])
    if len(text) > _SNIPPET_CHARS:  # text without spaces, or a long link
        lowered = text.lower()
        first = min((lowered.find(term) for term in stems if term in lowered), default=0)
        return CUT + text[max(first - 20, 0) :][:_SNIPPET_CHARS] + CUT
    if start > 0:
        text = CUT + text
    if start < last_start:
        text += CUT
    return text


def _clipped(text: str, chars: int) -> str:
    return text if len(text) <= chars else text[:chars] + CUT
