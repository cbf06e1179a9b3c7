"""Reads TravelPlanner's `database` folder. As in the benchmark, a row with a missing value is dropped."""

import csv
import datetime
import functools
import hashlib
import logging
import os
import re
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import etude
from etude.envs.travel.data.flights import Flight, Timetable, fill
from etude.envs.travel.data.sandbox import P, Place, Restaurant, Road, Sandbox, Stay
from etude.envs.travel.query import amount

log = logging.getLogger("etude")

T = TypeVar("T")

INDEXED_FROM_MB = 16
"""A larger flights file is streamed once into an index in the user's cache folder."""

_INDEX_FORMAT = 1
_CITIES = "background/citySet_with_states.txt"
_MISSING = {"", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A", "<NA>"}  # as pandas reads them
_FLIGHT = "flight_number price deptime arrtime flightdate origincityname destcityname actualelapsedtime distance"
_STAY = "name city price room_type house_rules minimum_nights maximum_occupancy review_rate_number"


def open_sandbox(folder: str | os.PathLike[str]) -> Sandbox:
    """Read the sandbox in `folder`, which is the `database` folder or the one above it, once in a process."""
    for root in Path(folder), Path(folder) / "database":
        if os.path.isfile(root / _CITIES):  # noqa: PTH113 - `Path.is_file` raises on an overlong name
            return _read_once(root.resolve())
    raise etude.EtudeError(f"{folder} is not TravelPlanner's database folder: it has no {_CITIES}.")


def read_sandbox(root: Path) -> Sandbox:
    """Read the files of a `database` folder. Raises an `EtudeError` that names the file and line of a bad row."""
    stays = _parsed(root / "accommodations/clean_accommodations_2022.csv", _STAY, _stay)
    restaurants = _parsed(
        root / "restaurants/clean_restaurant_2022.csv",
        "name city average_cost cuisines aggregate_rating",
        lambda name, city, price, cuisines, _: Restaurant(name, city, amount(price, "average cost"), cuisines),
    )
    attractions = _parsed(
        root / "attractions/attractions.csv",
        "name city latitude longitude address phone website",
        lambda name, city, *_: Place(name, city),
    )
    roads: dict[tuple[str, str], Road] = {}
    for route, road in _parsed(
        root / "googleDistanceMatrix/distance.csv", "origin destination duration distance", _road
    ):
        roads.setdefault(route, road)
    return Sandbox(
        _states(root / _CITIES),
        _timetable(root / "flights/clean_Flights_2022.csv"),
        {route: road for route, road in roads.items() if "day" not in road.duration},
        _by_city(stays),
        _by_city(restaurants),
        _by_city(attractions),
    )


_read_once = functools.lru_cache(4)(read_sandbox)


def _stay(name: str, city: str, price: str, room_type: str, rules: str, nights: str, sleeps: str, _: str) -> Stay:
    beds = int(amount(sleeps, "maximum occupancy"))
    if beds < 1:
        raise ValueError("the maximum occupancy must be at least 1")
    return Stay(name, city, amount(price, "price"), room_type, rules, amount(nights, "minimum nights"), beds)


def _road(origin: str, destination: str, duration: str, distance: str) -> tuple[tuple[str, str], Road]:
    metres = re.fullmatch(r"([\d,.]+) m", distance)
    km = amount(metres[1], "distance") / 1000 if metres else amount(distance.rstrip(" km"), "distance")
    return (origin, destination), Road(duration, km)


def _flight(number: str, price: str, departs: str, arrives: str, date: str, *rest: str) -> Flight:
    try:
        date = str(datetime.date.fromisoformat(date.removesuffix(" 00:00:00")))
    except ValueError:
        raise ValueError(f"the date {date!r} is not written as YYYY-MM-DD") from None
    return Flight(number, amount(price, "price"), departs, arrives, date, *rest[:2])


def _by_city(places: Iterable[P]) -> dict[str, list[P]]:
    found: dict[str, list[P]] = {}
    for place in places:
        found.setdefault(place.city, []).append(place)
    return found


def _states(path: Path) -> dict[str, str]:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise etude.EtudeError(f"{path}: cannot be read: {error.strerror}.") from None
    states = {}
    for number, line in enumerate(etude.decode_text(raw).splitlines(), 1):
        cells = [cell.strip() for cell in line.strip().split("\t")]
        if len(cells) == 2:
            states[cells[0]] = cells[1]
        elif line.strip():
            raise etude.EtudeError(f"{path}, line {number}: a line must be a city, a tab and a state.")
    if len(states) < 2:
        raise etude.EtudeError(f"{path}: a trip needs at least 2 cities, and it lists {len(states)}.")
    return states


def _parsed(path: Path, columns: str, make: Callable[..., T]) -> Iterator[T]:
    return _converted(((row.origin, row) for row in etude.read_tasks(path)), columns.split(), make)


def _converted(
    rows: Iterable[tuple[str, Mapping[str, Any]]], columns: list[str], make: Callable[..., T]
) -> Iterator[T]:
    for origin, row in rows:
        try:
            cells = [row[column].strip() for column in columns]
            if _MISSING.isdisjoint(cells):
                yield make(*cells)
        except KeyError as error:
            raise etude.EtudeError(f"{origin}: no column {error}. The columns are: {', '.join(row)}.") from None
        except ValueError as error:
            raise etude.EtudeError(f"{origin}: {error}.") from None


def _timetable(path: Path) -> Timetable:
    if not path.is_file() or path.stat().st_size < INDEXED_FROM_MB * 2**20:
        return Timetable.in_memory(_parsed(path, _FLIGHT, _flight))
    status = path.stat()
    stamp = hashlib.sha256(f"{_INDEX_FORMAT} {path} {status.st_size} {status.st_mtime_ns}".encode()).hexdigest()
    index = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "etude" / f"flights-{stamp[:16]}.sqlite"
    try:
        if not index.exists():
            log.info("Indexing %s, once, as %s.", path, index)
            index.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=index.parent) as folder:
                partial = Path(folder) / index.name
                with closing(sqlite3.connect(partial)) as connection:
                    fill(connection, _converted(_streamed(path), _FLIGHT.split(), _flight))
                partial.replace(index)
        timetable = Timetable(
            sqlite3.connect(f"{index.absolute().as_uri()}?mode=ro", uri=True, check_same_thread=False)
        )
        timetable.numbered("")  # A damaged index fails here, and not in an episode.
    except (OSError, sqlite3.Error) as error:
        raise etude.EtudeError(
            f"The index of {path} cannot be used: {error}. Delete {index}, or set XDG_CACHE_HOME to another folder."
        ) from None
    return timetable


def _streamed(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    with path.open("rb") as raw, etude.open_text(raw) as file:
        reader = csv.reader(file, strict=True)
        name = str(path)
        try:
            names = ["_".join(cell.lower().split()) for cell in next(reader)]
            for cells in filter(any, reader):
                if len(cells) != len(names):
                    raise csv.Error(f"{len(cells)} cells under {len(names)} columns")
                "".join(cells).encode()  # fails on a byte that isn't UTF-8
                yield f"{name}, line {reader.line_num}", dict(zip(names, cells, strict=True))
        except (csv.Error, UnicodeError) as error:
            raise etude.EtudeError(
                f"{path}, near line {reader.line_num}: {error}. A file this large must be UTF-8 or UTF-16, with commas."
            ) from None
