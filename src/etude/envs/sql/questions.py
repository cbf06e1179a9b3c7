"""Writes questions from any schema and its values. Each is verified: its query runs, and returns something.

The query decides the split, so no test query is ever a training query, however it is worded.
"""

import hashlib
import random
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import etude
from etude.envs.generated import GeneratedTasks
from etude.envs.sql.database import Database, QueryError, literal

_SAMPLED_ROWS = 2000
_MOST_ANSWER_ROWS = 100


class Shape:
    """A query and its wordings, as format strings over the same slots."""

    def __init__(self, kind: str, sql: str, *wordings: str) -> None:
        self.kind = kind
        self.sql = sql
        self.wordings = wordings


Draw = Callable[[random.Random], tuple[Shape, dict[str, Any]]]

Candidate = dict[str, Any] | str
"""A task, or the reason for which one was rejected."""


def collect(found: Iterable[Candidate], limit: int | None = None) -> GeneratedTasks:
    """Gather up to `limit` tasks. Candidates are verified as they are read, so none beyond it runs a query."""
    written = GeneratedTasks()
    for candidate in found:
        if isinstance(candidate, str):
            written.rejected[candidate] += 1
        else:
            written.append(candidate)
        if len(written) == limit:
            break
    return written


def in_turns(sources: Iterable[Iterator[Candidate]]) -> Iterator[Candidate]:
    """Yield one task from each source in turn, with the rejections that come before it."""
    waiting = deque(sources)
    while waiting:
        source = waiting.popleft()
        for candidate in source:
            yield candidate
            if not isinstance(candidate, str):
                waiting.append(source)
                break


def verified(database: Database, draw: Draw, split: str, count: int, seconds: float) -> Iterator[Candidate]:
    """Yield up to `count` tasks with distinct questions, and the reason for each query that is rejected.

    A fifth of all possible queries belongs to the split "test".
    """
    stream = random.Random(split)
    asked: set[str] = set()
    faults: dict[str, str | None] = {}
    for _ in range(count * 40):
        shape, slots = draw(stream)
        try:
            sql = shape.sql.format_map(slots)
            wording = stream.choice(shape.wordings)
            question = wording.format_map(slots)
        except KeyError:  # this table has no column of the kind that the shape needs
            continue
        is_test = hashlib.sha256(sql.encode()).digest()[0] % 5 == 0
        if is_test != (split == "test") or question in asked:
            continue
        checks = {sql: _answer_fault}
        if "{hint}" in wording:
            checks[slots["hinted_values"]] = _hint_fault
        for query, check in checks.items():
            if query not in faults:
                faults[query] = check(database, query, seconds)
                if fault := faults[query]:
                    yield fault
            if faults[query]:
                break
        else:
            yield {"id": f"{split}-{len(asked)}", "question": question, "sql": sql, "shape": shape.kind}
            asked.add(question)
        if len(asked) == count:
            return


def _hint_fault(database: Database, sql: str, seconds: float) -> str | None:
    """The hint was chosen on a sample. It must also pick out one value in the whole table, as `sql` lists them."""
    try:
        values = database.query(sql, seconds).rows
    except QueryError:
        return "the query fails"
    return None if len(values) == 1 else "its hint fits several values"


def _answer_fault(database: Database, sql: str, seconds: float) -> str | None:
    try:
        result = database.query(sql, seconds, _MOST_ANSWER_ROWS)
    except QueryError:
        return "the query fails"
    if result.capped:
        return f"the answer has over {_MOST_ANSWER_ROWS} rows"
    # Such an answer is too easy to reach with a wrong query.
    return None if any(cell for row in result.rows for cell in row) else "the answer is nothing or zero"


_SHAPES = (
    Shape(
        "filter",
        "SELECT {other} FROM {table} WHERE {text} = {value}",
        "What is the {other_words} of the {table_words} whose {text_words} is {value_words}?",
        "Show the {other_words} for {table_words} records with {text_words} {value_words}.",
        "For the {table_words} with the {text_words} {value_words}, give the {other_words}.",
    ),
    Shape(
        "count",
        "SELECT COUNT(*) FROM {table} WHERE {text} = {value}",
        "How many {table_words} records have the {text_words} {value_words}?",
        "Count the {table_words} rows whose {text_words} is {value_words}.",
    ),
    Shape(
        "count",
        "SELECT COUNT(*) FROM {table} WHERE {number} {op} {bound}",
        "How many {table_words} records have a {number_words} {op_words} {bound}?",
        "Count the {table_words} rows with {number_words} {op_words} {bound}.",
    ),
    Shape(
        "aggregate",
        "SELECT {function}({number}) FROM {table} WHERE {text} = {value}",
        "What is the {function_words} {number_words} of {table_words} records with the {text_words} {value_words}?",
        "Where the {text_words} is {value_words}, give the {function_words} {table_words} {number_words}.",
    ),
    Shape(
        "top",
        "SELECT {text} FROM {table} ORDER BY {number}{direction} LIMIT {count}",
        "Give the {text_words} of the {count} {table_words} records with the {direction_words} {number_words}.",
        "Which {count} {table_words} rows have the {direction_words} {number_words}? Show their {text_words}.",
    ),
    Shape(
        "group",
        "SELECT {text}, {function}({number}) FROM {table} GROUP BY {text}",
        "For each {text_words}, what is the {function_words} {table_words} {number_words}?",
        "Show every {table_words} {text_words} with its {function_words} {number_words}.",
    ),
    Shape(
        "join",
        "SELECT COUNT(*) FROM {child} JOIN {table} ON {link} WHERE {table}.{text} = {value}",
        "How many {child_words} records belong to the {table_words} whose {text_words} is {value_words}?",
        "Count the {child_words} rows for the {table_words} with the {text_words} {value_words}.",
    ),
    Shape(
        "join",
        "SELECT {child}.{detail} FROM {child} JOIN {table} ON {link} WHERE {table}.{text} = {value}",
        "List each {child_words} {detail_words} for the {table_words} whose {text_words} is {value_words}.",
        "For the {table_words} with the {text_words} {value_words}, show the {detail_words} of each {child_words}.",
    ),
    Shape(
        "lookup",
        "SELECT {other} FROM {table} WHERE {text} = {value}",
        "What is the {other_words} of the {table_words} with {hint} in its {text_words}?",
        "One {table_words} {text_words} mentions {hint}. Give the {other_words} for it.",
    ),
)


