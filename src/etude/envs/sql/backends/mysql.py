"""Read-only access to a MySQL or MariaDB server.

Each query is one statement in a read-only session, which is then reset. That stops writes. An account that can reach
past the database is refused, and what else a query may read is up to its grants.
"""

import contextlib
import functools
import math
import re
import time

import pymysql
from pymysql.constants import ER
from pymysql.cursors import SSCursor

import etude
from etude.envs.sql.backends.mysql_dialect import AnsiMySql
from etude.envs.sql.backends.mysql_sessions import MySqlConnection, SessionPool, all_rows, cause
from etude.envs.sql.backends.worker.results import take_rows
from etude.envs.sql.database import (
    MAX_BYTES,
    READ_ONLY,
    Column,
    Database,
    ForeignKey,
    QueryError,
    Rows,
    any_case,
    literal,
    quoted,
    timed_out,
)
from etude.envs.sql.syntax import writes

_SCHEMA_SECONDS = 60
_VERSION_SECONDS = 10
_WRITE_IN_READ_ONLY_TRANSACTION = 1792
_CLIENT_ERRORS = range(2000, 3000)

# Texts, quoted names and comments, as the server reads them under SQL_MODE.
_QUOTED_OR_COMMENT = re.compile(r"""(?s)'[^']*'|"[^"]*"|`[^`]*`|(?:#|--(?=[\0-\x20\x7f]))[^\n]*|/\*(?![!+]|M!).*?\*/""")
_POWERS = re.compile(r"ALL PRIVILEGES|FILE|SUPER|SHUTDOWN|SET USER|\w+[ _]ADMIN")
_COLUMNS = """
SELECT table_name, column_name, data_type FROM information_schema.columns
WHERE table_schema = DATABASE() AND privileges LIKE '%select%' ORDER BY LOWER(table_name), ordinal_position
"""
_KEYS = """
SELECT table_name, column_name, constraint_name, referenced_table_name, referenced_column_name
FROM information_schema.key_column_usage
WHERE table_schema = DATABASE() AND (constraint_name = 'PRIMARY' OR referenced_table_schema = table_schema)
ORDER BY constraint_name DESC
"""


class MySql(Database):
    """A database on MySQL 8 or MariaDB 10.6, or later."""

    dialect = AnsiMySql.__name__.lower()

    def __init__(self, url: str) -> None:
        self._pool = SessionPool(url)
        self.place = self._pool.place
        try:
            with self._pool.session(_SCHEMA_SECONDS) as connection:
                self._refuse_powers(connection)
                self.tables = _read_tables(connection)
                self._reserved = _reserved_names(connection, self.tables)
        except pymysql.Error as error:
            raise etude.EtudeError(f"{self.place}: its schema cannot be read: {cause(error)}.") from None
        if not self.tables:
            raise etude.EtudeError(f"{self.place}: this account can read no table in it.")

    def name(self, identifier: str) -> str:
        return quoted(identifier) if identifier.lower() in self._reserved else super().name(identifier)

    def year(self, column: str) -> str:
        return f"DATE_FORMAT({column}, '%Y')"

    def month(self, column: str) -> str:
        return f"DATE_FORMAT({column}, '%Y-%m')"

    def contains(self, column: str, word: str) -> str:
        return f"CAST({column} AS CHAR) REGEXP {literal(any_case(word))}"

    def version(self) -> object:
        """Return a value that changes every ten seconds, since the server keeps no reliable mark of its data.

        So a group's episodes share one run of their gold query, whose result is never older than that.
        """
        return time.monotonic() // _VERSION_SECONDS

    def _run(self, sql: str, seconds: float, max_rows: int) -> Rows:
        _require_reading(sql)
        started = math.inf
        try:
            with self._pool.session(seconds) as connection:
                started = time.monotonic()
                result = self._fetch(connection, sql, max_rows)
                is_late = time.monotonic() - started >= seconds
        except pymysql.Error as error:
            raise self._failure(error, time.monotonic() - started, seconds) from None
        if is_late:  # an interrupted SLEEP or BENCHMARK returns a value
            raise timed_out(seconds)
        return result

    def _fetch(self, connection: MySqlConnection, sql: str, max_rows: int) -> Rows:
        """The client hasn't asked for multiple statements, so the server refuses a second one."""
        cursor = connection.cursor(SSCursor)
        try:
            cursor.execute(sql)
            columns = tuple(name for name, *_ in cursor.description or ())
            rows, capped = take_rows(cursor, max_rows, MAX_BYTES)
            if capped:  # the protocol has no other way to stop the rest
                self._pool.kill(connection)
        finally:
            with contextlib.suppress(pymysql.Error):
                cursor.close()
        return Rows(rows, capped, columns)

    def _failure(self, error: pymysql.Error, elapsed: float, seconds: float) -> Exception:
        code = error.args[0] if error.args else 0
        if code in _CLIENT_ERRORS or code == ER.SERVER_SHUTDOWN:
            return etude.EtudeError(f"{self.place}: the connection was lost: {cause(error)}.")
        if elapsed >= seconds:
            return timed_out(seconds)
        if code == _WRITE_IN_READ_ONLY_TRANSACTION:
            return QueryError(READ_ONLY, str(code), wrote=True)
        return QueryError(cause(error), str(code))

    def _refuse_powers(self, connection: MySqlConnection) -> None:
        """`SHOW GRANTS` covers the session's roles too, and a `SELECT` cannot take on another."""
        for (grant,) in all_rows(connection, "SHOW GRANTS"):
            everywhere = re.match(r"GRANT ([\w, ]+) ON \*\.\* TO ", grant)
            if everywhere and (power := _POWERS.search(everywhere[1])):
                raise etude.EtudeError(
                    f"{self.place}: this account has {power[0]}, so a model's queries could reach the server's files "
                    "or other sessions. Connect as one that only reads: "
                    "CREATE USER agent IDENTIFIED BY '...'; GRANT SELECT ON your_database.* TO agent"
                )


