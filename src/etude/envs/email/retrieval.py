"""Finds the passages of a mailbox that are likeliest to answer a question.

Keywords choose the candidates, and a reranker orders them. Recent mail counts for more, as people mostly ask about it.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Literal

from etude.envs.email.mail.mailbox import Filter, Mailbox
from etude.envs.email.mail.message import Mail
from etude.envs.email.mail.words import stem
from etude.envs.email.passages import MAX_SCANNED_CHARS, cut

_MAILS = 20
_RECENT_DAYS = 45
RERANKED = 10
_UNDATED_DAYS = 365
# A passage's keyword score is the share of the question's weight that it holds, with these two added.
_WHOLE_MAIL = 0.3
_AGE = -0.12
# The rest is in units of the reranker's logit.
_KEYWORDS = 8
_NEAR_BEST = 7
_FAIR_MATCH = 7
_GOOD_MATCH = 10.5


@dataclass(frozen=True)
class Passage:
    """A part of the mail `id`. The higher its `score`, the likelier it is to answer the question."""

    id: int
    mail: Mail
    text: str
    score: float

    @property
    def with_heading(self) -> str:
        """The text after its sender and subject, which a question often names."""
        return f"{self.mail.sender_name[:60]}: {self.mail.subject[:120]}. {self.text}"

    @property
    def match(self) -> Literal["good", "fair", "poor"]:
        """How its score compares with those of passages that answer their question. It needs a reranker's score."""
        if self.score >= _GOOD_MATCH:
            return "good"
        return "fair" if self.score >= _FAIR_MATCH else "poor"


def best_passages(mailbox: Mailbox, question: str, today: date | None, reranker: str, limit: int) -> list[Passage]:
    """Return up to `limit` passages, the best first. Those far behind the best are left out."""
    passages = _candidates(mailbox, question, today)
    if reranker and passages:
        from etude.envs.email.small_models import relevance  # it imports torch

        logits = relevance(reranker, question, tuple(passage.with_heading for passage in passages))
        pairs = zip(passages, logits, strict=True)
        passages = [replace(passage, score=passage.score + logit) for passage, logit in pairs]
        passages.sort(key=lambda passage: -passage.score)
    return [passage for passage in passages[:limit] if passage.score >= passages[0].score - _NEAR_BEST]


def _share_of(weights: Mapping[str, float], text: str) -> float:
    """Return the share of the terms' weight that a text holds."""
    lowered = text.lower()
    held = sum(weight for term, weight in weights.items() if re.search(rf"(?<![a-z]){re.escape(stem(term))}", lowered))
    return held / (sum(weights.values()) or 1)


def _candidates(mailbox: Mailbox, question: str, today: date | None) -> list[Passage]:
    """Return the best passages by their keywords. Of a text that several mails quote, the oldest copy is taken."""
    weights, ids = mailbox.likely(question, _MAILS, Filter())
    if today:
        recent = today - timedelta(min(_RECENT_DAYS, today.toordinal() - 1))
        ids += mailbox.likely(question, _MAILS, Filter(after=recent.isoformat()))[1]
    mails = {id: mailbox.store.mail(id) for id in ids}
    by_text: dict[str, Passage] = {}
    for id, mail in sorted(mails.items(), key=lambda pair: (pair[1].date, pair[0])):
        heading = f"{mail.sender_name} {mail.subject}"
        of_mail = _WHOLE_MAIL * _share_of(weights, f"{heading} {mail.body[:MAX_SCANNED_CHARS]}")
        of_mail += _AGE * _age(mail, today)
        for text in cut(mail.body):
            found = Passage(id, mail, text, _KEYWORDS * (of_mail + _share_of(weights, f"{heading} {text}")))
            is_copy = text in by_text and by_text[text].mail.topic == mail.topic
            if not is_copy and (text not in by_text or found.score > by_text[text].score):
                by_text[text] = found
    return sorted(by_text.values(), key=lambda passage: -passage.score)[:RERANKED]


def _age(mail: Mail, today: date | None) -> float:
    """Return the logarithm of a mail's age in months."""
    if today is None:
        return 0
    days = (today - date.fromisoformat(mail.date[:10])).days if mail.date else _UNDATED_DAYS
    return math.log1p(max(days, 0) / 30)
