"""One owner's mail up to a date. Nothing here returns any other.

Search takes the same time however large the mailbox is. Candidates are the mails with one of the query's rarer words,
and the last imported of those with all of its common ones. The best of them by the words that they hold are then
ranked by BM25+.
"""

import heapq
import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from etude.envs.email.mail.invisible import visible
from etude.envs.email.mail.message import Mail, addresses
from etude.envs.email.mail.store import MAILBOX_KEYS, MailStore
from etude.envs.email.mail.words import address_term, phrase, query_terms, stem

_RARE = 600
_CANDIDATES = 1200
_COMMON_CANDIDATES = 200
_FINALISTS = 25
_SCANNED_CHARS = 20_000
_NEAR_BEST = 0.6
_K1 = 1.2
_B = 0.5
_SUBJECT_WEIGHT = 3

_MATCHES = "SELECT rowid FROM words WHERE words MATCH ? AND rowid BETWEEN ? AND ?"


@dataclass(frozen=True)
class Filter:
    """Limits on a search.

    A person is a whole address, or words of a name or an address. `after` is inclusive, and `before` is not.
    """

    sender: str = ""
    recipient: str = ""
    after: str = ""
    before: str = ""


@dataclass(frozen=True)
class Hit:
    """A mail that a search found."""

    id: int
    mail: Mail
    missing: list[str]
    """The query's words that the mail lacks."""


class _Candidate(NamedTuple):
    date: str
    length: int


