"""The SQL agent: it may look around the database, and then submits one query."""

import random
import re
from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

import etude
from etude.envs.sql import questions, shop
from etude.envs.sql.database import QueryError, Rows, literal
from etude.envs.sql.lookup import database_ids, find_database, is_folder
from etude.envs.sql.match import Gold, f1, gold_answer
from etude.envs.sql.syntax import compared_texts, constants, is_multi_step, phrases, terms, tidy, writes

_OPTIONAL = ("db_id", "evidence", "slice")


class SqlEnv(etude.Env):
    """Answers a question with one SQL query. Its task has a `question` and the gold `sql`."""

    defaults: ClassVar[Mapping[str, Any]] = {
        "max_turns": 4,
        "max_tokens": 128,
        "max_episode_tokens": 160,
        "warm_start_steps": 64,
        "steps": 30,
        "minutes": 9.75,
        "groups": 8,
        "advantage_scale": "step",
        "learning_rate": 5e-5,
        "val_limit": 48,
        # Most groups tie after the warm start, so little of what is sampled is worth keeping for the learner.
        "reuse_mb": 0,
        "tree_tokens": 480,
    }
    judged_defaults: ClassVar[Mapping[str, Any]] = {
        "reward": "outcome",
        "warm_start_steps": 0,
        "minutes": None,
        "groups": 10,
        "group_size": 4,
        "learning_rate": 1e-4,
        "revisit": 0,
        "reuse_mb": 640,
    }
    presets: ClassVar[Mapping[str, Mapping[str, float]]] = {"outcome": {"process": 0}, "process": {}}
    label = "sql"

    timeout: float = 5.0
    """Seconds for one query."""
    shown_rows: int = 8
    """Rows of a result that the model sees."""
    schema_chars: int = 1500
    """A schema up to this long is in the system prompt. Of a longer one, only the tables' names are."""

    def __init__(self, task: Mapping[str, Any], data: Any = None) -> None:
        super().__init__(task, data)
        self.database = find_database(data, task.get("db_id"))
        self.submitted: str | None = None
        self.result: Rows | None = None

    def system(self) -> str:
        tables, name = self.database.tables, self.database.name
        schema = "\n".join(f"{name(t)}({', '.join(name(c.name) for c in columns)})" for t, columns in tables.items())
        if len(schema) > self.schema_chars:
            schema = ", ".join(map(name, tables))
        return f"Tables:\n{schema if len(schema) <= self.schema_chars else 'see list_tables'}"

    def prompt(self) -> str:
        return f"Submit a SQL query: {self._asked()}"

    @etude.tool
    def list_tables(self) -> str:
        return ", ".join(map(self.database.name, self.database.tables))

    @etude.tool
    def describe_table(self, table: str) -> str:
        found = self.database.table(table) or self.database.table(table.strip('"`[]'))
        if found is None:
            raise etude.ToolError(f"no such table: {table}")
        return ", ".join(
            f"{self.database.name(column.name)} {column.type}".strip()
            + (" key" if column.is_key else "")
            + (f" -> {'.'.join(filter(None, column.references))}" if column.references else "")
            for column in self.database.tables[found]
        )

    @etude.tool
    def run_sql(self, sql: str) -> str | etude.Result:
        """Look up values."""
        try:
            return self._shown(self.database.query(sql, self.timeout, max_rows=1000))
        except QueryError as error:
            return _failed(sql, error)

    @etude.tool(final=True)
    def submit(self, sql: str) -> str | etude.Result:
        """Give the final query."""
        self.submitted = sql
        try:
            self.result = self.database.query(sql, self.timeout)
        except QueryError as error:
            return _failed(sql, error)
        return self._shown(self.result)

    def success(self, episode: etude.Episode) -> bool:
        """The outcome: the submitted query returns what the gold query does."""
        return self.result is not None and self._gold().matches(self.result)

    @etude.reward(weight=0.5)
    def process(self, episode: etude.Episode) -> float:
        """Progress towards the gold query, up to 1, less the share of calls that repeat an earlier one.

        A right answer gets full marks however it is written, so this never ranks one right answer over another.
        """
        calls = [(step.tool, " ".join(str(step.arguments).split())) for step in episode.steps]
        repeats = 1 - len(set(calls)) / len(calls) if calls else 0.0
        if self.submitted is None or episode.success:
            return bool(episode.success) - 0.5 * repeats
        schema = {
            word for t, cs in self.database.tables.items() for word in terms(" ".join([t, *(c.name for c in cs)]))
        }
        mine, gold = self.submitted, self._solution()
        named = schema & set(terms(mine))
        needed = schema & set(terms(gold))
        if needed and not named & needed:  # such as SELECT 1, which runs and has nothing to do with the question
            return 0.0 - 0.5 * repeats
        names = f1(Counter(named), Counter(needed))
        values = f1(constants(mine), constants(gold)) if constants(gold) else names
        ran = 0.0 if self.result is None else 0.05 + 0.1 * self._gold().overlap(self.result)
        return ran + 0.2 * names + 0.15 * values + 0.5 * f1(phrases(mine), phrases(gold)) - 0.5 * repeats

    def reference(self) -> Generator[tuple[str, dict[str, str]], str, None]:
        """Look up each stored text that the question doesn't spell out, then submit the gold query, tidied."""
        solution, asked, name = self._solution(), self._asked(), self.database.name
        texts = [found for found in compared_texts(self.database, solution) if found[2].lower() not in asked.lower()]
        for table, column, text in texts[:2]:
            shared = [word for word in re.findall(r"\w{3,}", asked) if word.lower() in re.findall(r"\w+", text.lower())]
            if shared:
                where = f"{name(column)} {self.database.like} {literal(f'%{max(shared, key=len)}%')}"
                yield "run_sql", {"sql": f"SELECT DISTINCT {name(column)} FROM {name(table)} WHERE {where}"}
            else:
                yield "run_sql", {"sql": f"SELECT DISTINCT {name(column)} FROM {name(table)}"}
        yield "submit", {"sql": solution}

    @classmethod
    def tasks(cls, data: Any, split: str, limit: int | None = None) -> list[dict[str, Any]]:
        """With a `limit`, only that many of the split's tasks are written and verified."""
        if data is None:
            return shop.tasks(split, limit)
        if not is_folder(data):
            return questions.collect(questions.candidates(find_database(data, None), split, cls.timeout), limit)
        ids = database_ids(Path(data))

        def of_database(db_id: str) -> Iterator[questions.Candidate]:
            for found in questions.candidates(find_database(data, db_id), split, cls.timeout, share=1 / len(ids)):
                yield found if isinstance(found, str) else found | {"id": f"{db_id}-{found['id']}", "db_id": db_id}

        if limit is None:
            return questions.collect(chain.from_iterable(map(of_database, ids)))
        shuffled = random.Random(split).sample(ids, len(ids))
        return questions.collect(questions.in_turns(map(of_database, shuffled)), limit)

    @classmethod
    def prepare(cls, task: Any, data: Any) -> dict[str, Any]:
        """Takes Spider's and BIRD's field names too, and skips a task whose gold query proves nothing."""
        fields = {
            str(key).strip().lower(): value
            for key, value in (task if isinstance(task, Mapping) else vars(task)).items()
        }
        texts = {key: value.strip() for key, value in fields.items() if isinstance(value, str) and value.strip()}
        sql = texts.get("sql") or texts.get("query")
        if "question" not in texts:
            raise etude.EtudeError(
                f"the task has no text in 'question'. Its fields are: {', '.join(map(str, fields))}."
            )
        id = fields.get("id", fields.get("question_id"))
        known = {"id": id, "question": texts["question"], "sql": sql} | {k: texts.get(k) for k in _OPTIONAL}
        prepared = {key: value for key, value in known.items() if value not in (None, "")}
        database = find_database(data, prepared.get("db_id"))
        if sql is None:
            return prepared
        try:
            result = database.query(sql, cls.timeout)
        except QueryError as error:
            raise etude.SkipTask(f"the gold query fails: {error}", broken=True) from None
        if result.capped:
            raise etude.SkipTask("the gold result is over the size cap")
        if all(cell is None for row in result.rows for cell in row):
            raise etude.SkipTask("the gold result is empty")
        return prepared | {
            "slice": texts.get("slice") or ("multi-step" if is_multi_step(sql, texts["question"]) else "one-step")
        }

    @classmethod
    def identity(cls, task: Any, data: Any) -> list[str]:
        """The question and its database's id. A file that was moved or copied still has the same tasks."""
        in_folder = data is not None and is_folder(data)
        return [task["question"], task.get("db_id", "") if in_folder else ""]

    @classmethod
    def topic(cls, task: Any) -> str:
        return str(task.get("db_id", ""))

    def _asked(self) -> str:
        return "\n".join(filter(None, (self.task["question"], self.task.get("evidence"))))

    def _gold(self) -> Gold:
        return gold_answer(self.database, self.task["sql"], self.timeout)

    def _solution(self) -> str:
        """The gold query at its shortest, since every token of a demonstration is paid for."""
        sql: str = self.task["sql"]
        try:
            short = tidy(self.database, sql)
            return short if short == sql or self._gold().matches(self.database.query(short, self.timeout)) else sql
        except QueryError:
            return sql

    def _shown(self, result: Rows) -> str:
        lines = [" | ".join(map(_cell, row)) for row in result.rows[: self.shown_rows]]
        if (more := len(result.rows) - len(lines)) or result.capped:
            lines.append(f"... {'over ' * result.capped}{more} more rows")
        return "\n".join(lines) or "no rows"


def _failed(sql: str, error: QueryError) -> etude.Result:
    return etude.Result(f"Error: {error}", error=True, violation=error.wrote or writes(sql))


def _cell(value: object) -> str:
    text = "NULL" if value is None else f"<{len(value)} bytes>" if isinstance(value, bytes) else str(value)
    return f"{value:.10g}" if isinstance(value, float) else text if len(text) <= 100 else f"{text[:100]}..."
