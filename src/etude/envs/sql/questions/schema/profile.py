"""Reads a bounded sample of a database, and works out what its tables are about. It never reads a column of secrets."""

import math
import re
import time
from collections.abc import Callable, Collection
from dataclasses import replace

from etude.envs.sql.database import Column, Database, QueryError, Row
from etude.envs.sql.questions.schema.attributes import read_attribute, settle_rivals
from etude.envs.sql.questions.schema.entities import Attribute, Entity, SchemaProfile
from etude.envs.sql.questions.schema.lexicon import Concept, Thing, lexicon
from etude.envs.sql.questions.schema.links import link_entities
from etude.envs.sql.questions.schema.names import singular, split_words, table_noun

_MOST_ROWS = 5000
_FEWEST_ROWS = 200
_CELLS_IN_ALL = 600_000
_SECONDS_IN_ALL = 30
_SECRET = re.compile(
    r"passw|passphrase|passcode|pwd|secret|token|credential|(api|private|access|license|session) ?key|hash|\bsalt\b"
    r"|\b(pass|pin|otp|ssn|cvv|cvc|iban)\b|social security|card (number|num|no)\b|security (answer|code)"
)
_BINARY_TYPE = re.compile(r"(?i)blob|bytea|binary")
_FIRST_NAMES = ("first name", "given name", "forename", "personal name")
_LAST_NAMES = ("last name", "family name", "surname")


