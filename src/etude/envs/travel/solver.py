"""The reference solver: a cheap plan that meets a query's constraints, by a search over routes.

It tries every order of cities and split of nights, with the cheapest legs and stays. Meals are chosen greedily, so the
plan is not always the cheapest there is. It books only places that the official lookup and the strict one agree on.
"""

import functools
import heapq
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from etude.envs.travel import checker
from etude.envs.travel.itinerary import SEATS, night_price
from etude.envs.travel.plan import FLIGHT_NUMBER, MEALS, Day, as_entries
from etude.envs.travel.query import Query
from etude.envs.travel.sandbox import DRIVING, FLIGHT, TAXI, P, Restaurant, Sandbox, Stay, plain

_ROUTES_TRIED = 40


class _Visit(NamedTuple):
    """A leg, and the nights in the city that it leads to. The way home has none."""

    transport: str
    city: str
    nights: int
    stay: Stay | None


@dataclass(frozen=True)
class Solution:
    plan: list[dict[str, Any]]
    """As `submit_plan` takes it."""
    cost: float
    spread: float
    """How much more the same trip costs with the dearest flights and stays that would also do."""


def solve(query: Query, sandbox: Sandbox) -> Solution | None:
    """The budget is left to the caller. None if no plan meets the other constraints."""
    search, unlimited = _Search(query, sandbox), query.model_copy(update={"budget": None})
    routes = heapq.nsmallest(_ROUTES_TRIED, search.routes(), key=lambda route: route[0])
    for solution in sorted(filter(None, (search.furnish(*route) for route in routes)), key=lambda found: found.cost):
        entries = as_entries(list(map(Day.model_validate, solution.plan)), sandbox)
        if all(checker.passes(checker.check(entries, unlimited, sandbox, strict=strict)) for strict in (True, False)):
            return solution
    return None