@functools.cache
def open_mysql(url: str) -> Database:
    """Return the database at a URL. Its schema is read once in a process."""
    return MySql(url)


def _require_reading(sql: str) -> None:
    """Refuse what a read-only session allows: settings, `INTO`, files, and comments that the server executes."""
    if re.search("[\0\ud800-\udfff]", sql):
        raise QueryError("the query has a character that is not text")
    bare = _QUOTED_OR_COMMENT.sub(" ", sql).lower()
    first = re.match(r"\s*(\w+|\S)", bare)
    if not first:
        raise QueryError("no query given")
    if re.search(r"/\*m?[!+]", bare):  # a hint can lift the time limit
        raise QueryError("not allowed: an executable comment or an optimizer hint")
    if writes(bare) or first[1] in ("set", "load", "rename", "kill", "flush", "install", "uninstall", "shutdown"):
        raise QueryError(READ_ONLY, wrote=True)
    if first[1] not in ("select", "with", "("):
        raise QueryError("a query must start with SELECT or WITH")
    if re.search(r"\binto\b|into\s+(out|dump)file", bare):
        raise QueryError(READ_ONLY, wrote=True)
    if re.search(r"(?i)\bload_file[\"`\s]*\(", sql):
        raise QueryError("not allowed: LOAD_FILE reads the server's files", wrote=True)


def _read_tables(connection: MySqlConnection) -> dict[str, list[Column]]:
    keys = all_rows(connection, _KEYS)
    primary = {(table, column) for table, column, constraint, *_ in keys if constraint == "PRIMARY"}
    references = {(table, column): ForeignKey(*target) for table, column, _, *target in keys if target[0]}
    tables: dict[str, list[Column]] = {}
    for table, name, kind in all_rows(connection, _COLUMNS):
        short = "blob" if kind.endswith(("blob", "binary")) else kind
        column = Column(name, short, (table, name) in primary, references.get((table, name)))
        tables.setdefault(table, []).append(column)
    return tables


def _reserved_names(connection: MySqlConnection, tables: dict[str, list[Column]]) -> set[str]:
    """Return the schema's names that need quotes. MariaDB doesn't say which keywords are reserved, so each is tried."""
    names = {name.lower() for table, columns in tables.items() for name in (table, *(c.name for c in columns))}
    keywords = {word.lower() for (word,) in all_rows(connection, "SELECT word FROM information_schema.keywords")}
    reserved = {name for name in names & keywords if name.isidentifier()}
    for word in sorted(reserved):
        with contextlib.suppress(pymysql.ProgrammingError):
            if all_rows(connection, f"SELECT {word} FROM (SELECT 7 AS {quoted(word)}) {word}") == [(7,)]:
                reserved.remove(word)
    return reserved