def profile_of(database: Database, seconds: float) -> SchemaProfile:
    """Return the entities of a database. It takes one query for each table, and two for a large one."""
    columns = sum(map(len, database.tables.values()))
    count = max(_FEWEST_ROWS, min(_MOST_ROWS, _CELLS_IN_ALL // max(columns, 1)))
    nouns = {singular(word) for table in database.tables for word in split_words(table)}
    deadline = time.monotonic() + _SECONDS_IN_ALL
    entities = []
    for table in database.tables:
        if time.monotonic() < deadline and (entity := _read_entity(database, table, nouns, count, seconds)):
            entities.append(entity)
    profile = SchemaProfile(database, entities)
    link_entities(profile)
    for entity in entities:
        _name_entity(entity, entities)
    for entity in entities:
        _find_takings(entity)
        entity.weight = _weight(entity)
    return profile


def _read_entity(database: Database, table: str, nouns: Collection[str], count: int, seconds: float) -> Entity | None:
    columns = [column for column in database.tables[table] if _may_be_read(table, column)]
    keys = [column for column in database.tables[table] if column.is_key]
    if not columns:
        return None
    try:
        rows, is_complete = _sample(database, table, columns, keys, count, seconds)
    except QueryError:  # such as a view that is too slow
        return None
    if not rows:
        return None
    entity = Entity(table, [table_noun(table)], rows, is_complete, len(columns) < len(database.tables[table]))
    for position, column in enumerate(columns):
        entity.attributes.append(read_attribute(entity, column, position, nouns, database.dialect))
    entity.key = entity.attribute(keys[0].name) if len(keys) == 1 else _likely_key(entity)
    entity.label = _label(entity)
    for attribute in entity.label:
        attribute.concept = Concept()
        attribute.weight = 1.5
        attribute.is_category = False
    settle_rivals(entity)
    _find_main_date(entity)
    return entity


def _may_be_read(table: str, column: Column) -> bool:
    words = split_words(column.name)
    # A table of tokens or keys may call them no more than "value".
    name = " ".join([*map(singular, split_words(table)), *words] if words[0] in ("value", "key", "number") else words)
    return not _SECRET.search(name) and not _BINARY_TYPE.search(column.type)


def _sample(
    database: Database, table: str, columns: list[Column], keys: list[Column], count: int, seconds: float
) -> tuple[list[Row], bool]:
    """Return rows, and whether they are all. Of a large table, half are its last, so that recent dates are seen."""
    select = f"SELECT {', '.join(database.name(column.name) for column in columns)} FROM {database.name(table)}"
    first = database.query(f"{select} LIMIT {count + 1}", seconds)
    if len(first.rows) <= count and not first.capped:
        return first.rows, True
    if len(keys) != 1 or keys[0] not in columns:
        return first.rows, False
    try:
        last = database.query(f"{select} ORDER BY {database.name(keys[0].name)} DESC LIMIT {count // 2}", seconds)
    except QueryError:
        return first.rows, False
    return list(dict.fromkeys([*first.rows[: count // 2], *last.rows])), False


def _likely_key(entity: Entity) -> Attribute | None:
    own = (each for each in entity.attributes if each.names[0] in ("id", "key", "code", "number"))
    return next((each for each in own if each.is_unique and not each.has_nulls), None)


def _label(entity: Entity) -> tuple[Attribute, ...]:
    texts = [each for each in entity.attributes if each.kind == "text"]
    first = [each for each in texts if each.names[0].endswith(_FIRST_NAMES)]
    last = [each for each in texts if each.names[0].endswith(_LAST_NAMES)]
    if len(first) == len(last) == 1:
        return first[0], last[0]
    varied = [each for each in texts if len(each.values) >= 0.6 * len(entity.rows) and not each.concept.is_contact]
    varied.sort(key=lambda each: not each.is_unique)
    own_words = (entity.noun, entity.noun.rpartition(" ")[2])
    tests: list[tuple[list[Attribute], Callable[[str], bool]]] = [
        (texts, lambda name: name in ("name", "full name")),
        (texts, lambda name: name in own_words),
        (varied, lambda name: name in ("title", "label", "subject")),
        (varied, lambda name: name.endswith((" name", " title")) and _is_about_the_row(name, entity)),
        (varied, lambda name: name in ("description", "details")),
    ]
    for attributes, is_label in tests:
        for each in attributes:
            if any(map(is_label, _own_names(each))):
                if each.names[0] in own_words:
                    each.names = ["name"] if all(other.names[0] != "name" for other in texts) else each.names
                return (each,)
    return ()


def _own_names(attribute: Attribute) -> list[str]:
    """A `company_name` is called a company, but may still be the name of its row."""
    name = attribute.names[0]
    return [f"{name} name"] if f"{name} name" in attribute.names else [name]


def _is_about_the_row(name: str, entity: Entity) -> bool:
    """An order's customer name is no name of the order."""
    owner = name.rpartition(" ")[0]
    thing = lexicon().things.get(owner)
    own = lexicon().things.get(entity.noun.rpartition(" ")[2], Thing())
    return own.role != "sale" and (thing is None or owner == "company")


def _find_main_date(entity: Entity) -> None:
    dates = [each for each in entity.attributes if each.kind in ("date", "year") and each.event not in ("born", "died")]
    plain = [each for each in dates if each.names[0] in ("date", "year", "timestamp") or each.event == "placed"]
    for candidates in (plain, dates):
        if len(candidates) == 1:
            candidates[0].is_main_date = True
            return


def _name_entity(entity: Entity, entities: list[Entity]) -> None:
    taken = {other.noun for other in entities if other is not entity}
    if entity.noun in taken:
        entity.nouns = [" ".join(split_words(entity.table))]
    own = entity.key.names[0].removesuffix(" id") if entity.key else ""
    if own in lexicon().things and own not in taken and own not in entity.noun and not entity.hops:
        entity.nouns = [own, entity.noun]  # the rows of a spreadsheet with an order id are orders
    head = entity.noun.rpartition(" ")[2]
    thing = lexicon().things.get(head, Thing())
    if thing.beside and not taken & set(thing.beside):
        thing = Thing()
    has_persons_names = (len(entity.label) == 2 or entity.person) and thing.role not in ("sale", "buyer", "creator")
    entity.role = "person" if has_persons_names else thing.role
    for each in entity.attributes:
        if entity.is_person and each.concept.how == "tall":
            each.concept = replace(each.concept, more="taller", less="shorter", most="tallest", least="shortest")
    taken |= {each.names[0] for each in entity.attributes}
    has_rival = any(noun.rpartition(" ")[2] in (head, *thing.words, *thing.synonyms) for noun in taken)
    if head == entity.noun and not has_rival:
        entity.nouns += [synonym for synonym in thing.synonyms if synonym != head]


def _find_takings(entity: Entity) -> None:
    """A sale's amount adds up to revenue. So does the price times the quantity of its lines."""
    if entity.role != "sale" and not entity.is_line:
        return
    numbers = [each for each in entity.attributes if each.kind == "number" and not each.is_text_number]
    amounts = [each for each in numbers if {"total", "revenue"} & set(each.concept.words[1:])]
    prices = [each for each in numbers if each.concept.words[:1] == ("price",)]
    quantities = [each for each in numbers if "quantity" in each.concept.words]
    names = ["revenue", "sales", "sales revenue"]
    if len(amounts) == 1:
        amounts[0].totals = names
        amounts[0].is_takings = True
    elif not amounts and len(prices) == len(quantities) == 1:
        columns = (prices[0].columns[0], quantities[0].columns[0])
        money = Concept(is_money=True, adds_up=True)
        takings = Attribute(entity, columns, "number", ["revenue"], "{0} * {1}", concept=money, weight=2.5)
        takings.totals = names
        takings.is_takings = True
        entity.attributes.append(takings)
    if len(quantities) == 1:
        quantities[0].totals = ["units sold", "quantity sold", "number of units sold"]


def _weight(entity: Entity) -> float:
    """People ask most about tables with a name for each row, and with many facts, links and rows."""
    facts = sum(each.weight for each in entity.attributes)
    rows = min(len(entity.rows), 500)
    weight: float = facts**0.3 * (1 + 0.1 * min(len(entity.hops), 4)) * (0.6 + 0.6 * math.log10(rows))
    if entity.is_junction:
        return 0.12 * weight
    is_known = entity.label or entity.role
    return max(1.0, weight) * (1 if is_known else 0.35 if entity.is_line else 0.7)
