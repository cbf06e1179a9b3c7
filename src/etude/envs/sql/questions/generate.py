"""Writes a split's tasks for one database: it draws a plan, verifies its query, and then words its question."""

import logging
import random
from collections import Counter
from collections.abc import Iterator

from etude.envs.sql.questions.collect import Candidate
from etude.envs.sql.questions.held_out import novelty_of
from etude.envs.sql.questions.plan import QueryPlan
from etude.envs.sql.questions.sampling.choices import NoFit, by_share
from etude.envs.sql.questions.sampling.plans import SHARES, draw_plan
from etude.envs.sql.questions.schema.entities import SchemaProfile
from etude.envs.sql.questions.to_sql import to_sql
from etude.envs.sql.questions.verify import Rejection, Verifier
from etude.envs.sql.questions.wording.sentences import word_question

log = logging.getLogger("etude")

COUNTS = {"train": 4000, "test": 150}

_SECONDS = {"train": 90, "test": 30}
"""How long a split's queries may take on one database. Only a large or a distant one needs that long."""
_SECONDS_FOR_QUERY = 2
"""Training runs each gold query many times, so one that takes longer makes a poor task."""
_NOVELTIES = ("query", "wording", "query", "wording", "shape")
"""What is new in each test task, in turn."""
_DRAWS = {"train": 60, "query": 150, "wording": 150, "shape": 120}
"""How many plans are drawn for one task before its shape counts as missed."""
_MISSES = 4
"""A shape that is missed this many times in a row is used up."""
_MOST_OVER_SHARE = 2.5
"""Where some shapes are used up, fewer tasks are better than thousands of the one shape that is left."""
_MOST_WORDINGS = 30
_WORDINGS_WHEN_LATE = 6


def candidates(profile: SchemaProfile, split: str, count: int, seconds: float) -> Iterator[Candidate]:
    """Yield up to `count` tasks with distinct questions, and the reason for each query that is rejected."""
    return _SplitWriter(profile, split, seconds).write(count if profile.entities else 0)


class _SplitWriter:
    def __init__(self, profile: SchemaProfile, split: str, seconds: float) -> None:
        self._profile = profile
        self._split = "test" if split == "test" else "train"
        self._stream = random.Random(split)
        self._verifier = Verifier(profile.database, min(seconds, _SECONDS_FOR_QUERY), keeps_ties=split != "test")
        self._asked: set[str] = set()
        self._wordings: Counter[str] = Counter()
        self._plans: dict[str, QueryPlan] = {}
        self._rejected: set[str] = set()

    @property
    def _is_late(self) -> bool:
        return self._verifier.seconds_spent > _SECONDS[self._split]

    def write(self, count: int) -> Iterator[Candidate]:
        turns = list(_NOVELTIES) if self._split == "test" else ["train"]
        misses: Counter[tuple[str, str]] = Counter()
        hits: Counter[str] = Counter()
        while turns and len(self._asked) < count and not self._is_late:
            turn = turns[len(self._asked) % len(turns)]
            shares = {
                shape: share
                for shape, share in SHARES.items()
                if misses[turn, shape] < _MISSES and hits[shape] <= _MOST_OVER_SHARE * count * share / 100
            }
            if not shares:
                turns = [other for other in turns if other != turn]
                continue
            shape = by_share(self._stream, shares)
            found = list(self._one_task(shape, turn))
            is_hit = bool(found) and not isinstance(found[-1], str)
            if is_hit:
                hits[shape] += 1
            misses[turn, shape] = 0 if is_hit else misses[turn, shape] + 1
            yield from found
        if self._is_late:
            yield from self._when_late(count)

    def _one_task(self, shape: str, turn: str) -> Iterator[Candidate]:
        """Yield rejections, and then a task if one is found."""
        database = self._profile.database
        wanted = {"train": None, "shape": "shape"}.get(turn, "query")
        for _ in range(_DRAWS[turn]):
            try:
                draft = draw_plan(self._stream, self._profile, shape)
            except NoFit:
                continue
            drafted = to_sql(database, draft)
            if drafted in self._rejected or novelty_of(drafted) != wanted:
                continue
            if self._is_late:
                return
            try:
                plan = self._verifier.settled(draft, self._stream)
            except Rejection as reason:
                self._rejected.add(drafted)
                yield str(reason)
                continue
            sql = drafted if plan is draft else to_sql(database, plan)
            most = 1 if self._split == "test" else _MOST_WORDINGS
            if novelty_of(sql) == wanted and self._wordings[sql] < most and (task := self._task(plan, sql, turn)):
                yield task
                return

    def _task(self, plan: QueryPlan, sql: str, turn: str) -> Candidate | None:
        question = word_question(self._profile, plan, self._stream, is_held_out=turn == "wording")
        if question is None or question.casefold() in self._asked:
            return None
        task = {"id": f"{self._split}-{len(self._asked)}", "question": question, "sql": sql, "shape": plan.shape}
        self._asked.add(question.casefold())
        self._wordings[sql] += 1
        self._plans[sql] = plan
        return task | {"generated": True} | ({"unseen": turn} if self._split == "test" else {})

    def _when_late(self, count: int) -> Iterator[Candidate]:
        """With no time for more queries, word the verified ones again."""
        log.warning(
            "%s answered only %d %s queries in %d seconds. A copy with fewer rows gives more varied questions.",
            self._profile.database.place,
            len(self._plans),
            self._split,
            _SECONDS[self._split],
        )
        for _ in range(_WORDINGS_WHEN_LATE if self._split == "train" else 0):
            for sql, plan in list(self._plans.items()):
                if len(self._asked) < count and (task := self._task(plan, sql, "train")):
                    yield task
