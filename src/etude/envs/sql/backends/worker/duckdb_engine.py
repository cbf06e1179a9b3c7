"""DuckDB opens the file read-only, with no other file, network or extension, and with its settings locked.

A read-only database still takes temporary tables, and some table functions change its logging or read its own file.
So a query must also be one `SELECT` that calls no such function, as DuckDB's own parser reads it.
"""

import contextlib
import functools
import json
import re
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import duckdb

FAILURES = (duckdb.Error, ValueError, OverflowError, MemoryError, RecursionError)

_PROCESS_BYTES = 2 * 2**30
"""DuckDB's own limit covers joins, sorts and groups, but not one huge text or list."""
_IDLE_SECONDS = 1
_SETTINGS: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
    "memory_limit": "1GiB",
    "temp_directory": "",  # by default it spills into a folder beside the database
    "threads": 1,  # with more, the order of rows and the last digits of a sum differ from run to run
    "lock_configuration": True,
}
_HARMLESS = re.compile(r"range|generate_series|unnest|json_each|json_tree|(duckdb|pragma)_\w+")
_TABLE_FUNCTIONS = "SELECT function_name FROM duckdb_functions() WHERE internal AND function_type LIKE 'table%'"

if sys.platform == "linux":
    import resource

    with contextlib.suppress(ValueError):  # a lower limit is already set
        resource.setrlimit(resource.RLIMIT_DATA, (_PROCESS_BYTES, _PROCESS_BYTES))


class RefusedQuery(ValueError):
    """The query sets out to do more than read the database's tables."""


class UnopenedFile(ValueError):
    """The database cannot be opened, whatever the query."""


class _OpenFile:
    """Keeps a connection while queries keep coming. It is closed when they pause, since it locks writers out."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._version = ("", "")
        self._closer = threading.Timer(0, self._close_if_idle)

    @contextlib.contextmanager
    def connection(self, path: str, stamp: str) -> Iterator[duckdb.DuckDBPyConnection]:
        self._closer.cancel()
        with self._lock:
            if self._version != (path, stamp):
                self._close()
            if self._connection is None:
                try:
                    self._connection = duckdb.connect(path, read_only=True, config=_SETTINGS)
                except duckdb.Error as error:
                    raise UnopenedFile(str(error)) from None
                self._version = (path, stamp)
            try:
                yield self._connection
            except (duckdb.FatalException, duckdb.InternalException):  # these leave the connection unusable
                self._close()
                raise
            finally:
                self._closer = threading.Timer(_IDLE_SECONDS, self._close_if_idle)
                self._closer.daemon = True
                self._closer.start()

    def _close_if_idle(self) -> None:
        with self._lock:
            self._close()

    def _close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = None


_file = _OpenFile()


@contextlib.contextmanager
def execute(path: str, stamp: str, sql: str, seconds: float) -> Iterator[tuple[list[str], Iterable[Any]]]:
    """Give the names of a query's columns, and its rows as they are found."""
    with _file.connection(path, stamp) as connection, connection.cursor() as cursor:
        _require_reading(cursor, sql)
        timer = threading.Timer(seconds, cursor.interrupt)
        timer.start()
        try:
            cursor.execute(sql)
            yield [name for name, *_ in cursor.description], iter(cursor.fetchone, None)
        finally:
            timer.cancel()
            timer.join()


def error_code(error: Exception, path: str) -> str:
    """Return the name of the exception's class, such as `BinderException`."""
    return type(error).__name__


def _require_reading(cursor: duckdb.DuckDBPyConnection, sql: str) -> None:
    if "\0" in sql:
        raise ValueError("the query has a null character")
    sql.encode()  # half a surrogate pair would reach the library as a wrong type
    kinds = [statement.type.name for statement in cursor.extract_statements(sql)]
    if not kinds:
        raise ValueError("no query given")
    # `MULTI` is a `PIVOT`, which makes a type. It and the other two are slips rather than attempts to write.
    if not {"SELECT", "MULTI", "EXPLAIN", "PRAGMA"}.issuperset(kinds):
        raise RefusedQuery("not allowed: the database is read-only")
    if len(kinds) > 1:
        raise ValueError("only one statement can run at a time")
    [(serialised,)] = cursor.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
    tree = json.loads(serialised)
    if kinds != ["SELECT"] or tree["error"]:
        raise ValueError("a query must start with SELECT or WITH")
    for called in _table_functions(tree):
        if not _HARMLESS.fullmatch(called) and called in _built_in_table_functions():
            raise RefusedQuery(f"not allowed: {called} reaches past the database's tables")


def _table_functions(node: object) -> Iterator[str]:
    if isinstance(node, dict):
        if node.get("type") == "TABLE_FUNCTION":
            yield node["function"]["function_name"].lower()
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _table_functions(child)


@functools.cache
def _built_in_table_functions() -> frozenset[str]:
    """Any other name is the user's own macro, or a slip that DuckDB will name."""
    with duckdb.connect(config=_SETTINGS) as connection:
        return frozenset(name for (name,) in connection.execute(_TABLE_FUNCTIONS).fetchall())
