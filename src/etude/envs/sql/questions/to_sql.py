"""Writes a plan as SQL in the database's dialect, in the spelling of `syntax.tidy`, with no alias."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from sqlglot import Dialect

from etude.envs.sql.database import Database, literal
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
    QueryPlan,
    Term,
)
from etude.envs.sql.questions.schema.entities import Attribute, Entity, KeyLink

_FLOAT_TYPES = {"sqlite": "REAL", "postgres": "DECIMAL"}
_YEAR_LENGTH = len("2020")
_MONTH_LENGTH = len("2020-03")


def to_sql(database: Database, plan: QueryPlan) -> str:
    """Return the plan's query."""
    sql = _SelectWriter(database, plan).select()
    if plan.set_operation:
        sql += f" {plan.set_operation.operator} {to_sql(database, plan.set_operation.second)}"
    return sql


class _SelectWriter:
    """Writes one `SELECT`. It joins no table of which only the key is needed, since the foreign key has that value."""

    def __init__(self, database: Database, plan: QueryPlan) -> None:
        self._database = database
        self._plan = plan
        self._links = list(dict.fromkeys(hop.link for path in plan.paths for hop in path))
        self._stand_ins: dict[Entity, Attribute] = {}
        self._drop_needless_tables()
        ends = (end.entity for link in self._links for end in (link.source, link.target))
        first = next((term.attribute.entity for term in plan.outputs if term.attribute), plan.subject)
        while first in self._stand_ins:
            first = self._stand_ins[first].entity
        self._entities = list(dict.fromkeys([first, *ends]))
        tables = (database.tables[entity.table] for entity in self._entities)
        self._holders = Counter(column.name.lower() for columns in tables for column in columns)

    def select(self) -> str:
        plan = self._plan
        outputs = ", ".join(map(self._term, plan.outputs)) or "*"
        clauses = [f"SELECT DISTINCT {outputs}" if plan.is_distinct else f"SELECT {outputs}", self._from()]
        tests = [*map(self._condition, plan.conditions), *self._null_guard()]
        if len(tests) > 1:
            either = [isinstance(condition, Either) for condition in plan.conditions] + [False]
            tests = [f"({test})" if is_either else test for test, is_either in zip(tests, either, strict=False)]
        if tests:
            clauses.append(f"WHERE {' AND '.join(tests)}")
        if plan.grouping:
            keys = list(plan.grouping.keys)
            if self._database.dialect != "sqlite":  # the others want each plain output among the keys
                keys += [term for term in plan.outputs if not term.is_aggregate]
            clauses.append(f"GROUP BY {', '.join(dict.fromkeys(map(self._term, keys)))}")
        if plan.having:
            clauses.append(f"HAVING {self._term(plan.having.term)} {plan.having.operator} {literal(plan.having.bound)}")
        if ordering := plan.ordering:
            term = ordering.term
            key = self._term(term) if term.function or plan.is_distinct or plan.grouping else self._compared(term.of)
            clauses.append(f"ORDER BY {key} DESC" if ordering.is_descending else f"ORDER BY {key}")
            if ordering.limit:
                clauses.append(f"LIMIT {ordering.limit}")
        return " ".join(clauses)

    def _drop_needless_tables(self) -> None:
        plan = self._plan
        used: defaultdict[Entity, set[Attribute | None]] = defaultdict(set)
        for term in plan.terms:
            if term.attribute:
                used[term.attribute.entity].add(term.attribute)
        for condition in plan.conditions:
            used[plan.entity_at(condition.path)].add(condition.attribute if isinstance(condition, Equals) else None)
        if plan.counts_once or not plan.outputs:
            used[plan.subject].add(plan.subject.key if plan.outputs else None)
        for link in list(self._links):
            parent = link.target.entity
            is_leaf = sum(parent in (other.source.entity, other.target.entity) for other in self._links) == 1
            if is_leaf and link.is_total and used[parent] <= {link.target}:
                self._links.remove(link)
                self._stand_ins[parent] = link.source
                used[link.source.entity].add(link.source)

    def _from(self) -> str:
        joined = self._entities[:1]
        text = f"FROM {self._database.name(joined[0].table)}"
        waiting = list(self._links)
        while waiting:
            link = next(each for each in waiting if each.source.entity in joined or each.target.entity in joined)
            waiting.remove(link)
            old, new = _ends(link, joined)
            joined.append(new.entity)
            equal = " = ".join(self._qualified(end.entity, end.columns[0]) for end in (old, new))
            text += f" JOIN {self._database.name(new.entity.table)} ON {equal}"
        return text

    def _qualified(self, entity: Entity, column: str) -> str:
        return f"{self._database.name(entity.table)}.{self._database.name(column)}"

    def _formula(self, entity: Entity, formula: str, columns: tuple[str, ...]) -> str:
        names = []
        for column in columns:
            is_shared = self._holders[column.lower()] > 1
            names.append(self._qualified(entity, column) if is_shared else self._database.name(column))
        return formula.format(*names)

    def _column(self, attribute: Attribute) -> str:
        while attribute.entity in self._stand_ins:
            attribute = self._stand_ins[attribute.entity]
        return self._formula(attribute.entity, attribute.formula, attribute.columns)

    def _compared(self, attribute: Attribute) -> str:
        """Return an attribute in a form that sorts by its meaning, also if it holds numbers as text."""
        dialect = self._database.dialect
        if attribute.needs_cast or (attribute.is_text_number and dialect != "sqlite"):
            return f"CAST({self._column(attribute)} AS {_FLOAT_TYPES.get(dialect, 'DOUBLE')})"
        return self._column(attribute)

    def _term(self, term: Term) -> str:
        if term.attribute is None:
            key = self._plan.subject.key
            return f"COUNT(DISTINCT {self._column(key)})" if self._plan.counts_once and key else "COUNT(*)"
        column = self._column(term.attribute)
        match term.function:
            case "":
                return column
            case "COUNT":
                return f"COUNT(DISTINCT {column})"
            case "YEAR":
                return self._period(column, _YEAR_LENGTH)
            case "MONTH":
                return self._period(column, _MONTH_LENGTH)
            case "SUM" | "AVG" if self._database.dialect == "sqlite":
                return f"{term.function}({column})"
        return f"{term.function}({self._compared(term.attribute)})"

    def _period(self, column: str, length: int) -> str:
        period = self._database.year(column) if length == _YEAR_LENGTH else self._database.month(column)
        function, bracket, rest = period.partition("(")
        return function.upper() + bracket + rest

    def _null_guard(self) -> Iterator[str]:
        """Where nulls sort first, the cheapest product would be one without a price."""
        ordering = self._plan.ordering
        if ordering and ordering.limit and ordering.term.attribute and ordering.term.attribute.has_nulls:
            null_ordering = Dialect.get_or_raise(self._database.dialect).NULL_ORDERING
            if null_ordering == ("nulls_are_large" if ordering.is_descending else "nulls_are_small"):
                yield f"{self._column(ordering.term.attribute)} IS NOT NULL"

    def _condition(self, condition: Condition) -> str:
        entity = self._plan.entity_at(condition.path)
        match condition:
            case Equals(attribute, (value,), is_negated):
                return f"{self._column(attribute)} {'<>' if is_negated else '='} {literal(value)}"
            case Equals(attribute, values, is_negated):
                listed = ", ".join(map(literal, values))
                return f"{self._column(attribute)} {'NOT IN' if is_negated else 'IN'} ({listed})"
            case FullName(first, last):
                pairs = zip(entity.label, (first, last), strict=True)
                return " AND ".join(f"{self._column(attribute)} = {literal(name)}" for attribute, name in pairs)
            case Bounded(attribute, operator, bounds):
                column = self._compared(attribute)
                if attribute.kind == "date" and len(bounds[0]) <= _MONTH_LENGTH:
                    column = self._period(column, len(bounds[0]))
                return f"{column} {operator} {' AND '.join(map(literal, bounds))}"
            case Contains(attribute, part, place):
                pattern = {"anywhere": f"%{part}%", "start": f"{part}%", "end": f"%{part}"}[place]
                return f"{self._column(attribute)} {self._database.like} {literal(pattern)}"
            case IsMissing(attribute, is_negated):
                return f"{self._column(attribute)} {'IS NOT NULL' if is_negated else 'IS NULL'}"
            case AgainstOthers(attribute, operator, function, among):
                inner = QueryPlan("", entity, (Term(attribute, function=function),), among)
                column = self._column(attribute) if not function else self._compared(attribute)
                return f"{column} {operator} ({to_sql(self._database, inner)})"
            case AgainstAttribute(attribute, operator, other):
                return f"{self._compared(attribute)} {operator} {self._compared(other)}"
            case HasRelated():
                return self._related(condition)
            case Either(first, second):
                return f"{self._condition(first)} OR {self._condition(second)}"
            case MeetsRule(rule):
                return self._formula(entity, rule.formula, rule.columns)
        raise TypeError(condition)

    def _related(self, condition: HasRelated) -> str:
        hop = condition.route[0]
        tests = list(condition.conditions)
        if condition.is_negated and hop.there.has_nulls:  # one null would leave NOT IN with no rows
            tests.append(IsMissing(hop.there, is_negated=True))
        inner = to_sql(self._database, QueryPlan("", hop.end, (Term(hop.there),), tuple(tests)))
        return f"{self._column(hop.here)} {'NOT IN' if condition.is_negated else 'IN'} ({inner})"


def _ends(link: KeyLink, joined: list[Entity]) -> tuple[Attribute, Attribute]:
    """Return the link's end that is joined already, and then the other."""
    return (link.source, link.target) if link.source.entity in joined else (link.target, link.source)
