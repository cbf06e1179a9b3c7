"""Draws plans that list rows, or that sum them up in one row."""

from collections.abc import Callable
from dataclasses import replace

from etude.envs.sql.questions.plan import (
    ROW_COUNT,
    Condition,
    Equals,
    Ordering,
    QueryPlan,
    Term,
)
from etude.envs.sql.questions.sampling.choices import (
    NoFit,
    by_share,
    choose_attribute,
    is_measure,
    is_rankable,
)
from etude.envs.sql.questions.sampling.parts import PlanParts
from etude.envs.sql.questions.schema.entities import (
    Path,
    is_sideways,
    is_to_many,
)


def _gives_distinct_pairs(path: Path) -> bool:
    goes_up_from_many = is_to_many(path) and path[-1].is_up and any(hop.end.label for hop in path[:-1])
    return len(path) <= 3 and not (is_sideways(path) or path[-1].end.is_junction or goes_up_from_many)


class RowPlans(PlanParts):
    """Draws one plan with no groups."""

    def draws(self) -> dict[str, Callable[[], QueryPlan]]:
        """Return the method that draws each shape."""
        return {
            "list": self._list,
            "sorted list": self._sorted_list,
            "distinct": self._distinct,
            "pairs": self._pairs,
            "filter": self._filter,
            "lookup": self._lookup,
            "related": self._related,
            "hierarchy": self._hierarchy,
            "top rows": self._top_rows,
            "count": self._count,
            "count distinct": self._count_distinct,
            "aggregate": self._aggregate,
        }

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
