"""Which queries training never sees. That follows from a query's text alone, so no wording of it is in both splits."""

import hashlib
import re
from typing import Literal

Novelty = Literal["query", "shape"]

_TEST_SHARE = 10
"""One query in this many is a test query."""

_FEATURES = {
    "join": r" JOIN ",
    "several columns": r", ",
    "set operation": r" (INTERSECT|EXCEPT|UNION) ",
    "grouping": r" GROUP BY ",
    "having": r" HAVING ",
    "filter": r" WHERE ",
    "order": r" ORDER BY ",
    "limit": r" LIMIT ",
    "pattern": r"LIKE ",
    "range": r" BETWEEN ",
    "either": r" OR ",
    "null": r" IS NULL",
    "absence": r" NOT IN \(SELECT ",
    "comparison with a subquery": r" [<>] \(SELECT ",
    "average or total": r"^SELECT (AVG|SUM)\(",
}
_HELD_OUT_SHAPES = (
    {"grouping", "pattern"},
    {"having", "filter", "order"},
    {"absence", "order"},
    {"comparison with a subquery", "limit"},
    {"range", "limit"},
    {"either", "order"},
    {"null", "average or total"},
    {"pattern", "average or total"},
)
"""Combinations that people seldom ask for. Training sees each of their parts often, but never the parts together."""


def novelty_of(sql: str) -> Novelty | None:
    """Return what training never sees of a test query, or None for a training query.

    Queries that differ only in `DISTINCT` or in the bound of `HAVING` fall on one side. The plainest of all, such as
    the count of a table's rows, are always trained on.
    """
    if held_out_shapes(sql):
        return "shape"
    if not _features(sql) - {"average or total"}:
        return None
    canonical = re.sub(r"DISTINCT |(?<= HAVING ).*", "", sql)
    return "query" if hashlib.sha256(canonical.encode()).digest()[0] % _TEST_SHARE == 0 else None


def held_out_shapes(sql: str) -> set[frozenset[str]]:
    """Return the held-out combinations that a query has."""
    features = _features(sql)
    return {frozenset(shape) for shape in _HELD_OUT_SHAPES if shape <= features}


def _features(sql: str) -> set[str]:
    bare = re.sub(r"'[^']*'|\"[^\"]*\"", "_", sql)
    return {name for name, pattern in _FEATURES.items() if re.search(pattern, bare)}
