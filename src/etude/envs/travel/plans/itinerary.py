"""Reads a plan in the submission format, and looks up what it names.

The official reading is the benchmark's, with its leniencies. The strict one takes only what is named in full.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from etude.envs.travel.data.sandbox import DRIVING, FLIGHT, TAXI, P, Place, Restaurant, Sandbox, Stay, plain
from etude.envs.travel.plans.plan import MEALS
from etude.envs.travel.query import Query

CONTENT = ("transportation", *MEALS, "attraction", "accommodation")
LONGEST_TEXT = 2000

_ROUTE = re.compile(r"from\s+(\S.*?)(?<!\s)\s+to\s+([^,]+)")  # the lookbehind keeps a run of spaces from taking seconds
SEATS = {DRIVING: 5, TAXI: 4}


class Malformed(Exception):
    """A plan that cannot be read. The benchmark's own evaluator crashes on most of these."""


@dataclass(frozen=True)
class Item(Generic[P]):
    """A place as the plan names it, and the rows that it could be."""

    text: str
    city: str
    rows: Sequence[P]
    key: object
    """Equal for items that count as the same place."""


@dataclass(frozen=True)
class Leg:
    """A journey as the plan names it, and what it costs the whole party."""

    text: str
    mode: str | None
    route: tuple[str, str] | None
    fault: str
    """Why the sandbox has no such leg, or nothing."""
    cost: float


@dataclass(frozen=True)
class Stop:
    """One day of a plan, with what it names looked up in the sandbox."""

    number: int
    entry: Mapping[str, Any]
    cities: tuple[str, ...]
    """Two on a day of travel, and otherwise one."""
    leg: Leg | None
    meals: dict[str, Item[Restaurant]]
    attractions: list[Item[Place]]
    stay: Item[Stay] | None

    @property
    def travels(self) -> bool:
        """Whether the day goes from one city to another."""
        return len(self.cities) == 2

    @property
    def places(self) -> list[tuple[str, Item[Any]]]:
        """Each place that the day names, with the name of its field."""
        stays = [("accommodation", self.stay)] if self.stay else []
        return [*self.meals.items(), *(("attraction", item) for item in self.attractions), *stays]


def is_filled(value: Any) -> bool:
    """Return whether a field of a plan says anything. The benchmark writes "-" for nothing."""
    return bool(value) and value != "-"


