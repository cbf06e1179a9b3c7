"""Runs a plan's query, settles what only the data can decide, and rejects a plan whose answer would prove little."""

import random
from collections import Counter
from dataclasses import replace
from time import monotonic

from etude.envs.sql.database import Database, QueryError, Row, Rows
from etude.envs.sql.questions.plan import ROW_COUNT, Condition, Equals, HasRelated, QueryPlan, Term
from etude.envs.sql.questions.sampling.choices import MOST_JOINS
from etude.envs.sql.questions.sampling.conditions import names_one_row
from etude.envs.sql.questions.schema.entities import Entity, is_to_many
from etude.envs.sql.questions.to_sql import to_sql

_READ_ROWS = 100
_MOST_GROUPS_READ = 1000
_MOST_ROWS_OF_LARGE_TABLE = 1000
_TOO_SLOW = "the query is too slow"
_MOST_TIMEOUTS = 2
"""After so many in a row, no more time is spent on queries that read the same tables in the same way."""
_TIES_KEPT = 0.4
"""In a table of a few rows nearly every ranking of groups has a tie, so training keeps some. Any tied row matches."""


class Rejection(Exception):
    """The plan makes no good task. The message says why."""


class Verifier:
    """Verifies the plans of one database. No query runs twice."""

    def __init__(self, database: Database, seconds: float, *, keeps_ties: bool) -> None:
        self._database = database
        self._seconds = seconds
        self._keeps_ties = keeps_ties
        self._results: dict[tuple[str, int], Rows | str] = {}
        self._timeouts: Counter[object] = Counter()
        self.seconds_spent = 0.0
        """The time that its queries have taken."""

    def settled(self, plan: QueryPlan, stream: random.Random) -> QueryPlan:
        """Return the plan with its `DISTINCT` and the bound of its `HAVING`, or raise `Rejection`."""
        if to_sql(self._database, replace(plan, set_operation=None)).count(" JOIN ") > MOST_JOINS:
            raise Rejection(f"it needs over {MOST_JOINS} joins")
        if _lists_a_large_table(plan):
            raise Rejection("the answer is too long")
        is_of_one_row = any(map(names_one_row, plan.conditions))
        work = frozenset(_entities(plan)), plan.grouping is None, plan.ordering is None, is_of_one_row
        if self._timeouts[work] >= _MOST_TIMEOUTS:
            raise Rejection(_TOO_SLOW)
        try:
            checked = self._checked(plan, stream)
        except Rejection as reason:
            if str(reason) == _TOO_SLOW:
                self._timeouts[work] += 1
            raise
        self._timeouts[work] = 0
        return checked

    def _checked(self, plan: QueryPlan, stream: random.Random) -> QueryPlan:
        self._check_hints(plan.conditions)
        if plan.set_operation is None:
            plan = self._without_repeats(plan)
        if plan.having:
            plan = self._with_bound(plan, stream)
        if plan.ordering and plan.ordering.limit:
            self._check_ranking(plan)
        else:
            self._check_answer(plan)
        return plan

    def _rows(self, plan: QueryPlan, most: int = _READ_ROWS) -> Rows:
        return self._run(to_sql(self._database, plan), most)

    def _run(self, sql: str, most: int) -> Rows:
        if (sql, most) not in self._results:
            started = monotonic()
            try:
                self._results[sql, most] = self._database.query(sql, self._seconds, most)
            except QueryError as error:
                self._results[sql, most] = _TOO_SLOW if "timed out" in str(error) else "the query fails"
            self.seconds_spent += monotonic() - started
        result = self._results[sql, most]
        if isinstance(result, str):
            raise Rejection(result)
        return result

    def _check_hints(self, conditions: tuple[Condition, ...]) -> None:
        """A hint was chosen on a sample. It must also pick out one value in the whole table."""
        name = self._database.name
        for condition in conditions:
            if isinstance(condition, HasRelated):
                self._check_hints(condition.conditions)
            if isinstance(condition, Equals) and condition.hint:
                column = name(condition.attribute.columns[0])
                rows = (
                    f"{name(condition.attribute.entity.table)} WHERE {self._database.contains(column, condition.hint)}"
                )
                if len(self._run(f"SELECT DISTINCT {column} FROM {rows} LIMIT 2", 2).rows) != 1:
                    raise Rejection("its hint fits several values")

    def _without_repeats(self, plan: QueryPlan) -> QueryPlan:
        """A join to many rows may repeat the subject's. Then they are listed or counted once, and never summed."""
        lists_related_rows = not plan.grouping and any(is_to_many(term.path) for term in plan.outputs)
        if not any(map(is_to_many, plan.paths)) or plan.is_distinct or lists_related_rows:
            return plan
        counts = (ROW_COUNT, Term(plan.subject.key, function="COUNT"))
        probe = QueryPlan("", plan.subject, counts, plan.conditions, grouping=plan.grouping)
        if all(rows == distinct for rows, distinct in self._rows(probe, _MOST_GROUPS_READ).rows):
            return plan
        aggregates = [term for term in plan.terms if term.is_aggregate]
        if any(term.function in ("SUM", "AVG") for term in aggregates) or (plan.ordering and not aggregates):
            raise Rejection("its joins repeat rows")
        return replace(plan, counts_once=True) if aggregates else replace(plan, is_distinct=True)

    def _with_bound(self, plan: QueryPlan, stream: random.Random) -> QueryPlan:
        """Choose a round bound that some groups pass and some don't."""
        having = plan.having
        assert having
        probe = replace(plan, outputs=(having.term,), having=None, ordering=None)
        found = (value for (value,) in self._rows(probe, _MOST_GROUPS_READ).rows if isinstance(value, int | float))
        values = sorted(set(found))
        if len(values) < 2:
            raise Rejection("all its groups are alike")
        # With < and >= the least value parts no groups, and with > and <= the greatest doesn't.
        pivots = {"<": values[1:], ">=": values[1:], "=": values}.get(having.operator, values[:-1])
        is_count = having.term.function == "COUNT"
        bound = pivots[min(int(stream.expovariate(0.6)), len(pivots) - 1)] if is_count else stream.choice(pivots)
        if is_count and len(pivots) > 6 and stream.random() < 0.5:
            bound = stream.choice(pivots)
        rounded = (float(f"{bound:.{digits}g}") for digits in (1, 2, 3))
        if having.operator != "=":
            bound = next((each for each in rounded if values[0] < each < values[-1]), round(bound, 2))
        return replace(plan, having=replace(having, bound=int(bound) if float(bound).is_integer() else bound))

    def _check_ranking(self, plan: QueryPlan) -> None:
        """Read one row more, with the sort key, to see a tie at the limit."""
        ordering = plan.ordering
        assert ordering and ordering.limit
        longer = replace(ordering, limit=ordering.limit + 1)
        rows = self._rows(replace(plan, outputs=(*plan.outputs, ordering.term), ordering=longer)).rows
        if len(rows) <= ordering.limit:
            raise Rejection("its limit leaves nothing out")
        kept = [row[:-1] for row in rows[:-1]]
        _require_something(kept)
        if plan.grouping and any(row[0] is None for row in kept):
            raise Rejection("a top group has no name")
        if rows[-1][-1] == rows[-2][-1]:
            is_kept = self._keeps_ties and random.Random(to_sql(self._database, plan)).random() < _TIES_KEPT
            if not (is_kept and plan.grouping and plan.subject.has_few_rows):
                raise Rejection("rows tie at its limit")

    def _check_answer(self, plan: QueryPlan) -> None:
        entities = _entities(plan)
        is_small = all(entity.is_complete for entity in entities)
        result = self._rows(plan, _READ_ROWS if is_small else _MOST_ROWS_OF_LARGE_TABLE)
        if result.capped and (not is_small or (plan.shape == "pairs" and len(entities) > 3)):
            raise Rejection("the answer is too long")
        _require_something(result.rows)
        if (plan.grouping or plan.ordering) and not plan.having and len(result.rows) < 2:
            raise Rejection("it sorts or groups one row")
        if plan.set_operation:
            first = self._rows(replace(plan, set_operation=None, is_distinct=True))
            if not result.capped and len(first.rows) == len(result.rows) and not plan.subject.has_few_rows:
                raise Rejection("its second half changes nothing")
        elif plan.conditions and plan.subject.is_complete and _has_every_row(plan, result):
            raise Rejection("its conditions leave nothing out")