class _Search:
    def __init__(self, query: Query, sandbox: Sandbox) -> None:
        self.query, self.sandbox, self.people = query, sandbox, query.people_number
        self.legs, self.stays = functools.cache(self._legs), functools.cache(self._stays)
        self.restaurants = functools.cache(self._restaurants)
        self.sights = functools.cache(lambda city: _nameable(sandbox.attractions(city), sandbox.all_attractions[city]))

    def routes(self) -> Iterator[tuple[float, tuple[_Visit, ...]]]:
        """Each whole route, with its cost but for the wished cuisines."""
        query, wish = self.query, self.query.local_constraint.transportation
        cities = self.sandbox.cities(query.dest) if query.to_state else [query.dest]

        def extend(modes: tuple[str, ...], spent: float, visits: tuple[_Visit, ...]) -> Iterator[Any]:
            here, day = visits[-1].city if visits else query.org, sum(visit.nights for visit in visits)
            if not (left := query.cities - len(visits)):
                for fare, transport in self.legs(here, query.org, day, modes)[:1]:
                    yield spent + fare, (*visits, _Visit(transport, query.org, 0, None))
                return
            most = query.days - day - left
            for city in cities:
                if city != query.org and all(city != visit.city for visit in visits):
                    for fare, transport in self.legs(here, city, day, modes)[:1]:
                        for nights in range(most if left == 1 else 1, most + 1):
                            for price, stay in self.stays(city, nights)[:1]:
                                visit = _Visit(transport, city, nights, stay)
                                yield from extend(modes, spent + fare + price, (*visits, visit))

        if wish != "no self-driving":
            yield from extend((DRIVING,), 0, ())
        yield from extend((TAXI,) if wish == "no flight" else (FLIGHT, TAXI), 0, ())

    def _legs(self, origin: str, city: str, day: int, modes: tuple[str, ...]) -> list[tuple[float, str]]:
        legs: list[tuple[float, str]] = []
        if FLIGHT in modes:
            flights = self.sandbox.flights(origin, city, str(self.query.date[day]))
            bookable = (flight for flight in flights if re.fullmatch(FLIGHT_NUMBER, flight.number))
            legs += [(flight.price * self.people, flight.number) for flight in bookable]
        if road := self.sandbox.roads.get((origin, city)):
            legs += [(road.price(mode) * math.ceil(self.people / SEATS[mode]), mode) for mode in modes if mode in SEATS]
        return sorted(legs)

    def _stays(self, city: str, nights: int) -> list[tuple[float, Stay]]:
        """With the price of the nights, and of the cheapest meals on the days between them."""
        wishes, meals = self.query.local_constraint, self.restaurants(city)[: 3 * (nights - 1)]
        if nights > 1 and (len(meals) < 3 * (nights - 1) or len(self.sandbox.attractions(city)) < nights - 1):
            return []
        food = self.people * sum(meal.price for meal in meals)
        stays = [
            (nights * night_price(stay, self.people) + food, stay)
            for stay in _nameable(self.sandbox.stays(city), self.sandbox.all_stays.get(city, ()))
            if stay.minimum_nights <= nights
            and wishes.allows_room(stay.room_type)
            and wishes.allows_rules(stay.house_rules)
        ]
        return sorted(stays, key=lambda priced: priced[0])

    def _restaurants(self, city: str) -> list[Restaurant]:
        found = _nameable(self.sandbox.restaurants(city), self.sandbox.all_restaurants.get(city, ()))
        return sorted(found, key=lambda restaurant: restaurant.price)

    def furnish(self, spent: float, visits: Sequence[_Visit]) -> Solution | None:
        """The route as a plan with meals and sights, or None if it has no room for the wished cuisines."""
        if (wished := self._wished_meals([visit.city for visit in visits[:-1]])) is None:
            return None
        plan: list[dict[str, Any]] = []
        here, spread, left_over = self.query.org, 0.0, list[Restaurant]()
        for transport, city, nights, stay in visits:
            fares = [fare for fare, _ in self.legs(here, city, len(plan), (FLIGHT,)) if transport not in SEATS]
            spread += fares[-1] - fares[0] if fares else 0
            day: dict[str, Any] = {"from": here, "city": city, "transport": transport}
            # Wished meals that the whole days have no room for go on the days of arrival and departure.
            if left_over:
                day["breakfast"] = plain(left_over.pop().name)
            if left_over:
                return None
            if stay is None:
                return Solution([*plan, day], spent, spread)
            cheapest = self.restaurants(city)[: (needed := 3 * (nights - 1))]
            own = [meal for meal in wished if meal.city == city]
            meals = own + [meal for meal in cheapest if meal not in own][: max(needed - len(own), 0)]
            spent += self.people * (sum(meal.price for meal in meals) - sum(meal.price for meal in cheapest))
            spread += self.stays(city, nights)[-1][0] - self.stays(city, nights)[0][0]
            names, bed = [plain(meal.name) for meal in meals], {"stay": plain(stay.name)}
            plan.append(day | dict(reversed(list(zip(("dinner", "lunch"), names[needed:], strict=False)))) | bed)
            for number, sight in enumerate(self.sights(city)[: nights - 1] if nights > 1 else ()):
                eaten = dict(zip(MEALS, names[3 * number :], strict=False))
                plan.append({"city": city, **eaten, "attractions": [plain(sight.name)], **bed})
            here, left_over = city, meals[needed + 2 :]
        return None

    def _wished_meals(self, cities: Sequence[str]) -> list[Restaurant] | None:
        """Takes the lowest price for each cuisine that it adds, until all are served."""
        lacking, chosen = set(self.query.local_constraint.cuisine or ()), []

        def served(meal: Restaurant) -> set[str]:
            return {name for name in lacking if name in meal.cuisines}

        while lacking:
            if not (useful := [meal for city in cities for meal in self.restaurants(city) if served(meal)]):
                return None
            chosen.append(min(useful, key=lambda meal: meal.price / len(served(meal))))
            lacking -= served(chosen[-1])
        return chosen


def _nameable(places: Sequence[P], everything: Sequence[P]) -> list[P]:
    """Those that are the first row whose name contains theirs, which is the row that the benchmark takes."""
    return [
        place
        for place in places
        if ";" not in place.name and next(row for row in everything if plain(place.name) in plain(row.name)) is place
    ]
