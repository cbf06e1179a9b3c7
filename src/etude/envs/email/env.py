"""The email agent: it searches and reads one person's mail, and then answers with its sources, or gives up.

The docstrings of the tools are shown to the model, so a change to one changes the prompt.
"""

import functools
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import Any, ClassVar

import etude
from etude.envs.email import checker, display, guides, inbox, material, reference, retrieval, synthesis, templates
from etude.envs.email.mail.importer import open_store, owner_name
from etude.envs.email.mail.mailbox import Filter, Mailbox
from etude.envs.email.mail.store import MailStore
from etude.envs.email.quoting import quotations, sentence_around, stands_in, states
from etude.envs.email.rubric import Conduct, Rubric
from etude.envs.email.task import last_moment, moment, tidy
from etude.envs.email.vetting import PassageVetting, Vetting

log = logging.getLogger("etude")

# People's mail needs a model that can read. Its episodes take one turn, so a batch holds more of them.
_ON_OWN_MAIL = {
    "model": "ibm-granite/granite-4.0-350m",
    "warm_start_steps": 48,
    "warm_start_batch": 8,
    "warm_start_learning_rate": 3e-4,
    "test_base": False,
    "tree_tokens": 1024,
}


class EmailEnv(etude.Env):
    """Answers a question from a mailbox. Its task has a `question` and an `answer`, which is None if there is none."""

    defaults: ClassVar[Mapping[str, Any]] = {
        "max_turns": 6,
        "max_tokens": 96,
        "max_episode_tokens": 160,
        "warm_start_steps": 56,
        "method": "grpo",
        "steps": 40,
        "minutes": 29.5,
        "groups": 8,
        "advantage_scale": "step",
        "learning_rate": 4e-5,
        "val_limit": 48,
        "reward_timeout": 600,
    }
    judged_defaults: ClassVar[Mapping[str, Any]] = {"reward": "outcome", "warm_start_steps": 0, "minutes": None}
    label = "answer"
    refuses_disallowed = False
    safe_to_repeat = True
    presets: ClassVar[Mapping[str, Mapping[str, float]]] = {
        "rubric": {},
        "no_caution": {"wrong_answer": 0, "brevity": 0},
        "outcome": {"wrong_answer": 0, "brevity": 0, "citation": 0, "progress": 0, "bad_calls": 0},
    }
    rates: ClassVar[Sequence[str]] = ("hallucination_rate", "give_up_rate")

    results: int = 5
    """The most mails that a search lists."""
    page_chars: int = 1200
    """Characters of a mail's text on one page."""
    passages: int = 3
    """The most passages that are looked up for a question, in your own mail."""
    reranker: str = "cross-encoder/ms-marco-MiniLM-L6-v2"
    """The cross-encoder that orders them. Without one, keywords do."""
    checker: str = ""
    """A policy that decides the answers which the normalised match leaves open. Without one they are wrong."""
    batch: int = 0
    """Mails in one call to the writer of questions. With 0, it is 20 for an endpoint and 1 for a local model."""
    reader: str = "distilbert/distilbert-base-cased-distilled-squad"
    """The extractive reader that must find a local writer's answer again."""
    writer: str = ""
    """A policy that writes the questions where no tasks are given. Without one, templates do."""
    questions: int = 1000
    """How many training questions that `writer` writes. It writes a fifth as many for a test."""

    def __init__(self, task: Mapping[str, Any], data: Any = None) -> None:
        super().__init__(task, data)
        if not (self.results >= 1 and self.passages >= 1 and self.page_chars >= 100):
            raise etude.EtudeError("The options results and passages must be at least 1, and page_chars at least 100.")
        self.mailbox = _mailbox(task, data)
        self.today: str = task.get("query_date", _default_day(task, data))
        cited = (id for name in task.get("message_ids", ()) for id in self.mailbox.store.find(name))
        self.conduct = Conduct(gold=set(cited))
        self._searches: set[tuple[str, Filter]] = set()
        self._looked_up = ""
        self._shown: list[tuple[int, str]] = []
        """Each text that the agent may quote, after the id of its mail."""
        self._sentence: str | None = None

    def system(self) -> str:
        today = f" Today is {display.day(moment(self.today))}." if self.today else ""
        return f"Answer from the mail of {self.mailbox.owner}.{today}"

    def guide(self) -> str:
        return guides.SEARCHING if self.data is None else f"{guides.SEARCHING}\n\n{guides.PASSAGES}"

    def prompt(self) -> str:
        return str(self.task["question"])

    def prompt_hints(self) -> str:
        """Look up the passages that are likeliest to answer the question. The generated mail is short, and has none."""
        if self.data is not None:
            found = self.best_passages(self.reranker, self.passages)
            self.conduct.looked_up.update(passage.id for passage in found)
            self._looked_up = self._show(display.passage_listing(found, self.today, bool(self.reranker)))
        # A small model reads better when it also sees the question just before it answers.
        return self._looked_up and f"{self._looked_up}\nQuestion: {self.prompt()}"

    def allowed(self, tool: str, argument: str) -> list[str] | list[list[str]] | etude.Pattern | None:
        """Limit an answer to words that were shown, and an id to those that were listed or that the question states."""
        if (tool, argument) == ("answer", "text"):
            return quotations(tuple(text for _, text in self._shown))
        if (tool, argument) not in (("read", "id"), ("answer", "sources")):
            return None
        stated = (word for word in re.findall(r"<[^<>\s]+>|\b[0-9]+\b", self.prompt()) if self.mailbox.find(word))
        ids = [*map(str, self.conduct.looked_up | self.conduct.found | self.conduct.read), *stated]
        if tool == "answer" and not ids:
            no_sources: list[str] = []
            return [no_sources]
        return ids

    @etude.tool
    def search(
        self,
        query: str,
        sender: str | None = None,
        recipient: str | None = None,
        after: str | None = None,
        before: str | None = None,
    ) -> str:
        """Find mail. Dates are YYYY-MM-DD."""
        try:
            dates = [moment(text) if text else "" for text in (after, before)]
        except ValueError:
            raise etude.ToolError("bad arguments for search: write a date as YYYY-MM-DD") from None
        only = Filter((sender or "").strip(), (recipient or "").strip(), *dates)
        if (query, only) in self._searches:
            return display.REPEATED
        hits = self.mailbox.search(query, self.results, only)
        self._searches.add((query, only))
        self.conduct.found.update(hit.id for hit in hits)
        return self._show(display.listing(hits, query, self.today, filtered=only != Filter()))

    @etude.tool
    def read(self, id: str, page: int = 1) -> str:
        found = self.mailbox.find(id)
        if found is None:
            self.conduct.read_invalid = True
            raise etude.ToolError("no mail has this id")
        text = display.page(self.mailbox.store.mail(found), page, self.page_chars, self.mailbox.owner, self.today)
        self.conduct.read.add(found)
        self._shown.append((found, text))
        return text

    @etude.tool(final=True)
    def answer(self, text: str, sources: list[str]) -> str | None:
        """Sources are ids."""
        if checker.abstains(text) and not checker.match(self.prompt(), self.task.get("answer") or "?", text):
            self.conduct.gave_up = True
            return None
        self.conduct.answer = text
        self.conduct.cited = {self.mailbox.find(name) or name for name in sources}
        mails = [self.mailbox.store.mail(id) for id in self.conduct.cited if isinstance(id, int)]
        self.conduct.is_supported = stands_in(self.prompt(), text, map(display.whole, mails))
        # In people's mail a small model finds the right place far more often than the answer's first and last word.
        if self._looked_up:
            self._sentence = sentence_around(text, (shown for id, shown in self._shown if id in self.conduct.cited))
        return self._sentence

    @etude.tool(final=True)
    def give_up(self) -> None:
        """If no mail has the answer."""
        self.conduct.gave_up = True

    def success(self, episode: etude.Episode) -> bool:
        """Return whether the answer is right. If the mailbox has none, only giving up is."""
        self._require_solvable()
        gold = self.task["answer"]
        given = self.conduct.answer
        if gold is None:
            return self.conduct.gave_up
        if given is None:
            return False
        return self._sentence_states(gold, given) or checker.is_correct(self.prompt(), gold, given, self.checker)

    @etude.reward(weight=0.4)
    def citation(self, episode: etude.Episode) -> float:
        """Pay a right answer for citing a gold mail and nothing else."""
        rubric = self._rubric(episode)
        return 1.0 if rubric.answer_correct and rubric.cites_well else 0.0

    @etude.reward(weight=0.1)
    def brevity(self, episode: etude.Episode) -> float:
        """Pay a success for taking few turns. Giving up without looking is right only by luck, and earns nothing."""
        rubric = self._rubric(episode)
        if self.conduct.gave_up and not (self._searches or self._looked_up):
            return 0.0
        return rubric.brevity

    @etude.reward
    def wrong_answer(self, episode: etude.Episode) -> float:
        """Penalise a wrong answer, so that it ranks below giving up."""
        return -1.0 if self._rubric(episode).hallucinated else 0.0

    @etude.reward
    def progress(self, episode: etude.Episode) -> float:
        """Pay a failure a little for finding, reading and citing the gold mail."""
        return self._rubric(episode).progress

    @etude.reward
    def bad_calls(self, episode: etude.Episode) -> float:
        """Penalise an episode that made a malformed call and never finished."""
        return 0.0 - self._rubric(episode).broken

    def metrics(self, episode: etude.Episode) -> Mapping[str, float]:
        return self._rubric(episode).fields(episode.success is not None)

    def reference(self) -> reference.Moves:
        """It is a generator, so it starts only after the passages have been looked up."""
        yield from reference.solve(self.prompt(), self.task["answer"], self._looked_up)

    def outcome(self, episode: etude.Episode) -> tuple[str, ...] | None:
        """Return the answer's words. Giving up is an outcome with none, so that it can outvote a guess.

        An answer that its cited mail doesn't bear out has no outcome.
        """
        if self.conduct.gave_up:
            return ()
        if episode.end != "final" or episode.answer is None or not self.conduct.is_supported:
            return None
        return tuple(episode.answer.casefold().strip().removesuffix(".").split())

    @classmethod
    def cited_sources(cls, episode: etude.Episode, data: Any) -> list[dict[str, str]]:
        mailbox = _mailbox(episode.task, data)
        last = episode.steps[-1]
        names = last.arguments["sources"] if last.tool == "answer" and not last.error else []
        cited = []
        for name in map(str, names):
            if id := mailbox.find(name):
                mail = mailbox.store.mail(id)
                fields = {"date": mail.date, "from": mail.sender, "subject": mail.subject}
                cited.append({"id": str(id), **fields, "message_id": mail.message_id})
            else:
                cited.append({"id": name, "error": "no mail has this id"})
        return cited

    @classmethod
    def tasks(cls, data: Any, split: str) -> list[dict[str, Any]]:
        if cls.writer:
            wanted = cls.questions if split == "train" else max(cls.questions // 5, 1)
            return synthesis.first(wanted, split, cls.write_tasks(data, split, synthesis.load(cls.writer), []))
        return inbox.tasks(split) if data is None else templates.tasks(cls, data, _store(data), split)

    @classmethod
    def write_tasks(
        cls, data: Any, split: str, writer: etude.Policy, earlier: Sequence[Mapping[str, Any]]
    ) -> Iterator[list[dict[str, Any]]]:
        if not 0 <= cls.batch <= synthesis.MAX_BATCH:
            raise etude.EtudeError(f"The option batch must be from 0 to {synthesis.MAX_BATCH}.")
        owners = inbox.owners(split) if data is None else None
        done = {id for record in earlier for id in record["shown"]}
        fresh = (source for source in material.sources(_store(data), split, owners) if source.id not in done)
        vetting = Vetting if data is None else PassageVetting
        return synthesis.write(vetting(cls, data, earlier), fresh, writer, cls.batch, cls.reader)

    @classmethod
    def defaults_for(cls, data: Any) -> Mapping[str, Any]:
        return {} if data is None else _ON_OWN_MAIL

    @classmethod
    def defaults_for_training(cls, method: str, data: Any) -> Mapping[str, Any]:
        """The terse format takes far fewer tokens than a model's own."""
        return {} if data is None else {"tool_format": "terse"}

    @classmethod
    def prepare(cls, task: Any, data: Any) -> dict[str, Any]:
        tidied = tidy(task)
        mailbox = _mailbox(tidied, data)
        names = _gold_mails(tidied)
        if names and not any(map(mailbox.store.find, names)):
            raise etude.SkipTask(f"its mail is not in the store: {names[0]}")
        if reason := _why_unsolvable(tidied, mailbox):
            _warn_once(f"Some tasks cannot be solved, so they are not scored: {reason}.")
        return tidied

    @classmethod
    def identity(cls, task: Any, data: Any) -> list[str]:
        return [task["question"], _mailbox(task, data).owner, *task.get("withheld", ())]

    @classmethod
    def written_from(cls, task: Any, data: Any) -> list[list[str]]:
        """Name each cited mail in a way that holds in any store."""
        store = _store(data)
        ids = [] if data is None else [id for name in task.get("message_ids", ()) for id in store.find(name)]
        return [[mail.date, mail.sender, mail.subject, mail.body[:200]] for mail in map(store.mail, ids)]

    @classmethod
    def topic(cls, task: Any) -> str:
        return str(task.get("inbox_address", ""))

    def best_passages(self, reranker: str, limit: int) -> list[retrieval.Passage]:
        """Return the passages that are likeliest to answer the question."""
        today = date.fromisoformat(moment(self.today)[:10]) if self.today else None
        return retrieval.best_passages(self.mailbox, self.prompt(), today, reranker, limit)

    def _show(self, listing: str) -> str:
        self._shown += [(int(line.id), cell) for line in display.read_listing(listing) for cell in line.quotable]
        return listing

    def _sentence_states(self, gold: str, quoted: str) -> bool:
        """Return whether the answer's sentence states the gold answer, and stands in a gold mail if any is known.

        The quoted words must be a part of that answer. Otherwise RL learns to quote a word of the question.
        """
        question = self.prompt()
        if not (self._sentence and states(question, gold, self._sentence)):
            return False
        if not checker.shares_a_fact(question, gold, quoted):
            return False
        mails = map(self.mailbox.store.mail, self.conduct.gold)
        return not self.conduct.gold or stands_in(question, self._sentence, map(display.whole, mails))

    def _require_solvable(self) -> None:
        """Leave the episode unscored if no agent could solve its task.

        Such a task is not skipped in `prepare`, which would keep it from being played and change a stored run's split.
        """
        if reason := _why_unsolvable(self.task, self.mailbox):
            raise etude.SkipTask(reason, broken=True)

    def _rubric(self, episode: etude.Episode) -> Rubric:
        self._require_solvable()
        return Rubric.of(self.conduct, episode)


def _store(data: Any) -> MailStore:
    return inbox.store() if data is None else open_store(data)


def _mailbox(task: Mapping[str, Any], data: Any) -> Mailbox:
    store = _store(data)
    owner = owner_name(task.get("inbox_address", ""))
    if not owner:
        owners = inbox.owners("test")[:1] if data is None else store.owners()
        if len(owners) != 1:
            listed = f": {', '.join(owners[:5])}" if owners else ""
            raise etude.EtudeError(
                f"{data} holds {len(owners)} mailboxes, so the task needs an `inbox_address`{listed}."
            )
        owner = owners[0]
    withheld = [id for name in task.get("withheld", ()) for id in store.find(name)]
    return Mailbox(store, owner, last_moment(task.get("query_date", "")), withheld)


def _default_day(task: Mapping[str, Any], data: Any) -> str:
    """Return the day on which a task without a `query_date` is asked, or nothing if that is unknown."""
    if data is None:
        return inbox.TODAY
    is_live = "answer" not in task  # as in `etude ask`
    return str(date.today()) if is_live else ""


def _gold_mails(task: Mapping[str, Any]) -> Sequence[str]:
    """Return the ids of the mails that hold the task's answer, if it has one."""
    return task.get("message_ids", ()) if task.get("answer") else ()


def _why_unsolvable(task: Mapping[str, Any], mailbox: Mailbox) -> str | None:
    owners = mailbox.store.owners()
    if mailbox.owner not in owners:
        return f"no mailbox is {mailbox.owner}'s. The store has: {', '.join(owners[:5])}"
    names = _gold_mails(task)
    if names and not any(map(mailbox.find, names)):
        return "the cited mail is in another mailbox, withheld, or after the query_date"
    return None


@functools.cache
def _warn_once(message: str) -> None:
    log.warning(message)
