"""A query plan: what a question asks, apart from its SQL and from its words. Both are written from it."""

from dataclasses import dataclass
from typing import Any, Literal

from etude.envs.sql.questions.schema.entities import Attribute, Entity, NamedRule, Path


@dataclass(frozen=True)
class Term:
    """An attribute of the entity that `path` leads to from the plan's subject, or a function of it.

    `COUNT` with no attribute counts rows. `YEAR` and `MONTH` are a date's period.
    """

    attribute: Attribute | None
    path: Path = ()
    function: Literal["", "COUNT", "SUM", "AVG", "MIN", "MAX", "YEAR", "MONTH"] = ""

    @property
    def of(self) -> Attribute:
        """The attribute of a term that has one."""
        assert self.attribute is not None
        return self.attribute

    @property
    def is_aggregate(self) -> bool:
        return self.function not in ("", "YEAR", "MONTH")


ROW_COUNT = Term(None, function="COUNT")


@dataclass(frozen=True, kw_only=True)
class Condition:
    """A test of the entity that `path` leads to."""

    path: Path = ()


@dataclass(frozen=True)
class Equals(Condition):
    """The attribute has one of the values, or if negated, none. `hint` is a word that stands for the one value."""

    attribute: Attribute
    values: tuple[Any, ...]
    is_negated: bool = False
    hint: str = ""


@dataclass(frozen=True)
class FullName(Condition):
    """A person has this first and this last name."""

    first: str
    last: str


@dataclass(frozen=True)
class Bounded(Condition):
    """A number, a year or a date is compared with one bound, or is `BETWEEN` two.

    A date's bounds are texts: years such as 2020, months such as 2020-03, or days.
    """

    attribute: Attribute
    operator: str
    bounds: tuple[Any, ...]


@dataclass(frozen=True)
class Contains(Condition):
    """A text has a part, in any letter case."""

    attribute: Attribute
    part: str
    place: Literal["anywhere", "start", "end"]


@dataclass(frozen=True)
class IsMissing(Condition):
    """The attribute is null, or if negated, is not."""

    attribute: Attribute
    is_negated: bool


@dataclass(frozen=True)
class AgainstOthers(Condition):
    """An attribute is compared with an aggregate of the rows that meet `among`, or with that of one named row."""

    attribute: Attribute
    operator: str
    function: Literal["", "AVG", "MIN", "MAX"]
    among: tuple[Condition, ...] = ()


@dataclass(frozen=True)
class AgainstAttribute(Condition):
    """Two attributes of one row are compared."""

    attribute: Attribute
    operator: str
    other: Attribute


@dataclass(frozen=True)
class HasRelated(Condition):
    """Some row that `route` leads to meets the conditions, or if negated, none does. It is written as a subquery."""

    route: Path
    conditions: tuple[Condition, ...]
    is_negated: bool


@dataclass(frozen=True)
class Either(Condition):
    """One of two conditions holds."""

    first: Condition
    second: Condition


@dataclass(frozen=True)
class MeetsRule(Condition):
    """A condition from the user's notes holds."""

    rule: NamedRule


@dataclass(frozen=True)
class Ordering:
    """The sort key of a result, and how many rows are kept."""

    term: Term
    is_descending: bool
    limit: int | None = None


@dataclass(frozen=True)
class Having:
    """A test of each group. Its bound is chosen when the groups' values are known."""

    term: Term
    operator: str
    bound: float = 0


@dataclass(frozen=True)
class Grouping:
    """Groups by the values of `keys`, or if `is_by_entity`, by the rows of the entity that their path leads to."""

    keys: tuple[Term, ...]
    is_by_entity: bool = False

    @property
    def path(self) -> Path:
        return self.keys[0].path


@dataclass(frozen=True)
class QueryPlan:
    """One `SELECT` about the rows of `subject`, which are listed, counted or grouped. With no outputs it is `*`."""

    shape: str
    subject: Entity
    outputs: tuple[Term, ...]
    conditions: tuple[Condition, ...] = ()
    is_distinct: bool = False
    grouping: Grouping | None = None
    having: Having | None = None
    ordering: Ordering | None = None
    counts_once: bool = False
    """Whether the joins repeat the subject's rows, so that a count must be of its distinct keys."""
    set_operation: "SetOperation | None" = None

    def entity_at(self, path: Path) -> Entity:
        return path[-1].end if path else self.subject

    @property
    def terms(self) -> list[Term]:
        """The terms of every clause but `WHERE`."""
        clauses = [clause.term for clause in (self.having, self.ordering) if clause]
        return [*self.outputs, *(self.grouping.keys if self.grouping else ()), *clauses]

    @property
    def paths(self) -> list[Path]:
        """The paths that its joins follow."""
        return [*(term.path for term in self.terms), *(condition.path for condition in self.conditions)]


@dataclass(frozen=True)
class SetOperation:
    """A second `SELECT`, and how its rows are combined with the first's."""

    operator: Literal["INTERSECT", "EXCEPT", "UNION"]
    second: QueryPlan
