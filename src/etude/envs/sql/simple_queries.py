"""The simplest queries that could answer a question, as a grammar. A search for a first success tries these first.

Each is one `SELECT` that uses every name and number of the question once, and holds no other constant. It has one
spelling, so the search tries no query twice. The grammar leans on English words and may miss the right query, so no
answer of the agent is ever limited to it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from etude.envs.sql.database import literal
from etude.envs.sql.grammar import any_of, rule
from etude.envs.sql.linking import Links
from etude.envs.sql.scopes import Scope, Scopes, scopes_around, spellings
from etude.envs.sql.stored_texts import StoredText, StoredTexts

_MOST_CONDITIONS = 5
_LARGEST_COUNT = 100
_COMPARING = r"than|over|under|above|below|least|most|after|before|since|until|exceed\w*|up to|[<>]=?"
_SORTING = re.compile(r"(?i)\b(order(ed)? (by|of)|sort|rank|ascending|descending|alphabetic)")

_COMMON_RULES = """
direction: (" " "DESC")?
EQUALITY: "=" | "<>"
INEQUALITY: "<" | ">" | "<=" | ">="
NOTHING: "?" & "!"
"""


def simple_grammar(stored: StoredTexts, links: Links, question: str) -> str | None:
    """Return a grammar in llguidance's Lark, or None if no simple query fits the question."""
    relevant = list(links.tables)
    for stated in links.stated:
        holders = [table for table, _ in _columns_for(stored, links, stated)]
        if not set(holders) & set(relevant):
            relevant += dict.fromkeys(holders)
    relevant = relevant or list(stored.database.tables)
    scopes = scopes_around(stored.database, relevant)
    rules = [_COMMON_RULES]
    queries = []
    for number, (scope, steps) in enumerate(scopes.items()):
        writer = _ScopeWriter(stored, links, question, scope, number)
        has_needless_table = any(step.table not in relevant for step in steps)
        if not has_needless_table and writer.has_columns and (own := list(writer.queries())):
            queries += own
            rules += writer.rules(scopes)
    return "\n".join([rule("start", queries), *rules]) if queries else None


def _columns_for(stored: StoredTexts, links: Links, number: str) -> Iterator[tuple[str, str]]:
    """Yield each column in whose range the number lies, with its table."""
    for column, (least, most) in stored.ranges.items():
        if least <= float(number) <= most and (stored.kinds[column] != "key" or number in links.ids):
            yield column