@dataclass(frozen=True)
class PlanReader:
    """Reads the plans for one query, strictly or as the benchmark does."""

    query: Query
    sandbox: Sandbox
    strict: bool

    def stops(self, plan: Any) -> list[Stop]:
        """Return the plan's days, up to the query's number. Raises `Malformed` if one cannot be read."""
        if not isinstance(plan, list):
            raise Malformed("the plan is not a list of days")
        return [self._stop(number, entry) for number, entry in enumerate(plan[: self.query.days], 1)]

    def _stop(self, number: int, entry: Any) -> Stop:
        if not isinstance(entry, dict) or not isinstance(entry.get("current_city"), str):
            raise Malformed(f"day {number} has no current_city")
        if "transportation" not in entry:
            raise Malformed(f"day {number} has no transportation")
        texts = {key: entry[key] for key in ("current_city", *CONTENT) if is_filled(entry.get(key))}
        for key, text in texts.items():
            if not (isinstance(text, str) and len(text) <= LONGEST_TEXT):
                raise Malformed(f"the {key} of day {number} is not text of up to {LONGEST_TEXT} characters")
        if self.strict:
            texts = {key: text for key, text in texts.items() if is_filled(text.strip())}
        where: str = entry["current_city"]
        cities: tuple[str, ...] | None = _route(where) if "from" in where else (_city(where),)
        if cities is None:
            raise Malformed(f"the current_city of day {number} has a 'from' and no 'to'")
        cities = tuple(map(str.strip, cities)) if self.strict else cities
        pieces = texts.get("attraction", "").split(";")
        pieces = [piece for piece in pieces if piece.strip()] if self.strict else pieces[:-1]
        return Stop(
            number,
            entry,
            cities,
            self._leg(number, texts["transportation"], cities) if "transportation" in texts else None,
            {meal: self._item(texts[meal], self.sandbox.restaurants) for meal in MEALS if meal in texts},
            [self._item(piece, self.sandbox.attractions) for piece in pieces],
            self._item(texts["accommodation"], self.sandbox.stays) if "accommodation" in texts else None,
        )

    def _item(self, text: str, search: Callable[[str], Sequence[P]]) -> Item[P]:
        name, comma, city = text.rpartition(",")
        if comma and city:
            name = name.strip()
            city = _city(city).strip()
        else:
            name = "-"
            city = "-"
        if not self.strict:
            return Item(text, city, [place for place in search(city) if name in place.name], text)
        rows = [place for place in search(city) if plain(place.name) == plain(name)]
        return Item(text, city, rows[:1], (plain(name), city))

    def _leg(self, number: int, text: str, cities: tuple[str, ...]) -> Leg:
        mode = next((mode for mode in (TAXI, DRIVING, FLIGHT) if mode in text.lower()), None)
        route = _route(text)
        if route is None and len(cities) == 2:
            route = cities[0], cities[1]
        if route and self.strict:
            route = route[0].strip(), route[1].strip()
        if "flight number" in text.lower():
            fault, price = self._flown(number, text, route)
            return Leg(text, FLIGHT if self.strict else mode, route, fault, price)
        vehicle = next((mode for mode in (DRIVING, TAXI) if mode in text.lower()), None)
        if vehicle is None:
            return Leg(text, mode, route, "it names no flight number, drive or taxi" if self.strict else "", 0)
        road = self.sandbox.roads.get(route) if route else None
        cost = road.price(vehicle) * math.ceil(self.query.people_number / SEATS[vehicle]) if road else 0
        return Leg(text, vehicle if self.strict else mode, route, "" if road else "there is no such road", cost)

    def _flown(self, day: int, text: str, route: tuple[str, str] | None) -> tuple[str, float]:
        """Return why the sandbox has no such flight, or nothing, and the flight's price for the party."""
        _, label, rest = text.partition("Flight Number: ")
        if not (label and route):
            raise Malformed(f"the flight of day {day} is not written as 'Flight Number: F..., from A to B'")
        number = rest.partition(",")[0]
        date = str(self.query.date[day - 1])
        flights = self.sandbox.timetable.numbered(number)
        if all((flight.origin, flight.destination) != route for flight in flights):
            return f"no flight {number} goes from {route[0]} to {route[1]}", 0
        if self.strict:
            flights = [flight for flight in self.sandbox.flights(*route, date) if flight.number == number]
            if not flights:
                return f"{number} is not on offer on {date}", 0
            times = {"Departure": flights[0].departs, "Arrival": flights[0].arrives}
            if any(times[kind] != time for kind, time in re.findall(r"(Departure|Arrival) Time: *([\d:]+)", text)):
                return f"{number} leaves at {flights[0].departs} and arrives at {flights[0].arrives}", 0
        return "", flights[0].price * self.query.people_number


def cost(stops: Sequence[Stop], people: int) -> float:
    """Return a trip's cost by the sandbox's prices. Those written in the plan are ignored."""
    legs = sum(stop.leg.cost for stop in stops if stop.leg)
    meals = sum(meal.rows[0].price * people for stop in stops for meal in stop.meals.values() if meal.rows)
    nights = sum(night_price(stop.stay.rows[0], people) for stop in stops if stop.stay and stop.stay.rows)
    return legs + meals + nights


def night_price(stay: Stay, people: int) -> float:
    """Return the price of one night in as many rooms as the party needs."""
    return stay.price * math.ceil(people / stay.sleeps)


def _route(text: str) -> tuple[str, str] | None:
    found = _ROUTE.search(text)
    return (_city(found[1]), _city(found[2])) if found else None


def _city(text: str) -> str:
    """Return a city's name without a `(State)` after it."""
    city, bracket, rest = text.partition("(")
    return city if bracket and ")" in rest else text
