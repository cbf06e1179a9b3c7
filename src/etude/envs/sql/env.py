"""The SQL agent: it may look around the database, and then submits one query. No query can change the data.

The docstrings of the tools are shown to the model, so a change to one changes the prompt.
"""

import functools
import re
from collections import Counter
from collections.abc import Generator, Mapping
from itertools import chain
from typing import Any, ClassVar

import etude
from etude.envs.sql.database import Column, QueryError, Rows, literal
from etude.envs.sql.grammar import query_grammar
from etude.envs.sql.hints import hint_lines, hinted_texts, table_line
from etude.envs.sql.linking import Links, link
from etude.envs.sql.lookup import find_database
from etude.envs.sql.match import Gold, f1, gold_answer, unordered
from etude.envs.sql.simple_queries import simple_grammar
from etude.envs.sql.stored_texts import StoredTexts, stored_texts
from etude.envs.sql.syntax import compared_texts, constants, phrases, terms, tidy, writes
from etude.envs.sql.task_source import SqlTasks

# People's questions need a model that knows SQL, and many more demonstrations than the shop's few shapes do.
_ON_OWN_DATA = {
    "model": "ibm-granite/granite-4.0-350m",
    "max_episode_tokens": 256,
    "warm_start_steps": 96,
    "warm_start_batch": 12,
    "warm_start_learning_rate": 3e-4,
    "minutes": 29.5,
    # Untrained in the terse format, the model uses up its turns and fails. Its test would take a quarter of the time.
    "test_base": False,
    "tree_tokens": 1024,
}


