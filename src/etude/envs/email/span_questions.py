"""Has a local model write questions: the answer is picked first, and a small reader must find it again."""

import random
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import etude
from etude.envs.email import display, small_models
from etude.envs.email.material import SourceMail
from etude.envs.email.passages import cut, sentences, tidied
from etude.envs.email.quoting import has_its_names
from etude.envs.email.spans import Span, spans
from etude.envs.email.vetting import Draft

_FEWEST_WORDS = 6
_QUESTION_TOKENS = 26
_LEAST_OVERLAP = 0.6
_LEAST_CONFIDENCE = 0.25
_SHARES = {"figure": 3, "name": 2, "phrase": 3}
_EXAMPLES = """\
Ines | Zephyr lease | We signed it today, and it runs until June 30. | June 30 | When does the Zephyr lease end?
Theo | Visit | I booked Dr. Lund into the Linden Hotel. | Linden Hotel | Which hotel did Theo book for Dr. Lund?
me | Audit | Please send the old invoices to Karl. | send the old invoices to Karl | What did I ask for about the audit?
Mona | Friday | Your interview with Paul has moved to 3:30 PM. | 3:30 PM | What time is my interview with Paul?
Karl | Van | I cannot drive because my licence expired. | my licence expired | Why can't Karl drive the van?
Rita | Prices | You could ask Omar Haddad to check them. | Omar Haddad | Who did Rita suggest for checking the prices?
Paul | Printer | The repair comes to $480 with parts. | $480 | How much will the printer repair cost?"""


class _Choice(NamedTuple):
    """A mail, one of its sentences, and the part of that which is to be the answer."""

    source: SourceMail
    sentence: str
    span: Span

    @property
    def sender(self) -> str:
        name = self.source.mail.sender_name.partition("@")[0].rpartition(",")[2].split()
        return "me" if self.source.is_own else "".join(name[:1])

    @property
    def passage(self) -> str:
        """The sentence among its neighbours, where a reader has other answers to choose from."""
        return next((text for text in cut(self.source.own_text) if self.sentence in text), self.sentence)


class _Asking(etude.Env):
    """Write the short question about my mail that has the given answer. Name its topic, and never the answer."""

    def prompt(self) -> list[dict[str, str]]:
        messages = []
        for *shown, question in (line.split(" | ") for line in _EXAMPLES.splitlines()):
            messages += [{"role": "user", "content": _request(*shown)}, {"role": "assistant", "content": question}]
        return [*messages, {"role": "user", "content": self.task["request"]}]


def _request(sender: str, topic: str, sentence: str, answer: str) -> str:
    return f"From {sender}, on {topic}: {sentence}\nAnswer: {answer}"


def drafts(sources: Sequence[SourceMail], writer: etude.Policy, reader: str) -> list[Draft]:
    """Return a question for each mail that has a possible answer. Some are marked as rejected."""
    choices = [choice for source in sources if (choice := _chosen(source))]
    if not choices:
        return []
    requests = [_request(each.sender, each.source.mail.topic[:60], each.sentence, each.span.text) for each in choices]
    limits = {"max_turns": 1, "max_tokens": _QUESTION_TOKENS, "group_size": 1, "temperature": 0}
    groups = etude.roll_out(_Asking, [{"request": request} for request in requests], writer, **limits)
    if all(episode.end == "error" for (episode,) in groups):
        raise etude.EtudeError(f"The writer {writer.name} fails: {groups[0][0].error}. Run the same command to go on.")
    questions = [" ".join((episode.answer or "").split()) for (episode,) in groups]
    readings = small_models.read(reader, questions, [each.passage for each in choices])
    found: list[Draft] = []
    for (source, _, span), question, reading in zip(choices, questions, readings, strict=True):
        task = source.task(question, span.text)
        if not _agrees(reading, span):
            task["rejected"] = "not answerable: a reader finds another answer in the mail"
        elif not has_its_names(question, display.whole(source.mail)):  # a small writer borrows from its examples
            task["rejected"] = "not grounded: the question has a name or a figure that its mail lacks"
        found.append((task, [source]))
    return found


def _chosen(source: SourceMail) -> _Choice | None:
    """Pick a kind of answer that the sender's own text has, and then one of that kind.

    What the headers hold is no answer, since the question will name it.
    """
    stream = random.Random(source.text)
    texts = [" ".join(words) for words in sentences(tidied(source.own_text)) if _is_prose(words)]
    choices = [_Choice(source, text, span) for text in texts for span in spans(text)]
    known = f"{source.owner} {source.mail.sender} {source.mail.subject}".lower()
    choices = [choice for choice in choices if choice.span.text.lower() not in known]
    counts = Counter(choice.span.kind for choice in choices)
    weights = [_SHARES[choice.span.kind] / counts[choice.span.kind] for choice in choices]
    return stream.choices(choices, weights)[0] if choices else None


def _is_prose(words: list[str]) -> bool:
    """A signature or a form has few words in small letters, and a question states nothing."""
    small = sum(word[0].islower() for word in words)
    return len(words) >= _FEWEST_WORDS and 2 * small >= len(words) and not words[-1].endswith("?")


def _agrees(reading: small_models.Reading, span: Span) -> bool:
    """Where a phrase begins and ends is a matter of taste, so the reader may give a part of it, and be unsure."""
    found, wanted = (set(re.findall(r"\w+", text.lower())) for text in (reading.text, span.text))
    if span.kind == "phrase":
        return len(found & wanted) >= max(_LEAST_OVERLAP * len(found), 2)
    overlap = 2 * len(found & wanted) / max(len(found) + len(wanted), 1)
    return overlap >= _LEAST_OVERLAP and reading.confidence >= _LEAST_CONFIDENCE
