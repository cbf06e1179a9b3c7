"""Draws plans about groups of rows: with `GROUP BY`, or with a set operation on the groups of two kinds of rows."""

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
    is_measure,
)
from etude.envs.sql.questions.sampling.parts import LIMITS, PlanParts
from etude.envs.sql.questions.schema.entities import (
    Attribute,
    Path,
    is_one_to_one,
    is_sideways,
    is_to_many,
)

_SALES_LIMITS = {1: 45, 3: 13, 5: 28, 10: 14}


class GroupPlans(PlanParts):
    """Draws one plan about groups."""

    def draws(self) -> dict[str, Callable[[], QueryPlan]]:
        """Return the method that draws each shape."""
        return {
            "group": self._group,
            "top groups": self._top_groups,
            "having": self._having,
            "sales": self._sales,
            "set operation": self._set_operation,
        }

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
        limit = by_share(self._stream, LIMITS | {1: 150})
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
