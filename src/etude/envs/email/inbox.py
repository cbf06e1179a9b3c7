"""The embedded inbox: generated threads and questions, the same on every machine.

Threads share names and things with their neighbours, and a later mail corrects some. The splits have mailboxes of
their own, so training never sees a test mail.
"""

import functools
import random
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import product
from typing import Any

from etude.envs.email import stories
from etude.envs.email.mail.message import Mail
from etude.envs.email.mail.store import MailStore
from etude.envs.email.stories import Detail, Story

_OWNERS = {"train": stories.PEOPLE[:8], "test": stories.PEOPLE[8:11]}
_TASKS = {"train": 660, "test": 200}
_THREADS_OF_A_STORY = 10
_CORRECTED = 0.3
_CHATTY = 0.2
_UNANSWERABLE = 0.1
_FIRST_DAY = datetime(2024, 4, 1, 8)
TODAY = "2024-06-28"


def _address(name: str) -> str:
    return f"{name.lower()}@example.com"


def owners(split: str) -> list[str]:
    """Return the addresses of the mailboxes that belong to a split."""
    return list(map(_address, _OWNERS[split]))


@dataclass
class _GeneratedMailbox:
    owner: str
    stream: random.Random
    mails: list[Mail] = field(default_factory=list)
    threads: list[list[dict[str, Any]]] = field(default_factory=list)
    """The tasks of each thread, the one about its correction first."""
    unanswerable: list[dict[str, Any]] = field(default_factory=list)

    def fill(self) -> "_GeneratedMailbox":
        for story in stories.STORIES:
            names = self.stream.sample(story.names, 7)
            pairs = list(product(names[:5], story.things))
            self.stream.shuffle(pairs)
            for name, thing in pairs[:_THREADS_OF_A_STORY]:
                self._thread(story, name, thing)
            for name, thing in [*pairs[_THREADS_OF_A_STORY:], *product(names[5:], story.things)]:
                self.unanswerable.append(self._task(self.stream.choice(story.details), f"{name} {thing}", "no answer"))
        return self

    def _thread(self, story: Story, name: str, thing: str) -> None:
        stream = self.stream
        it = f"{name} {thing}"
        details = stream.sample(story.details, len(story.details))
        values = [detail.value(stream) for detail in details]
        lines = [self._say(detail.statements, new=value) for detail, value in zip(details, values, strict=True)]
        stream.shuffle(lines)
        subject = self._say(story.subjects, name=name, thing=thing)
        when = _FIRST_DAY + timedelta(days=stream.randrange(70), minutes=stream.randrange(600))
        closing = self._say(stories.CLOSINGS, **{slot: value(stream) for slot, value in stories.DECOYS.items()})
        body = " ".join([self._say(stories.OPENINGS, owner=self.owner), *lines, closing]).strip()
        subject = subject[0].upper() + subject[1:]
        first = self._send(Mail(str(when), self._sender(), _address(self.owner), subject, body))
        tasks = [self._task(detail, it, "plain", value, first) for detail, value in zip(details, values, strict=True)]
        reply = replace(first, subject=f"Re: {first.subject}", parent=first.message_id)
        new = details[0].value(stream) if stream.random() < _CORRECTED else values[0]
        if new != values[0]:
            body = f"{self._say(stories.CORRECTIONS)} {self._say(details[0].changes, old=values[0], new=new)}"
            later = self._send(replace(reply, date=self._after(when), body=body))
            tasks[0] = self._task(details[0], it, "correction", new, later)
        if stream.random() < _CHATTY:
            self._send(replace(reply, date=self._after(when), sender=self._sender(), body=self._say(stories.CHATTER)))
        self.threads.append(tasks)

    def _task(
        self, detail: Detail, it: str, kind: str, answer: str | None = None, mail: Mail | None = None
    ) -> dict[str, Any]:
        task = {"question": self._say(detail.questions, it=it), "answer": answer, "kind": kind}
        cited = {"message_ids": [f"<{mail.message_id}>"]} if mail else {}
        return task | cited | {"inbox_address": _address(self.owner), "query_date": TODAY}

    def _send(self, mail: Mail) -> Mail:
        self.mails.append(replace(mail, message_id=f"{len(self.mails)}.{_address(self.owner)}"))
        return self.mails[-1]

    def _say(self, wordings: str, **slots: str) -> str:
        return self.stream.choice(wordings.split("|")).format(**slots)

    def _sender(self) -> str:
        name = self.stream.choice([name for name in stories.PEOPLE if name != self.owner])
        return f"{name} <{_address(name)}>"

    def _after(self, when: datetime) -> str:
        return str(when + timedelta(days=self.stream.randint(1, 14), minutes=self.stream.randrange(120)))


@functools.cache
def _mailbox(owner: str) -> _GeneratedMailbox:
    return _GeneratedMailbox(owner, random.Random(owner)).fill()


@functools.cache
def store() -> MailStore:
    """Return the store of all the mailboxes, in a temporary file that lasts as long as the process."""
    made = MailStore(None, writable=True)
    mails: list[tuple[Mail, str]] = []
    for names in _OWNERS.values():
        mails += [(mail, name) for name in names for mail in _mailbox(name).mails]
    mails.sort(key=lambda entry: entry[0].date)
    made.add([(mail, _address(name), "") for mail, name in mails])
    return made


def tasks(split: str) -> list[dict[str, Any]]:
    """Return a split's tasks. A tenth of them have no answer, and a test task has a thread to itself.

    Training asks two questions of a corrected thread, since telling what a correction is about is the hard part.
    """
    stream = random.Random(split)
    mailboxes = list(map(_mailbox, _OWNERS[split]))
    count = _TASKS[split]
    threads = [thread for mailbox in mailboxes for thread in mailbox.threads]
    if split == "train":
        answerable = []
        for thread in threads:
            is_corrected = thread[0]["kind"] == "correction"
            answerable += thread[:2] if is_corrected else thread[:1]
    else:
        answerable = [_either(thread, stream) for thread in threads]
    without = round(count * _UNANSWERABLE)
    chosen = stream.sample(answerable, count - without)
    chosen += stream.sample([task for mailbox in mailboxes for task in mailbox.unanswerable], without)
    return [{"id": f"{split}-{number}"} | task for number, task in enumerate(stream.sample(chosen, count))]


def _either(thread: list[dict[str, Any]], stream: random.Random) -> dict[str, Any]:
    """Pick one of a thread's first two tasks. In a corrected thread, that is mostly the one about the correction."""
    return thread[0] if stream.random() < 0.75 else thread[1]