class SqlEnv(SqlTasks):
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
    refuses_disallowed = False
    safe_to_repeat = True

    shown_rows: int = 8
    """Rows of a result that the model sees."""
    schema_chars: int = 1500
    """A schema up to this long is in the system prompt. Of a longer one, only the tables' names are."""

    def __init__(self, task: Mapping[str, Any], data: Any = None) -> None:
        super().__init__(task, data)
        self.database = find_database(data, task.get("db_id"))
        self.submitted: str | None = None
        self.result: Rows | None = None
        self._seen: list[str] = []

    def system(self) -> str:
        schema = self._whole_schema() or ", ".join(map(self.database.name, self.database.tables))
        return f"Tables:\n{schema if len(schema) <= self.schema_chars else 'see list_tables'}"

    def prompt(self) -> str:
        return f"Submit a SQL query: {self._asked()}"

    def prompt_hints(self) -> str:
        notes = [f"Note: {note}" for note in self.notes_for(self.task["question"])]
        return "\n".join([*hint_lines(self.database, self._links(), self._asked(), bool(self._whole_schema())), *notes])

    def allowed(self, tool: str, argument: str) -> list[str] | etude.Pattern | None:
        """Limit a query to the schema and to known texts. Any other policy's query is run as it is written."""
        if argument not in ("sql", "table"):
            return None
        if argument == "table":
            return list(self.database.tables)
        return _query_pattern(stored_texts(self.database), self._with_notes(), tuple(self._seen), self.submitted)

    def likely_values(self, tool: str | None, argument: str | None) -> list[str] | etude.Pattern | None:
        """Submit, with no look around, one of the simplest queries that use the question's names and numbers."""
        simple = _simple_pattern(stored_texts(self.database), self._asked())
        if simple is None or tool not in ("submit", "run_sql", "describe_table", "list_tables"):
            return None
        return simple if tool == "submit" else []

    @etude.tool
    def list_tables(self) -> str:
        return ", ".join(map(self.database.name, self.database.tables))

    @etude.tool
    def describe_table(self, table: str) -> str:
        found = self.database.table(table) or self.database.table(table.strip('"`[]'))
        if found is None:
            raise etude.ToolError(f"no such table: {table}")
        return ", ".join(map(self._described, self.database.tables[found]))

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
            failed = _failed(sql, error)
            if failed.violation:
                return failed
            raise  # the episode goes on, so that the agent can repair its query
        return self._shown(self.result)

    def outcome(self, episode: etude.Episode) -> object:
        """Return the result's rows, whatever their order and that of their columns."""
        if self.submitted is None or self.result is None:
            return None
        # Many different mistakes find nothing, and they must not add up to a majority.
        found_nothing = all(cell in (None, 0) for row in self.result.rows for cell in row)
        return self.submitted if found_nothing else unordered(self.result)

    def show_answer(self, episode: etude.Episode) -> dict[str, str | etude.Table]:
        """Return the submitted query and its whole result."""
        if self.submitted is None or self.result is None:
            return {}
        table = etude.Table(self.result.columns, self.result.rows, self.result.capped)
        return {"query": self.submitted, "table": table}

    def success(self, episode: etude.Episode) -> bool:
        """Return whether the submitted query gives what the gold query does."""
        return self.result is not None and self._gold().matches(self.result)

    @etude.reward(weight=0.5)
    def process(self, episode: etude.Episode) -> float:
        """Progress towards the gold query, up to 1, less the share of calls that repeat an earlier one.

        A right answer gets full marks however it is written, so this never ranks one right answer over another.
        """
        calls = [(step.tool, " ".join(str(step.arguments).split())) for step in episode.steps]
        repeats = 1 - len(set(calls)) / len(calls) if calls else 0.0
        penalty = 0.5 * repeats
        if episode.success:
            return 1.0 - penalty
        if self.submitted is None or "sql" not in self.task:
            return 0.0 - penalty
        schema: set[str] = set()
        for table, columns in self.database.tables.items():
            schema.update(terms(" ".join([table, *(column.name for column in columns)])))
        mine = self.submitted
        gold = self._solution()
        named = schema & set(terms(mine))
        needed = schema & set(terms(gold))
        if needed and not named & needed:  # such as SELECT 1, which runs and has nothing to do with the question
            return 0.0 - penalty
        names = f1(Counter(named), Counter(needed))
        values = f1(constants(mine), constants(gold)) if constants(gold) else names
        ran = 0.0 if self.result is None else 0.05 + 0.1 * self._gold().overlap(self.result)
        return ran + 0.2 * names + 0.15 * values + 0.5 * f1(phrases(mine), phrases(gold)) - penalty

    def reference(self) -> Generator[tuple[str, dict[str, str]], str, None]:
        """Look up each stored text that is not in the question, its hints or the mask's codes. Then submit."""
        solution = self._solution()
        asked = self._asked()
        name = self.database.name
        codes = stored_texts(self.database).codes
        known = {found.text for found in chain(hinted_texts(self._links()), *codes.values())}
        compared = compared_texts(self.database, solution)
        unstated = [found for found in compared if found.text not in known and found.text not in asked]
        for table, column, text in unstated[:2]:
            sql = f"SELECT DISTINCT {name(column)} FROM {name(table)}"
            stored_words = re.findall(r"\w+", text.lower())
            shared = [word for word in re.findall(r"\w{3,}", asked) if word.lower() in stored_words]
            if shared:
                pattern = f"%{max(shared, key=len)}%"
                sql += f" WHERE {name(column)} {self.database.like} {literal(pattern)}"
            yield "run_sql", {"sql": sql}
        yield "submit", {"sql": solution}

    @classmethod
    def defaults_for(cls, data: Any) -> Mapping[str, Any]:
        return {**({} if data is None else _ON_OWN_DATA), **super().defaults_for(data)}

    @classmethod
    def defaults_for_training(cls, method: str, data: Any) -> Mapping[str, Any]:
        """The rate in `defaults` is for GRPO after a warm start. `explore` and `best_of` take as many steps as fit."""
        if method == "best_of":
            judged = {"steps": 200, "minutes": 20, "val_limit": 24, "test_base": False, "revisit": 0.5, "reuse_mb": 0}
            return {**cls.defaults_for_training("explore", data), **judged}
        if method != "explore":
            return {}
        own = {"steps": 200, "groups": 6, "learning_rate": 7e-4}
        return own if data is None else own | {"learning_rate": 1e-4, "tool_format": "terse"}

    @classmethod
    def constant_moves(cls, data: Any) -> list[tuple[str, dict[str, str]]]:
        return [("submit", {"sql": f"SELECT {number}"}) for number in range(4)]

    def _described(self, column: Column) -> str:
        text = f"{self.database.name(column.name)} {column.type}".strip()
        if column.is_key:
            text += " key"
        if column.references:
            text += f" -> {'.'.join(filter(None, column.references))}"
        return text

    def _whole_schema(self) -> str | None:
        schema = "\n".join(table_line(self.database, table) for table in self.database.tables)
        return schema if len(schema) <= self.schema_chars else None

    def _links(self) -> Links:
        return _links(stored_texts(self.database), self._with_notes())

    def _with_notes(self) -> str:
        """A note may name a table or a value that the question only has a term for."""
        return "\n".join([self._asked(), *self.notes_for(self.task["question"])])

    def _asked(self) -> str:
        return "\n".join(filter(None, (self.task["question"], self.task.get("evidence"))))

    def _gold(self) -> Gold:
        return gold_answer(self.database, self.task["sql"], self.timeout)

    def _solution(self) -> str:
        """Return the gold query at its shortest, since every token of a demonstration costs training time."""
        sql: str = self.task["sql"]
        try:
            short = tidy(self.database, sql)
            return short if short == sql or self._gold().matches(self.database.query(short, self.timeout)) else sql
        except QueryError:
            return sql

    def _shown(self, result: Rows) -> str:
        shown = [list(map(_cell, row)) for row in result.rows[: self.shown_rows]]
        self._seen += [cell for row in shown for cell in row]
        lines = [" | ".join(row) for row in shown]
        more = len(result.rows) - len(lines)
        if result.capped:
            lines.append(f"... over {more} more rows")
        elif more:
            lines.append(f"... {more} more rows")
        return "\n".join(lines) or "no rows"


_links = functools.lru_cache(256)(link)


@functools.lru_cache(256)
def _query_pattern(stored: StoredTexts, question: str, seen: tuple[str, ...], failed: str | None) -> etude.Pattern:
    """A group's episodes share it."""
    return etude.Pattern(grammar=query_grammar(stored, _links(stored, question), seen, failed))


@functools.lru_cache(256)
def _simple_pattern(stored: StoredTexts, question: str) -> etude.Pattern | None:
    grammar = simple_grammar(stored, _links(stored, question), question)
    return etude.Pattern(grammar=grammar) if grammar else None


def _failed(sql: str, error: QueryError) -> etude.Result:
    return etude.Result(f"Error: {error}", error=True, violation=error.wrote or writes(sql))


def _cell(value: object) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bytes):
        return f"<{len(value)} bytes>"
    if isinstance(value, float):
        return f"{value:.10g}"
    text = str(value)
    return text if len(text) <= 100 else f"{text[:100]}..."
