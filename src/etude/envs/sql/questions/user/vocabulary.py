"""Teaches a profile the user's own words, from their notes and their real questions."""

import logging
import re
from collections.abc import Iterable, Iterator

import sqlglot
from sqlglot import exp

from etude.envs.sql.questions.schema.entities import Attribute, Entity, NamedRule, SchemaProfile
from etude.envs.sql.questions.schema.lexicon import Concept
from etude.envs.sql.questions.schema.names import plural, singular
from etude.envs.sql.questions.user.notes import Note

log = logging.getLogger("etude")

_EMPHASIS = 3
"""A name is drawn from a list, so a user's own is listed this many times."""
_OPENER = re.compile(
    r"(?i)((?:(?:hey|hi|ok|please|pls|plz|can|could|would|you|u|i|i'd|we|need|want|wanna|like|to|let|let's|me|us|just|"
    r"quickly|kindly|see|know|show|give|gimme|get|grab|fetch|pull|bring|look|dig|up|out|find|list|tell|send|check|"
    r"looking|for),? )+)(?:the|all|our|my) "
)


def learn_notes(profile: SchemaProfile, notes: Iterable[Note], *, reports_misfits: bool) -> None:
    """Add each term that a note defines as a table, a column, a stored text, a formula or a condition on one table.

    Any other note only goes into prompts. With `reports_misfits`, one that looks like SQL is warned of.
    """
    for note in notes:
        learned = [_learn(profile, term, note.meaning) for term in note.terms]
        if reports_misfits and note.terms and not any(learned) and re.search(r"\w\.\w|[=<>*]", note.meaning):
            log.warning(
                "No question uses the note %r: its meaning is no column, formula or condition of one table. "
                "The agent is still shown it.",
                note.text,
            )


def _learn(profile: SchemaProfile, term: str, meaning: str) -> bool:
    words = re.sub(r"(?i)^(an?|the|our) | (table|column)$", "", meaning).strip("\"'")
    for entity in profile.entities:
        if words.lower() == entity.table.lower() or singular(words.lower()) in entity.nouns:
            entity.nouns += [singular(term)] * _EMPHASIS
            return True
    attributes = [each for entity in profile.entities for each in entity.attributes]
    if named := [each for each in attributes if words.lower() in each.names and each.position is not None]:
        for attribute in named:
            _name(profile, attribute, term, is_total=False)
        return True
    if _learn_sql(profile, term, meaning):
        return True
    holders = profile.holders.get(words.lower(), [])
    for value in dict.fromkeys(value for each in holders for value in each.values if value.lower() == words.lower()):
        profile.aliases[value].append(term)
    return bool(holders)


def _learn_sql(profile: SchemaProfile, term: str, meaning: str) -> bool:
    try:
        expression = sqlglot.condition(meaning, dialect=profile.database.dialect)
    except (sqlglot.errors.SqlglotError, RecursionError):
        return False
    is_total = isinstance(expression, exp.Sum)
    if is_total:
        expression = expression.this
    if expression.find(exp.Query, exp.AggFunc):
        return False
    found = list(_resolved(profile, expression))
    for entity, attributes, formula in found:
        columns = tuple(each.columns[0] for each in attributes)
        if isinstance(expression, exp.Column):
            _name(profile, attributes[0], term, is_total)
        elif expression.find(exp.Predicate) and not expression.find(exp.Case):
            nouns = "|".join(re.escape(form) for noun in entity.nouns for form in (plural(noun), noun))
            name = re.sub(rf"(?i) ({nouns})$", "", term)
            entity.rules.append(NamedRule(name, columns, f"({formula})" if expression.find(exp.Or) else formula))
        else:
            derived = Attribute(entity, columns, "number", [term], formula, concept=Concept(adds_up=True), weight=1)
            entity.attributes.append(derived)
            _name(profile, derived, term, is_total)
    return bool(found)


def _resolved(profile: SchemaProfile, expression: exp.Expr) -> Iterator[tuple[Entity, list[Attribute], str]]:
    """Yield each entity that has all of the expression's columns, with those, and the expression as a formula."""
    columns = list(expression.find_all(exp.Column, bfs=False))
    numbers = {name: number for number, name in enumerate(dict.fromkeys(column.name.lower() for column in columns))}
    marked = expression.transform(
        lambda node: exp.var(f"\0{numbers[node.name.lower()]}\0") if isinstance(node, exp.Column) else node
    )
    escaped = marked.sql(profile.database.dialect, comments=False).replace("{", "{{").replace("}", "}}")
    formula = re.sub("\0([0-9]+)\0", r"{\1}", escaped)
    for entity in profile.entities:
        attributes = [found for name in numbers if (found := entity.attribute(name))]
        is_its_table = all(column.table.lower() in ("", entity.table.lower()) for column in columns)
        if columns and is_its_table and len(attributes) == len(numbers):
            yield entity, attributes, formula


def _name(profile: SchemaProfile, attribute: Attribute, term: str, is_total: bool) -> None:
    """The user's word wins: no sum that the generator has named so itself keeps that name."""
    was_total = False
    for entity in profile.entities:
        for other in list(entity.attributes):
            if term.lower() in other.totals:
                was_total = was_total or other is attribute
                other.totals = [name for name in other.totals if term.lower() not in name.split()]
                if other.position is None and other is not attribute:
                    other.names = other.totals
                    if not other.totals:
                        entity.attributes.remove(other)
    if is_total or was_total:
        attribute.totals = [*attribute.totals, *[term] * _EMPHASIS]
    if not is_total and not was_total:
        attribute.names = [*attribute.names, *[term] * _EMPHASIS]
    attribute.weight = 2 * max(attribute.weight, 1)


def learn_questions(profile: SchemaProfile, questions: Iterable[str]) -> None:
    """Favour the tables and columns that real questions speak of, by the names that they use, and begin as they do."""
    texts = list(questions)
    spoken = " ".join(re.findall(r"\w+", " ".join(texts).lower()))

    def used(names: list[str]) -> list[str]:
        forms = {name: f"{re.escape(name)}|{re.escape(plural(name))}" for name in names}
        return [name for name, pattern in forms.items() if re.search(rf"\b({pattern})\b", spoken)]

    for entity in profile.entities:
        if nouns := used(entity.nouns):
            entity.nouns += nouns * _EMPHASIS
            entity.weight *= 1.5
        for attribute in entity.attributes:
            if names := used(attribute.names):
                attribute.names = [*attribute.names, *names * _EMPHASIS]
                attribute.weight = 1.5 * max(attribute.weight, 0.7) if attribute.weight else 0
    openers = (_OPENER.match(text) for text in texts)
    profile.openers += dict.fromkeys(found[1].strip() for found in openers if found)
