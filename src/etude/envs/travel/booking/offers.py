"""What a search of one city offers: a few rows of each kind, the cheapest first, priced for the whole party.

Nothing here is given the query, so a wish narrows the rows only if the agent asks for it.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from string import ascii_uppercase
from typing import NamedTuple

from etude.envs.travel.data.sandbox import FLIGHT, P, Place, Restaurant, Sandbox, Stay, nameable, plain
from etude.envs.travel.plans.itinerary import SEATS, night_price
from etude.envs.travel.plans.plan import FLIGHT_NUMBER, MEALS
from etude.envs.travel.query import Wishes

_STAY_ROWS = 6
_SPARE_MEALS = 3
"""Beside its whole days, a visit has room for a lunch and a dinner on arriving, and a breakfast on leaving."""


class Fare(NamedTuple):
    """The price of a leg for the whole party, and the `transport` of its day in a plan."""

    price: float
    transport: str


@dataclass(frozen=True)
class Search:
    """What the agent asked for."""

    city: str
    nights: int
    people: int
    filters: Wishes

    @property
    def whole_days(self) -> int:
        """The days without travel, each of which needs three meals and a sight."""
        return self.nights - 1

    @property
    def meals_needed(self) -> int:
        """How many meals the whole days have."""
        return len(MEALS) * self.whole_days


@dataclass(frozen=True)
class Offers:
    """The result of a search. Ways are by mode, and places by their letter. Only the last city has `ways_home`."""

    search: Search
    ways: Mapping[str, Fare]
    stays: Mapping[str, Stay]
    meals: Mapping[str, Restaurant]
    sights: Mapping[str, Place]
    ways_home: Mapping[str, Fare] | None

    def meal_sets(self) -> list[str]:
        """Return each set of the listed restaurants that fills the whole days, as letters such as "A B D"."""
        sizes = range(self.search.meals_needed, len(self.meals) + 1)
        return [" ".join(letters) for size in sizes for letters in combinations(self.meals, size)]

    def sight_sets(self) -> list[str]:
        """Return each set of the listed sights that has one for each whole day."""
        return [" ".join(letters) for letters in combinations(self.sights, self.search.whole_days)]

    def cuisines_of(self, meal: Restaurant) -> list[str]:
        """Return the cuisines that were asked for and that a restaurant serves."""
        return [cuisine for cuisine in self.search.filters.cuisine or () if cuisine in meal.cuisines]

    def text(self) -> str:
        """Return the offers as the agent sees them. A letter ends its row, so that it is read after what it offers."""
        people = self.search.people
        lines = [f"Ways: {_fares(self.ways)}"]
        if self.ways_home is not None:
            lines.append(f"Home: {_fares(self.ways_home)}")
        lines.append("Stays:" if self.stays else "Stays: none")
        for letter, stay in self.stays.items():
            lines.append(f"${night_price(stay, people) * self.search.nights:.0f} min {stay.minimum_nights:g} {letter}")
        if self.meals or self.search.whole_days:
            lines.append("Meals:" if self.meals else "Meals: none")
        for letter, meal in self.meals.items():
            lines.append(" ".join([f"${meal.price * people:.0f}", *self.cuisines_of(meal), letter]))
        if self.search.whole_days:
            lines.append("Sights:" if self.sights else "Sights: none")
        lines += [f"{plain(sight.name)} {letter}" for letter, sight in self.sights.items()]
        return "\n".join(lines)


def find_ways(sandbox: Sandbox, origin: str, destination: str, date: str, people: int) -> dict[str, Fare]:
    """Return the cheapest fare of each mode that serves a leg, the cheapest first."""
    fares = {}
    flights = [row for row in sandbox.flights(origin, destination, date) if re.fullmatch(FLIGHT_NUMBER, row.number)]
    if flights:
        fares[FLIGHT] = min(Fare(flight.price * people, flight.number) for flight in flights)
    if road := sandbox.roads.get((origin, destination)):
        fares |= {mode: Fare(road.price(mode) * math.ceil(people / seats), mode) for mode, seats in SEATS.items()}
    return dict(sorted(fares.items(), key=lambda entry: entry[1].price))


def find_stays(sandbox: Sandbox, search: Search) -> dict[str, Stay]:
    """Return the cheapest stays that pass the filters. Their minimum nights are for the agent to check."""
    filters = search.filters
    stays = [
        stay
        for stay in nameable(sandbox.stays(search.city), sandbox.all_stays.get(search.city, ()))
        if filters.allows_room(stay.room_type) and filters.allows_rules(stay.house_rules)
    ]
    return _lettered(sorted(stays, key=lambda stay: night_price(stay, search.people))[:_STAY_ROWS])


def find_meals(sandbox: Sandbox, search: Search) -> dict[str, Restaurant]:
    """Return the cheapest restaurant for each cuisine that was asked for, and then the cheapest others."""
    everything = nameable(sandbox.restaurants(search.city), sandbox.all_restaurants.get(search.city, ()))
    by_price = sorted(everything, key=lambda meal: meal.price)
    rows: list[Restaurant] = []
    for cuisine in search.filters.cuisine or ():
        if not any(cuisine in meal.cuisines for meal in rows):
            rows += [meal for meal in by_price if cuisine in meal.cuisines][:1]
    if search.whole_days:
        others = [meal for meal in by_price if meal not in rows]
        rows += others[: max(search.meals_needed + 1 - len(rows), 1)]
    return _lettered(rows[: search.meals_needed + _SPARE_MEALS])


def find_sights(sandbox: Sandbox, search: Search) -> dict[str, Place]:
    """Return one sight more than the whole days need, or none if there is no such day."""
    sights = nameable(sandbox.attractions(search.city), sandbox.all_attractions.get(search.city, ()))
    return _lettered(sights[: search.whole_days + 1] if search.whole_days else [])


def _lettered(places: Sequence[P]) -> dict[str, P]:
    return dict(zip(ascii_uppercase, places, strict=False))


def _fares(fares: Mapping[str, Fare]) -> str:
    return ", ".join(f"${fare.price:.0f} {mode}" for mode, fare in fares.items()) or "none"
