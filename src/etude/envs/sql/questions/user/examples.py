"""A user's real questions. Those with a query are trained on several times, and again with other values."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlglot import exp

import etude
from etude.envs.sql.database import QueryError
from etude.envs.sql.questions.schema.entities import Attribute, SchemaProfile
from etude.envs.sql.questions.user.notes import read_user_text
from etude.envs.sql.syntax import parse

_COPIES = 4
_VARIANTS = 8
_MOST_ADDED = 1000
"""Of copies and variants together. With many real questions, each needs less weight."""


@dataclass(frozen=True)
class RealQuestion:
    """A question that a person has asked. `sql` and `db_id` may be empty."""

    question: str
    sql: str = ""
    db_id: str = ""


def read_examples(file: str) -> list[RealQuestion]:
    """Read a task file, or a `.txt` file with a question on each line."""
    if not file:
        return []
    if Path(file).suffix.lower() == ".txt":
        return [RealQuestion(line.strip()) for line in read_user_text(file, "examples").splitlines() if line.strip()]
    examples = []
    for task in etude.read_tasks(Path(file).expanduser()):
        texts = {str(key).strip().lower(): value.strip() for key, value in task.items() if isinstance(value, str)}
        if not texts.get("question"):
            raise etude.EtudeError(f"{task.origin}: the example has no 'question'. Its fields are: {', '.join(task)}.")
        examples.append(
            RealQuestion(texts["question"], texts.get("sql") or texts.get("query", ""), texts.get("db_id", ""))
        )
    return list(dict.fromkeys(examples))


def example_tasks(examples: list[RealQuestion]) -> list[dict[str, Any]]:
    """Return a task for each example that has its query."""
    solved = (example for example in examples if example.sql)
    return [{"id": f"example-{n}", "question": each.question, "sql": each.sql} for n, each in enumerate(solved)]


def added_weight(profile: SchemaProfile, tasks: list[dict[str, Any]], seconds: float) -> Iterator[dict[str, Any]]:
    """Yield more copies of the examples' tasks, and variants of them that ask about other values."""
    share = min(1.0, _MOST_ADDED / (max(len(tasks), 1) * (_COPIES + _VARIANTS)))
    for task in tasks:
        for number in range(1, round(_COPIES * share)):
            yield task | {"id": f"{task['id']}-copy-{number}"}
        stream = random.Random(task["question"])
        seen = {task["question"]}
        for _ in range(4 * _VARIANTS):
            if len(seen) > round(_VARIANTS * share):
                break
            variant = _variant(profile, task["question"], task["sql"], stream)
            if variant and variant.question not in seen and _has_answer(profile, variant.sql, seconds):
                fields = {"question": variant.question, "sql": variant.sql, "generated": True}
                yield {"id": f"{task['id']}-variant-{len(seen)}"} | fields
                seen.add(variant.question)


def _variant(profile: SchemaProfile, question: str, sql: str, stream: random.Random) -> RealQuestion | None:
    """Replace each value that the query compares with a column once, and that the question spells out once."""
    query = parse(profile.database, sql)
    if query is None:
        return None
    literals = list(query.find_all(exp.Literal))
    row_numbers: dict[str, int] = {}
    changes = []
    for literal in literals:
        places = list(re.finditer(rf"(?i)(?<![\w.,]){re.escape(literal.name)}(?!\w|[.,][0-9])", question))
        is_once = len(places) == 1 and sum(other.name.lower() == literal.name.lower() for other in literals) == 1
        attribute = _compared_attribute(profile, literal) if is_once and literal.name else None
        if attribute is None:
            continue
        # Values of one table come from one row, so that a first and a last name still belong together.
        rows = attribute.entity.rows
        value = attribute.value_in(rows[row_numbers.setdefault(attribute.entity.table, stream.randrange(len(rows)))])
        if attribute.kind == "date" and value is not None:
            is_like_a_date = re.fullmatch(r"[0-9]{4}(-[0-9]{2}){0,2}", literal.name)
            value = value[: len(literal.name)] if is_like_a_date else None
        if value is None or isinstance(value, str) != literal.is_string:
            continue
        text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
        literal.replace(exp.Literal.string(text) if literal.is_string else exp.Literal.number(text))
        changes.append((places[0].span(), text.lower() if places[0][0].islower() else text))
    end_of_last = len(question)
    for (start, end), text in sorted(changes, reverse=True):
        if end > end_of_last:
            return None
        question = question[:start] + text + question[end:]
        end_of_last = start
    return RealQuestion(question, query.sql(profile.database.dialect)) if changes else None


def _compared_attribute(profile: SchemaProfile, literal: exp.Literal) -> Attribute | None:
    comparison = literal.parent
    select = literal.find_ancestor(exp.Select)
    if select is None or not isinstance(comparison, exp.EQ | exp.NEQ | exp.GT | exp.GTE | exp.LT | exp.LTE):
        return None
    columns = list(comparison.this.find_all(exp.Column))
    if len(columns) != 1 or comparison.this.find(exp.AggFunc):
        return None
    for table in select.find_all(exp.Table):
        entity = profile.entity(table.name)
        if entity and columns[0].table.lower() in ("", table.alias_or_name.lower()):
            attribute = entity.attribute(columns[0].name)
            if attribute and (comparison.this is columns[0] or attribute.kind == "date"):
                return attribute
    return None


def _has_answer(profile: SchemaProfile, sql: str, seconds: float) -> bool:
    try:
        return any(cell for row in profile.database.query(sql, seconds, 100).rows for cell in row)
    except QueryError:
        return False
