"""A database as people think of it: entities with attributes, and the paths that lead from one to another."""

import functools
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from etude.envs.sql.database import Database, Row
from etude.envs.sql.questions.schema.lexicon import Concept

AttributeKind = Literal["id", "text", "number", "year", "date", "flag", "other"]
"""An attribute of the kind `other` can be shown, but not compared or sorted."""

_LONGEST_PATH = 4
_FEW_ROWS = 20


@dataclass(eq=False)
class Attribute:
    """A column, or a formula over the columns of one table."""

    entity: "Entity"
    columns: tuple[str, ...]
    kind: AttributeKind
    names: list[str]
    """What people call it, the likeliest first."""
    formula: str = "{0}"
    """Its SQL, with a numbered field for each of the `columns`."""
    position: int | None = None
    """Its place in the entity's sampled rows. A formula has none."""
    values: list[Any] = field(default_factory=list)
    """The distinct values of the sample that a person could type, in order."""
    concept: Concept = field(default_factory=Concept)
    weight: float = 1
    is_unique: bool = False
    is_category: bool = False
    has_nulls: bool = False
    is_text_number: bool = False
    """Whether it holds numbers as text."""
    needs_cast: bool = False
    """Whether those would sort wrongly as text."""
    has_gaps: bool = False
    """Whether some of them are no number, such as '' or 'n/a', which a cast makes 0."""
    unit: str = ""
    counted: str = ""
    """For a number of things, their noun in the plural."""
    event: str = ""
    """For a date, what happened then: "hired"."""
    is_act: bool = False
    """Whether the row did that itself ("joined"), or it was done to the row."""
    is_main_date: bool = False
    """Whether "in 2020" and "the latest" mean this date."""
    totals: list[str] = field(default_factory=list)
    """Names for its sum, such as "revenue"."""
    is_takings: bool = False
    """Whether it is what buyers paid."""

    @property
    def is_ordered(self) -> bool:
        return self.kind in ("number", "year", "date")

    def value_in(self, row: Row) -> Any:
        """Return its value in a sampled row, or None unless that is one of `values`."""
        value = None if self.position is None else row[self.position]
        return value if value in self._value_set else None

    @functools.cached_property
    def _value_set(self) -> frozenset[Any]:
        return frozenset(self.values)


@dataclass(frozen=True)
class NamedRule:
    """A condition on one table to which the user has given a name, such as "VIP"."""

    name: str
    columns: tuple[str, ...]
    formula: str


@dataclass(eq=False)
class Entity:
    """A table or a view, with a sample of its rows."""

    table: str
    nouns: list[str]
    """What people call one row, the likeliest first."""
    rows: list[Row]
    is_complete: bool
    """Whether the sample is the whole table."""
    has_unread_columns: bool = False
    """Whether it has columns of secrets or of binary data, which `SELECT *` would show."""
    role: str = ""
    attributes: list[Attribute] = field(default_factory=list)
    key: Attribute | None = None
    label: tuple[Attribute, ...] = ()
    """What names a row: its name or title, or a first and a last name."""
    hops: list["Hop"] = field(default_factory=list)
    rules: list[NamedRule] = field(default_factory=list)
    person: "Path" = ()
    """Where a table such as `pilots` keeps its names and ages in one such as `people`: the way there."""
    weight: float = 1

    @property
    def noun(self) -> str:
        return self.nouns[0]

    @property
    def is_person(self) -> bool:
        return self.role in ("person", "buyer", "creator")

    @functools.cached_property
    def is_junction(self) -> bool:
        """Whether its rows do little but join two other tables, so that people don't speak of them."""
        parents = [hop for hop in self.hops if hop.is_up]
        facts = [each for each in self.attributes if each.kind != "id"]
        has_own_id = self.key is not None and all(hop.link.source is not self.key for hop in parents)
        return len(parents) >= 2 and not self.label and (not facts or (len(facts) == 1 and not has_own_id))

    @property
    def has_few_rows(self) -> bool:
        """Whether its values may all differ by chance."""
        return len(self.rows) <= _FEW_ROWS

    @property
    def is_line(self) -> bool:
        """Whether its rows are the lines of a sale."""
        is_of_a_sale = any(hop.is_up and hop.end.role == "sale" for hop in self.hops)
        return is_of_a_sale and not self.label and self.role != "sale"

    @functools.cached_property
    def has_unique_label(self) -> bool:
        labels = {tuple(each.value_in(row) for each in self.label) for row in self.rows}
        return bool(self.label) and len(labels) >= 0.9 * len(self.rows)

    @functools.cached_property
    def paths(self) -> list["Path"]:
        """The way to each entity nearby that people would take for granted: the one shortest.

        Two links between the same tables give two paths, which their roles tell apart.
        """
        found: list[Path] = []
        reached = {self}
        frontier: list[Path] = [()]
        for _ in range(_LONGEST_PATH):
            ways: defaultdict[Entity, list[Path]] = defaultdict(list)
            for path in frontier:
                for hop in (path[-1].end if path else self).hops:
                    if hop.end not in reached:
                        ways[hop.end].append((*path, hop))
            reached.update(ways)
            frontier = [path for paths in ways.values() for path in _plainest(paths)]
            found += frontier
        return found

    def attribute(self, column: str) -> Attribute | None:
        """Return the attribute of a column, in any letter case."""
        stored = (each for each in self.attributes if each.position is not None)
        return next((each for each in stored if each.columns[0].lower() == column.lower()), None)


