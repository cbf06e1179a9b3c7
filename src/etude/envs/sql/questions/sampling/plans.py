"""Draws whole plans. The shares of their shapes follow Spider's training questions, with more of money and dates."""

import random
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from etude.envs.sql.questions.plan import (
    ROW_COUNT,
    Bounded,
    Condition,
    Equals,
    FullName,
    Grouping,
    Having,
    MeetsRule,
    Ordering,
    QueryPlan,
    SetOperation,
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
    is_sideways,
    is_to_many,
)
from etude.envs.sql.questions.schema.names import plural

SHARES = {
    "list": 5,
    "sorted list": 5.5,
    "distinct": 3,
    "pairs": 4,
    "filter": 16,
    "lookup": 5.5,
    "related": 5,
    "hierarchy": 1,
    "count": 10.5,
    "count distinct": 3.2,
    "aggregate": 9,
    "top rows": 7.5,
    "group": 9.5,
    "top groups": 9.5,
    "having": 5,
    "set operation": 4,
    "sales": 9,
}
"""By shape, its share of the questions. Each shape composes outputs, conditions and joins in its own proportions."""

Aggregate = Literal["SUM", "AVG", "MIN", "MAX"]

_SALES_LIMITS = {1: 45, 3: 13, 5: 28, 10: 14}
_LIMITS = {1: 66, 2: 2, 3: 13, 4: 1, 5: 12, 10: 6}


def draw_plan(stream: random.Random, profile: SchemaProfile, shape: str) -> QueryPlan:
    """Return a plan of a shape, about an entity that is drawn too. Raises `NoFit` if that entity has none."""

    def weight(entity: Entity) -> float:
        if shape == "sales":
            return 1 if any(each.totals for each in entity.attributes) else 0
        return entity.weight

    subject = choose(stream, profile.entities, weight)
    plan = _PlanSampler(stream, profile, subject, shape).draw()
    _require_clear(plan)
    return plan


def _require_clear(plan: QueryPlan) -> None:
    """Refuse a plan that needs an alias, or whose question could be read in two ways."""
    if not plan.outputs and (plan.subject.has_unread_columns or any(plan.paths)):
        raise NoFit
    hops = {hop for path in plan.paths for hop in path}
    if len({hop.end for hop in hops} - {plan.subject}) < len(hops):
        raise NoFit
    # Two tests of "its orders" may be of one order or of two, unless they are worded together.
    if len({_without_person(path) for path in plan.paths if is_to_many(path)}) > 1:
        raise NoFit
    if any(map(is_to_many, plan.paths)) and plan.subject.key is None:
        raise NoFit
    stated = {each.attribute for each in plan.conditions if isinstance(each, Equals) and not each.is_negated}
    is_sorted_by_one = plan.ordering and plan.ordering.term.attribute in stated
    if is_sorted_by_one or (plan.outputs and {term.attribute for term in plan.outputs} <= stated):
        raise NoFit
    # A party's "number of guests" would be its own column, and not a count.
    of_groups = plan.entity_at(plan.grouping.path).attributes if plan.grouping else []
    if ROW_COUNT in plan.terms and any(each.counted == plural(plan.subject.noun) for each in of_groups):
        raise NoFit
    for term in plan.terms:
        if term.attribute and term.attribute.is_takings and _are_others_takings(plan, term.attribute):
            raise NoFit


def _without_person(path: Path) -> Path:
    """Return the path without a last step to the same person."""
    return path[:-1] if path[-1:] == path[-1].here.entity.person else path


def _are_others_takings(plan: QueryPlan, takings: Attribute) -> bool:
    """Revenue is the sum of the invoices' totals, unless the question is about something that only their lines have."""
    if plan.subject is takings.entity and any(map(is_to_many, plan.paths)):
        return True
    for hop in takings.entity.hops:
        if hop.is_up and any(each.is_takings for each in hop.end.attributes):
            return all(path[0] == hop for path in plan.paths if path)
    return False


def _gives_distinct_pairs(path: Path) -> bool:
    goes_up_from_many = is_to_many(path) and path[-1].is_up and any(hop.end.label for hop in path[:-1])
    return len(path) <= 3 and not (is_sideways(path) or path[-1].end.is_junction or goes_up_from_many)


