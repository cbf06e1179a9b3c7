"""What is looked up for a question before the agent's first turn: its tables, their keys and the values that it names.

All of it follows from the question and the database. The gold query is never read.
"""

from collections.abc import Iterator

from etude.envs.sql.database import Database, literal
from etude.envs.sql.linking import Links
from etude.envs.sql.scopes import JoinKey, join_keys, with_connecting_tables
from etude.envs.sql.stored_texts import StoredText, name_stems, plain, stems

_MOST_TABLES = 6
_MOST_COLUMNS = 30
_MOST_KEYS = 4
_MOST_VALUES = 6
_MOST_FOR_ONE_NAME = 3


def table_line(database: Database, table: str) -> str:
    """Return a table with all its columns, as `Album(AlbumId, Title)`."""
    return f"{database.name(table)}({', '.join(database.name(column.name) for column in database.tables[table])})"


def hint_lines(database: Database, links: Links, question: str, has_schema: bool) -> Iterator[str]:
    """Yield the lines. The likeliest tables are among them unless the system prompt `has_schema`."""
    tables = with_connecting_tables(database, links.tables[:_MOST_TABLES])
    if not has_schema:
        yield from (_short_table_line(database, table, question) for table in tables)
    keys = [key for key in join_keys(database) if not _is_evident(key)]
    if between := [key for key in keys if key.table in tables and key.target in tables]:
        yield f"Keys: {', '.join(_equation(database, key) for key in between[:_MOST_KEYS])}"
    if values := hinted_texts(links):
        yield f"Values: {', '.join(_comparison(database, found) for found in values)}"


def hinted_texts(links: Links) -> list[StoredText]:
    """Return the stored texts that the question names, those of the likelier tables first.

    A name that may stand for many different texts is left out. The agent looks that one up.
    """
    place = {table: number for number, table in enumerate(links.tables)}
    hinted = []
    for meanings in [*links.named, *links.spelt_out]:
        if len({plain(found.text) for found in meanings}) <= _MOST_FOR_ONE_NAME:
            hinted += sorted(meanings, key=lambda found: place.get(found.table, len(place)))[:_MOST_FOR_ONE_NAME]
    return list(dict.fromkeys(hinted))[:_MOST_VALUES]


def _is_evident(key: JoinKey) -> bool:
    """Whether the column's name tells what it refers to, as `ArtistId` does."""
    return key.column.lower() == key.target_column.lower() or name_stems(key.target) <= name_stems(key.column)


def _short_table_line(database: Database, table: str, question: str) -> str:
    """Of a very wide table, the keys and the columns that share a word with the question are preferred."""
    columns = database.tables[table]
    if len(columns) <= _MOST_COLUMNS:
        return table_line(database, table)
    asked = stems(question)
    ranked = sorted(columns, key=lambda own: not (own.is_key or own.references or name_stems(own.name) & asked))
    kept = [database.name(column.name) for column in columns if column in ranked[:_MOST_COLUMNS]]
    return f"{database.name(table)}({', '.join(kept)}, ...)"


def _equation(database: Database, key: JoinKey) -> str:
    name = database.name
    return f"{name(key.table)}.{name(key.column)} = {name(key.target)}.{name(key.target_column)}"


def _comparison(database: Database, found: StoredText) -> str:
    return f"{database.name(found.table)}.{database.name(found.column)} = {literal(found.text)}"
