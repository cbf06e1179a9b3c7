"""Execution match: does a query return what the gold query does?

Rows count as a multiset, column order is free, and floats match within a tolerance. Row order counts only where the
outer gold query orders, and there rows that tie may come in any order, also across a LIMIT.
"""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from sqlglot import exp

from etude.envs.sql.database import Database, QueryError, Row, Rows
from etude.envs.sql.syntax import parse

_MAX_PERMUTATION_STEPS = 2000


class TiedRows(NamedTuple):
    """A run of `size` result rows, which may be any of the `candidates`, in any order."""

    size: int
    candidates: list[Row]


@dataclass(frozen=True)
class Gold:
    """The gold query's rows, and the same as consecutive blocks within which the order is free."""

    rows: list[Row]
    blocks: list[TiedRows]

    def matches(self, result: Rows) -> bool:
        """Return whether a result is the right answer, in some order of its columns."""
        if result.capped or len(result.rows) != len(self.rows) or not self.rows:
            return False
        width = len(self.rows[0])
        columns = list(zip(*result.rows, strict=True))
        if len(columns) != width:
            return False
        # Depth first through the orders of the columns. An order is dropped as soon as its start doesn't fit.
        stack: list[list[int]] = [[]]
        for _ in range(_MAX_PERMUTATION_STEPS):
            if not stack:
                break
            order = stack.pop()
            if order and not self.fits(list(zip(*(columns[index] for index in order), strict=True))):
                continue
            if len(order) == width:
                return True
            unused = {columns[index]: index for index in reversed(range(width)) if index not in order}
            stack += [[*order, index] for index in unused.values()]
        return False

    def overlap(self, result: Rows) -> float:
        """Return the F1 score of the two results' cell values."""
        return f1(_cells(self.rows), _cells(result.rows))

    def fits(self, rows: list[Row]) -> bool:
        """Return whether rows that hold the first few columns agree with those of the gold result."""
        start = 0
        for count, candidates in self.blocks:
            if not _within(rows[start : start + count], [row[: len(rows[0])] for row in candidates]):
                return False
            start += count
        return True


def unordered(result: Rows) -> Counter[frozenset[tuple[object, int]]]:
    """Return a result in a form that is equal for any order of its rows and columns."""
    return Counter(frozenset(Counter(map(_rounded, row)).items()) for row in result.rows)


def f1(a: Counter[Any], b: Counter[Any]) -> float:
    """Return the F1 score of two multisets, or 0 if either is empty."""
    return 2 * (a & b).total() / (a.total() + b.total()) if a and b else 0.0


def gold_answer(database: Database, sql: str, seconds: float) -> Gold:
    """Run a gold query, once for each version of the data. Raises `QueryError` if it fails."""
    return _gold_answer(database, sql, seconds, database.version())


@functools.lru_cache(256)
def _gold_answer(database: Database, sql: str, seconds: float, version: object) -> Gold:
    rows = database.query(sql, seconds).rows
    query = parse(database, sql)
    is_ordered = "order by" in " ".join(sql.lower().split()) if query is None else query.args.get("order")
    if not is_ordered:
        return Gold(rows, [TiedRows(len(rows), rows)])
    strict = Gold(rows, [TiedRows(1, [row]) for row in rows])
    if query is None or not rows:
        return strict
    try:
        tied = Gold(rows, _tied_blocks(database, query, rows, seconds))
    except (QueryError, ValueError):
        return strict
    covers_the_rows = sum(block.size for block in tied.blocks) == len(rows)
    return tied if covers_the_rows and tied.fits(rows) else strict


def _tied_blocks(database: Database, query: exp.Query, rows: list[Row], seconds: float) -> list[TiedRows]:
    """Run the query again with its sort keys shown and without its LIMIT, and cut that at each change of key."""
    query = query.copy()
    width = len(rows[0])
    skip = int(query.args["offset"].expression.sql()) if query.args.get("offset") else 0
    query.set("limit", None)
    query.set("offset", None)
    places: list[int] = []
    shown = list(query.selects)
    added = 0
    for ordered in query.args["order"].expressions:
        key = ordered.this
        if isinstance(key, exp.Collate) and key.expression.name.lower() == "nocase":
            key = exp.Lower(this=key.this.copy())
        place = _place(key, shown)
        if place is None and isinstance(query, exp.Select):
            query.select(key.copy(), copy=False)
            place = width + added
            added += 1
        if place is None:
            raise ValueError("the sort key cannot be shown")
        places.append(place)
    ranked = database.query(query.sql(database.dialect), seconds).rows
    if query.args.get("distinct") and len({row[:width] for row in ranked}) < len(ranked):
        raise ValueError("a distinct row has several sort keys")
    blocks = []
    start = 0
    for _, members in groupby(ranked, key=lambda row: [_rounded(row[place]) for place in places]):
        candidates = [row[:width] for row in members]
        size = min(start + len(candidates), skip + len(rows)) - max(start, skip)  # after OFFSET and LIMIT
        if size > 0:
            blocks.append(TiedRows(size, candidates))
        start += len(candidates)
    return blocks


def _place(key: exp.Expr, shown: Sequence[exp.Expr]) -> int | None:
    """Return the index of the result column that a sort key names by number, alias or spelling."""
    if key.is_int:
        return int(key.to_py()) - 1
    if any(column.is_star for column in shown):
        return None
    spelling = key.sql().lower()
    by_alias = (n for n, column in enumerate(shown) if column.alias and column.alias.lower() == spelling)
    by_spelling = (n for n, column in enumerate(shown) if column.unalias().sql().lower() == spelling)
    return next(by_alias, next(by_spelling, None))


def _cells(rows: list[Row]) -> Counter[object]:
    return Counter(_rounded(cell) for row in rows for cell in row)


def _rounded(cell: object) -> object:
    return float(f"{cell:.12g}") if isinstance(cell, float) else cell


def _within(rows: list[Row], candidates: list[Row]) -> bool:
    """Return whether each row has a candidate of its own."""
    have = Counter(rows)
    offered = Counter(candidates)
    missing = have - offered
    if not missing:
        return True
    spare = sorted((offered - have).elements(), key=_sort_key, reverse=True)
    for row in sorted(missing.elements(), key=_sort_key):
        index = next((i for i in reversed(range(len(spare))) if all(map(_close, row, spare[i]))), None)
        if index is None:
            return False
        del spare[index]
    return True


def _sort_key(row: Row) -> list[tuple[int, Any]]:
    return [(0, cell) if isinstance(cell, int | float) else (1, repr(cell)) for cell in row]


def _close(a: object, b: object) -> bool:
    if isinstance(a, int | float) and isinstance(b, int | float) and float in (type(a), type(b)):
        # The order of a sum moves the last digits. Rounding to six places moves small numbers more.
        return math.isclose(a, b, rel_tol=1e-11, abs_tol=1e-12) or (abs(a - b) <= min(1e-6, 1e-5 * abs(b)))
    return a == b
