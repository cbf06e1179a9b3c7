"""Where the SQL agent's tasks come from, and how one is checked and told from another."""

import random
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import etude
from etude.envs.sql import questions, shop
from etude.envs.sql.database import QueryError
from etude.envs.sql.lookup import database_ids, find_database, is_folder
from etude.envs.sql.syntax import is_multi_step

_OPTIONAL = ("db_id", "evidence", "slice")


class SqlTasks(etude.Env):
    """The half of `SqlEnv` that needs no episode."""

    timeout: float = 5.0
    """Seconds for one query."""

    @classmethod
    def tasks(cls, data: Any, split: str, limit: int | None = None) -> list[dict[str, Any]]:
        """Generate a split's tasks. With a `limit`, only that many are written and verified."""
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
        kind = "multi-step" if is_multi_step(sql, texts["question"]) else "one-step"
        return prepared | {"slice": texts.get("slice", kind)}

    @classmethod
    def identity(cls, task: Any, data: Any) -> list[str]:
        """Return the question and its database's id, so that a file that was moved still has the same tasks."""
        in_folder = data is not None and is_folder(data)
        return [task["question"], task.get("db_id", "") if in_folder else ""]

    @classmethod
    def topic(cls, task: Any) -> str:
        return str(task.get("db_id", ""))
