"""Read-only access to a PostgreSQL server.

Each query is one statement in a read-only transaction that is rolled back, on a session that is then reset. That stops
writes. A role that can reach past the database is refused, and what else a query may read is up to its role.
"""

import atexit
import contextlib
import functools
import math
import re
from collections.abc import Iterator
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolTimeout

import etude
from etude.envs.sql.backends.worker.results import take_rows
from etude.envs.sql.database import (
    MAX_BYTES,
    MAX_CONNECTIONS,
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
from etude.envs.sql.syntax import statements, writes

_WAIT_SECONDS = 10
"""Well under a tool's time limit, which would make an outage the model's failure."""
_READING = ("select", "with", "values", "table", "(")
_COLUMNS = """
SELECT c.relname, a.attname, format_type(a.atttypid, NULL), quote_ident(c.relname), quote_ident(a.attname),
       EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p' AND a.attnum = ANY (conkey)),
       (SELECT ARRAY[t.relname::text, f.attname::text]
        FROM pg_constraint k JOIN pg_class t ON t.oid = k.confrelid
        JOIN pg_attribute f ON f.attrelid = t.oid AND f.attnum = k.confkey[array_position(k.conkey, a.attnum)]
        WHERE k.conrelid = c.oid AND k.contype = 'f' ORDER BY k.conname LIMIT 1)
FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition AND pg_table_is_visible(c.oid)
  AND c.relnamespace NOT IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)
  AND has_column_privilege(c.oid, a.attnum, 'SELECT')
ORDER BY lower(c.relname), c.relname, a.attnum
"""
_POWERS = """
SELECT rolname, rolsuper FROM pg_roles
WHERE pg_has_role(session_user, oid, 'MEMBER') AND (rolsuper OR rolname IN
    ('pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program', 'pg_signal_backend'))
ORDER BY rolsuper DESC
"""
"""Membership counts even where it isn't inherited, since a query can switch roles with `set_config`."""
_OUTSIDE = re.compile(r"pg_terminate_backend|pg_cancel_backend|dblink(_\w+)?")
"""Functions that any role may call, and whose effects a rollback doesn't undo."""
_LIMITS = "SELECT set_config('statement_timeout', %s, true), set_config('synchronize_seqscans', 'off', true)"


class Postgres(Database):
    """A PostgreSQL database, reached through a pool of up to `MAX_CONNECTIONS` connections."""

    dialect = "postgres"
    like = "ILIKE"

    def __init__(self, url: str) -> None:
        options = {"connect_timeout": 10, "application_name": "etude", **_parameters(url), "client_encoding": "utf8"}
        options |= {"autocommit": True, "prepare_threshold": None}
        try:  # The first connection is made directly, since a pool would retry and hide the cause of a failure.
            with psycopg.connect(**options) as connection:
                info = connection.info
                self.place = f"postgresql://{info.host}:{info.port}/{info.dbname}"
                if power := connection.execute(_POWERS).fetchone():
                    role, is_superuser = power
                    raise etude.EtudeError(
                        f"{self.place}: {info.user} can act as {'a superuser' if is_superuser else role}, so a model's "
                        "queries could reach the server's files or other sessions. Connect as a role that only reads: "
                        "CREATE ROLE agent LOGIN PASSWORD '...'; GRANT SELECT ON ALL TABLES IN SCHEMA public TO agent"
                    )
                columns = connection.execute(_COLUMNS).fetchall()
        except psycopg.Error as error:
            hint = " A run stores no password: set PGPASSWORD, or give --data." if "no password" in str(error) else ""
            raise etude.EtudeError(f"Cannot connect to PostgreSQL: {_cause(error)}.{hint}") from None
        self.tables = {}
        self._names: dict[str, str] = {}
        for table, column, kind, table_name, column_name, is_key, target in columns:
            references = ForeignKey(*target) if target else None
            self.tables.setdefault(table, []).append(Column(column, kind, is_key, references))
            self._names |= {table: table_name, column: column_name}
        if not self.tables:
            raise etude.EtudeError(f"{self.place}: this role can read no table on its search_path.")
        self._pool = ConnectionPool(
            kwargs=options, min_size=1, max_size=MAX_CONNECTIONS, open=True, check=ConnectionPool.check_connection
        )
        atexit.register(self._pool.close)

    def name(self, identifier: str) -> str:
        return self._names.get(identifier) or quoted(identifier)

    def contains(self, column: str, word: str) -> str:
        return f"{column}::text ~ {literal(any_case(word))}"

    def year(self, column: str) -> str:
        return f"to_char({column}, 'YYYY')"

    def month(self, column: str) -> str:
        return f"to_char({column}, 'YYYY-MM')"

    def version(self) -> object:
        return self.query("SELECT txid_current_snapshot()::text", _WAIT_SECONDS).rows[0]

    def _run(self, sql: str, seconds: float, max_rows: int, again: bool = True) -> Rows:
        found = statements(sql)
        if not found:
            raise QueryError("no query given")
        if "\0" in sql:
            raise QueryError("the query has a null character")
        if found[0][0] not in _READING:  # COPY and DO reach past a read-only transaction
            raise QueryError(READ_ONLY if writes(sql) else "a query must start with SELECT or WITH")
        for called in re.findall(r'(\w+)"?\s*\(', sql.lower()):
            if _OUTSIDE.fullmatch(called):
                raise QueryError(f"not allowed: {called} acts outside the transaction", wrote=True)
        try:
            with self._transaction(seconds) as cursor:
                return _fetch(cursor, sql, max_rows)
        except PoolTimeout:
            raise etude.EtudeError(f"{self.place} has given no connection for {_WAIT_SECONDS} seconds.") from None
        except psycopg.errors.QueryCanceled:
            raise timed_out(seconds) from None
        except psycopg.errors.ReadOnlySqlTransaction:
            raise QueryError(READ_ONLY, wrote=True) from None
        except psycopg.Error as error:
            is_lost = isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08").startswith(("08", "57P"))
            if is_lost and again:  # if the server is gone, the pool says so
                return self._run(sql, seconds, max_rows, again=False)
            raise QueryError(_cause(error), error.sqlstate) from None

    @contextlib.contextmanager
    def _transaction(self, seconds: float) -> Iterator[psycopg.Cursor[Any]]:
        with self._pool.connection(_WAIT_SECONDS) as connection, connection.cursor() as cursor:
            try:
                connection.execute("BEGIN READ ONLY")
                connection.execute(_LIMITS, [str(max(math.ceil(seconds * 1000), 1))])
                yield cursor
            finally:
                try:
                    connection.execute("ROLLBACK")
                    connection.execute("DISCARD ALL")  # advisory locks outlive a transaction
                except psycopg.Error:
                    connection.close()


@functools.cache
def open_postgres(url: str) -> Database:
    """Return the database at a URL. Its schema is read once in a process."""
    return Postgres(url)


def _parameters(url: str) -> dict[str, Any]:
    """Parse a URL. A password that breaks it would be read as a host or a port, and be quoted in libpq's errors."""
    with contextlib.suppress(psycopg.Error):
        parameters = conninfo_to_dict(url)
        misread = any("@" in str(parameters.get(part, "")) for part in ("host", "port", "dbname"))
        if not misread and re.fullmatch(r"[\d,]*", str(parameters.get("port", ""))):
            return dict(parameters)
    raise etude.EtudeError("--data is not a valid PostgreSQL URL. Percent-encode any @, /, % or space in its password.")


def _fetch(cursor: psycopg.Cursor[Any], sql: str, max_rows: int) -> Rows:
    """`stream` uses the extended protocol, in which the server refuses a second statement. Closing it cancels."""
    with contextlib.closing(cursor.stream(sql.encode())) as stream:  # type: ignore[type-var]
        rows, capped = take_rows(stream, max_rows, MAX_BYTES)
    if rows or capped:
        return Rows(rows, capped, tuple(column.name for column in cursor.description or ()))
    # A stream with no row leaves the cursor without a description. The server still has the unnamed statement.
    described = cursor.connection.pgconn.describe_prepared(b"")
    return Rows(rows, capped, tuple((described.fname(index) or b"").decode() for index in range(described.nfields)))


def _cause(error: psycopg.Error) -> str:
    return " ".join((error.diag.message_primary or str(error).partition("\n")[0]).split())
