"""The parts that plans of every shape are made of: outputs, conditions, orders and aggregates."""

import random
from collections.abc import Callable
from typing import Literal

from etude.envs.sql.questions.plan import (
    ROW_COUNT,
    Condition,
    Equals,
    FullName,
    Ordering,
    QueryPlan,
    Term,
)
from etude.envs.sql.questions.sampling.choices import (
    NoFit,
    by_share,
    choose,
    choose_attribute,
    choose_path,
    is_measure,
    is_rankable,
)
from etude.envs.sql.questions.sampling.conditions import ConditionSampler, names_one_row
from etude.envs.sql.questions.schema.entities import (
    Attribute,
    Entity,
    Path,
    SchemaProfile,
    is_one_to_one,
)

Aggregate = Literal["SUM", "AVG", "MIN", "MAX"]

LIMITS = {1: 66, 2: 2, 3: 13, 4: 1, 5: 12, 10: 6}


class PlanParts:
    """Draws the parts of one plan about one subject."""

    def __init__(self, stream: random.Random, profile: SchemaProfile, subject: Entity, shape: str) -> None:
        self._stream = stream
        self._profile = profile
        self._subject = subject
        self._plan = QueryPlan(shape, subject, ())
        self._conditions = ConditionSampler(stream, profile, subject)

    def _chance(self, chance: float) -> bool:
        return self._stream.random() < chance

    def _attribute(self, fits: Callable[[Attribute], object]) -> Attribute:
        return choose_attribute(self._stream, self._subject, fits)

    def _path(self, fits: Callable[[Path], object]) -> Path:
        return choose_path(self._stream, self._subject, fits)

    def _person_or_subject(self) -> Path:
        return self._subject.person if self._chance(0.3) else ()

    def _twin_path(self) -> Path:
        return self._path(lambda path: len(path) == 1 and is_one_to_one(path))

    def _some(self, counts: dict[int, float], *, near: float = 0.6, to_many: bool = True) -> tuple[Condition, ...]:
        return self._conditions.several(by_share(self._stream, counts), near=near, to_many=to_many)

    def _is_of_one_row(self, condition: Condition, path: Path = ()) -> bool:
        return condition.path == path and names_one_row(condition)

    def _limit(self, entity: Entity) -> int:
        return by_share(self._stream, {n: share for n, share in LIMITS.items() if n == 1 or n < len(entity.rows)})

    def _outputs(
        self, counts: dict[int, float], label: float, conditions: tuple[Condition, ...] = (), path: Path = ()
    ) -> tuple[Term, ...]:
        """Return some attributes of an entity, but none whose value the conditions state. A label counts as one."""
        person = self._plan.entity_at(path).person
        if person and self._plan.shape != "pairs" and self._chance(0.6):
            path += person
        entity = self._plan.entity_at(path)
        stated: set[Attribute] = set()
        for condition in conditions:
            if isinstance(condition, Equals) and len(condition.values) == 1 and not condition.is_negated:
                stated.add(condition.attribute)
            elif isinstance(condition, FullName):
                stated.update(self._plan.entity_at(condition.path).label)
        count = by_share(self._stream, counts)
        chosen: list[Attribute] = []
        if self._chance(label):
            chosen = [each for each in entity.label if each not in stated]
            if len(chosen) == 2 and self._chance(0.3):
                chosen = [self._stream.choice(chosen)]
            if not entity.label and entity.key and entity.key not in stated and self._chance(0.6):
                chosen = [entity.key]
        if chosen:
            count -= 1
        if count and chosen and entity.key and entity.key not in {*stated, *chosen} and self._chance(0.2):
            chosen.insert(self._stream.choice([0, len(chosen)]), entity.key)
            count -= 1

        def weight(attribute: Attribute) -> float:
            if attribute in stated or attribute in chosen or attribute.position is None:
                return 0
            return attribute.weight

        for _ in range(count):
            chosen.append(choose(self._stream, entity.attributes, weight))
        if self._chance(0.12) and len(entity.label) < 2:
            self._stream.shuffle(chosen)
        return tuple(Term(attribute, path) for attribute in chosen)

    def _varied_attribute(self, conditions: tuple[Condition, ...]) -> Attribute:
        """Return an attribute of which people ask for the different values."""
        tested = {getattr(condition, "attribute", None) for condition in conditions}

        def weight(attribute: Attribute) -> float:
            if attribute in tested or len(attribute.values) < 2 or attribute is self._subject.key:
                return 0
            is_shared = attribute.is_category or attribute.concept.is_category
            return attribute.weight * (1 if is_shared else 0.1) * (0.4 if attribute.kind == "number" else 1)

        return choose(self._stream, self._subject.attributes, weight)

    def _row_order(self, outputs: tuple[Term, ...]) -> Ordering:
        shown = [term for term in outputs if term.of.kind == "text" and len(term.of.values) > 1]
        if shown and (self._chance(0.3) or not any(map(is_rankable, self._subject.attributes))):
            return Ordering(shown[-1] if self._chance(0.3) else shown[0], is_descending=self._chance(0.22))
        path = self._person_or_subject()
        ranked = choose_attribute(
            self._stream, self._plan.entity_at(path), lambda each: is_rankable(each) and not each.has_gaps
        )
        return Ordering(Term(ranked, path), is_descending=self._chance(0.52))

    def _aggregate_of(self, attribute: Attribute, extremes: float = 1) -> Term:
        adds_up = attribute.concept.adds_up or attribute.counted
        total = 4.5 if adds_up else 0.1 if attribute.concept.words else 1.5
        shares: dict[Aggregate, float] = {"AVG": 4.5, "SUM": total, "MAX": 1.8 * extremes, "MIN": 1.1 * extremes}
        if attribute.totals:
            shares["SUM"] = 6
        if attribute.has_gaps:
            shares |= {"AVG": 0, "MIN": 0}
        if attribute.position is None and attribute.totals:
            return Term(attribute, function="SUM")
        return Term(attribute, function=by_share(self._stream, shares))

    def _aggregates(self, counts: dict[int, float]) -> tuple[Term, ...]:
        count = by_share(self._stream, counts)
        attribute = self._attribute(is_measure)
        if count == 1:
            return (self._aggregate_of(attribute),)
        if count == 2 and self._chance(0.3):
            second = ROW_COUNT if self._chance(0.3) else self._aggregate_of(self._attribute(is_measure))
            return tuple(dict.fromkeys([self._aggregate_of(attribute), second]))
        if attribute.has_gaps or attribute.position is None:
            raise NoFit
        pairs: dict[tuple[Aggregate, ...], float] = {
            ("MAX", "MIN"): 3,
            ("MIN", "MAX"): 2.5,
            ("AVG", "MAX"): 2,
            ("MAX", "AVG"): 0.7,
            ("AVG", "MIN"): 0.8,
            ("AVG", "SUM"): 0.6 if attribute.concept.adds_up else 0,
            ("SUM", "AVG"): 0.6 if attribute.concept.adds_up else 0,
        }
        triples: dict[tuple[Aggregate, ...], float] = {
            ("AVG", "MIN", "MAX"): 2,
            ("AVG", "MAX", "MIN"): 1,
            ("MIN", "MAX", "AVG"): 1,
            ("MAX", "MIN", "AVG"): 1,
            ("MIN", "AVG", "MAX"): 0.5,
        }
        return tuple(
            Term(attribute, function=each) for each in by_share(self._stream, pairs if count == 2 else triples)
        )