@dataclass(eq=False)
class KeyLink:
    """A foreign key, declared or found."""

    source: Attribute
    target: Attribute
    role: str = ""
    """What the source calls its target, if not by the target's own noun: "support rep"."""
    is_parallel: bool = False
    """Whether another link joins the same two tables, so that the role must be said."""
    is_one_to_one: bool = False
    is_total: bool = False
    """Whether every row of the source has its target."""
    covers_target: bool = False
    """Whether every row of the target is referred to."""


class Hop(NamedTuple):
    """A link, followed up from its source to its target, or down."""

    link: KeyLink
    is_up: bool

    @property
    def here(self) -> Attribute:
        return self.link.source if self.is_up else self.link.target

    @property
    def there(self) -> Attribute:
        return self.link.target if self.is_up else self.link.source

    @property
    def end(self) -> Entity:
        return self.there.entity

    @property
    def is_to_many(self) -> bool:
        return not self.is_up and not self.link.is_one_to_one


Path = tuple[Hop, ...]


def is_to_many(path: Path) -> bool:
    """Return whether a path may lead from one row to several."""
    return any(hop.is_to_many for hop in path)


def is_one_to_one(path: Path) -> bool:
    """Return whether a path leads to more facts about the same thing."""
    return all(hop.link.is_one_to_one for hop in path)


def is_sideways(path: Path) -> bool:
    """Return whether a path goes up to a row that many share and then down again, as from a track to its siblings."""
    shared = [number for number, hop in enumerate(path) if hop.is_up and not hop.link.is_one_to_one]
    return bool(shared) and any(not hop.is_up for hop in path[shared[0] :])


def reversed_path(path: Path) -> Path:
    """Return the way back."""
    return tuple(Hop(hop.link, not hop.is_up) for hop in reversed(path))


def _plainest(paths: list[Path]) -> list[Path]:
    """Of equally long paths to one entity, keep those with the fewest detours. Keep none if they cross other tables."""

    def detours(path: Path) -> tuple[bool, int]:
        return is_sideways(path), sum(1 for hop in path if not hop.is_up)

    fewest = min(map(detours, paths))
    best = [path for path in paths if detours(path) == fewest]
    return best if len({tuple(hop.end for hop in path) for path in best}) == 1 else []


@dataclass(eq=False)
class SchemaProfile:
    """The entities of one database that have rows."""

    database: Database
    entities: list[Entity]
    aliases: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The user's own words for stored texts."""
    openers: list[str] = field(default_factory=list)
    """How the user's own requests begin."""
    _indexes: dict[Attribute, dict[str, list[Row]]] = field(default_factory=dict)

    def entity(self, table: str) -> Entity | None:
        """Return the entity of a table, in any letter case."""
        spelt = self.database.table(table)
        return next((entity for entity in self.entities if entity.table == spelt), None)

    def rows_across(self, hop: Hop, row: Row) -> list[Row]:
        """Return the sampled rows that a hop leads to from `row`."""
        assert hop.here.position is not None and hop.there.position is not None
        if hop.there not in self._indexes:
            index = defaultdict(list)
            for other in hop.end.rows:
                if other[hop.there.position] is not None:
                    index[key_text(other[hop.there.position])].append(other)
            self._indexes[hop.there] = index
        return self._indexes[hop.there].get(key_text(row[hop.here.position]), [])

    @functools.cached_property
    def holders(self) -> dict[str, list[Attribute]]:
        """By each sampled text in small letters, the attributes that hold it."""
        found = defaultdict(list)
        for entity in self.entities:
            for attribute in entity.attributes:
                for value in attribute.values if attribute.kind == "text" else ():
                    found[value.lower()].append(attribute)
        return dict(found)


def key_text(value: object) -> str:
    """Return a key's value in a form in which 7, 7.0 and '7' are equal, as they are in a join."""
    return str(value).removesuffix(".0")
