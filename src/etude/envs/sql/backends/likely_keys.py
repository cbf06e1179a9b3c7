"""Finds the likely keys of tables that declare none, from their names and their values.

A primary key has a key's name, and a distinct value in every row. A foreign key's values stand in such a column of
another table. Small whole numbers do that by chance, so for them the name must point at that table too.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from etude.envs.sql.backends.key_names import Match, is_generic, is_key_name, is_same_name, match
from etude.envs.sql.database import Column, ForeignKey, Row, literal, quoted

_SAMPLED_ROWS = 100_000
_SAMPLED_VALUES = 100
_LONGEST_KEY = 100
_SHARE_IF_NAMED = 0.8
"""Exports often hold a few rows whose parent was deleted or filtered out."""
_FEWEST_IF_UNNAMED = 3
_LEAST_UNNAMED_ID = 1000
_WHOLE = re.compile(r"(?i)[a-z]*int(eger)?")
_TEXT = re.compile(r"(?i)text|varchar|uuid")
_FRACTIONAL = re.compile(r"(?i)real|double")  # pandas writes ids as 3.0 once one is missing


class _Link(NamedTuple):
    """A column that may refer to `target`."""

    table: str
    column: str
    target: ForeignKey
    named: Match


def with_likely_keys(tables: Mapping[str, list[Column]], query: Callable[[str], list[Row]]) -> dict[str, list[Column]]:
    """Return the tables with their likely keys marked. A primary key that a table declares is kept.

    `query` runs SQL that SQLite and DuckDB both read. It may return no rows for a query that takes too long.
    """
    return _KeyFinder(tables, query).marked_tables()


class _KeyFinder:
    def __init__(self, tables: Mapping[str, list[Column]], query: Callable[[str], list[Row]]) -> None:
        self._tables = tables
        self._query = query
        self._is_unique = functools.cache(self._check_unique)
        self._sample = functools.cache(self._read_sample)
        self._keys = {table: self._primary_key(table) for table in tables}

    def marked_tables(self) -> dict[str, list[Column]]:
        references = self._references()
        for target in references.values():  # such as the name of a country, in a table that has no id
            self._keys[target.table] = self._keys[target.table] or [target.column]
        marked = {}
        for table, columns in self._tables.items():
            pair = [column.name for column in columns[:2] if (table, column.name) in references]
            key = self._keys[table]
            if not key and len(pair) == 2 and self._is_unique(table, *pair):
                key = pair
            marked[table] = [
                replace(column, is_key=column.name in key, references=references.get((table, column.name)))
                for column in columns
            ]
        return marked

    def _primary_key(self, table: str) -> list[str]:
        columns = self._tables[table]
        if declared := [column.name for column in columns if column.is_key]:
            return declared
        ranked = []
        for position, column in enumerate(columns):
            if not _can_be_key(column) or not is_key_name(column.name):
                continue
            own = match(column.name, table, is_own_table=False)
            others = (match(column.name, other, is_own_table=False) for other in self._tables if other != table)
            if max(others, default=Match.NONE) > own:
                continue
            if position == 0 or own > Match.ROLE or is_generic(column.name):
                ranked.append((column.name.lower() != "id", position, column.name))
        return next(([name] for *_, name in sorted(ranked) if self._is_unique(table, name)), [])

    def _references(self) -> dict[tuple[str, str], ForeignKey]:
        by_target: defaultdict[ForeignKey, list[_Link]] = defaultdict(list)
        for table, columns in self._tables.items():
            for column in columns:
                for link in self._possible_links(table, column):
                    by_target[link.target].append(link)
        by_column: defaultdict[tuple[str, str], list[_Link]] = defaultdict(list)
        for target, links in by_target.items():
            for link in self._supported(target, links):
                by_column[link.table, link.column].append(link)
        references = {}
        for place, links in by_column.items():
            best = [link.target for link in links if link.named == max(link.named for link in links)]
            if len({target.table for target in best}) == 1:  # between two tables that fit alike, neither is chosen
                references[place] = min(best, key=lambda target: target.column not in self._keys[target.table])
        return references

    def _possible_links(self, table: str, column: Column) -> Iterator[_Link]:
        if self._keys[table] == [column.name] or is_generic(column.name):
            return
        if not _can_be_key(column) and not (_FRACTIONAL.fullmatch(column.type) and is_key_name(column.name)):
            return
        for parent, targets in self._tables.items():
            named = match(column.name, parent, is_own_table=parent == table)
            if parent == table and named not in (Match.ROLE, Match.ENDING):
                continue
            for target in filter(_can_be_key, targets):
                is_primary = self._keys[parent] == [target.name]
                same_name = is_same_name(column.name, target.name)
                if parent == table and same_name:
                    continue
                link = _Link(table, column.name, ForeignKey(parent, target.name), named)
                if is_primary and same_name:
                    yield link._replace(named=max(named, Match.LAST_WORD))
                elif is_primary:
                    if named or self._is_telling(table, column):
                        yield link
                elif named >= Match.ENDING and parent != table and (same_name or _are_texts(column, target)):
                    yield link

    def _is_telling(self, table: str, column: Column) -> bool:
        """Return whether the column's values would not stand among another table's keys by chance."""
        if not _TEXT.fullmatch(column.type) and not is_key_name(column.name):
            return False
        sample = self._sample(table, column.name)
        is_small = any(value.isdecimal() and int(value) < _LEAST_UNNAMED_ID for value in sample)
        return len(sample) >= _FEWEST_IF_UNNAMED and not is_small

    def _supported(self, target: ForeignKey, links: Sequence[_Link]) -> list[_Link]:
        """Return the links whose values the target holds. One scan of its table serves them all."""
        wanted = sorted({value for link in links for value in self._sample(link.table, link.column)})
        if not wanted or not self._is_unique(*target):
            return []
        key = f"CAST({quoted(target.column)} AS TEXT)"
        listed = ", ".join(map(literal, wanted))
        held = {
            value for (value,) in self._query(f"SELECT {key} FROM {quoted(target.table)} WHERE {key} IN ({listed})")
        }
        supported = []
        for link in links:
            sample = self._sample(link.table, link.column)
            needed = _SHARE_IF_NAMED if link.named > Match.ROLE else 1
            if sample and len(sample & held) >= needed * len(sample):
                supported.append(link)
        return supported

    def _check_unique(self, table: str, *columns: str) -> bool:
        filled = " AND ".join(f"{quoted(column)} IS NOT NULL" for column in columns)
        distinct = f"SELECT DISTINCT {', '.join(map(quoted, columns))} FROM {quoted(table)} WHERE {filled}"
        counts = self._query(f"SELECT COUNT(*), (SELECT COUNT(*) FROM ({distinct})) FROM {quoted(table)}")
        return any(rows == values > 0 for rows, values in counts)

    def _read_sample(self, table: str, column: str) -> frozenset[str]:
        """Return some of the column's values as texts."""
        name = quoted(column)
        rows = f"SELECT {name} FROM {quoted(table)} WHERE {name} IS NOT NULL LIMIT {_SAMPLED_ROWS}"
        found = self._query(f"SELECT DISTINCT {name} FROM ({rows}) LIMIT {_SAMPLED_VALUES}")
        texts = [str(value).removesuffix(".0") if isinstance(value, float) else str(value) for (value,) in found]
        is_prose = any(len(text) > _LONGEST_KEY or "\0" in text for text in texts)
        return frozenset() if is_prose else frozenset(texts)


def _can_be_key(column: Column) -> bool:
    return bool(_WHOLE.fullmatch(column.type) or _TEXT.fullmatch(column.type))


def _are_texts(*columns: Column) -> bool:
    return all(_TEXT.fullmatch(column.type) for column in columns)
