"""Writes questions from any mailbox without a model, about the one amount, date, time or number that a mail states."""

import random
import re
from collections import defaultdict
from datetime import date, timedelta
from itertools import islice
from typing import Any

import etude
from etude.envs.email.mail.store import Store
from etude.envs.email.material import Source, sources
from etude.envs.email.vetting import Draft, Vetting
from etude.envs.written import Written

_MOST_MAILS = {"train": 4000, "test": 800}
_UNANSWERABLE = 0.1
_WHO, _FEW = 0.2, 20  # the share of threads whose sender is asked for, or this many if that is more
_MONTH = "(?:Jan|Febr)uary|March|April|May|June|July|August|(?:Septem|Octo|Novem|Decem)ber"
_FIGURES = {
    "amount": r"[$€£]\d(?:[\d,]*\d)?(?:\.\d+)?(?: ?(?:million|billion|[kK])\b)?",
    "percentage": r"\b\d+(?:\.\d+)?%",
    "phone number": r"(?:\(\d{3}\) ?|\b\d{3}[-. ])\d{3}[-. ]\d{4}\b",
    "time": r"\b\d\d?(?::\d\d)? ?[AaPp]\.?[Mm]\b",
    "date": rf"\b(?:(?:{_MONTH}) \d\d?(?:st|nd|rd|th)?|\d\d? (?:{_MONTH})|\d{{4}}-\d\d-\d\d)\b",
    "reference number": r"\b[A-Z]{2,5}-?\d{3,10}\b",
}
_WORDINGS = (
    "What {figure} did {sender} mention about {topic}?",
    "Which {figure} did {sender} give for {topic}?",
    "What was the {figure} that {sender} wrote about {topic}?",
)


def tasks(env: type[etude.Env], data: Any, store: Store, split: str) -> Written:
    stream = random.Random(split)
    alike: defaultdict[tuple[str, ...], list[tuple[Source, str]]] = defaultdict(list)
    for source in islice(sources(store, split), _MOST_MAILS[split]):
        topic = " ".join(re.findall(r"[\w'&$%.-]+", source.mail.topic)).strip(".- ")
        name = source.mail.sender_name.partition("@")[0].split()
        if not (1 <= len(topic.split()) <= 8 and name):
            continue
        sender = "I" if source.is_own else name[0]
        for figure, pattern in _FIGURES.items():
            if len(values := set(re.findall(pattern, source.text))) == 1:
                alike[source.owner, sender, topic.lower(), figure].append((source, min(values)))
        if not source.is_own:
            alike[source.owner, "", topic.lower(), ""].append((source, source.mail.sender_name))
    senders = [key for key in alike if not key[-1]]
    for key in stream.sample(senders, max(len(senders) - max(round(_WHO * len(senders)), _FEW), 0)):
        del alike[key]
    drafts: list[Draft] = []
    ambiguous = []
    for (_, sender, _, figure), ((source, value), *others) in alike.items():
        topic = source.mail.topic.strip(" ?.!")
        wording = stream.choice(_WORDINGS) if figure else "Who wrote to me about {topic}?"
        task = source.task(wording.format(figure=figure, sender=sender, topic=topic), value)
        if any(other != value for _, other in others):
            ambiguous.append(task | {"rejected": "ambiguous: mails of its thread give different answers"})
        elif source.mail.date and source.mail.subject == source.mail.topic and stream.random() < 1.5 * _UNANSWERABLE:
            drafts.append((_too_early(task, source), []))
        else:
            drafts.append((task, [source]))
    records = Vetting(env, data).vet(drafts) + ambiguous
    kept = ({"id": f"{split}-{n}"} | record for n, record in enumerate(records) if "rejected" not in record)
    return Written(kept, (record["rejected"] for record in records if "rejected" in record))


def _too_early(task: dict[str, Any], source: Source) -> dict[str, Any]:
    """The same question before its thread began, when the mailbox had no answer."""
    asked = str(date.fromisoformat(source.mail.date[:10]) - timedelta(1))
    return {"question": task["question"], "answer": None, "inbox_address": source.owner, "query_date": asked}
