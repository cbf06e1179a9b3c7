"""The mails that questions are written about. A thread belongs to one split, so no mail is in both."""

import random
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Any

from etude.envs.email.mail.mailbox import Mailbox
from etude.envs.email.mail.message import Mail, addresses, topic
from etude.envs.email.mail.store import MAILBOX_KEYS, MailStore
from etude.envs.email.passages import sentences, tidied

_TELLING_WORDS = 8
"""A mail that repeats a sentence of this length quotes it."""
_QUOTED = re.compile(
    r"(?m)^(?:[ \t]*>|.{0,200}--- ?(?:Original Message|Forwarded|Inline attachment)|On .{5,200}wrote:|[ \t]*To:\s|-- ?$"
    r"|.{0,200}\d\d/\d\d/\d{2,4} \d\d:\d\d(?::\d\d)? [AP]M[ \t]*$)"  # as Lotus Notes opens a quotation
)
_BULK = re.compile(r"(?i)unsubscribe|opt[ -]out")


@dataclass(frozen=True)
class SourceMail:
    """A mail that a question can be written about, with its id in the store and its mailbox's owner."""

    id: int
    owner: str
    mail: Mail

    @cached_property
    def own_text(self) -> str:
        """What the sender wrote, without quoted mail."""
        quoted = _QUOTED.search(self.mail.body[:20_000])
        return self.mail.body[: quoted.start() if quoted else 20_000]

    @cached_property
    def text(self) -> str:
        """The sender's own text on one line."""
        return " ".join(self.own_text.split())

    @property
    def is_own(self) -> bool:
        """Whether the mailbox's owner sent it."""
        return self.owner in addresses(self.mail.sender)

    def task(self, question: str, answer: str, others: Collection["SourceMail"] = ()) -> dict[str, Any]:
        """Return a task that cites this mail and the `others`. It is asked 1 to 30 days after the last of them."""
        cited = [self, *others]
        ids = [_name(source.id, source.mail) for source in cited]
        task = {"question": question, "answer": answer, "message_ids": ids, "inbox_address": self.owner}
        last = max(source.mail.date for source in cited)
        days = random.Random(question).randint(1, 30)
        if last:
            task["query_date"] = str(date.fromisoformat(last[:10]) + timedelta(days))
        return task


def _name(id: int, mail: Mail) -> str:
    """Return a mail's Message-ID, which holds in any store, or else its id."""
    return f"<{mail.message_id}>" if mail.message_id else str(id)


def without_its_mail(task: Mapping[str, Any], mailbox: Mailbox) -> dict[str, Any]:
    """Return the same question with no answer. Its mails are withheld, and so is each mail that quotes one of them."""
    withheld = {id for name in task["message_ids"] for id in mailbox.store.find(name)}
    for id in sorted(withheld):
        mail = mailbox.store.mail(id)
        texts = (SourceMail(id, mailbox.owner, mail).own_text, mail.body)
        longest = (max(sentences(tidied(text)), key=len, default=[]) for text in texts)
        if telling := next((words for words in longest if len(words) >= _TELLING_WORDS), None):
            withheld.update(mailbox.holding(" ".join(telling)))
    return {**task, "answer": None, "withheld": [_name(id, mailbox.store.mail(id)) for id in sorted(withheld)]}


def sources(store: MailStore, split: str, owners: Collection[str] | None = None) -> Iterator[SourceMail]:
    """Yield a split's mails in a fixed shuffled order, without bulk mail. With `owners`, their mail is the split."""
    names = dict(store.rows("SELECT id, owner FROM mailboxes"))
    holders = {key % MAILBOX_KEYS: names[key // MAILBOX_KEYS] for (key,) in store.rows("SELECT key FROM holdings")}
    if owners is None:
        tested = _test_mails(store)
        ids = [id for id in sorted(holders) if (id in tested) == (split == "test")]
    else:
        ids = [id for id in sorted(holders) if holders[id] in owners]
    random.Random(split).shuffle(ids)
    for id in ids:
        mail = store.mail(id)
        if not _BULK.search(mail.body):
            yield SourceMail(id, holders[id], mail)


def _test_mails(store: MailStore) -> set[int]:
    """Return the mails of about a fifth of the threads. Union-find joins mails by their subjects and references."""
    parents: dict[int, int] = {}
    first_with: dict[str, int] = {}

    def root(id: int) -> int:
        while parents.setdefault(id, id) != id:
            grandparent = parents[parents[id]]
            parents[id] = grandparent
            id = grandparent
        return id

    rows = store.rows("SELECT id, digest, subject, parent FROM mails ORDER BY id")
    links = store.rows("SELECT mail, '<' || message_id FROM aliases")
    links += [(id, f"<{parent}") for id, _, _, parent in rows if parent]
    links += [(id, f":{topic(subject).lower()}") for id, _, subject, _ in rows if topic(subject)]
    for id, link in links:
        first, second = sorted((root(id), root(first_with.setdefault(link, id))))
        parents[second] = first
    tested = {id for id, digest, _, _ in rows if digest[0] % 5 == 0}
    return {id for id, *_ in rows if root(id) in tested}
