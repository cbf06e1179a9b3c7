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

from etude.envs.travel.data.sandbox import DRIVING, FLIGHT, TAXI, Restaurant, Sandbox, Stay, nameable, plain
from etude.envs.travel.plans import checker
from etude.envs.travel.plans.itinerary import SEATS, night_price
from etude.envs.travel.plans.plan import FLIGHT_NUMBER, MEALS, Day, as_entries
from etude.envs.travel.query import Query

_ROUTES_TRIED = 40


class _Visit(NamedTuple):
    """A leg, and the nights in the city that it leads to. The way home has none."""

    transport: str
    city: str
    nights: int
    stay: Stay | None


class _Fare(NamedTuple):
    """The price of a leg for the whole party, and its flight number or its mode."""

    price: float
    transport: str


class _Lodging(NamedTuple):
    """A stay, and the price of its nights and of the cheapest meals on the days between them."""

    price: float
    stay: Stay


class _Route(NamedTuple):
    """A whole trip, and its cost without the wished cuisines."""

    cost: float
    visits: tuple[_Visit, ...]


@dataclass(frozen=True)
class Solution:
    """A plan that meets a query's constraints, and what it costs."""

    plan: list[dict[str, Any]]
    """As `submit_plan` takes it."""
    cost: float
    spread: float
    """How much more the same trip costs with the dearest flights and stays that would also do."""


def solve(query: Query, sandbox: Sandbox) -> Solution | None:
    """Return a cheap plan, or None if no plan meets the constraints. The budget is left to the caller to check."""
    search = _Search(query, sandbox)
    unlimited = query.model_copy(update={"budget": None})
    routes = heapq.nsmallest(_ROUTES_TRIED, search.routes(), key=lambda route: route.cost)
    solutions = filter(None, map(search.as_solution, routes))
    for solution in sorted(solutions, key=lambda found: found.cost):
        entries = as_entries(list(map(Day.model_validate, solution.plan)), sandbox)
        if all(checker.passes(checker.check(entries, unlimited, sandbox, strict=strict)) for strict in (True, False)):
            return solution
    return None


