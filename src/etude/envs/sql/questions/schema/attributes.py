"""Tells from a column's name and a sample of its values what it holds, and what people would call it."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from etude.envs.sql.database import Column
from etude.envs.sql.questions.schema.entities import Attribute, AttributeKind, Entity
from etude.envs.sql.questions.schema.lexicon import Concept, lexicon
from etude.envs.sql.questions.schema.names import is_plural, plural, singular, spelt_out

TRUTHS = {"1": True, "t": True, "y": True, "yes": True, "true": True}
TRUTHS |= {"0": False, "f": False, "n": False, "no": False, "false": False}

_LONGEST_VALUE = 48
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_ISO_DATE = re.compile(r"[12][0-9]{3}-(0[1-9]|1[0-2])-[0-3][0-9]([ T][0-9]{2}:[0-9]{2}.*)?")
_GAPS = ("", "null", "none", "n/a", "na", "nan", "-", "?", "unknown")
_ID_WORDS = ("id", "key", "code", "number", "uuid")
_DATE_WORDS = {"date", "time", "timestamp", "year", "day", "birthday", "at", "on", "of"}
_TEMPORAL_TYPE = re.compile(r"(?i)date|timestamp")
_NUMBER_OF = re.compile(r"(?:total )?(?:number|count) (?:of )?(.+)|(.+) count")
_NOT_COUNTS = {"average", "percentage", "percent", "rate", "per", "max", "min", "sales", "earnings", "profits"}


def read_attribute(entity: Entity, column: Column, position: int, nouns: Collection[str], dialect: str) -> Attribute:
    """Return the attribute of the column that stands at `position` in the entity's rows."""
    cells = [row[position] for row in entity.rows if row[position] is not None]
    full_name = spelt_out(column.name, nouns, entity.noun)
    name = _without_owner(full_name, entity.noun, column.is_key and not column.references)
    kind = _kind(column, name, cells, dialect)
    attribute = Attribute(entity, (column.name,), kind, list(dict.fromkeys([name, full_name])), position=position)
    attribute.has_nulls = len(cells) < len(entity.rows)
    attribute.is_unique = len(set(cells)) == len(cells)
    if kind in ("number", "year"):
        _read_numbers(attribute, cells)
    elif kind != "other":
        attribute.values = sorted(set(filter(_can_be_typed, cells)), key=lambda value: (str(type(value)), value))
    if kind == "number":
        _name_measure(attribute)
    elif kind in ("year", "date"):
        _name_date(attribute)
    elif kind in ("text", "other"):
        _take_concept(attribute, _concept_of(name, lexicon().texts))
    elif kind == "flag":
        attribute.names = [re.sub(r" (yn|flag)$", "", each) for each in attribute.names]
    attribute.is_category = _is_category(attribute, cells)
    attribute.weight = attribute.concept.weight * _usefulness(attribute, len(cells) / len(entity.rows))
    return attribute


def _without_owner(name: str, noun: str, is_own_key: bool) -> str:
    """`customer_first_name` of a customer is its first name."""
    for prefix in (noun, *noun.split()):
        rest = name.removeprefix(f"{prefix} ")
        is_anothers_key = rest in _ID_WORDS and prefix != noun and not is_own_key
        if rest != name and not is_anothers_key and not rest.startswith(("of ", "or ", "in ", "to ")):
            return rest
    return name


def _kind(column: Column, name: str, cells: Sequence[Any], dialect: str) -> AttributeKind:
    words = name.split()
    filled = [cell for cell in cells if str(cell).strip().lower() not in _GAPS]
    if not filled or any(isinstance(cell, bytes) for cell in cells):
        return "other"
    has_numbers = all(_is_number(cell) for cell in filled) and (len(filled) == len(cells) or dialect == "sqlite")
    if words[-1] == "id" or (has_numbers and (column.references or words[-1] in _ID_WORDS)):
        return "id"
    if _is_flag(column, words, filled):
        return "flag"
    if all(isinstance(cell, str) and _ISO_DATE.fullmatch(cell) for cell in cells):
        # Only SQLite's date functions take a text.
        return "date" if dialect == "sqlite" or _TEMPORAL_TYPE.search(column.type) else "other"
    if has_numbers:
        return _kind_of_numbers(column, name, [float(cell) for cell in filled])
    is_other_date = {"date", "birthday", "timestamp"} & set(words) and any(map(str.isdigit, str(filled[0])))
    return "text" if all(isinstance(cell, str) for cell in cells) and not is_other_date else "other"


