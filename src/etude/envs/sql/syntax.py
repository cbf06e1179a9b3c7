"""What can be read from the text of a query, without running it."""

import functools
import logging
import re
from collections import Counter
from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.scope import Scope, traverse_scope

from etude.envs.sql.database import Database

logging.getLogger("sqlglot").setLevel(logging.ERROR)

_TERM = re.compile(r"\d+(?:\.\d+)?|\w+|[<>!]=|[<>=*]")
_WRITING = """
    alter analyze attach call cluster comment copy create delete detach do drop grant insert lock merge reassign
    refresh reindex replace revoke truncate update vacuum
""".split()
# Texts, quoted names and comments, then words and single marks.
_LEXEME = re.compile(r"""(?s)'[^']*'|"[^"]*"|\$\$.*?\$\$|--[^\n]*|/\*.*?\*/|(\w+|[;(=])""")


def statements(sql: str) -> list[list[str]]:
    """Return the bare words of each statement in lower case, with its opening brackets and equals signs."""
    words = " ".join(filter(None, _LEXEME.findall(sql.lower())))
    return [part.split() for part in words.split(";") if part.strip()]


def writes(sql: str) -> bool:
    """Return whether any statement sets out to change something, even one that the database would call malformed."""
    changes = {("insert", "into"), ("delete", "from"), ("merge", "into"), ("replace", "into"), ("(", "update")}
    return any(
        words[0] in _WRITING
        or (words[0] == "pragma" and "=" in words)
        or (words[0] in ("select", "with") and "into" in words)
        or (words[0] == "with" and {"update", "set"} <= set(words))
        or bool(changes & set(pairwise(words)))
        for words in statements(sql)
    )


def is_multi_step(sql: str, question: str) -> bool:
    """Return whether a query joins, nests, or compares with a stored text that the question doesn't spell out."""
    words = [word for statement in statements(sql) for word in statement]
    texts = (text.replace("''", "'").strip("%").lower() for text in re.findall(r"'((?:[^']|'')*)'", sql))
    return "join" in words or words.count("select") > 1 or any(text not in question.lower() for text in texts)


def parse(database: Database, sql: str) -> exp.Query | None:
    """Return the syntax tree of `sql`, or None unless it is exactly one query."""
    try:
        found = [s for s in sqlglot.parse(sql, database.dialect) if s and not isinstance(s, exp.Semicolon)]
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None
    return found[0] if len(found) == 1 and isinstance(found[0], exp.Query) else None


def terms(sql: str) -> Counter[str]:
    """Count the words, numbers and operators of any text, so that a query which doesn't parse can be compared too."""
    return Counter(_TERM.findall(sql.lower()))


def phrases(sql: str) -> Counter[tuple[str, str]]:
    """Count each pair of neighbouring terms, which tells a column that is selected from one that is compared."""
    return Counter(pairwise([*_TERM.findall(sql.lower()), ""]))


def constants(sql: str) -> Counter[str]:
    """Count the words inside a query's quoted texts, in their own case, and its numbers."""
    return Counter(_TERM.findall(" ".join(re.findall(r"'[^']*'|\b\d[\d.]*", sql))))


@functools.lru_cache(4096)
def tidy(database: Database, sql: str) -> str:
    """Return the query in one short style: the schema's spelling, single quotes, and only the aliases that it needs.

    The caller checks that the result is the same.
    """
    query = parse(database, sql)
    if query is None:
        return sql
    spelling = {column.name.lower(): column.name for columns in database.tables.values() for column in columns}
    known = {*spelling, *(alias.alias.lower() for alias in query.find_all(exp.Alias))}
    for column in list(query.find_all(exp.Column)):
        if not column.table and column.this.args.get("quoted") and column.name.lower() not in known:
            column.replace(exp.Literal.string(column.name))  # SQLite reads an unknown "name" as text
    try:
        for scope in traverse_scope(query):
            _drop_aliases(database, scope)
    except sqlglot.errors.SqlglotError:
        return sql
    for table in query.find_all(exp.Table):
        if isinstance(table.this, exp.Identifier):
            table.this.set("this", database.table(table.name) or table.name)
    for column in query.find_all(exp.Column):
        if isinstance(column.this, exp.Identifier):
            column.this.set("this", _spelling(database, column) or spelling.get(column.name.lower(), column.name))
    for count in query.find_all(exp.Count):
        if isinstance(count.this, exp.Literal):
            count.set("this", exp.Star())
    _shorten_aliases(query, spelling.keys())
    _negate_in_place(query, database.dialect)
    return query.sql(database.dialect, comments=False)