class Mailbox:
    """One owner's mail up to the moment `until`, but for the ids in `withheld`. Undated mail is always shown."""

    def __init__(self, store: MailStore, owner: str, until: str = "9999", withheld: Iterable[int] = ()) -> None:
        self.store = store
        self.owner = owner
        self._until = until
        found = store.rows("SELECT id, mails, characters FROM mailboxes WHERE owner = ?", owner)
        self._number, self._size, characters = map(int, found[0] if found else (0, 0, 0))
        self._first = self._number * MAILBOX_KEYS
        self._mean_length = characters / max(self._size, 1) + 1
        self._keys = self._first, self._first + MAILBOX_KEYS - 1
        self._withheld = json.dumps([self._first + id for id in withheld])

    def find(self, name: str) -> int | None:
        """Return the id of the mail that a short id or a Message-ID names, if this mailbox shows it."""
        conditions, values = self._shown(Filter())
        shown = f"SELECT 1 FROM holdings WHERE key = ? AND {conditions}"
        return next((id for id in self.store.find(name) if self.store.rows(shown, self._first + id, *values)), None)

    def holding(self, text: str) -> list[int]:
        """Return the ids of the mails that have these words in this order, whether the mailbox shows them or not."""
        return [key - self._first for key in self._matching(_MATCHES, [phrase(text)])]

    def likely(self, query: str, limit: int, only: Filter) -> tuple[dict[str, float], list[int]]:
        """Return the weight of each of the query's terms, and the ids of the mails that hold the most of that."""
        weights, holders, candidates = self._candidates(query_terms(query), [], only)
        coverage = {key: sum(weights[term] for term in weights if key in holders[term]) for key in candidates}
        return weights, [key - self._first for key in self._best(limit, coverage, candidates)]

    def search(self, query: str, limit: int, only: Filter | None = None) -> list[Hit]:
        """Return up to `limit` hits, the best first, except that a thread's hits stand together, newest first.

        If the best hit is plainly what the query names, mails that lack a word are left out. But a reply to it may
        correct it in other words, and is listed even if it matches less well. So is one mail with all the words, if
        there is any. With no words, the newest mail is listed.
        """
        only = only or Filter()
        terms = query_terms(query)
        columns = {"sender": only.sender, "recipients": only.recipient}
        people = [_person(column, text) for column, text in columns.items() if text]
        if not terms:
            return [] if query.strip(" *") else self._newest(people, only, limit)
        weights, holders, candidates = self._candidates(terms, people, only)
        held = {key: [term for term in weights if key in holders[term]] for key in candidates}
        coverage = {key: sum(weights[term] for term in held[key]) for key in candidates}

        def hit(key: int) -> Hit:
            id = key - self._first
            return Hit(id, self.store.mail(id), [term for term in terms if term not in held[key]])

        def rank(hit: Hit) -> tuple[float, str, int]:
            score = sum(weights[term] * self._term_score(hit.mail, term) for term in held[self._first + hit.id])
            return score, hit.mail.date, hit.id

        least = _NEAR_BEST * max(coverage.values(), default=0)
        likely = self._best(max(_FINALISTS, limit), {key: c for key, c in coverage.items() if c >= least}, candidates)
        hits = sorted(map(hit, likely), key=rank, reverse=True)
        if hits and _is_named(hits[0], terms):
            hits = [hit for hit in hits if not hit.missing]
        if hits and limit > 1 and hits[0].mail.topic:
            best = hits[0].mail
            topic = best.topic
            thread = self._matching(f"{_MATCHES} ORDER BY rowid DESC LIMIT 50", [f"subject: {phrase(topic[:200])}"])
            later = [hit(key) for key in thread if key in candidates and candidates[key].date > best.date]
            replies = [reply for reply in later if reply.mail.topic == topic and reply.mail.subject != topic]
            hits[1:1] = sorted(replies, key=rank, reverse=True)[: limit // 2]
        hits = list({hit.id: hit for hit in hits}.values())[:limit]
        whole = {key: coverage[key] for key in held if len(held[key]) == len(terms)}
        if whole and all(hit.missing for hit in hits):
            hits[limit - 1 :] = map(hit, self._best(1, whole, candidates))
        return _by_thread(hits)

    def _best(self, count: int, coverage: dict[int, float], candidates: dict[int, _Candidate]) -> list[int]:
        """Return the keys that hold the most of a query for their length. It reads no mail."""

        def rank(key: int) -> tuple[float, str, int]:
            date, length = candidates[key]
            return coverage[key] / self._length_norm(length) ** 0.2, date, key

        return heapq.nlargest(count, coverage, rank)

    def _candidates(
        self, terms: list[str], people: list[str], only: Filter
    ) -> tuple[dict[str, float], dict[str, set[int]], dict[int, _Candidate]]:
        """Return the weight of each term that occurs, the keys of the mails that hold it, and the candidates by key."""
        latest = f"{_MATCHES} ORDER BY rowid DESC LIMIT {_RARE}"
        listed = {term: self._matching(latest, [phrase(term), *people]) for term in terms}
        counts = {term: self._count(keys) for term, keys in listed.items() if keys}
        weights = {term: math.log(1 + (self._size - count + 0.5) / (count + 0.5)) for term, count in counts.items()}
        common = [term for term in counts if len(listed[term]) == _RARE]
        anchors: list[str] = []
        pool: set[int] = set()
        for term in sorted(counts.keys() - common, key=lambda term: (counts[term], term)):
            if len(pool) + len(listed[term]) <= _CANDIDATES:
                anchors.append(term)
                pool.update(listed[term])
        shown, bounds = self._shown(only)
        among = f"SELECT key, date, characters FROM holdings WHERE key IN (SELECT value FROM json_each(?)) AND {shown}"
        found = self.store.rows(among, json.dumps(list(pool)), *bounds)
        holders = {term: set(listed[term]) for term in counts}
        if found:
            any_anchor = f"({' OR '.join(map(phrase, anchors))})"
            for term in common:
                holders[term].update(self._matching(_MATCHES, [any_anchor, phrase(term), *people]))
        common.sort(key=counts.__getitem__)
        while common:
            more = self._joined([*map(phrase, common), *people], only, f"words.rowid DESC LIMIT {_COMMON_CANDIDATES}")
            for term in common:
                holders[term].update(key for key, _, _ in more)
            found += more
            if found:
                break
            common.pop()  # No mail has them all, so try again without the commonest.
        return weights, holders, {key: _Candidate(date, length) for key, date, length in found}

    def _matching(self, sql: str, conditions: list[str]) -> list[int]:
        return [key for (key,) in self.store.rows(sql, " AND ".join(conditions), *self._keys)]

    def _joined(self, conditions: list[str], only: Filter, order: str) -> list[tuple[int, str, int]]:
        shown, bounds = self._shown(only)
        sql = (
            "SELECT key, date, characters FROM words CROSS JOIN holdings ON key = words.rowid "
            f"WHERE words MATCH ? AND words.rowid BETWEEN ? AND ? AND {shown} ORDER BY {order}"
        )
        return self.store.rows(sql, " AND ".join(conditions), *self._keys, *bounds)

    def _newest(self, people: list[str], only: Filter, limit: int) -> list[Hit]:
        shown, bounds = self._shown(only)
        order = f"date DESC LIMIT {limit:d}"
        if people:
            rows = self._joined(people, only, order)
        else:
            listing = f"SELECT key FROM holdings WHERE mailbox = ? AND {shown} ORDER BY {order}"
            rows = self.store.rows(listing, self._number, *bounds)
        return [Hit(key - self._first, self.store.mail(key - self._first), []) for key, *_ in rows]

    def _shown(self, only: Filter) -> tuple[str, tuple[str, ...]]:
        """Return the SQL condition for a holding that is shown and within the filter's dates, and its values."""
        earliest = only.after or ("0" if only.before else "")  # undated mail passes no filter by date
        condition = "date >= ? AND date < ? AND date <= ? AND key NOT IN (SELECT value FROM json_each(?))"
        return condition, (earliest, only.before or "9999", self._until, self._withheld)

    def _count(self, latest: list[int]) -> float:
        """Count a term's matches. For a common term it is an estimate, from how far back its latest matches reach."""
        if len(latest) < _RARE:
            return len(latest)
        return float(min(self._size, max(_RARE, _RARE * self._size / (latest[0] - latest[-1] + 1))))

    def _length_norm(self, length: int) -> float:
        """Return BM25's normalisation for a mail's length."""
        return float(1 - _B + _B * length / self._mean_length)

    def _term_score(self, mail: Mail, term: str) -> float:
        """Return BM25+'s factor for how often a mail has a term."""
        start = stem(term)
        in_subject = mail.subject.lower().count(start)
        in_body = mail.body[:_SCANNED_CHARS].lower().count(start)
        count = max(_SUBJECT_WEIGHT * in_subject + in_body, 1)
        return 1 + count * (_K1 + 1) / (count + _K1 * self._length_norm(len(mail.body)))


def _is_named(hit: Hit, terms: list[str]) -> bool:
    """Return whether a hit has all the words, and half of them in its subject. A long mail may have them by chance."""
    named = [term for term in terms if re.search(rf"\b{re.escape(stem(term))}", hit.mail.subject.lower())]
    return not hit.missing and 2 * len(named) >= len(terms)


def _by_thread(hits: list[Hit]) -> list[Hit]:
    def thread(hit: Hit) -> object:
        return hit.mail.topic.lower() or hit.id

    order = list(map(thread, hits))
    newest_first = sorted(hits, key=lambda hit: hit.mail.date, reverse=True)
    return sorted(newest_first, key=lambda hit: order.index(thread(hit)))


def _person(column: str, text: str) -> str:
    text = visible(text[:1000])
    found = addresses(text)
    words = [address_term(found[0])] if found else re.split(r"[\s,]+", text.strip())[:8]
    return f"{column}: ({' AND '.join(map(phrase, words))})"