def _kind_of_numbers(column: Column, name: str, numbers: Sequence[float]) -> AttributeKind:
    words = set(name.split())
    known = lexicon()
    speaks_of_time = words & {"year", "season", "since", "date", *known.events, *known.acts} or name.endswith("ed")
    if speaks_of_time and all(number.is_integer() and 1000 <= number <= 2200 for number in numbers):
        return "year"
    if words & {"date", "timestamp"} or name.endswith(" at") or _concept_of(name, known.texts).is_contact:
        return "other"
    is_measure = _concept_of(name, known.measures).words
    names_something = not is_measure and (name in known.things or name in known.texts or name == "advisor")
    return "id" if (column.is_key and not is_measure) or names_something else "number"


def _is_number(cell: object) -> bool:
    if isinstance(cell, str):
        return bool(_NUMBER.fullmatch(cell))
    return isinstance(cell, int | float) and math.isfinite(cell)


def _is_flag(column: Column, words: list[str], cells: Sequence[Any]) -> bool:
    texts = {str(cell).lower() for cell in cells}
    if not texts <= TRUTHS.keys() or words[-1] in ("sex", "gender"):
        return False
    sounds_so = (
        words[0] in ("is", "has", "if", "can") or words[-1] in ("yn", "flag", "active") or words[-1][-2:] == "ed"
    )
    return sounds_so or "bool" in column.type.lower() or not texts <= {"0", "1"}


def _can_be_typed(cell: object) -> bool:
    if isinstance(cell, str):
        is_tidy = cell.isprintable() and cell == " ".join(cell.split())
        return is_tidy and len(cell) <= _LONGEST_VALUE and cell.lower() not in _GAPS and "\\" not in cell
    return _is_number(cell)


def _read_numbers(attribute: Attribute, cells: Sequence[Any]) -> None:
    numbers = set(filter(_is_number, cells))
    attribute.values = sorted(numbers, key=lambda number: (float(number), str(number)))
    attribute.is_text_number = any(isinstance(cell, str) for cell in cells)
    attribute.has_gaps = len(numbers) < len(set(cells))
    if attribute.is_text_number:
        widths = {len(str(cell).partition(".")[0]) for cell in numbers}
        sorts_as_text = len(widths) == 1 and float(attribute.values[0]) >= 0 and not attribute.has_gaps
        attribute.needs_cast = not sorts_as_text or not attribute.entity.is_complete


def _concept_of(name: str, concepts: Any) -> Concept:
    """Look the name up whole, and then without its first words, and without a last word such as "code"."""
    words = name.split()
    if len(words) > 1 and words[-1] in ("code", "name") and name not in concepts:
        words = words if " ".join(words[-2:]) in concepts else words[:-1]
    endings = [" ".join(words[start:]) for start in range(len(words))]
    heads = [words[0]] if len(words) > 2 and words[1] in ("of", "in") else []
    for phrase in (*endings, *heads, *map(singular, endings)):
        if phrase in concepts:
            concept: Concept = concepts[phrase]
            return replace(concept, words=(phrase, *concept.words))
    return Concept()


def _take_concept(attribute: Attribute, concept: Concept) -> None:
    attribute.concept = concept
    name = attribute.names[0]
    if concept.words:
        found = concept.words[0]
        if name in (f"{found} code", f"{found} name") or name.endswith(f" {found} code"):
            attribute.names.insert(0 if name.endswith(" name") else len(attribute.names), name.rpartition(" ")[0])
        fitting = [synonym for synonym in concept.synonyms if name == found or " " not in synonym]
        attribute.names += [name.removesuffix(found) + synonym for synonym in fitting if name.endswith(found)]
        attribute.names = list(dict.fromkeys(attribute.names))


def _name_measure(attribute: Attribute) -> None:
    known = lexicon()
    name = attribute.names[0]
    words = name.split()
    if words[-1] in known.units:
        attribute.unit = known.units[words[-1]]
        if len(words) > 1:
            name = " ".join(words[:-1]).removesuffix(" in")
            attribute.names.insert(0, name)
    concept = _concept_of(name, known.measures)
    if concept.words and not set(name.split()) <= {*concept.words[0].split(), *known.neutral_qualifiers}:
        # A wind speed is a speed, but doesn't make its row fast.
        concept = Concept(concept.words[:1], weight=concept.weight, is_money=concept.is_money, adds_up=concept.adds_up)
    _take_concept(attribute, concept)
    if name in known.units and concept.synonyms:
        attribute.names = [*concept.synonyms, f"{concept.synonyms[0]} in {name}", name]
    elif stated := _NUMBER_OF.fullmatch(name):
        things = stated[1] or plural(stated[2])
        attribute.counted = things if is_plural(things) or things in known.uncountable else ""
    elif is_plural(name) and not concept.is_money and not _NOT_COUNTS & set(name.split()):
        attribute.counted = name