def _negate_in_place(query: exp.Query, dialect: str) -> None:
    """`sqlglot` writes `NOT a IN (...)` and `NOT a IS NULL`. Models know `a NOT IN` and `a IS NOT NULL` better."""
    for negation in list(query.find_all(exp.Not)):
        test = negation.this
        if isinstance(test, exp.In | exp.Like | exp.ILike) and isinstance(test.this, exp.Column):
            test.set("this", exp.var(f"{test.this.sql(dialect)} NOT"))
            negation.replace(test)
        elif isinstance(test, exp.Is) and isinstance(test.expression, exp.Null):
            test.set("expression", exp.var("NOT NULL"))
            negation.replace(test)


def _spelling(database: Database, column: exp.Column) -> str | None:
    """Return the column's name as its own table spells it. Two tables may differ in its letter case."""
    select = column.find_ancestor(exp.Select)
    for source in select.find_all(exp.Table) if select else ():
        table = database.table(source.name)
        if table and column.table.lower() in ("", source.alias_or_name.lower()):
            for own in database.tables[table]:
                if own.name.lower() == column.name.lower():
                    return own.name
    return None


def _shorten_aliases(query: exp.Query, columns: Collection[str]) -> None:
    """Name the tables' aliases T1, T2 and so on, and the columns' c1, c2 and so on, as the mask has them."""
    tables = dict.fromkeys(alias.name.lower() for alias in query.find_all(exp.TableAlias, bfs=False))
    labels = dict.fromkeys(alias.alias.lower() for alias in query.find_all(exp.Alias, bfs=False))
    table_names = {name: f"T{number}" for number, name in enumerate(tables, 1)}
    label_names = {name: f"c{number}" for number, name in enumerate(labels, 1) if name not in columns}
    common_tables = {cte.alias.lower() for cte in query.find_all(exp.CTE)}
    for identifier in query.find_all(exp.Identifier):
        name = identifier.name.lower()
        names = label_names
        if isinstance(identifier.parent, exp.TableAlias) or identifier.arg_key == "table":
            names = table_names
        elif isinstance(identifier.parent, exp.Table):
            names = table_names if name in common_tables else {}
        if name in names:
            identifier.set("this", names[name])
            identifier.set("quoted", False)


def _drop_aliases(database: Database, scope: Scope) -> None:
    sources = [node for node, _ in scope.selected_sources.values()]
    tables = {s.alias_or_name.lower(): s for s in sources if isinstance(s, exp.Table) and database.table(s.name)}
    if len({table.name.lower() for table in tables.values()}) != len(sources):
        return  # a self-join or a derived table needs its aliases
    own = [column for column in scope.expression.find_all(exp.Column) if column.table.lower() in tables]
    nested = [column for column in own if column.find_ancestor(exp.Select) is not scope.expression]
    if nested:
        return  # a correlated subquery
    real = {alias: database.table(table.name) or "" for alias, table in tables.items()}
    holders = Counter(column.name.lower() for table in real.values() for column in database.tables[table])
    for column in own:
        table = real[column.table.lower()]
        in_join = len(real) > 1 and (
            holders[column.name.lower()] != 1 or column.find_ancestor(exp.Join, exp.Select) is not scope.expression
        )
        column.set("table", exp.to_identifier(table) if in_join else None)
    for source in tables.values():
        source.set("alias", None)


class ComparedText(NamedTuple):
    """A condition `column = 'text'`, with the names as the schema spells them."""

    table: str
    column: str
    text: str


def compared_texts(database: Database, sql: str) -> list[ComparedText]:
    """Return each distinct `column = 'text'` of a query, in order."""
    query = parse(database, sql)
    if query is None:
        return []
    found = []
    for equal in query.find_all(exp.EQ, bfs=False):
        column = equal.this
        text = equal.expression
        select = equal.find_ancestor(exp.Select)
        if not (isinstance(column, exp.Column) and text.is_string and select):
            continue
        for source in select.find_all(exp.Table):
            table = database.table(source.name)
            if not table or column.table.lower() not in ("", source.alias_or_name.lower()):
                continue
            names = [own.name for own in database.tables[table] if own.name.lower() == column.name.lower()]
            if names:
                found.append(ComparedText(table, names[0], text.name))
                break
    return list(dict.fromkeys(found))
