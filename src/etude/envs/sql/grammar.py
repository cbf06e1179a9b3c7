"""The queries that a local model may write about a question, as a grammar in llguidance's Lark.

Each query has one spelling, that of `syntax.tidy`: keywords in capitals, names as the schema has them, and single
spaces. So no sample and no search is spent on another spelling of a query that has been tried.

A `SELECT` names its columns before its tables, so the parser follows the rules of all scopes at once, and drops each
when a name rules it out. Scope 0 is open: it has every column, and serves aliases, derived tables and large schemas.
"""

import functools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files

from etude.envs.sql.database import Database, literal
from etude.envs.sql.linking import Links
from etude.envs.sql.scopes import (
    JoinKey,
    JoinStep,
    Scope,
    Scopes,
    all_scopes,
    join_keys,
    loose_tables,
    misplaced_columns,
    scopes_for_repair,
    spellings,
)
from etude.envs.sql.stored_texts import KINDS, StoredText, StoredTexts

_OPEN: Scope = frozenset()

_DIALECT_RULES = {
    "sqlite": """
OWN_FUNCTION: "DATETIME" | "INSTR" | "JULIANDAY" | "STRFTIME" | "TIME"
TYPE: "INTEGER" | "REAL" | "TEXT" | "DATE" | "DECIMAL"
JOINING: "GROUP_CONCAT"
LIKE: "LIKE" | "NOT LIKE"
own_call: "CURRENT_DATE" | "IIF" "(" condition "," " " value "," " " value ")"
""",
    "postgres": """
OWN_FUNCTION: "AGE" | "CEIL" | "CONCAT" | "DATE_TRUNC" | "FLOOR" | "GREATEST" | "LEAST" | "STRPOS" | "TO_CHAR"
TYPE: "INTEGER" | "REAL" | "TEXT" | "DATE" | "DECIMAL"
JOINING: "STRING_AGG"
LIKE: "LIKE" | "NOT LIKE" | "ILIKE" | "NOT ILIKE"
own_call: "CURRENT_DATE"
    | "EXTRACT" "(" /YEAR|QUARTER|MONTH|WEEK|DAY|DOW|HOUR/ " " "FROM" " " value ")"
    | "INTERVAL" " " /'[0-9]{1,4} (YEAR|MONTH|WEEK|DAY|HOUR|MINUTE)S?'/i
""",
    "duckdb": """
OWN_FUNCTION: "CEIL" | "CONCAT" | "DATE_TRUNC" | "FLOOR" | "GREATEST" | "LEAST" | "STRFTIME" | "STRPOS"
TYPE: "INTEGER" | "REAL" | "DOUBLE" | "TEXT" | "DATE" | "DECIMAL"
JOINING: "LISTAGG"
LIKE: "LIKE" | "NOT LIKE" | "ILIKE" | "NOT ILIKE"
own_call: "CURRENT_DATE" | "EXTRACT" "(" /YEAR|QUARTER|MONTH|WEEK|DAY|DOW|HOUR/ " " "FROM" " " value ")"
""",
    "ansimysql": """
OWN_FUNCTION: "CEIL" | "CONCAT" | "DATEDIFF" | "DATE_FORMAT" | "DAY" | "FLOOR" | "GREATEST" | "LEAST" | "MONTH" | "YEAR"
TYPE: "SIGNED" | "DOUBLE" | "CHAR" | "DATE" | "DECIMAL"
JOINING: "GROUP_CONCAT"
LIKE: "LIKE" | "NOT LIKE"
own_call: "CURRENT_DATE" | "EXTRACT" "(" /YEAR|QUARTER|MONTH|WEEK|DAY|HOUR/ " " "FROM" " " value ")"
""",
}

