"""Writes questions from any mailbox without a model, about the one amount, date, time or number that a mail states."""

import random
import re
from collections import defaultdict
from datetime import date, timedelta
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from etude.envs.email.mail.store import MailStore
from etude.envs.email.material import SourceMail, sources
from etude.envs.email.spans import FIGURES
from etude.envs.email.vetting import Draft, Vetting
from etude.envs.generated import GeneratedTasks

if TYPE_CHECKING:
    from etude.envs.email.env import EmailEnv

_MOST_MAILS = {"train": 4000, "test": 800}
_UNANSWERABLE = 0.1
_SENDER_SHARE = 0.2
"""The share of threads whose sender is asked for."""
_LEAST_SENDER_QUESTIONS = 20
_WORDINGS = (
    "What {figure} did {sender} mention about {topic}?",
    "Which {figure} did {sender} give for {topic}?",
    "What was the {figure} that {sender} wrote about {topic}?",
)


class _Question(NamedTuple):
    """What a question asks. Without a `figure`, it asks who sent the thread."""

    owner: str
    topic: str
    sender: str = ""
    figure: str = ""


def tasks(env: "type[EmailEnv]", data: Any, store: MailStore, split: str) -> GeneratedTasks:
    """Write the questions of a split, and keep those that pass vetting."""
    stream = random.Random(split)
    answers = _answers(store, split)
    about_senders = [question for question in answers if not question.figure]
    wanted = max(round(_SENDER_SHARE * len(about_senders)), _LEAST_SENDER_QUESTIONS)
    for question in stream.sample(about_senders, max(len(about_senders) - wanted, 0)):
        del answers[question]
    drafts: list[Draft] = []
    ambiguous = []
    for question, found in answers.items():
        source, value = found[0]
        topic = source.mail.topic.strip(" ?.!")
        wording = stream.choice(_WORDINGS) if question.figure else "Who wrote to me about {topic}?"
        task = source.task(wording.format(figure=question.figure, sender=question.sender, topic=topic), value)
        if any(other != value for _, other in found):
            ambiguous.append(task | {"rejected": "ambiguous: mails of its thread give different answers"})
        elif source.mail.date and source.mail.subject == source.mail.topic and stream.random() < 1.5 * _UNANSWERABLE:
            drafts.append((_too_early(task, source), []))
        else:
            drafts.append((task, [source]))
    records = Vetting(env, data).vet(drafts) + ambiguous
    kept = ({"id": f"{split}-{n}"} | record for n, record in enumerate(records) if "rejected" not in record)
    return GeneratedTasks(kept, (record["rejected"] for record in records if "rejected" in record))


def _answers(store: MailStore, split: str) -> dict[_Question, list[tuple[SourceMail, str]]]:
    """Return each question that can be asked, with every mail that answers it and the answer that it gives."""
    answers: defaultdict[_Question, list[tuple[SourceMail, str]]] = defaultdict(list)
    for source in islice(sources(store, split), _MOST_MAILS[split]):
        topic = " ".join(re.findall(r"[\w'&$%.-]+", source.mail.topic)).strip(".- ").lower()
        name = source.mail.sender_name.partition("@")[0].split()
        if not (1 <= len(topic.split()) <= 8 and name):
            continue
        sender = "I" if source.is_own else name[0]
        for figure, pattern in FIGURES.items():
            values = set(re.findall(pattern, source.text))
            if len(values) == 1:
                answers[_Question(source.owner, topic, sender, figure)].append((source, values.pop()))
        if not source.is_own:
            answers[_Question(source.owner, topic)].append((source, source.mail.sender_name))
    return answers


def _too_early(task: dict[str, Any], source: SourceMail) -> dict[str, Any]:
    """Return the same question, asked the day before its thread began, when the mailbox had no answer."""
    asked = str(date.fromisoformat(source.mail.date[:10]) - timedelta(1))
    return {"question": task["question"], "answer": None, "inbox_address": source.owner, "query_date": asked}
