"""Lends out read-only sessions on a MySQL or MariaDB server, each with a time limit and with nothing left in it."""

import atexit
import contextlib
import math
import queue
import re
import threading
from collections.abc import Iterator
from typing import Any, TypeAlias

import pymysql
from pymysql.constants import FIELD_TYPE
from pymysql.converters import conversions

import etude
from etude.envs.sql.backends.mysql_dialect import SQL_MODE
from etude.envs.sql.backends.mysql_url import connection_arguments
from etude.envs.sql.database import MAX_BYTES, MAX_CONNECTIONS, Row

MySqlConnection: TypeAlias = "pymysql.Connection[Any]"

_WAIT_SECONDS = 10
"""Well under a tool's time limit, which would make an outage the model's failure."""
_GRACE_SECONDS = 0.25
_COM_RESET_CONNECTION = 0x1F
_DATES_AS_TEXT = {
    kind: convert
    for kind, convert in conversions.items()
    if kind not in (FIELD_TYPE.DATE, FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP, FIELD_TYPE.TIME)
}


class SessionPool:
    """Up to `MAX_CONNECTIONS` connections. `place` names the database, without a password."""

    def __init__(self, url: str) -> None:
        self._arguments = connection_arguments(url)
        server = self._arguments["unix_socket"] or f"{self._arguments['host']}:{self._arguments['port']}"
        self.place = f"mysql://{server}/{self._arguments['database']}"
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._idle: queue.SimpleQueue[MySqlConnection] = queue.SimpleQueue()
        self._killed: set[MySqlConnection] = set()
        atexit.register(self.close)

    @contextlib.contextmanager
    def session(self, seconds: float) -> Iterator[MySqlConnection]:
        """Give a connection whose query is ended after that long.

        The server's own limit holds even if this process dies. MySQL's doesn't reach into a stored function, so the
        query is also killed from here.
        """
        with self._slots:
            connection = self._prepared(seconds)
            killer = threading.Timer(seconds + _GRACE_SECONDS, self.kill, [connection])
            killer.daemon = True
            killer.start()
            try:
                yield connection
            finally:
                killer.cancel()
                killer.join()
                self._take_back(connection)

    def kill(self, connection: MySqlConnection) -> None:
        """End a connection's query from another one. Any account may end its own."""
        self._killed.add(connection)
        with contextlib.suppress(etude.EtudeError, pymysql.Error), self._connect() as other:
            all_rows(other, f"KILL QUERY {connection.thread_id():d}")  # type: ignore[no-untyped-call]

    def close(self) -> None:
        """Close the connections that are not in use."""
        while not self._idle.empty():
            self._idle.get().close()

    def _prepared(self, seconds: float) -> MySqlConnection:
        while True:
            try:
                connection = self._idle.get_nowait()
            except queue.Empty:
                connection = self._connect()
                _limit(connection, seconds)
                return connection
            with contextlib.suppress(pymysql.Error):  # the server closes a connection that idles for long
                _limit(connection, seconds)
                return connection

    def _take_back(self, connection: Any) -> None:
        """The reset drops locks, variables and settings. PyMySQL has no method for it."""
        with contextlib.suppress(pymysql.Error):
            if connection not in self._killed:  # a kill that came late could end the next query
                connection._execute_command(_COM_RESET_CONNECTION, b"")  # noqa: SLF001
                connection._read_ok_packet()  # noqa: SLF001
                self._idle.put(connection)
                return
        self._killed.discard(connection)
        connection.close()

    def _connect(self) -> MySqlConnection:
        try:
            return pymysql.connect(
                **self._arguments,
                charset="utf8mb4",
                conv=_DATES_AS_TEXT,
                autocommit=None,
                local_infile=False,
                connect_timeout=_WAIT_SECONDS,
                read_timeout=_WAIT_SECONDS,
                program_name="etude",
            )
        except pymysql.Error as error:
            lacks_password = "using password: NO" in cause(error)
            hint = " A run stores no password: set MYSQL_PWD, or give --data." if lacks_password else ""
            raise etude.EtudeError(f"Cannot connect to {self.place}: {cause(error)}.{hint}") from None


def all_rows(connection: MySqlConnection, sql: str) -> list[Row]:
    """Run one of Etude's own statements."""
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return list(cursor.fetchall())


def cause(error: pymysql.Error) -> str:
    """Return the server's message, without the long opening that it gives every syntax error."""
    message = " ".join(str(error.args[-1] if error.args else error).split()).rstrip(".")
    return re.sub(r"^You have an error in your SQL syntax;.*? to use near", "syntax error near", message)


def _limit(connection: Any, seconds: float) -> None:
    """By default a quotient has four decimal places, and `GROUP_CONCAT` cuts its text short with no error."""
    milliseconds = max(math.ceil(seconds * 1000), 1)
    timeout = f"max_execution_time = {milliseconds}"
    if "mariadb" in connection.get_server_info().lower():
        timeout = f"max_statement_time = {milliseconds / 1000}"
    exact = f"div_precision_increment = 12, group_concat_max_len = {MAX_BYTES}"
    all_rows(connection, f"SET NAMES utf8mb4, sql_mode = '{SQL_MODE}', {exact}, {timeout}")
    all_rows(connection, "SET SESSION TRANSACTION READ ONLY")
    connection._read_timeout = seconds + _WAIT_SECONDS  # noqa: SLF001 - it has no setter