class _ScopeWriter:
    """Writes the queries over one set of tables. The names of its rules end in `number`."""

    def __init__(self, stored: StoredTexts, links: Links, question: str, scope: Scope, number: int) -> None:
        self._stored = stored
        self._links = links
        self._question = question
        self._scope = scope
        self._number = number

    @property
    def has_columns(self) -> bool:
        return bool(self._shown_columns())

    def rules(self, scopes: Scopes) -> list[str]:
        """Return the rules that its queries refer to."""
        n = self._number
        aggregates = [f'"COUNT" "(" ("*" | "DISTINCT" " " COLUMN{n}) ")"']
        if self._columns("number"):  # an opening that no column can follow would leave the model with no token
            aggregates.append(f'("SUM" | "AVG") "(" AMOUNT{n} ")"')
        if self._columns("number", "mixed"):
            aggregates.append(f'("MIN" | "MAX") "(" ORDERED{n} ")"')
        return [
            f"COLUMN{n}: {any_of(self._shown_columns())}",
            f"AMOUNT{n}: {any_of(self._columns('number'))}",
            f"ORDERED{n}: {any_of(self._columns('number', 'mixed') or self._shown_columns())}",
            f'from{n}: " " "FROM" " " {any_of([self._joined(scopes)])}',
            f'rows{n}: "SELECT" " " ("DISTINCT" " ")? COLUMN{n} ("," " " COLUMN{n}){{0,2}} from{n}',
            rule(f"aggregate{n}", aggregates),
        ]

    def queries(self) -> Iterator[str]:
        """Yield each shape of a query. One number may be the count of a `LIMIT` or a `HAVING`."""
        stated = self._links.stated
        named = [self._text_tests(meanings) for meanings in self._links.named]
        for count in None, *(each for each in stated if each.isdecimal() and int(each) <= _LARGEST_COUNT):
            tests = [*named, *(self._number_tests(each) for each in stated if each != count)]
            if all(tests) and len(tests) <= _MOST_CONDITIONS:
                yield from self._shapes(self._where(tests), count)

    def _shapes(self, where: str, count: str | None) -> Iterator[str]:
        n = self._number
        aggregate = f"aggregate{n}"
        in_words = [each for each in self._links.numbers if each not in self._links.stated]
        limit = f'direction " " "LIMIT" " " {any_of([count] if count else ["1", *in_words])}'
        by_column = f'" " "ORDER BY" " " ORDERED{n} {limit}'
        after_groups = f'" " "ORDER BY" " " {aggregate} {limit}'
        if count and self._is_compared(count):
            after_groups = f'" " "HAVING" " " {aggregate} " " INEQUALITY " " {any_of([count])}'
        elif count:
            yield f"rows{n} {where} {by_column}"
        else:
            if _SORTING.search(self._question):
                by_column += f' | " " "ORDER BY" " " COLUMN{n} direction'
                after_groups += f' | " " "ORDER BY" " " {aggregate} direction'
            yield f"rows{n} {where} ({by_column})?"
            yield f'"SELECT" " " {aggregate} ("," " " {aggregate})? from{n} {where}'
        for column in (any_of([name]) for name in self._shown_columns()):
            grouped = f'from{n} {where} " " "GROUP BY" " " {column}'
            yield f'"SELECT" " " {column} {grouped} ({after_groups})'
            yield f'"SELECT" " " {column} "," " " {aggregate} {grouped} ({after_groups}){"" if count else "?"}'

    def _where(self, tests: Sequence[Sequence[str]]) -> str:
        """Return one test of each list. A question that names nothing may still mean one of the linked texts."""
        conditions = ' " " "AND" " " '.join(f"({' | '.join(ways)})" for ways in tests)
        spare = "" if self._links.named else " | ".join(self._text_tests(self._links.texts))
        if not tests:
            return f'(" " "WHERE" " " ({spare}))?' if spare else ""
        return f'" " "WHERE" " " {conditions}' + (f' (" " "AND" " " ({spare}))?' if spare else "")

    def _text_tests(self, texts: Iterable[StoredText]) -> list[str]:
        return [
            f'{any_of([self._name(table, column)])} " " EQUALITY " " {any_of([literal(text)])}'
            for table, column, text in texts
            if table in self._scope
        ]

    def _number_tests(self, number: str) -> list[str]:
        columns = _columns_for(self._stored, self._links, number)
        names = [self._name(table, column) for table, column in columns if table in self._scope]
        operator = "INEQUALITY" if self._is_compared(number) else '"="'
        return [f'{any_of(names)} " " {operator} " " {any_of([number])}'] if names else []

    def _is_compared(self, number: str) -> bool:
        """Return whether the number is a bound, as in "over 30", "between 2 and 5" or "3 or more"."""
        written = re.escape(number)
        pattern = rf"(?i)({_COMPARING})\W+(\w+\W+)?{written}\b|\bbetween\b|\b{written} or \w+"
        return bool(re.search(pattern, self._question.replace(",", "")))

    def _shown_columns(self) -> list[str]:
        shown = self._columns("number", "text", "mixed", *(["key"] if self._links.speaks_of_ids else []))
        shown = shown or self._columns(*self._stored.kinds.values())
        given = self._given_columns()
        return [column for column in shown if column not in given] or shown

    def _given_columns(self) -> set[str]:
        """Return the columns whose value the question names. To select one would only repeat the question."""
        holders = (
            {self._name(table, column) for table, column, _ in meanings if table in self._scope}
            for meanings in self._links.named
        )
        return {column for columns in holders if len(columns) == 1 for column in columns}

    def _columns(self, *kinds: str) -> list[str]:
        columns = self._stored.kinds.items()
        return [self._name(table, name) for (table, name), kind in columns if table in self._scope and kind in kinds]

    def _name(self, table: str, column: str) -> str:
        return spellings(self._stored.database, self._scope, table, column)[0]

    def _joined(self, scopes: Scopes) -> str:
        """Return one way to write the tables. If it can, it goes from a foreign key to the table that it names."""
        name = self._stored.database.name
        joins: list[str] = []
        rest = self._scope
        while scopes[rest]:
            rest, table, key = max(scopes[rest], key=lambda step: step.table == step.key.target)
            equal = f"{self._name(key.table, key.column)} = {self._name(key.target, key.target_column)}"
            joins.insert(0, f" JOIN {name(table)} ON {equal}")
        [first] = rest
        return name(first) + "".join(joins)