_SCOPE_RULES = """
select#: (plain_head# | computed_head) from# tail#
tail#: (" " "WHERE" " " test# (" " CONNECTIVE " " test#)*)? (" " "GROUP BY" " " keys# having?)? (" " order#)? limit?
column#: KEY# | NUMBER# | TEXT# | MIXED#
aggregate#: "COUNT" "(" ("*" | distinct column#) ")" | AGGREGATE "(" column# ")"
plain_item#: (column# | aggregate#) label
plain_head#: begin ("*" | plain_item# ("," " " plain_item#)*) from
keys#: (column# | call | LABEL) ("," " " (column# | call | LABEL))*
rank#: (column# | aggregate# | call | arithmetic | LABEL) direction
order#: "ORDER BY" " " rank# ("," " " rank#)*
test#: free_test
    | linked#
    | column# " " (IS_NULL | against_query)
    | KEY# " " (COMPARISON " " ASKED | IN " " "(" ASKED ("," " " ASKED)+ ")")
    | NUMBER# " " (against_numbers | COMPARISON " " NUMBER#)
    | TEXT# " " against_texts
    | MIXED# " " (against_numbers | against_texts | against_forms)
"""


def query_grammar(stored: StoredTexts, links: Links, seen: Sequence[str], failed: str | None = None) -> str:
    """Return the grammar. A text or a number that the agent has `seen` in a result may stand anywhere.

    A key is compared only with such a number or one of the question, since any other id would be a guess.
    After a query has `failed`, the open scope is closed to a `SELECT`, so that the same mistake cannot be made again.
    An expression still takes its columns from there, but one that the query misplaced then needs its table's name.
    """
    narrowed = scopes_for_repair(stored.database, failed) if failed else None
    scopes = narrowed or all_scopes(stored.database)
    misplaced = misplaced_columns(stored.database, failed) if failed else set()
    seen_numbers = [text for text in seen if text.replace(".", "", 1).isdecimal()]
    any_run = " | QUOTED_RUN" if links.unknown is None else ""
    rules = [
        _scope_rules(stored, narrowed, misplaced, is_open=False) if narrowed else _schema_rules(stored),
        f"WORD: {any_of(literal(word)[1:-1] for word in links.words)}",
        f"ASKED_TEXT: {any_of(map(literal, [*(links.unknown or ()), *seen]))}{any_run}",
        f"LINKED_TEXT: {any_of(literal(found.text) for found in links.texts)}",
        f"ASKED: {any_of([*links.numbers, *seen_numbers])}",
    ]
    for number, scope in enumerate([_OPEN, *scopes]):
        rules.append(rule(f"linked{number}", _comparisons(stored.database, scope, links.texts) or ["NOTHING"]))
    return "\n".join(rules)


def _comparisons(database: Database, scope: Scope, texts: Iterable[StoredText]) -> list[str]:
    """Return the test of each of the scope's columns against its own texts."""
    by_column = defaultdict(list)
    for table, column, text in texts:
        if table in scope or scope is _OPEN:
            by_column[table, column].append(literal(text))
    tests = []
    for (table, column), literals in by_column.items():
        if scope is _OPEN:
            bare = database.name(column)
            names = f"({any_of([bare, f'{database.name(table)}.{bare}'])} | ALIAS {any_of([f'.{bare}'])})"
        else:
            names = any_of(spellings(database, scope, table, column))
        tests.append(f'{names} " " EQUALITY " " {any_of(literals)}')
    return tests


@functools.lru_cache(256)
def _schema_rules(stored: StoredTexts) -> str:
    return _scope_rules(stored, all_scopes(stored.database), set(), is_open=True)


