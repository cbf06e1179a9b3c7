"""Draws conditions on one entity and its neighbours. They are taken from rows that join, so they hold together."""

import math
import random
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

from etude.envs.sql.database import Row
from etude.envs.sql.questions.plan import (
    AgainstAttribute,
    AgainstOthers,
    Bounded,
    Condition,
    Contains,
    Either,
    Equals,
    FullName,
    HasRelated,
    IsMissing,
    MeetsRule,
)
from etude.envs.sql.questions.sampling.choices import (
    NoFit,
    by_share,
    choose,
    choose_attribute,
    choose_path,
    is_measure,
    is_plain_key,
    is_rankable,
)
from etude.envs.sql.questions.schema.entities import Attribute, Entity, Path, SchemaProfile, is_sideways, is_to_many

_IN_A_MINUTE = {"milliseconds": 60_000, "seconds": 60}
_TRIES = 6
_HINTED = 0.06
"""The share of names that are given by one of their words, so that the agent has to find the stored text."""


class ConditionSampler:
    """Draws the conditions of one plan. Its witness is a row of the subject, and the rows that are joined to it."""

    def __init__(self, stream: random.Random, profile: SchemaProfile, subject: Entity) -> None:
        self._stream = stream
        self._profile = profile
        self._subject = subject
        self._witness: dict[Path, Row] = {}

    def several(self, count: int, *, near: float = 0.6, to_many: bool = True) -> tuple[Condition, ...]:
        """Return `count` conditions on different attributes. `near` is the chance that one is on the subject itself."""
        conditions: list[Condition] = []
        for _ in range(count):
            path: Path = ()
            fitting = [each for each in self._subject.paths if to_many or not is_to_many(each)]
            if fitting and self._stream.random() > near:
                path = choose_path(self._stream, self._subject, fitting.__contains__)
            conditions.append(self.at(path))
        tested = [_tested(condition) for condition in conditions]
        if len(set(tested)) < count or (count > 1 and any(map(self._leaves_one_row, conditions))):
            raise NoFit
        return tuple(conditions)

    def at(self, path: Path) -> Condition:
        """Return a condition on the entity at the end of a path."""
        entity = self._entity(path)
        is_far = bool(path)
        shares: dict[Callable[[Path], Condition], float] = {
            self.named: 80 if is_far else 1.5,
            self.equal: 38,
            self.bounded: 24 if is_far else 26,
            self._one_of: 4 if is_far else 7,
            self._unequal: 0 if is_to_many(path) else 7,
            self._containing: 3 if is_far else 7,
            self._missing: 0.5 if is_far else 3,
            self._against_others: 3 if is_far else 7,
            self._against_attribute: 0 if is_far else 1,
            self._either: 0 if is_far else 3,
            self._with_id: 2.5,
            self._ruled: 25 if entity.rules else 0,
        }
        for _ in range(_TRIES):
            try:
                return by_share(self._stream, shares)(path)
            except NoFit:
                continue
        raise NoFit

    def named(self, path: Path) -> Condition:
        """Return the condition that an entity has some row's name."""
        label = self._entity(path).label
        values = [attribute.value_in(self._row(path)) for attribute in label]
        if not label or None in values:
            raise NoFit
        if len(label) == 1:
            hint = self._hint(label[0], values[0]) if self._stream.random() < _HINTED else ""
            return Equals(label[0], (values[0],), hint=hint, path=path)
        if self._stream.random() < 0.65:
            return FullName(values[0], values[1], path=path)
        part = self._stream.randrange(2)
        return Equals(label[part], (values[part],), path=path)

    def identified(self) -> Condition:
        """Return a condition that picks out one row of the subject: by its name, its key or another unique text."""
        if self._subject.person and self._stream.random() < 0.7:
            return self.named(self._subject.person)
        way = by_share(self._stream, {"name": 8 if self._subject.label else 0, "key": 1.2, "text": 0.8})
        if way == "name":
            return self.named(())
        if way == "key" and self._subject.key and self._subject.key.kind in ("id", "text"):
            return Equals(self._subject.key, (self._value((), self._subject.key),))
        unique = self._attribute((), lambda each: each.kind == "text" and each.is_unique)
        return Equals(unique, (self._value((), unique),))

    def equal(self, path: Path) -> Equals:
        """Return the condition that an attribute which sorts rows into kinds has one value."""
        label = self._entity(path).label

        def weight(attribute: Attribute) -> float:
            if attribute in label or len(attribute.values) < 2:
                return 0
            if attribute.kind in ("text", "flag"):
                is_shared = attribute.is_category or attribute.concept.is_category
                return attribute.weight**2 * (1 if is_shared else 0.3)
            return 0.3 * attribute.weight if attribute.kind == "number" and attribute.is_category else 0

        attribute = choose(self._stream, self._entity(path).attributes, weight)
        return Equals(attribute, (self._value(path, attribute),), path=path)

    def bounded(self, path: Path) -> Condition:
        """Return a comparison of a number, a year or a date with a round bound."""
        attribute = self._attribute(path, is_rankable)
        if len(attribute.values) < 4 and self._stream.random() < 0.6:
            raise NoFit
        value = self._value(path, attribute)
        if attribute.kind == "date":
            return self._dated(path, attribute, value)
        if attribute.kind == "year" and self._stream.random() < 0.45:
            return Bounded(attribute, "=", (self._stored_form(attribute, value),), path=path)
        number = float(value)
        least = float(attribute.values[0])
        most = float(attribute.values[-1])
        bounds = sorted({self._round_bound(attribute), self._round_bound(attribute)})
        if len(bounds) == 2 and bounds[0] <= number <= bounds[1] and self._stream.random() < 0.4:
            if attribute.has_gaps or (bounds[0] <= least and most <= bounds[1]):
                raise NoFit
            return Bounded(attribute, "BETWEEN", tuple(bounds), path=path)
        bound = bounds[0] if self._stream.random() < 0.7 else bounds[-1]
        operator = ">" if number >= bound else "<"
        if attribute.has_gaps and operator == "<":
            raise NoFit
        if number == bound == most or (least < bound < most and self._stream.random() < 0.14):
            operator += "="
        return Bounded(attribute, operator, (bound,), path=path)

    def in_one_year(self, path: Path, date: Attribute) -> Condition:
        """Return the condition that a date is in one year."""
        return Bounded(date, "=", (self._value(path, date)[:4],), path=path)

    def opposite(self, condition: Condition) -> Condition:
        """Return a condition on the same attribute that no row meets together with this one."""
        match condition:
            case Equals(attribute, (value,), False, ""):
                return replace(condition, values=(self._other_value(attribute, value),))
            case Bounded(attribute, "=", (value,)) if attribute.kind == "year":
                other = self._stored_form(attribute, self._other_value(attribute, value))
                return replace(condition, bounds=(other,))
            case Bounded(attribute, ">" | "<" as operator, (bound,)) if attribute.kind != "date":
                other = self._round_bound(attribute)
                if not attribute.has_gaps and (other <= bound if operator == ">" else other >= bound):
                    return replace(condition, operator="<" if operator == ">" else ">", bounds=(other,))
        raise NoFit

    def related(self, *, is_negated: bool) -> HasRelated:
        """Return the condition that the subject has some related row, or has none."""
        route = choose_path(
            self._stream, self._subject, lambda path: not path[0].is_up and len(path) <= 3 and not is_sideways(path)
        )
        if not route[0].link.covers_target and self._stream.random() < 0.72:
            is_beyond = route[0].end.is_junction and len(route) > 1 and route[1].is_up and route[1].link.is_total
            return HasRelated(route[:2] if is_beyond else route[:1], (), is_negated)
        if not is_negated:  # a join says that
            raise NoFit
        inner = by_share(self._stream, {self.named: 3, self.equal: 4, self.bounded: 2})(route)
        return HasRelated(route, (replace(inner, path=route[1:]),), is_negated)

    def in_hierarchy(self) -> HasRelated:
        """Return a condition across a link from the subject to itself, such as that of an employee to a manager."""
        hop = choose(self._stream, (hop for hop in self._subject.hops if hop.end is self._subject and hop.link.role))
        return HasRelated((hop,), (replace(self.named((hop,)), path=()),), is_negated=False)

    def _entity(self, path: Path) -> Entity:
        return path[-1].end if path else self._subject

    def _attribute(self, path: Path, fits: Callable[[Attribute], object]) -> Attribute:
        return choose_attribute(self._stream, self._entity(path), fits)

    def _row(self, path: Path) -> Row:
        """Return the witness's row at a path. Where a sample of large tables has none, any row serves."""
        if path not in self._witness:
            joined = self._profile.rows_across(path[-1], self._row(path[:-1])) if path else []
            self._witness[path] = self._stream.choice(joined or self._entity(path).rows)
        return self._witness[path]

    def _value(self, path: Path, attribute: Attribute) -> Any:
        value = attribute.value_in(self._row(path))
        if value is None:
            raise NoFit
        return self._stored_form(attribute, value) if attribute.kind in ("number", "id") else value

    def _stored_form(self, attribute: Attribute, value: Any) -> Any:
        """A whole number is written as one, also where it is stored as 7.0, or in SQLite as '7'."""
        if isinstance(value, float) and value.is_integer():
            return int(value)
        is_digits = isinstance(value, str) and re.fullmatch(r"[1-9][0-9]{0,14}", value)
        if is_digits and (self._profile.database.dialect == "sqlite" or attribute.kind == "year"):
            return int(value) if attribute.kind != "id" else value
        return value

    def _other_value(self, attribute: Attribute, value: Any) -> Any:
        other = attribute.value_in(self._stream.choice(attribute.entity.rows))
        if other is None or str(other).removesuffix(".0") == str(value):
            raise NoFit
        return self._stored_form(attribute, other) if attribute.kind == "number" else other

    def _round_bound(self, attribute: Attribute) -> float:
        """Return a number as a person would pick it: with few digits, and within the attribute's range."""
        pivot = float(self._stream.choice(attribute.values))
        least = float(attribute.values[0])
        most = float(attribute.values[-1])
        candidates = []
        if attribute.unit in _IN_A_MINUTE and pivot > _IN_A_MINUTE[attribute.unit] and self._stream.random() < 0.7:
            candidates.append(float(round(pivot / _IN_A_MINUTE[attribute.unit]) * _IN_A_MINUTE[attribute.unit]))
        if attribute.kind != "year" and pivot:
            magnitude = math.floor(math.log10(abs(pivot)))
            fewest = self._stream.choice([1, 1, 2])
            candidates += [round(pivot, digits - 1 - magnitude) for digits in range(fewest, 4)]
        bound = round(next((each for each in candidates if least < each < most), pivot), 4)
        if abs(bound) >= 1e15:
            raise NoFit
        return int(bound) if bound.is_integer() else bound

    def _dated(self, path: Path, attribute: Attribute, value: str) -> Bounded:
        other = self._stream.choice(attribute.values)
        spans_years = attribute.values[0][:4] != attribute.values[-1][:4]
        length = by_share(self._stream, {4: 7 if spans_years else 0, 7: 1.2, 10: 1.8})
        own = value[:length]
        bound = other[:length]
        has_times = len(value) > 10
        if length == 7 or (length == 4 and self._stream.random() < 0.55) or own == bound:
            operator = ">=" if length == 10 and has_times else "="
            return Bounded(attribute, operator, (own,), path=path)
        if self._stream.random() < 0.2 and not (length == 10 and has_times):
            return Bounded(attribute, "BETWEEN", tuple(sorted((own, bound))), path=path)
        if own < bound:
            return Bounded(attribute, "<", (bound,), path=path)
        # As text, a time of that day is after the day itself.
        is_inclusive = (length == 10 and has_times) or self._stream.random() < 0.25
        return Bounded(attribute, ">=" if is_inclusive else ">", (bound,), path=path)

    def _hint(self, attribute: Attribute, value: str) -> str:
        """Return a word that no other sampled value has, by which a person might give this one."""
        word: str = max(re.findall(r"[^\W\d_]{4,}", value), key=len, default=value)
        if word == value or word.lower() in self._profile.holders:
            return ""
        return word if sum(word.lower() in other.lower() for other in attribute.values) == 1 else ""

    def _one_of(self, path: Path) -> Condition:
        entity = self._entity(path)
        by_name = len(entity.label) == 1 and self._stream.random() < (0.5 if path else 0.15)
        first = Equals(entity.label[0], (self._value(path, entity.label[0]),)) if by_name else self.equal(path)
        attribute = first.attribute
        others = [self._other_value(attribute, first.values[0]) for _ in range(by_share(self._stream, {1: 8, 2: 1}))]
        values = tuple(dict.fromkeys([*first.values, *others]))
        if len(values) >= len(attribute.values):
            raise NoFit
        is_negated = not is_to_many(path) and self._stream.random() < 0.07
        return Equals(attribute, values, is_negated, path=path)

    def _unequal(self, path: Path) -> Condition:
        attribute = self.equal(path).attribute
        if attribute.kind == "flag":
            raise NoFit
        return Equals(attribute, (self._other_value(attribute, self._value(path, attribute)),), True, path=path)

    def _containing(self, path: Path) -> Condition:
        attribute = self._attribute(path, lambda each: each.kind == "text" and len(each.values) > 2)
        text = self._value(path, attribute)
        words = re.findall(r"(?<!\w)[A-Za-z]{3,}(?!\w)", text)
        places: dict[Literal["anywhere", "start", "end"], float] = {"anywhere": 7, "start": 2.2, "end": 0.8}
        place = by_share(self._stream, places)
        if not words or (attribute.is_category and len(words) == 1 and self._stream.random() < 0.8):
            raise NoFit
        if place == "anywhere":
            word = self._stream.choice(words)
            part = word if word != text else self._stream.choice([word[:3], word[-3:], self._stream.choice(word)])
        elif place == "start":
            part = text[0] if words[0] == text or self._stream.random() < 0.65 else words[0]
        else:
            part = text[-1] if words[-1] == text or self._stream.random() < 0.4 else words[-1]
        is_placed = {"anywhere": True, "start": text.startswith(part), "end": text.endswith(part)}[place]
        if not (is_placed and part.isascii() and part.isalpha()):
            raise NoFit
        if place == "anywhere" and all(part.lower() in value.lower() for value in attribute.values):
            raise NoFit
        return Contains(attribute, part, place, path=path)

    def _missing(self, path: Path) -> Condition:
        attribute = self._attribute(path, lambda each: each.has_nulls and each.values)
        assert attribute.position is not None
        return IsMissing(attribute, is_negated=self._stream.random() < 0.35, path=path)

    def _against_others(self, path: Path) -> Condition:
        attribute = self._attribute(path, lambda each: is_rankable(each) and not each.has_gaps)
        way = by_share(self._stream, {"average": 5, "extreme": 6 if path else 0.5, "group": 2, "row": 1.2})
        operator = by_share(self._stream, {">": 2, "<": 1})
        if way == "extreme":
            is_most = operator == ">"
            if path:
                return AgainstOthers(attribute, "=", "MAX" if is_most else "MIN", path=path)
            return AgainstOthers(attribute, operator, "MIN" if is_most else "MAX")
        if way == "average" and is_measure(attribute):
            return AgainstOthers(attribute, operator, "AVG", path=path)
        others = ConditionSampler(self._stream, self._profile, attribute.entity)
        if way == "group" and is_measure(attribute) and not path:
            functions: dict[Literal["AVG", "MIN", "MAX"], float] = {"AVG": 1.5, "MIN": 1, "MAX": 1.5}
            among = others.equal(())
            if among.attribute is not attribute:
                return AgainstOthers(attribute, operator, by_share(self._stream, functions), (among,))
        if way == "row" and not path and not attribute.is_text_number:
            named = others.named(())
            if isinstance(named, Equals) and named.attribute.is_unique and not named.hint:
                return AgainstOthers(attribute, operator, "", (named,))
        raise NoFit

    def _against_attribute(self, path: Path) -> Condition:
        """Only numbers whose names share a word are of one kind, such as home goals and away goals."""
        first = self._attribute(path, lambda each: is_measure(each) and is_rankable(each) and not each.has_gaps)
        head = first.names[0].split()[-1]
        second = self._attribute(
            path,
            lambda each: each is not first and is_measure(each) and not each.has_gaps and each.names[0].endswith(head),
        )
        is_greater = float(self._value(path, first)) > float(self._value(path, second))
        return AgainstAttribute(first, ">" if is_greater else "<", second, path=path)

    def _either(self, path: Path) -> Condition:
        draws: dict[Callable[[Path], Condition], float] = {self.equal: 1, self.bounded: 1.3}
        first = by_share(self._stream, draws)(path)
        if isinstance(first, Bounded) and self._stream.random() < 0.4:
            second = self.opposite(first)
            if isinstance(second, Bounded) and second.bounds != first.bounds:
                return Either(first, second, path=path)
        del self._witness[path]
        second = by_share(self._stream, draws)(path)
        if _tested(first) == _tested(second):
            raise NoFit
        return Either(first, second, path=path)

    def _with_id(self, path: Path) -> Condition:
        if path:
            raise NoFit
        attribute = self._attribute(path, lambda each: each.kind == "id" and (is_plain_key(each) or each.is_category))
        return Equals(attribute, (self._value(path, attribute),))

    def _ruled(self, path: Path) -> Condition:
        return MeetsRule(choose(self._stream, self._entity(path).rules), path=path)

    def _leaves_one_row(self, condition: Condition) -> bool:
        """Beside such a condition, any other would be idle."""
        is_of_subject = all(hop.link.is_one_to_one or not hop.is_up for hop in condition.path)
        return is_of_subject and names_one_row(condition)


def names_one_row(condition: Condition) -> bool:
    """Return whether a condition picks out one row of its entity, or a few namesakes."""
    if not isinstance(condition, Equals):
        return isinstance(condition, FullName)
    attribute = condition.attribute
    is_name = attribute.entity.label == (attribute,) and attribute.entity.has_unique_label
    is_unique = attribute.is_unique and not attribute.is_category
    return len(condition.values) == 1 and not condition.is_negated and (is_unique or is_name)


def _tested(condition: Condition) -> object:
    if isinstance(condition, Either):
        return _tested(condition.first)
    return getattr(condition, "attribute", (type(condition), condition.path))