@dataclass(frozen=True)
class _Profile:
    """A sample of one table's values, by column, and the tables that point at it with their join conditions."""

    table: str
    texts: dict[str, list[str]]
    numbers: dict[str, list[float]]
    children: dict[str, str]


def candidates(database: Database, split: str, seconds: float, share: float = 1) -> Iterator[Candidate]:
    """Yield tasks and rejections for any database. `share` is this database's part of the split.

    Sampling its values takes one query for each column.
    """
    profiles = {table: _profile(database, table, seconds) for table in database.tables}
    filled = [profile for profile in profiles.values() if profile.texts or profile.numbers]
    if not filled and share == 1:
        raise etude.EtudeError(f"{database.place}: no table has text or numbers to ask about.")

    def draw(stream: random.Random) -> tuple[Shape, dict[str, Any]]:
        return stream.choice(_SHAPES), _slots(database, stream, stream.choice(filled), profiles)

    count = max(round((150 if split == "test" else 1500) * share), 1)
    if filled:
        yield from verified(database, draw, split, count, seconds)


def _profile(database: Database, table: str, seconds: float) -> _Profile:
    texts = {}
    numbers = {}
    name = database.name
    for column in database.tables[table]:
        try:
            sample = f"SELECT {name(column.name)} FROM {name(table)} WHERE {name(column.name)} IS NOT NULL"
            values = list(dict.fromkeys(value for (value,) in database.query(sample, seconds, _SAMPLED_ROWS).rows))
        except QueryError:
            continue
        short = [value for value in values if _is_short_text(value)]
        if short:
            texts[column.name] = short
        is_id = column.is_key or column.references or _words(column.name).split()[-1:] == ["id"]
        if len(values) > 1 and not is_id and not short and all(isinstance(value, int | float) for value in values):
            numbers[column.name] = values
    return _Profile(table, texts, numbers, _children(database, table))


def _is_short_text(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= 40 and value.isprintable() and value == value.strip()


def _children(database: Database, table: str) -> dict[str, str]:
    """Return the join condition of each other table that has exactly one foreign key to this one.

    With two links between the same tables, a question could mean either.
    """
    name = database.name
    key = next((column.name for column in database.tables[table] if column.is_key), "rowid")
    children = {}
    for child, columns in database.tables.items():
        links = []
        for column in columns:
            if column.references and column.references.table.lower() == table.lower():
                target = column.references.column or key
                links.append(f"{name(child)}.{name(column.name)} = {name(table)}.{name(target)}")
        if len(links) == 1 and child.lower() != table.lower():
            children[child] = links[0]
    return children


def _slots(
    database: Database, stream: random.Random, profile: _Profile, profiles: dict[str, _Profile]
) -> dict[str, Any]:
    """Draw a table's columns and values for the slots of a shape. A slot that the table cannot fill is left out."""
    slots: dict[str, Any] = {"count": stream.randint(2, 5)}

    def choose(slot: str, identifiers: list[str]) -> str | None:
        if not identifiers:
            return None
        chosen = stream.choice(identifiers)
        slots.update({slot: database.name(chosen), f"{slot}_words": _words(chosen)})
        return chosen

    choose("table", [profile.table])
    if text := choose("text", list(profile.texts)):
        value = stream.choice(profile.texts[text])
        slots |= {"value": literal(value), "value_words": value}
        hint = max(re.findall(r"[^\W\d_]{4,}", value), key=len, default=value)
        if hint != value and sum(hint.lower() in other.lower() for other in profile.texts[text]) == 1:
            slots["hint"] = hint
            mentions = database.contains(slots["text"], hint)
            slots["hinted_values"] = f"SELECT DISTINCT {slots['text']} FROM {slots['table']} WHERE {mentions} LIMIT 2"
    choose("other", [column for column in (*profile.texts, *profile.numbers) if column != text])
    if number := choose("number", list(profile.numbers)):
        slots["bound"] = round(stream.choice(profile.numbers[number]), 2)
    if child := choose("child", list(profile.children)):
        slots["link"] = profile.children[child]
        choose("detail", [*profiles[child].texts, *profiles[child].numbers])
    for slot, options in _CHOICES.items():
        slots[slot], slots[f"{slot}_words"] = stream.choice(options)
    return slots


_CHOICES = {
    "op": [(">", "above"), (">", "greater than"), ("<", "below"), ("<", "less than")],
    "function": [("AVG", "average"), ("SUM", "total"), ("MAX", "highest"), ("MIN", "lowest")],
    "direction": [(" DESC", "highest"), (" DESC", "largest"), ("", "lowest"), ("", "smallest")],
}


def _words(identifier: str) -> str:
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", identifier).lower().split())