def _entities(plan: QueryPlan) -> set[Entity]:
    routes = [condition.route for condition in plan.conditions if isinstance(condition, HasRelated)]
    return {plan.subject, *(hop.end for path in (*plan.paths, *routes) for hop in path)}


def _lists_a_large_table(plan: QueryPlan) -> bool:
    """Return whether the answer plainly has a row for much of a large table, so that no time is spent to find out."""
    if (plan.ordering and plan.ordering.limit) or plan.having or any(map(names_one_row, plan.conditions)):
        return False
    if plan.grouping:
        return plan.grouping.is_by_entity and not plan.entity_at(plan.grouping.path).is_complete
    is_condensed = plan.is_distinct or plan.set_operation or any(term.is_aggregate for term in plan.outputs)
    is_sorted_or_whole = plan.ordering is not None or not plan.conditions
    return is_sorted_or_whole and not is_condensed and not plan.subject.is_complete


def _has_every_row(plan: QueryPlan, result: Rows) -> bool:
    if plan.outputs == (ROW_COUNT,):
        return result.rows == [(len(plan.subject.rows),)]
    return not plan.grouping and len(result.rows) == len(plan.subject.rows) > 1


def _require_something(rows: list[Row]) -> None:
    """Such an answer is too easy to reach with a wrong query."""
    if not any(cell for row in rows for cell in row):
        raise Rejection("the answer is nothing or zero")