class _Search:
    def __init__(self, query: Query, sandbox: Sandbox) -> None:
        self.query = query
        self.sandbox = sandbox
        self.people = query.people_number
        self.legs = functools.cache(self._legs)
        self.stays = functools.cache(self._stays)
        self.cities = sandbox.cities(query.dest) if query.to_state else [query.dest]
        self.restaurants = functools.cache(self._restaurants)
        self.sights = functools.cache(lambda city: nameable(sandbox.attractions(city), sandbox.all_attractions[city]))

    def routes(self) -> Iterator[_Route]:
        """Yield every route, by car alone and then without a car, since the two cannot be mixed."""
        wish = self.query.local_constraint.transportation
        start = _Route(0, ())
        if wish != "no self-driving":
            yield from self._completions(start, (DRIVING,))
        yield from self._completions(start, (TAXI,) if wish == "no flight" else (FLIGHT, TAXI))

    def _completions(self, route: _Route, modes: tuple[str, ...]) -> Iterator[_Route]:
        """Yield each whole route that begins with this one, with the cheapest fare and stay at each step."""
        query = self.query
        here = route.visits[-1].city if route.visits else query.org
        day = sum(visit.nights for visit in route.visits)
        cities_left = query.cities - len(route.visits)
        if not cities_left:
            if fares := self.legs(here, query.org, day, modes):
                way_home = _Visit(fares[0].transport, query.org, 0, None)
                yield _Route(route.cost + fares[0].price, (*route.visits, way_home))
            return
        most_nights = query.days - day - cities_left
        least_nights = most_nights if cities_left == 1 else 1
        visited = {query.org, *(visit.city for visit in route.visits)}
        for city in self.cities:
            fares = [] if city in visited else self.legs(here, city, day, modes)
            if not fares:
                continue
            for nights in range(least_nights, most_nights + 1):
                if lodgings := self.stays(city, nights):
                    visit = _Visit(fares[0].transport, city, nights, lodgings[0].stay)
                    cost = route.cost + fares[0].price + lodgings[0].price
                    yield from self._completions(_Route(cost, (*route.visits, visit)), modes)

    def _legs(self, origin: str, city: str, day: int, modes: tuple[str, ...]) -> list[_Fare]:
        legs: list[_Fare] = []
        if FLIGHT in modes:
            flights = self.sandbox.flights(origin, city, str(self.query.date[day]))
            bookable = (flight for flight in flights if re.fullmatch(FLIGHT_NUMBER, flight.number))
            legs += [_Fare(flight.price * self.people, flight.number) for flight in bookable]
        if road := self.sandbox.roads.get((origin, city)):
            for mode in modes:
                if mode in SEATS:
                    legs.append(_Fare(road.price(mode) * math.ceil(self.people / SEATS[mode]), mode))
        return sorted(legs)

    def _stays(self, city: str, nights: int) -> list[_Lodging]:
        """Return the stays that meet the wishes for that many nights, the cheapest first."""
        wishes = self.query.local_constraint
        meals = self.restaurants(city)[: 3 * (nights - 1)]
        if nights > 1 and (len(meals) < 3 * (nights - 1) or len(self.sandbox.attractions(city)) < nights - 1):
            return []
        food = self.people * sum(meal.price for meal in meals)
        stays = [
            _Lodging(nights * night_price(stay, self.people) + food, stay)
            for stay in nameable(self.sandbox.stays(city), self.sandbox.all_stays.get(city, ()))
            if stay.minimum_nights <= nights
            and wishes.allows_room(stay.room_type)
            and wishes.allows_rules(stay.house_rules)
        ]
        return sorted(stays, key=lambda lodging: lodging.price)

    def _restaurants(self, city: str) -> list[Restaurant]:
        found = nameable(self.sandbox.restaurants(city), self.sandbox.all_restaurants.get(city, ()))
        return sorted(found, key=lambda restaurant: restaurant.price)

    def as_solution(self, route: _Route) -> Solution | None:
        """Add meals and sights to a route. Return None if it has no room for the wished cuisines."""
        wished = self._wished_meals([visit.city for visit in route.visits[:-1]])
        if wished is None:
            return None
        plan: list[dict[str, Any]] = []
        here = self.query.org
        spent = route.cost
        spread = 0.0
        left_over: list[Restaurant] = []
        for transport, city, nights, stay in route.visits:
            if transport not in SEATS:
                fares = self.legs(here, city, len(plan), (FLIGHT,))
                spread += fares[-1].price - fares[0].price
            day: dict[str, Any] = {"from": here, "city": city, "transport": transport}
            # Wished meals that the whole days have no room for go on the days of arrival and departure.
            if left_over:
                day["breakfast"] = plain(left_over.pop().name)
            if left_over:
                return None
            if stay is None:
                return Solution([*plan, day], spent, spread)
            needed = 3 * (nights - 1)
            cheapest = self.restaurants(city)[:needed]
            own = [meal for meal in wished if meal.city == city]
            meals = own + [meal for meal in cheapest if meal not in own][: max(needed - len(own), 0)]
            spent += self.people * (sum(meal.price for meal in meals) - sum(meal.price for meal in cheapest))
            lodgings = self.stays(city, nights)
            spread += lodgings[-1].price - lodgings[0].price
            names = [plain(meal.name) for meal in meals]
            bed = {"stay": plain(stay.name)}
            if len(names) > needed + 1:
                day["lunch"] = names[needed + 1]
            if len(names) > needed:
                day["dinner"] = names[needed]
            plan.append(day | bed)
            sights = self.sights(city)[: nights - 1] if nights > 1 else []
            for number, sight in enumerate(sights):
                eaten = dict(zip(MEALS, names[3 * number :], strict=False))
                plan.append({"city": city, **eaten, "attractions": [plain(sight.name)], **bed})
            here = city
            left_over = meals[needed + 2 :]
        return None

    def _wished_meals(self, cities: Sequence[str]) -> list[Restaurant] | None:
        """Choose meals by the lowest price for each cuisine that they add, until all the wished ones are served."""
        lacking = set(self.query.local_constraint.cuisine or ())
        chosen = []

        def served(meal: Restaurant) -> set[str]:
            return {name for name in lacking if name in meal.cuisines}

        while lacking:
            useful = [meal for city in cities for meal in self.restaurants(city) if served(meal)]
            if not useful:
                return None
            chosen.append(min(useful, key=lambda meal: meal.price / len(served(meal))))
            lacking -= served(chosen[-1])
        return chosen