class _PlanSampler:
    def __init__(self, stream: random.Random, profile: SchemaProfile, subject: Entity, shape: str) -> None:
        self._stream = stream
        self._profile = profile
        self._subject = subject
        self._plan = QueryPlan(shape, subject, ())
        self._conditions = ConditionSampler(stream, profile, subject)

    def draw(self) -> QueryPlan:
        draws: dict[str, Callable[[], QueryPlan]] = {
            "list": self._list,
            "sorted list": self._sorted_list,
            "distinct": self._distinct,
            "pairs": self._pairs,
            "filter": self._filter,
            "lookup": self._lookup,
            "related": self._related,
            "hierarchy": self._hierarchy,
            "count": self._count,
            "count distinct": self._count_distinct,
            "aggregate": self._aggregate,
            "top rows": self._top_rows,
            "group": self._group,
            "top groups": self._top_groups,
            "having": self._having,
            "set operation": self._set_operation,
            "sales": self._sales,
        }
        return draws[self._plan.shape]()

    # Rows

    def _list(self) -> QueryPlan:
        outputs = () if self._chance(0.05) else self._outputs({1: 2.5, 2: 5, 3: 2.5, 4: 0.4}, label=0.65)
        return replace(self._plan, outputs=outputs)

    def _sorted_list(self) -> QueryPlan:
        conditions = self._some({0: 7.5, 1: 2.5}, to_many=False)
        outputs = self._outputs({1: 6, 2: 2.6, 3: 1.4}, label=0.75, conditions=conditions)
        return replace(self._plan, outputs=outputs, conditions=conditions, ordering=self._row_order(outputs))

    def _distinct(self) -> QueryPlan:
        conditions = self._some({0: 5.5, 1: 4.5})
        first = self._varied_attribute(conditions)
        outputs = [Term(first)]
        if self._chance(0.1):
            outputs.append(Term(self._attribute(lambda each: each.is_category and each is not first)))
        ordering = None
        if self._chance(0.12) and not first.is_text_number:
            ordering = Ordering(outputs[0], is_descending=self._chance(0.3))
        return replace(self._plan, outputs=tuple(outputs), conditions=conditions, is_distinct=True, ordering=ordering)

    def _pairs(self) -> QueryPlan:
        """Each row with something of a related row."""
        path = self._path(_gives_distinct_pairs)
        conditions = self._some({0: 7, 1: 3}, near=0.8, to_many=False)
        own = self._outputs({1: 7, 2: 3}, label=0.85, conditions=conditions)
        far = self._outputs({1: 8, 2: 2}, label=0.75, conditions=conditions, path=path)
        ordering = self._row_order(own) if self._chance(0.18) else None
        return replace(self._plan, outputs=own + far, conditions=conditions, ordering=ordering)

    def _filter(self) -> QueryPlan:
        conditions = self._some({1: 7, 2: 3.4, 3: 0.2}, near=0.45)
        outputs = self._outputs({1: 6.4, 2: 2.9, 3: 0.7}, label=0.72, conditions=conditions)
        is_joined = any(condition.path for condition in conditions)
        if self._chance(0.04) and not is_joined:
            outputs = ()
        is_distinct = bool(outputs) and self._chance(0.07)
        return replace(self._plan, outputs=outputs, conditions=conditions, is_distinct=is_distinct)

    def _lookup(self) -> QueryPlan:
        """A fact about one row."""
        conditions = (self._conditions.identified(),)
        if self._chance(0.28):
            path = self._path(lambda path: not is_to_many(path) and len(path) <= 2)
            outputs = self._outputs({1: 9, 2: 1}, label=0.75, path=path)
        elif self._chance(0.05):
            outputs = ()
        else:
            outputs = self._outputs({1: 7, 2: 2.6, 3: 0.4}, label=0.6, conditions=conditions)
        return replace(self._plan, outputs=outputs, conditions=conditions)

    def _related(self) -> QueryPlan:
        """The rows that have no related row, or that have some."""
        conditions: tuple[Condition, ...] = (self._conditions.related(is_negated=self._chance(0.78)),)
        if self._chance(0.1):
            conditions = (self._conditions.at(()), *conditions)
        what = by_share(self._stream, {"rows": 7.4, "count": 2, "aggregate": 0.6})
        if what == "rows":
            outputs = self._outputs({1: 7.5, 2: 2.2, 3: 0.3}, label=0.8, conditions=conditions)
            ordering = self._row_order(outputs) if self._chance(0.05) else None
            return replace(self._plan, outputs=outputs, conditions=conditions, ordering=ordering)
        output = ROW_COUNT if what == "count" else self._aggregate_of(self._attribute(is_measure))
        return replace(self._plan, outputs=(output,), conditions=conditions)

    def _hierarchy(self) -> QueryPlan:
        condition = self._conditions.in_hierarchy()
        is_counted = condition.route[0].is_up and self._chance(0.25)
        outputs = (ROW_COUNT,) if is_counted else self._outputs({1: 8, 2: 2}, label=0.9)
        return replace(self._plan, outputs=outputs, conditions=(condition,))

    def _top_rows(self) -> QueryPlan:
        conditions = self._some({0: 7.2, 1: 2.8}, to_many=False)
        path = self._twin_path() if self._chance(0.15) else self._person_or_subject()
        ranked = choose_attribute(self._stream, self._plan.entity_at(path), is_rankable)
        ordering = Ordering(Term(ranked, path), self._chance(0.66) or ranked.has_gaps, self._limit(self._subject))
        if self._chance(0.14):
            parent = self._path(lambda path: not is_to_many(path) and len(path) <= 2)
            outputs = self._outputs({1: 8, 2: 2}, label=0.8, path=parent)
        else:
            outputs = self._outputs({1: 7, 2: 2.4, 3: 0.6}, label=0.7, conditions=conditions)
            if self._chance(0.12) and ordering.term not in outputs and not path:
                outputs += (ordering.term,)
        if outputs == (ordering.term,) and ordering.limit == 1:
            raise NoFit  # MAX says that
        return replace(self._plan, outputs=outputs, conditions=conditions, ordering=ordering)

    # Aggregates

    def _count(self) -> QueryPlan:
        conditions = self._some({0: 4, 1: 4.4, 2: 1.6}, near=0.55)
        return replace(self._plan, outputs=(ROW_COUNT,), conditions=conditions)

    def _count_distinct(self) -> QueryPlan:
        conditions = self._some({0: 6.5, 1: 3.5})
        counted = Term(self._varied_attribute(conditions), function="COUNT")
        return replace(self._plan, outputs=(counted,), conditions=conditions)

    def _aggregate(self) -> QueryPlan:
        conditions = self._some({0: 4.3, 1: 4.8, 2: 0.9}, near=0.55)
        if self._chance(0.1):
            dated = self._attribute(lambda each: each.kind in ("date", "year") and not each.has_gaps)
            outputs: tuple[Term, ...] = (Term(dated, function=self._stream.choice(["MIN", "MAX"])),)
        else:
            outputs = self._aggregates({1: 6.6, 2: 2.6, 3: 0.8})
        if path := self._person_or_subject():
            measure = choose_attribute(self._stream, path[-1].end, is_measure)
            outputs = (replace(self._aggregate_of(measure), path=path),)
        tested = {condition.attribute for condition in conditions if isinstance(condition, Equals)}
        if tested & {term.attribute for term in outputs} or any(map(self._is_of_one_row, conditions)):
            raise NoFit
        return replace(self._plan, outputs=outputs, conditions=conditions)

    # Groups

    def _grouped(self, filtered: float, by_entity: float = 7) -> QueryPlan:
        """Return a plan that groups, and shows what names each group."""
        ways = {"attribute": 4.5, "entity": by_entity, "far attribute": 0.9, "period": 1.6, "two attributes": 0.15}
        way = by_share(self._stream, ways)
        if way == "entity":
            path = self._path(lambda path: not is_sideways(path) and path[-1].is_up and not is_one_to_one(path))
            grouping = Grouping((Term(path[-1].there, path),), is_by_entity=True)
            outputs = self._outputs({1: 7.6, 2: 2.1, 3: 0.3}, label=0.93, path=path)
            if not any(term.of in term.of.entity.label or term.of.is_unique for term in outputs):
                outputs = (grouping.keys[0], *outputs[:1])
        else:
            outputs = self._group_keys(way)
            grouping = Grouping(outputs)
        conditions: tuple[Condition, ...] = ()
        if self._chance(filtered):
            is_on_group = grouping.is_by_entity and self._chance(0.2)
            conditions = (self._conditions.at(grouping.path),) if is_on_group else self._some({1: 1}, to_many=False)
        elif outputs[0].function == "MONTH" and self._chance(0.6):
            conditions = (self._conditions.in_one_year(outputs[0].path, outputs[0].of),)
            return replace(self._plan, outputs=outputs, grouping=grouping, conditions=conditions)
        fixed = {getattr(condition, "attribute", None) for condition in conditions}
        is_single = any(self._is_of_one_row(each, grouping.path) or self._is_of_one_row(each) for each in conditions)
        if is_single or fixed & {key.attribute for key in grouping.keys}:
            raise NoFit
        return replace(self._plan, outputs=outputs, grouping=grouping, conditions=conditions)

    def _group_keys(self, way: str) -> tuple[Term, ...]:
        if way == "period":
            path = self._path(lambda path: not is_to_many(path) and len(path) == 1) if self._chance(0.15) else ()
            dated = choose_attribute(self._stream, self._plan.entity_at(path), lambda each: each.kind == "date")
            if (path and not (dated.is_main_date and dated.entity.role == "sale")) or dated.event == "born":
                raise NoFit
            return (Term(dated, path, "YEAR" if self._chance(0.62) else "MONTH"),)
        path = self._path(lambda path: not is_sideways(path)) if way == "far attribute" else self._person_or_subject()
        entity = self._plan.entity_at(path)

        def weight(attribute: Attribute) -> float:
            if attribute in entity.label or attribute is entity.key or (path and attribute.kind == "id"):
                return 0
            if not attribute.is_category:
                may_repeat = attribute.kind == "text" and entity.has_few_rows and not attribute.concept.words
                return 0.2 * attribute.weight if may_repeat else 0
            return attribute.weight * (0.4 if attribute.kind == "number" else 1)

        keys = [choose(self._stream, entity.attributes, weight) for _ in range(2 if way == "two attributes" else 1)]
        return tuple(Term(key, path) for key in dict.fromkeys(keys))

    def _group_measure(self, plan: QueryPlan, counted: float) -> Term:
        has_takings = any(each.is_takings for each in self._subject.attributes)
        if self._chance(counted * (0.8 if has_takings else 1)) or not any(map(is_measure, self._subject.attributes)):
            if self._chance(0.05) and not plan.outputs[0].path:
                return Term(self._varied_attribute(plan.conditions), function="COUNT")
            return ROW_COUNT
        return self._aggregate_of(self._attribute(is_measure), extremes=0.5)

    def _group(self) -> QueryPlan:
        plan = self._grouped(filtered=0.2)
        measures = self._aggregates({2: 1}) if self._chance(0.1) else (self._group_measure(plan, counted=0.66),)
        ordering = Ordering(measures[0], self._chance(0.7)) if self._chance(0.1) and len(measures) == 1 else None
        return self._unless_circular(replace(plan, outputs=plan.outputs + measures, ordering=ordering))

    def _top_groups(self) -> QueryPlan:
        plan = self._grouped(filtered=0.16)
        measure = self._group_measure(plan, counted=0.8)
        if measure.function in ("MIN", "MAX"):
            raise NoFit
        limit = by_share(self._stream, _LIMITS | {1: 150})
        outputs = plan.outputs
        if self._chance(0.14):
            outputs += (measure,)
        elif self._chance(0.05):
            ordering = Ordering(measure, self._chance(0.7))
            return self._unless_circular(replace(plan, ordering=ordering))
        return self._unless_circular(
            replace(plan, outputs=outputs, ordering=Ordering(measure, self._chance(0.84), limit))
        )

    def _having(self) -> QueryPlan:
        plan = self._grouped(filtered=0.12)
        measure = self._group_measure(plan, counted=0.84)
        operators = (
            {">": 5, ">=": 4, "<": 0.9, "<=": 0.4, "=": 0.7} if measure.function == "COUNT" else {">": 4, "<": 1}
        )
        outputs = (*plan.outputs, measure) if self._chance(0.14) else plan.outputs
        ordering = Ordering(measure, True) if self._chance(0.06) else None
        having = Having(measure, by_share(self._stream, operators))
        return self._unless_circular(replace(plan, outputs=outputs, having=having, ordering=ordering))

    def _unless_circular(self, plan: QueryPlan) -> QueryPlan:
        """Refuse the average price for each price."""
        assert plan.grouping
        keys = {key.attribute for key in plan.grouping.keys}
        if any(term.is_aggregate and term.attribute in keys for term in plan.terms):
            raise NoFit
        return plan

    def _sales(self) -> QueryPlan:
        """What a business asks first: how much it sold, in all or for each customer, product, place or period."""
        total = Term(self._attribute(lambda each: each.totals), function="SUM")
        way = by_share(self._stream, {"top": 5.5, "each": 2, "having": 0.6, "all": 2.4})
        if way == "all":
            return replace(self._plan, outputs=(total,), conditions=self._scope({0: 0.6, 1: 8, 2: 1.4}))
        plan = self._grouped(filtered=0, by_entity=14)
        assert plan.grouping
        key = plan.grouping.keys[0]
        is_by_entity = plan.grouping.is_by_entity
        if (is_by_entity and not key.of.entity.label) or (not is_by_entity and key.of.kind in ("id", "number")):
            raise NoFit
        if is_by_entity and self._chance(0.7):
            plan = replace(plan, outputs=tuple(Term(each, key.path) for each in key.of.entity.label))
        if not plan.conditions and self._chance(0.2):
            plan = replace(plan, conditions=self._scope({1: 1}))
            if plan.conditions[0].path == key.path or any(self._is_of_one_row(each) for each in plan.conditions):
                raise NoFit
        if way == "having":
            return replace(plan, having=Having(total, ">"))
        if way == "each":
            ordering = Ordering(total, is_descending=True) if self._chance(0.2) else None
            return replace(plan, outputs=(*plan.outputs, total), ordering=ordering)
        outputs = (*plan.outputs, total) if self._chance(0.14) else plan.outputs
        ordering = Ordering(total, self._chance(0.92), by_share(self._stream, _SALES_LIMITS))
        return replace(plan, outputs=outputs, ordering=ordering)

    def _scope(self, counts: dict[int, float]) -> tuple[Condition, ...]:
        """Return conditions that name a time, a place, a person or a kind of goods."""
        conditions = self._some(counts, near=0.4, to_many=False)
        for condition in conditions:
            is_a_time = isinstance(condition, Bounded) and condition.attribute.entity.role == "sale"
            is_a_name = (
                isinstance(condition, Equals) and condition.attribute.kind == "text" and not condition.is_negated
            )
            if not (is_a_time or is_a_name or isinstance(condition, FullName | MeetsRule)):
                raise NoFit
            if isinstance(condition, Bounded | Equals) and condition.attribute.concept.is_contact:
                raise NoFit
        return conditions

    # Set operations

    def _set_operation(self) -> QueryPlan:
        if self._chance(0.2):
            return self._across_tables()
        if self._chance(0.5):
            path = self._path(lambda path: not is_sideways(path) and path[-1].is_up and not is_one_to_one(path))
            if not path[-1].end.has_unique_label:
                raise NoFit
            outputs = self._outputs({1: 8.5, 2: 1.5}, label=1, path=path)
        else:
            outputs = (Term(self._attribute(lambda each: each.is_category and each.kind == "text")),)
        draws: dict[Callable[[Path], Condition], float] = {self._conditions.equal: 5, self._conditions.bounded: 4}
        if is_to_many(outputs[0].path):
            draws[self._conditions.named] = 9
        condition = by_share(self._stream, draws)(())
        if self._chance(0.15):
            condition = self._conditions.named(self._path(lambda path: len(path) == 1 and path[0].is_up))
        is_on_outputs = condition.path and condition.path[:1] == outputs[0].path[:1]
        if is_on_outputs or getattr(condition, "attribute", None) is outputs[0].attribute:
            raise NoFit
        first = replace(self._plan, outputs=outputs, conditions=(condition,))
        if not outputs[0].path and self._chance(0.22):
            return replace(self._plan, outputs=outputs, set_operation=SetOperation("EXCEPT", first))
        second = replace(first, conditions=(self._conditions.opposite(condition),))
        return replace(first, set_operation=SetOperation("INTERSECT" if self._chance(0.8) else "EXCEPT", second))

    def _across_tables(self) -> QueryPlan:
        """The cities of both customers and employees."""
        own = self._attribute(lambda each: each.kind == "text" and each.concept.is_category)
        others = (each for entity in self._profile.entities for each in entity.attributes if entity is not own.entity)
        other = choose(self._stream, (each for each in others if each.names[0] == own.names[0] and each.kind == "text"))
        operators: dict[Literal["INTERSECT", "EXCEPT", "UNION"], float] = {"INTERSECT": 1, "EXCEPT": 1, "UNION": 1.3}
        second = QueryPlan(self._plan.shape, other.entity, (Term(other),))
        operation = SetOperation(by_share(self._stream, operators), second)
        return replace(self._plan, outputs=(Term(own),), set_operation=operation)

    # Parts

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
        return by_share(self._stream, {n: share for n, share in _LIMITS.items() if n == 1 or n < len(entity.rows)})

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
        total = 4.5 if adds_up else 0.25 if attribute.concept.words else 1.5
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
