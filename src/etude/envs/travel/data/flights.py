"""The flights, in SQLite: indexed by route and date, and by number, so that millions of rows cost no memory."""

import sqlite3
import threading
from collections.abc import Iterable
from typing import NamedTuple, Protocol


class Flight(NamedTuple):
    """One flight on one date, with its price for one person."""

    number: str
    price: float
    departs: str
    arrives: str
    date: str
    origin: str
    destination: str


class Flights(Protocol):
    """Where a sandbox looks its flights up."""

    def between(self, origin: str, destination: str, date: str) -> list[Flight]:
        """Return a route's flights on a date."""

    def numbered(self, number: str) -> list[Flight]:
        """Return the flights that have this number, on any date."""


class Timetable:
    """Looks up flights in a database that `fill` has written. Threads may share one."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        """Episodes share the connection from their threads, so it must have `check_same_thread` off."""
        self._connection = connection
        self._lock = threading.Lock()

    @classmethod
    def in_memory(cls, flights: Iterable[Flight]) -> "Timetable":
        """Return a timetable that needs no file."""
        connection = sqlite3.connect(":memory:", check_same_thread=False)
        fill(connection, flights)
        return cls(connection)

    def between(self, origin: str, destination: str, date: str) -> list[Flight]:
        """Return a route's flights on a date, in the order of their file."""
        return self._select("origin = ? AND destination = ? AND date = ?", origin, destination, date)

    def numbered(self, number: str) -> list[Flight]:
        """Return the flights that have this number, on any date."""
        return self._select("number = ?", number)

    def _select(self, condition: str, *values: str) -> list[Flight]:
        storable = [value.encode(errors="replace").decode() for value in values]
        with self._lock:
            rows = self._connection.execute(f"SELECT * FROM flights WHERE {condition} ORDER BY rowid", storable)
            return list(map(Flight._make, rows))


def fill(connection: sqlite3.Connection, flights: Iterable[Flight]) -> None:
    """Write flights and their indexes into an empty database."""
    with connection:
        connection.execute(f"CREATE TABLE flights ({', '.join(Flight._fields)})")
        connection.executemany("INSERT INTO flights VALUES (?, ?, ?, ?, ?, ?, ?)", flights)
        connection.execute("CREATE INDEX by_route ON flights (origin, destination, date)")
        connection.execute("CREATE INDEX by_number ON flights (number)")