def _scope_rules(stored: StoredTexts, scopes: Scopes, misplaced: set[str], is_open: bool) -> str:
    database = stored.database
    numbers = {scope: number for number, scope in enumerate([_OPEN, *scopes])}
    loose = loose_tables(database)
    open_sources = ["aliased join*", "derived join*"]
    if not scopes:
        open_sources.append("TABLE")
    if not any(scopes.values()):
        open_sources += ["TABLE keyed_join+", "TABLE keyed_join* loose_join join*", "LOOSE join+"]
    elif loose:
        open_sources += ["TABLE keyed_join* loose_join join*", "LOOSE join+"]
    rules = [
        files(__package__).joinpath("query.lark").read_text(encoding="utf-8"),
        _DIALECT_RULES[database.dialect],
        f"TABLE: {any_of(map(database.name, database.tables))}",
        f"LOOSE: {any_of(map(database.name, loose))}",
        rule("on_key", _key_joins(database) or ["NOTHING"]),
        rule("select", (f"select{number}" for scope, number in numbers.items() if is_open or scope is not _OPEN)),
        rule("from0", open_sources),
        *_from_rules(database, scopes, numbers),
    ]
    for scope, number in numbers.items():
        own = _SCOPE_RULES.replace("#", str(number))
        if scope is _OPEN:  # the last rule is that of a test, which here also joins tables
            own += '    | column0 " " COMPARISON " " column0'
        rules += [own, *_column_rules(stored, scope, number, misplaced)]
    return "\n".join(rules)


def _key_joins(database: Database) -> list[str]:
    """Return what may follow `JOIN` in the open scope: a table, on one of its foreign keys or one that points at it."""
    equations = defaultdict(list)
    for key in join_keys(database):
        pair = frozenset([key.table, key.target])
        for table in key.table, key.target:
            equations[database.name(table)].append(_equation(database, pair, key))
    return [f'{any_of([table])} " " "ON" " " ({" | ".join(own)})' for table, own in equations.items()]


def _equation(database: Database, scope: Scope, key: JoinKey) -> str:
    source = any_of(spellings(database, scope, key.table, key.column))
    target = any_of(spellings(database, scope, key.target, key.target_column))
    return f'({source} " " "=" " " {target} | {target} " " "=" " " {source})'


def _from_rules(database: Database, scopes: Scopes, numbers: Mapping[Scope, int]) -> Iterator[str]:
    """Yield the rule `fromN` of each scope: its one table, or a smaller scope joined to one more."""
    for scope, steps in scopes.items():
        joins = [_join(database, scope, step, numbers[step.rest]) for step in steps]
        yield rule(f"from{numbers[scope]}", joins or [any_of(map(database.name, scope))])


def _join(database: Database, scope: Scope, step: JoinStep, rest: int) -> str:
    table = any_of([database.name(step.table)])
    return f'from{rest} " " JOIN " " {table} " " "ON" " " {_equation(database, scope, step.key)}'


def _column_rules(stored: StoredTexts, scope: Scope, number: int, misplaced: set[str]) -> Iterator[str]:
    """Yield a terminal for each kind of column. In the open scope, its table's name or any alias may go before one."""
    database = stored.database
    for kind in KINDS:
        columns = [column for column, own in stored.kinds.items() if own == kind]
        if scope is _OPEN:
            in_full = any_of(f"{database.name(table)}.{database.name(name)}" for table, name in columns)
            bare = any_of(database.name(name) for _, name in columns if name not in misplaced)
            body = f'(ALIAS ".")? {bare} | {in_full}'
            if kind == "mixed":
                body += ' | ALIAS "." LABEL'
        else:
            in_scope = (spellings(database, scope, table, name) for table, name in columns if table in scope)
            body = any_of(spelling for each in in_scope for spelling in each)
        yield f"{kind.upper()}{number}: {body}"


def rule(name: str, ways: Iterable[str]) -> str:
    """Return a rule with these alternatives."""
    return f"{name}: " + "\n    | ".join(ways)


def any_of(texts: Iterable[str]) -> str:
    """Return an expression for exactly one of these texts. With none, it matches nothing."""
    ways = [json.dumps(text) for text in dict.fromkeys(texts)]
    return f"({' | '.join(ways)})" if len(ways) > 1 else next(iter(ways), "NOTHING")
