"""A trip that is booked one city at a time. It keeps the calendar, and lays the bookings out as a plan's days.

It knows the route and the dates. It never sees the budget or the wishes, which the agent must read in the request.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar

import etude
from etude.envs.travel.booking.offers import Fare, Offers, Search, find_meals, find_sights, find_stays, find_ways
from etude.envs.travel.data.sandbox import Place, Sandbox
from etude.envs.travel.plans.plan import MEALS, Day, Entry, as_entries
from etude.envs.travel.query import Query, Wishes

ANY: Literal["any"] = "any"

T = TypeVar("T")


class Trip:
    """The bookings so far, and the `offers` of the last search, from which the next booking is made."""

    def __init__(self, query: Query, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._home = query.org
        self._dates = list(map(str, query.date))
        cities = sandbox.cities(query.dest) if query.to_state else [query.dest]
        self.destinations = [city for city in cities if city != query.org]
        self._cities_left = query.cities
        self._visited: list[str] = []
        self._searched: set[str] = set()
        self._days: list[dict[str, Any]] = []
        self._parting_meal: dict[str, str] = {}
        self.offers: Offers | None = None

    @property
    def here(self) -> str:
        """The city from which the next leg starts."""
        return self._visited[-1] if self._visited else self._home

    @property
    def is_at_last_city(self) -> bool:
        """Whether the next booking is the last."""
        return self._cities_left == 1

    def open_cities(self) -> list[str]:
        """Return the cities that have not been visited, nor searched since the last booking."""
        return [city for city in self.destinations if city not in self._visited and city not in self._searched]

    def possible_nights(self) -> range:
        """Return the lengths of the next visit that leave a night for each later city, and none over."""
        most = len(self._dates) - len(self._days) - self._cities_left
        return range(max(most, 1) if self.is_at_last_city else 1, most + 1)

    def search(self, city: str, nights: int, people: int, room: str, allows: str, cuisines: Sequence[str]) -> Offers:
        """Find what a visit to the city could book, if it came next."""
        if city not in self.destinations:
            raise etude.ToolError(f"the trip can go only to {', '.join(self.destinations)}")
        if nights not in self.possible_nights():
            raise etude.ToolError(f"{nights} nights don't fit the trip's dates")
        filters = {
            "room type": None if room == ANY else f"{room} room",
            "house rule": None if allows == ANY else allows,
            "cuisine": tuple(dict.fromkeys(cuisines)),
        }
        search = Search(city, nights, people, Wishes.model_validate(filters))
        sandbox = self._sandbox
        self._searched.add(city)
        self.offers = Offers(
            search,
            find_ways(sandbox, self.here, city, self._dates[len(self._days)], people),
            find_stays(sandbox, search),
            find_meals(sandbox, search),
            find_sights(sandbox, search),
            find_ways(sandbox, city, self._home, self._dates[-1], people) if self.is_at_last_city else None,
        )
        return self.offers

    def book(self, way: str, stay: str, meals: str, sights: str) -> None:
        """Add the visit that was last searched. Meals fill its whole days first, and then its days of travel."""
        offers = self._last_offers()
        search = offers.search
        bed = {"stay": _located(_offered(offers.stays, stay))}
        eaten = [_located(_offered(offers.meals, letter)) for letter in meals.split()]
        seen = [_located(_offered(offers.sights, letter)) for letter in sights.split()]
        spare = eaten[search.meals_needed :]
        arrival = self._leg(search.city, _offered(offers.ways, way))
        self._days.append(arrival | dict(zip(("dinner", "lunch"), spare, strict=False)) | bed)
        for day in range(search.whole_days):
            own_meals = dict(zip(MEALS, eaten[len(MEALS) * day :], strict=False))
            self._days.append({"city": search.city, **own_meals, "attractions": seen[day : day + 1], **bed})
        self._parting_meal = {"breakfast": spare[2]} if len(spare) > 2 else {}
        self._visited.append(search.city)
        self._cities_left -= 1
        self._searched.clear()
        self.offers = None

    def finish(self, way: str, home: str, stay: str, meals: str, sights: str) -> list[Entry]:
        """Add the last visit and the way home, and return the plan in the submission format."""
        ways_home = self._last_offers().ways_home
        if ways_home is None:
            raise etude.ToolError("the trip has more cities, so call book")
        fare = _offered(ways_home, home)
        self.book(way, stay, meals, sights)
        days = [*self._days, self._leg(self._home, fare)]
        return as_entries(list(map(Day.model_validate, days)), self._sandbox)

    def _last_offers(self) -> Offers:
        if self.offers is None:
            raise etude.ToolError("search a city first")
        return self.offers

    def _leg(self, city: str, fare: Fare) -> dict[str, Any]:
        return {"from": self.here, "city": city, "transport": fare.transport} | self._parting_meal


def _offered(rows: Mapping[str, T], key: str) -> T:
    if key not in rows:
        raise etude.ToolError(f"the last search did not offer {key!r}")
    return rows[key]


def _located(place: Place) -> str:
    """Name a place with its city, since both cities of a day may have one of that name."""
    return f"{place.name}, {place.city}"
