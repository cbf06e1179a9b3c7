"""The scripted solver. It searches with the question's words, and reads what the search lists, in that order.

It never sees a task's `message_ids`. The gold answer only tells it whether a page or a snippet that it was shown holds
the answer, so it cannot answer from mail that it didn't find.
"""

import re
from collections.abc import Generator
from typing import Any

from etude.envs.email import display
from etude.envs.email.checker import is_grounded
from etude.envs.email.display import Listed
from etude.envs.email.mail.message import topic
from etude.envs.email.mail.words import query_terms
from etude.envs.email.quoting import quote

Moves = Generator[tuple[str, dict[str, Any]], str, None]

_MOST_MOVES = 5
"""Calls before the final one."""
_MOVES_BY_NAME = 3
"""Calls before a second search."""
_MOST_WORDS = 6
_ABOUT_MAIL = set("date day email give given know mail mention mentioned message need remind send sent time".split())


def keywords(question: str) -> list[str]:
    """Return a question's search words, in its order. If there are too many, names and long words are kept."""
    terms = query_terms(question)
    terms = [term for term in terms if term.lower() not in _ABOUT_MAIL] or terms
    kept = sorted(terms, key=lambda term: (term.islower(), -len(term)))[:_MOST_WORDS]
    return [term for term in terms if term in kept]


def queries(question: str) -> list[list[str]]:
    """Return the searches to try. A question that names one thing, as in "the Zephyr lease", gets that name first.

    Its other words say which fact is wanted, and the mail may put that differently.
    """
    words = keywords(question)
    names = [word for word in words if not word.islower()]
    if len(names) == 1 and len(words) > 2:
        named = re.search(rf"(?i)\b(?:the|my|our) {re.escape(names[0])} (\w+)", question)
        if named and named[1] in words:
            return [[names[0], named[1]], words]
    return [words]


def solve(question: str, gold: str | None, passages: str = "") -> Moves:
    """Yield the calls that find and give the answer `gold`, or that give up if it is None or not found.

    `passages` is the listing of those that were looked up for the question. It searches only if they lack the answer.
    """
    for line in display.read_listing(passages):
        if gold and is_grounded(question, gold, line.text):
            yield "answer", {"text": quote(question, gold, line.text), "sources": [line.id]}
            return
    if passages and not gold:
        yield "give_up", {}
    else:
        yield from _search(question, gold)


def _search(question: str, gold: str | None) -> Moves:
    searches = queries(question) if gold else queries(question)[:1]
    moves = 0
    read: set[str] = set()
    for words in searches:
        listing = yield "search", {"query": " ".join(words)}
        hits = display.read_listing(listing)
        moves += 1
        most = _MOST_MOVES if words is searches[-1] else _MOVES_BY_NAME
        for hit in _worth_reading(hits, words, question, gold):
            first = _corrected(hit, hits)
            if gold and first and is_grounded(question, gold, hit.snippet):
                if moves < most:
                    yield "read", {"id": first.id}
                yield "answer", {"text": quote(question, gold, hit.snippet), "sources": [hit.id]}
                return
            page: int | None = None if hit.id in read else 1
            while page and moves < most:
                arguments: dict[str, Any] = {"id": hit.id, "page": page} if page > 1 else {"id": hit.id}
                text = yield "read", arguments
                if gold and is_grounded(question, gold, text):
                    yield "answer", {"text": quote(question, gold, text), "sources": [hit.id]}
                    return
                read.add(hit.id)
                moves += 1
                page = display.next_page(text) if page < 2 or len(hits) == 1 else None
    yield "give_up", {}


def suspects(hits: list[Listed], words: list[str]) -> list[Listed]:
    """Return the hits that might answer a question which should have no answer.

    Each has the query's names, and every word that another hit has.
    """
    telling = {word for word in words if not word.islower() or any(word not in hit.missing for hit in hits)}
    return [hit for hit in hits if not telling & set(hit.missing)]


def _worth_reading(hits: list[Listed], words: list[str], question: str, gold: str | None) -> list[Listed]:
    by_names = sorted(hits, key=lambda hit: not all(word.islower() for word in hit.missing))
    chosen = by_names if gold else suspects(hits, words)[:2]
    # A line that is not cut shows the whole mail, so reading that one adds nothing.
    return [hit for hit in chosen if display.CUT in hit.text or (gold and is_grounded(question, gold, hit.text))]


def _corrected(reply: Listed, hits: list[Listed]) -> Listed | None:
    """Return the first mail of the thread, if the search has shown all of this reply to it.

    Reading that one makes every demonstration take the same steps, whatever the reply is about. A small model learns
    to prefer a later value in its answer, where it fails to learn which mail to open.
    """
    earlier = (hit for hit in reversed(hits) if hit.subject == topic(reply.subject) != reply.subject)
    return None if display.CUT in reply.text else next(earlier, None)
