"""What can be booked. Rows keep the order of their files, since the benchmark takes the first that matches."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from etude.envs.travel.data.flights import Flight, Flights

DRIVING = "self-driving"
TAXI = "taxi"
FLIGHT = "flight"

Row = TypeVar("Row")


@dataclass(frozen=True)
class Place:
    """An attraction, and what every other place has too."""

    name: str
    city: str


P = TypeVar("P", bound=Place)


@dataclass(frozen=True)
class Restaurant(Place):
    """A restaurant, with the price of a meal for one person."""

    price: float
    cuisines: str


@dataclass(frozen=True)
class Stay(Place):
    """An accommodation, with the price of a night in one room, which `sleeps` that many people."""

    price: float
    room_type: str
    house_rules: str
    minimum_nights: float
    sleeps: int


@dataclass(frozen=True)
class Road:
    """The way from one city to another by car or taxi."""

    duration: str
    km: float

    def price(self, mode: str) -> int:
        """Return the price for one vehicle."""
        return int(self.km * 0.05) if mode == DRIVING else int(self.km)


@dataclass(frozen=True, eq=False)
class Sandbox:
    """The cities, and the flights, roads and places that a plan may name."""

    states: Mapping[str, str]
    """By city."""
    timetable: Flights
    roads: Mapping[tuple[str, str], Road]
    all_stays: Mapping[str, Sequence[Stay]]
    all_restaurants: Mapping[str, Sequence[Restaurant]]
    all_attractions: Mapping[str, Sequence[Place]]
    choices: int | None = None
    """The most rows that a search has."""
    seed: str = ""

    def narrowed(self, choices: int | None, seed: str) -> "Sandbox":
        """Return a sandbox in which each search has up to `choices` of its rows, picked and ordered by `seed`."""
        return replace(self, choices=choices, seed=seed)

    def cities(self, state: str) -> list[str]:
        """Return the cities of a state."""
        return [city for city, own in self.states.items() if own == state]

    def flights(self, origin: str, destination: str, date: str) -> Sequence[Flight]:
        """Return the flights that a search for this route and date shows."""
        return self._few(self.timetable.between(origin, destination, date), f"{origin} {destination}")

    def stays(self, city: str) -> Sequence[Stay]:
        """Return the stays that a search of this city shows."""
        return self._few(self.all_stays.get(city, ()), f"stay {city}")

    def restaurants(self, city: str) -> Sequence[Restaurant]:
        """Return the restaurants that a search of this city shows."""
        return self._few(self.all_restaurants.get(city, ()), f"eat {city}")

    def attractions(self, city: str) -> Sequence[Place]:
        """Return the attractions that a search of this city shows."""
        return self._few(self.all_attractions.get(city, ()), f"see {city}")

    def _few(self, rows: Sequence[Row], search: str) -> Sequence[Row]:
        if self.choices is None:
            return rows
        return random.Random(f"{self.seed} {search}").sample(rows, min(self.choices, len(rows)))


def plain(name: str) -> str:
    """Return a name on one line, with single spaces."""
    return " ".join(name.split())


def nameable(places: Sequence[P], everything: Sequence[P]) -> list[P]:
    """Return the places that their name books. The benchmark takes the first of `everything` whose name contains it."""
    names = [(plain(row.name), row) for row in everything]

    def first_match(name: str) -> P:
        return next(row for own, row in names if name in own)

    return [place for place in places if ";" not in place.name and first_match(plain(place.name)) is place]
