"""The sets of tables that a `SELECT` may read without aliases, and how it joins them and names their columns."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from etude.envs.sql.database import Database

# The parser follows all scopes at once, and llguidance allows it about 2,000 partial rules.
_MOST_TABLES = 20
_MOST_JOINS = 12
_MOST_SEEDS = 4
_LONGEST_WAY = 3  # joins

Scope = frozenset[str]


class JoinKey(NamedTuple):
    """A foreign key between two tables, with its names as the schema spells them."""

    table: str
    column: str
    target: str
    target_column: str


class JoinStep(NamedTuple):
    """One way to reach a scope: from the smaller one `rest`, by joining `table` on `key`."""

    rest: Scope
    table: str
    key: JoinKey


Scopes = dict[Scope, list[JoinStep]]
"""Each scope, with the steps that reach it. A single table has none."""


def all_scopes(database: Database) -> Scopes:
    """Return each table alone, and each set that foreign keys connect.

    Where the sets are too many, only the single tables are returned, and where those are, none.
    """
    if len(database.tables) > _MOST_TABLES:
        return {}
    scopes = _grown(list(join_keys(database)), database.tables, len(database.tables) + _MOST_JOINS + 1)
    if len(scopes) > len(database.tables) + _MOST_JOINS:
        return {scope: steps for scope, steps in scopes.items() if not steps}
    return scopes


def scopes_around(database: Database, tables: Sequence[str]) -> Scopes:
    """Return the smallest scopes that have one of `tables`, of which the earlier are preferred."""
    seeds = tables[:_MOST_SEEDS]
    return _grown(list(join_keys(database)), seeds, len(seeds) + _MOST_JOINS)


def scopes_for_repair(database: Database, failed: str) -> Scopes | None:
    """Return the scopes of the tables that a failed query names, and of those that hold its columns or join them.

    It is None where foreign keys don't join those tables, since the repair then needs a join of its own.
    """
    tables = _named(database.tables, failed)
    misplaced = misplaced_columns(database, failed)
    tables += [table for table, columns in database.tables.items() if misplaced & {own.name for own in columns}]
    tables = with_connecting_tables(database, tables[:_MOST_SEEDS])
    keys = [key for key in join_keys(database) if key.table in tables and key.target in tables]
    if not tables or (len(tables) > 1 and not keys):
        return None
    return _grown(keys, tables, len(tables) + _MOST_JOINS)


def misplaced_columns(database: Database, sql: str) -> set[str]:
    """Return the columns that a query names without naming any table that has them."""
    held = {column.name.lower() for table in _named(database.tables, sql) for column in database.tables[table]}
    names = {column.name for columns in database.tables.values() for column in columns}
    return {name for name in _named(names, sql) if name.lower() not in held}


def _named(names: Iterable[str], sql: str) -> list[str]:
    words = set(re.findall(r"\w+", re.sub(r"'[^']*'", "", sql.lower())))
    return [name for name in names if set(re.findall(r"\w+", name.lower())) <= words]


def loose_tables(database: Database) -> list[str]:
    """Return the tables outside the largest set that foreign keys connect. Their keys may be undeclared."""
    connected = {table: {table} for table in database.tables}
    for key in join_keys(database):
        joined = connected[key.table] | connected[key.target]
        connected.update(dict.fromkeys(joined, joined))
    largest = max(connected.values(), key=len, default=set())
    return [table for table in database.tables if table not in largest or len(largest) == 1]


def with_connecting_tables(database: Database, tables: Sequence[str]) -> list[str]:
    """Return the tables, and those on the shortest way along foreign keys from each to the ones before it."""
    neighbours = defaultdict(list)
    for key in join_keys(database):
        neighbours[key.table].append(key.target)
        neighbours[key.target].append(key.table)
    chosen: list[str] = []
    for table in tables:
        ways = deque([[table]])
        seen = {table}
        while ways and ways[0][-1] not in chosen:
            way = ways.popleft()
            if len(way) <= _LONGEST_WAY:
                further = [other for other in dict.fromkeys(neighbours[way[-1]]) if other not in seen]
                ways += ([*way, other] for other in further)
                seen.update(further)
        chosen += ways[0][:-1] if ways else [table]
    return chosen


def _grown(keys: Sequence[JoinKey], seeds: Iterable[str], most: int) -> Scopes:
    """Join one more table to each scope in turn, until there are `most`."""
    scopes: Scopes = {frozenset([table]): [] for table in seeds}
    waiting = deque(scopes)
    while waiting:
        for step in _steps_from(waiting.popleft(), keys):
            wider = step.rest | {step.table}
            if wider not in scopes and len(scopes) < most:
                scopes[wider] = []
                waiting.append(wider)
            if wider in scopes:
                scopes[wider].append(step)
    return scopes


def spellings(database: Database, scope: Scope, table: str, column: str) -> list[str]:
    """Return how a scope may name a column: bare if its other tables lack that name, and in a join also in full."""
    holders = Counter(own.name.lower() for member in scope for own in database.tables[member])
    found = [database.name(column)] if holders[column.lower()] == 1 or len(scope) == 1 else []
    if len(scope) > 1:
        found.append(f"{database.name(table)}.{database.name(column)}")
    return found


def _steps_from(rest: Scope, keys: Sequence[JoinKey]) -> Iterator[JoinStep]:
    for key in keys:
        added = {key.table, key.target} - rest
        if len(added) == 1:
            yield JoinStep(rest, added.pop(), key)


def join_keys(database: Database) -> Iterator[JoinKey]:
    """Yield the foreign keys. One within a table is left out, since such a join needs aliases."""
    for table, columns in database.tables.items():
        for column in columns:
            if column.references is None:
                continue
            target = database.table(column.references.table)
            if target is None or target == table:
                continue
            named = column.references.column.lower()
            found = [own for own in database.tables[target] if (own.name.lower() == named if named else own.is_key)]
            if len(found) == 1:
                yield JoinKey(table, column.name, target, found[0].name)
