"""Keeps a written question only if it is realistic, grounded in its mail, findable, and new."""

import random
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import etude
from etude.envs.email.checker import abstains, is_grounded, repeats_question
from etude.envs.email.display import read_listing
from etude.envs.email.facts import facts
from etude.envs.email.material import SourceMail, without_its_mail
from etude.envs.email.reference import keywords, queries, suspects
from etude.envs.email.retrieval import RERANKED

if TYPE_CHECKING:
    from etude.envs.email.env import EmailEnv

Draft = tuple[dict[str, Any], Sequence[SourceMail]]
"""A task, and the mails that it cites."""

_TWINS = 0.4
_LEAST_REALISM = 0.6
_MOST_ANSWER_WORDS = 25
_SECOND_QUESTION = re.compile(r"(?i)\band (?:what|when|where|which|who|why|how)\b")
_NEEDS_THE_MAIL = re.compile(
    r"(?i)\b(?:th(?:is|e above)|the) (?:e-?mail|mail|message|text|sender|recipient|author|writer|subject)\b"
    r"(?! (?:about|from|on|of|to)\b)"
)
_ASKS_WHEN = re.compile(r"(?i)(?:\w+ )?(?:when|(?:what|which) (?:is the |was the )?(?:date|day|time|deadline))\b")
_ASKS_AMOUNT = re.compile(r"(?i)how (?:many|much)\b|what(?:'s| is| was) .*\b(?:phone|fax) number\b")
_ASKS_NAME = re.compile(r"(?i)(?:\w+ )?(?:whom?|where)\b(?! to)")
_TIME_WORD = re.compile(
    r"(?i)day\b|\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun|tomorrow|tonight|"
    r"morning|afternoon|evening|week|year|quarter|spring|summer|fall|autumn|winter|after|before|until|during|when|once)"
)
_AMOUNT_WORD = re.compile(r"(?i)(?:teen|ty)\b|\b(?:none?|free|half|dozen|hundred|thousand|million)")


class Vetting:
    """Checks written questions. `earlier` are the records of an earlier run, whose questions count as seen."""

    def __init__(self, env: "type[EmailEnv]", data: Any, earlier: Iterable[Mapping[str, Any]] = ()) -> None:
        self._env = env
        self._data = data
        self._seen = {key for task in earlier if "rejected" not in task for key in _keys(task)}

    def vet(self, drafts: Sequence[Draft]) -> list[dict[str, Any]]:
        """Return the drafts' tasks, with the reason under `rejected` in each that fails."""
        faults = [task.get("rejected") or _fault(task, cited) for task, cited in drafts]
        sound = [task for (task, _), fault in zip(drafts, faults, strict=True) if not fault]
        unsolved = iter(self._why_unsolved(sound) if sound else [])
        records = []
        for (task, _), fault in zip(drafts, faults, strict=True):
            fault = fault or next(unsolved)
            if not fault and self._seen & _keys(task):
                fault = "a duplicate of an earlier question"
            if fault:
                records.append(task | {"rejected": fault})
            else:
                self._seen |= _keys(task)
                records += [task, *self._companions(task)]
        return records

    def _why_unsolved(self, tasks: list[dict[str, Any]]) -> list[str | None]:
        """Have the reference solver search for each answer."""
        groups = etude.roll_out(self._env, tasks, "reference", data=self._data, group_size=1, hints=False)
        return [_unsolved(task, episode) for task, (episode,) in zip(tasks, groups, strict=True)]

    def _companions(self, task: dict[str, Any]) -> list[dict[str, Any]]:
        """Return further tasks that are made from one that is kept."""
        return []


class PassageVetting(Vetting):
    """Keeps a question only if the passages that are looked up for it answer it.

    Some get a twin whose mail is withheld. The two differ only in the passages, so they teach when to give up.
    """

    def _why_unsolved(self, tasks: list[dict[str, Any]]) -> list[str | None]:
        fault = "not findable: the passages that are looked up for it don't lead to the cited mail"
        return [None if self._is_found(task) else fault for task in tasks]

    def _companions(self, task: dict[str, Any]) -> list[dict[str, Any]]:
        if random.Random(f"twin {task['question']}").random() >= _TWINS:
            return []
        twin = without_its_mail(task, self._env(task, self._data).mailbox)
        return [] if self._answering_mail(twin, task["answer"], RERANKED) else [twin]

    def _is_found(self, task: dict[str, Any]) -> bool:
        found = self._answering_mail(task, task["answer"], self._env.passages)
        return found in self._env(task, self._data).conduct.gold

    def _answering_mail(self, task: dict[str, Any], answer: str, count: int) -> int | None:
        """Return the mail of the first passage that has the answer. It asks no reranker, which would take most time."""
        passages = self._env(task, self._data).best_passages("", count)
        return next((each.id for each in passages if is_grounded(task["question"], answer, each.with_heading)), None)


def _fault(task: Mapping[str, Any], cited: Sequence[SourceMail]) -> str | None:
    question = task["question"]
    answer = task["answer"]
    is_question = question.endswith(("?", "\uff1f")) and not _SECOND_QUESTION.search(question)
    if not (is_question and 3 <= len(question.split()) <= 40):
        return "unrealistic: not one short question"
    if _NEEDS_THE_MAIL.search(question) or len(keywords(question)) < 2:
        return "unrealistic: it makes no sense without the mail at hand"
    if task.get("how_realistic", 1) < _LEAST_REALISM:
        return "unrealistic: the writer rates it low"
    if answer is None:
        return None
    if abstains(answer) or len(answer.split()) > _MOST_ANSWER_WORDS or answer.lower().strip(".") in ("yes", "no"):
        return "unrealistic: the answer is not a short fact"
    if repeats_question(question, answer):
        return "unrealistic: the question gives its answer away"
    if _misfits(question, answer):
        return "unrealistic: the answer is not the kind of fact that is asked for"
    text = "\n".join(f"{source.mail.sender}\n{source.mail.subject}\n{source.mail.body[:20_000]}" for source in cited)
    return None if is_grounded(question, answer, text) else "not grounded: the answer is not in the cited mail"


def _misfits(question: str, answer: str) -> bool:
    """Return whether the answer is the wrong kind of fact. A small writer often copies just any phrase of the mail."""
    stated = [fact for fact in facts(answer) if fact.kind != "comma"]
    if _ASKS_WHEN.match(question):
        return not (any(fact.is_figure for fact in stated) or _TIME_WORD.search(answer))
    if _ASKS_AMOUNT.match(question):
        return not (any(fact.kind in ("number", "code") for fact in stated) or _AMOUNT_WORD.search(answer))
    return bool(stated and _ASKS_NAME.match(question)) and all(fact.kind in ("date", "time") for fact in stated)


def _unsolved(task: Mapping[str, Any], episode: etude.Episode) -> str | None:
    if task["answer"] is None:
        likely = suspects(read_listing(episode.steps[0].result), queries(task["question"])[0])
        return "it may have an answer: search finds a likely mail" if likely else None
    found = episode.success and episode.metrics.get("ever_found_right_email")
    return None if found else "not findable: a search with its words doesn't lead to the cited mail"


def _keys(task: Mapping[str, Any]) -> set[object]:
    """Two questions are the same if they have the same words in any order, or the same answer from the same mail."""
    words = frozenset(fact.value for fact in facts(task["question"]))
    answer = tuple(fact.value for fact in facts(task["answer"] or ""))
    same_answer = [(tuple(task["message_ids"]), answer)] if answer else []
    return {(task["inbox_address"], words), *same_answer}
