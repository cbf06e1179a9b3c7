"""Where the SQL agent's tasks come from, and how one is checked and told from another."""

import functools
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import etude
from etude.envs.sql import shop
from etude.envs.sql.database import Database, QueryError
from etude.envs.sql.lookup import database_ids, find_database, is_folder
from etude.envs.sql.questions import source
from etude.envs.sql.questions.collect import Candidate, collect, in_turns
from etude.envs.sql.questions.user.examples import read_examples
from etude.envs.sql.questions.user.notes import Note, notes_on, parse_notes, read_user_text
from etude.envs.sql.questions.user.writer import reword
from etude.envs.sql.syntax import is_multi_step

_OPTIONAL = ("db_id", "evidence", "slice", "unseen")


class SqlTasks(etude.Env):
    """The half of `SqlEnv` that needs no episode."""

    timeout: float = 5.0
    """Seconds for one query."""
    notes: str = ""
    """A text file of notes on your terms, such as `revenue = Invoice.Total`."""
    notes_copy: str = ""
    """The name and the text of that file. Etude sets it, so that a run keeps its notes if the file moves."""
    examples: str = ""
    """A file of real questions, with or without their SQL."""

    @classmethod
    def defaults_for(cls, data: Any) -> Mapping[str, Any]:
        return {"options": {"notes_copy": f"{cls.notes}\n{cls._notes_text()}"}} if cls.notes else {}

    @classmethod
    def notes_for(cls, question: str) -> list[str]:
        """Return the user's notes that bear on a question: at most five, with the definitions of its terms first."""
        return notes_on(question, cls._notes())

    @classmethod
    def tasks(cls, data: Any, split: str, limit: int | None = None) -> list[dict[str, Any]]:
        """Generate a split's tasks. With a `limit`, only that many are written and verified."""
        if data is None and not cls.examples:
            return shop.tasks(split, limit)
        return collect(cls._candidates(data, split, is_mixed=limit is not None), limit)

    @classmethod
    def write_tasks(
        cls, data: Any, split: str, writer: etude.Policy, earlier: Sequence[Mapping[str, Any]]
    ) -> Iterator[list[dict[str, Any]]]:
        if data is None and not cls.examples:
            drafts = (task | {"generated": True} for task in shop.tasks(split))
        else:
            drafts = (found for found in cls._candidates(data, split, is_mixed=True) if not isinstance(found, str))
        examples = [example.question for example in read_examples(cls.examples)]
        return reword(cls, data, drafts, writer, earlier, cls.notes_for, examples)

    @classmethod
    def prepare(cls, task: Any, data: Any) -> dict[str, Any]:
        """Tidy a task, which may have Spider's or BIRD's field names. Skip it if its gold query proves nothing."""
        given = task if isinstance(task, Mapping) else vars(task)
        fields = {str(key).strip().lower(): value for key, value in given.items()}
        texts = {key: value.strip() for key, value in fields.items() if isinstance(value, str) and value.strip()}
        sql = texts.get("sql") or texts.get("query")
        if "question" not in texts:
            raise etude.EtudeError(
                f"the task has no text in 'question'. Its fields are: {', '.join(map(str, fields))}."
            )
        id = fields.get("id", fields.get("question_id"))
        known = {"id": id, "question": texts["question"], "sql": sql} | {k: texts.get(k) for k in _OPTIONAL}
        prepared = {key: value for key, value in known.items() if value not in (None, "")}
        if str(fields.get("generated")).lower() == "true":
            prepared["generated"] = True
        database = find_database(data, prepared.get("db_id"))
        if sql is None:
            return prepared
        _require_sound_gold(database, sql, cls.timeout, database.version())
        kind = "multi-step" if is_multi_step(sql, texts["question"]) else "one-step"
        return prepared | {"slice": texts.get("slice", kind)}

    @classmethod
    def is_generated(cls, task: Any, data: Any) -> bool:
        """The shop's tasks have no such field, since stored runs know them by their digest."""
        is_the_shops = data is None and re.fullmatch(r"(train|test)-[0-9]+", str(task.get("id")))
        return bool(task.get("generated") or is_the_shops)

    @classmethod
    def identity(cls, task: Any, data: Any) -> list[str]:
        """Return the question and its database's id, so that a file that was moved still has the same tasks."""
        in_folder = data is not None and is_folder(data)
        return [task["question"], task.get("db_id", "") if in_folder else ""]

    @classmethod
    def topic(cls, task: Any) -> str:
        return str(task.get("db_id", ""))

    @classmethod
    def _candidates(cls, data: Any, split: str, *, is_mixed: bool) -> Iterator[Candidate]:
        """With `is_mixed` a folder's databases take turns, so that the first few tasks are not all about one."""
        examples = read_examples(cls.examples)
        if data is None or not is_folder(data):
            return source.candidates(find_database(data, None), split, cls.timeout, cls._notes(), examples)
        ids = database_ids(Path(data))
        for example in examples:
            if example.sql and len(ids) > 1 and example.db_id not in ids:
                raise etude.EtudeError(
                    f"{cls.examples}: {example.question!r} needs the `db_id` of a database in {data}."
                )

        def of_database(db_id: str) -> Iterator[Candidate]:
            own = [example for example in examples if example.db_id in ("", db_id)]
            database = find_database(data, db_id)
            for found in source.candidates(database, split, cls.timeout, cls._notes(), own, share=1 / len(ids)):
                yield found if isinstance(found, str) else found | {"id": f"{db_id}-{found['id']}", "db_id": db_id}

        if is_mixed:
            return in_turns(map(of_database, random.Random(split).sample(ids, len(ids))))
        return chain.from_iterable(map(of_database, ids))

    @classmethod
    def _notes(cls) -> tuple[Note, ...]:
        return parse_notes(cls._notes_text()) if cls.notes else ()

    @classmethod
    def _notes_text(cls) -> str:
        """A run goes on with the notes that it began with. Only a file of another name replaces them."""
        name, _, text = cls.notes_copy.partition("\n")
        return text if name == cls.notes else read_user_text(cls.notes, "notes")


@functools.lru_cache(2**14)
def _require_sound_gold(database: Database, sql: str, seconds: float, version: object) -> None:
    """Many questions share a query, which so runs once for each version of the data."""
    try:
        result = database.query(sql, seconds)
    except QueryError as error:
        raise etude.SkipTask(f"the gold query fails: {error}", broken=True) from None
    if result.capped:
        raise etude.SkipTask("the gold result is over the size cap")
    if all(cell is None for row in result.rows for cell in row):
        raise etude.SkipTask("the gold result is empty")