def _name_date(attribute: Attribute) -> None:
    known = lexicon()
    words = attribute.names[-1].split()
    own = [word for word in words if word not in _DATE_WORDS]
    if len(set(own) - set(attribute.entity.noun.split())) <= 1:
        for word in own:
            attribute.is_act = word in known.acts
            regular = word if word.endswith("ed") else ""
            attribute.event = known.acts.get(word) or known.events.get(word) or regular or attribute.event
    period = "year" if attribute.kind == "year" else "date"
    if attribute.event == "born":
        attribute.names += [f"birth {period}", f"{period} of birth"]
    elif attribute.event and words[0] == period and words[-1] == attribute.event and len(words) > 2:
        attribute.names = [f"{period} {attribute.event}", " ".join([*own[:-1], period])]  # from `date_order_placed`
    elif attribute.event and not {"date", "year", "time"} & set(words):
        attribute.names = [f"{period} {attribute.event}", f"{' '.join(own)} {period}"]
    attribute.names = list(dict.fromkeys(attribute.names))
    attribute.concept = Concept(weight=1.4)


def _is_category(attribute: Attribute, cells: Sequence[Any]) -> bool:
    """People group by it. In a table of a few rows, its name says more of that than its values do."""
    distinct = len(set(cells))
    if len(attribute.values) < 2 or attribute.concept.is_contact:
        return False
    if attribute.is_unique:
        return attribute.concept.is_category and attribute.entity.has_few_rows
    if attribute.kind == "text":
        return attribute.concept.is_category or distinct <= 0.8 * len(cells)
    if attribute.kind == "number":
        is_whole = all(float(value).is_integer() for value in attribute.values)
        return is_whole and distinct <= min(12, 0.6 * len(cells)) and not attribute.concept.is_money
    return attribute.kind in ("year", "id", "flag")


def _usefulness(attribute: Attribute, filled_share: float) -> float:
    if not filled_share:
        return 0
    by_kind = {"id": 0.35, "other": 0.6, "flag": 0.5}.get(attribute.kind, 1)
    is_leftover = attribute.names[0].startswith("other ")
    return by_kind * max(filled_share, 0.4) * (0.3 if is_leftover else 1)


def settle_rivals(entity: Entity) -> None:
    """Take from an entity's attributes each name and phrase that could mean another of them."""
    attributes = entity.attributes
    senses = Counter(_sense(each.concept) for each in attributes)
    first_names = {each.names[0] for each in attributes}
    for each in attributes:
        concept = each.concept
        if concept.words and senses[_sense(concept)] > 1 and not _is_plainest(each, attributes):
            each.concept = replace(concept, more="", less="", most="", least="", how="", verb="", compared="", where="")
            if concept.described and sum(other.concept.words[:1] == concept.words[:1] for other in attributes) > 1:
                each.concept = replace(each.concept, described="", is_adjective=False, is_country=False)
        elif concept.words and each.names[0].endswith(f" {concept.words[0]}") and concept.words[0] not in first_names:
            is_a_share = concept.words[0] in ("percent", "percentage")  # a discount percent is a discount
            each.names.append(each.names[0].rpartition(" ")[0] if is_a_share else concept.words[0])
    uses = Counter(name for each in attributes for name in set(each.names))
    for each in attributes:
        own = [name for name in dict.fromkeys(each.names[1:]) if uses[name] == 1 and name != each.names[0]]
        is_taken = sum(other.names[0] == each.names[0] for other in attributes) > 1
        each.names = own if is_taken and own else [each.names[0], *own]
    events = Counter(each.event for each in attributes)
    for each in attributes:
        if events[each.event] > 1:
            each.event = ""


def _sense(concept: Concept) -> str:
    return concept.most or "".join(concept.words[:1])


def _is_plainest(attribute: Attribute, attributes: Sequence[Attribute]) -> bool:
    """Of a price and a list price, "cheapest" means the price."""
    rivals = [each for each in attributes if _sense(each.concept) == _sense(attribute.concept)]
    return [each for each in rivals if " " not in each.names[0]] == [attribute]
