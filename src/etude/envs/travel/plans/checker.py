"""TravelPlanner's 8 commonsense and 5 hard constraints, under the names that the benchmark gives them.

Each check yields the reasons for which a plan fails it. Official mode gives the benchmark's verdicts, and strict mode
the rules as they were meant. `docs/travel.md` lists where they differ. A plan that cannot be read fails everything.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, pairwise
from typing import Any

import etude
from etude.envs.travel.data.sandbox import DRIVING, FLIGHT, TAXI, Sandbox, Stay
from etude.envs.travel.plans.itinerary import CONTENT, Item, Malformed, PlanReader, Stop, cost, is_filled
from etude.envs.travel.plans.plan import MEALS
from etude.envs.travel.query import Query

COMMONSENSE = "commonsense"
HARD = "hard"
COMPLETE = "is_not_absent"

Faults = Iterator[str]

_PLACEHOLDER = "You don't need to fill in the information for this or later days."
_GATES = ("is_valid_information_in_sandbox", COMPLETE)


def check(plan: Any, query: Query, sandbox: Sandbox, *, strict: bool) -> list[etude.Constraint]:
    """Return a verdict on each constraint that the query sets. Hard ones fail unless the plan is complete and real."""
    trip = _Trip(plan, query, sandbox, strict)
    try:
        if not plan:
            raise Malformed("there is none")
        trip.stops = PlanReader(query, sandbox, strict).stops(plan)
    except Malformed as fault:
        unread = f"The plan cannot be read: {fault}."
        return _verdicts(COMMONSENSE, trip.commonsense(), unread) + _verdicts(HARD, trip.hard(), unread)
    verdicts = _verdicts(COMMONSENSE, trip.commonsense())
    gated = any(verdict.name in _GATES and not verdict.met for verdict in verdicts)
    failure = "The plan is incomplete, or names what doesn't exist." if gated else ""
    return verdicts + _verdicts(HARD, trip.hard(), failure)


def passes(verdicts: Iterable[etude.Constraint]) -> bool:
    """Return whether every constraint is met."""
    return all(verdict.met for verdict in verdicts)


def _verdicts(category: str, checks: dict[str, Callable[[], Faults]], failure: str = "") -> list[etude.Constraint]:
    """Run the checks of a category. With a `failure`, none is run, and all fail for that reason."""
    reasons = {name: failure or next(faults(), "") for name, faults in checks.items()}
    # A reason quotes the plan, in which JSON can spell half a surrogate pair. That cannot be printed.
    return [
        etude.Constraint(name, category, not reason, reason.encode(errors="replace").decode())
        for name, reason in reasons.items()
    ]


class _Trip:
    def __init__(self, plan: Any, query: Query, sandbox: Sandbox, strict: bool) -> None:
        self.plan = plan
        self.query = query
        self.sandbox = sandbox
        self.strict = strict
        self.wishes = query.local_constraint
        self.stops: list[Stop] = []

    def commonsense(self) -> dict[str, Callable[[], Faults]]:
        return {
            "is_reasonable_visiting_city": self.route,
            "is_valid_restaurants": lambda: self.repeats(lambda stop: stop.meals.values()),
            "is_valid_attractions": lambda: self.repeats(lambda stop: stop.attractions),
            "is_valid_accommodation": self.minimum_nights,
            "is_valid_transportation": self.one_way_of_travel,
            "is_valid_information_in_current_city": self.in_current_city,
            "is_valid_information_in_sandbox": self.in_sandbox,
            COMPLETE: self.complete,
        }

    def hard(self) -> dict[str, Callable[[], Faults]]:
        checks = (
            ("valid_cost", self.query.budget is not None, self.budget),
            ("valid_room_rule", self.wishes.house_rule, self.room_rule),
            ("valid_room_type", self.wishes.room_type, self.room_type),
            ("valid_cuisine", self.wishes.cuisine, self.cuisine),
            ("valid_transportation", self.wishes.transportation, self.transportation),
        )
        return {name: faults for name, applies, faults in checks if applies}

    def route(self) -> Faults:
        query = self.query
        cities = [city for stop in self.stops for city in stop.cities]
        if cities[0] != query.org and (self.strict or self.stops[0].travels):
            yield f"The trip must start in {query.org}."
        if cities[0] != cities[-1] or len(cities) < 3:
            yield "The trip must leave its first city, and end there."
        if self.strict:
            for before, stop in pairwise(self.stops):
                if stop.cities[0] != before.cities[-1]:
                    yield f"Day {stop.number} must start in {before.cities[-1]}."
        seen = set[str]()
        at = 0
        for city, run in groupby(cities):
            length = len(list(run))
            if 0 < at < len(cities) - 1 and (city in seen or length == 1):
                yield f"{city} is visited twice." if city in seen else f"The route jumps to or from {city}."
            seen.add(city)
            at += length
        for at, city in enumerate(cities):
            if city not in self.sandbox.states:
                yield f"{city} is not a known city."
            elif 0 < at < len(cities) - 1 and query.to_state and self.sandbox.states[city] != query.dest:
                yield f"{city} is not in {query.dest}."
            elif 0 < at < len(cities) - 1 and self.strict and not query.to_state and city != query.dest:
                yield f"The trip must go to {query.dest}, not {city}."

    def repeats(self, items: Callable[[Stop], Iterable[Item[Any]]]) -> Faults:
        seen = set()
        for stop in self.stops:
            for item in items(stop):
                if item.key in seen:
                    yield f"Day {stop.number} repeats {item.text.strip()}."
                seen.add(item.key)

    def minimum_nights(self) -> Faults:
        for stop in self.stops:
            if "accommodation" not in stop.entry:
                yield f"Day {stop.number} has no accommodation field."
        nights = self.stops[: self.query.days - 1] if self.strict else self.stops  # the last day has no night
        for _, run in groupby((stop.stay for stop in nights), key=lambda stay: stay and stay.key):
            stay, *others = run
            booked = 1 + len(others)
            if stay and len(stay.rows) == 1 and booked < stay.rows[0].minimum_nights:
                yield f"{stay.text} takes {stay.rows[0].minimum_nights:g} nights or more, and has {booked}."

    def one_way_of_travel(self) -> Faults:
        if not self.stops[0].leg:
            yield "Day 1 has no transportation."
        modes = {stop.leg.mode for stop in self.stops if stop.leg}
        if DRIVING in modes and modes & {FLIGHT, TAXI}:
            yield "Self-driving cannot be mixed with flights or taxis."

    def in_current_city(self) -> Faults:
        for stop in self.stops:
            # On a day without travel, the benchmark takes each letter of the city for a city.
            names = stop.cities if stop.travels else stop.cities[0]
            if stop.leg:
                names_them = all(name in stop.leg.text for name in names)
                fits = stop.leg.route == stop.cities if self.strict else names_them
                if not fits:
                    yield f"The transportation of day {stop.number} doesn't match its cities."
            for kind, item in stop.places:
                near = slice(-1, None) if kind == "accommodation" else slice(None)  # A night is where the day ends.
                fits = item.city in stop.cities[near] if self.strict else any(name in item.text for name in names[near])
                if not fits:
                    yield f"The {kind} of day {stop.number} is not in {' or '.join(stop.cities[near])}."

    def in_sandbox(self) -> Faults:
        for stop in self.stops:
            if stop.leg and stop.leg.fault:
                yield f"The transportation of day {stop.number} is not in the sandbox: {stop.leg.fault}."
            for kind, item in stop.places:
                if not item.rows:
                    yield f"The {kind} of day {stop.number} is not in the sandbox: {item.text.strip()}."

    def complete(self) -> Faults:
        query = self.query
        filled = sum(stop.entry["current_city"] != _PLACEHOLDER for stop in self.stops)
        if filled != query.days or (self.strict and self._has_extra_days()):
            yield f"The plan must have {query.days} days."
        if self.stops[0].travels and self.stops[0].cities[0] != query.org:
            yield f"The trip must start in {query.org}."
        if len({city for stop in self.stops for city in stop.cities} - {query.org}) != query.cities:
            yield f"The trip must visit {query.cities} {'city' if query.cities == 1 else 'cities'}."
        for stop in self.stops:
            yield from (f"Day {stop.number} has no {key} field." for key in CONTENT if key not in stop.entry)
            yield from (f"Day {stop.number} needs its {key}." for key in self._needs(stop) if self._lacks(stop, key))
        values = (value for stop in self.stops for value in stop.entry.values())
        if not self.strict and sum(map(is_filled, values)) < 3 * query.days:  # Strict mode's needs imply this.
            yield "More than half of the plan is empty."

    def _has_extra_days(self) -> bool:
        for day in self.plan[self.query.days :]:
            if not isinstance(day, dict):
                continue
            has_city = day.get("current_city") not in (None, "", "-", _PLACEHOLDER)
            if has_city or any(is_filled(day.get(key)) for key in CONTENT):
                return True
        return False

    def _needs(self, stop: Stop) -> list[str]:
        """Return the fields that a day must fill. The benchmark tells a day of travel by words in its city."""
        where = stop.entry["current_city"]
        if self.strict:
            where = "from " if stop.travels else ""
        needs = {
            "transportation": "from " in where or "to " in where,
            "attraction": "from " not in where and " to " not in where,
            "accommodation": stop.number < self.query.days,
        } | dict.fromkeys(MEALS, "from " not in where)
        return [key for key, needed in needs.items() if needed]

    def _lacks(self, stop: Stop, key: str) -> bool:
        found = {"transportation": stop.leg, "attraction": stop.attractions, "accommodation": stop.stay, **stop.meals}
        return not found.get(key) if self.strict else stop.entry.get(key) in ("", "-")

    def budget(self) -> Faults:
        total = cost(self.stops, self.query.people_number)
        budget = self.query.budget or 0
        if total > budget:
            yield f"The trip costs ${total:,.0f}, and the budget is ${budget:,.0f}."

    def room_rule(self) -> Faults:
        for stay in self._stays():
            if not self.wishes.allows_rules(stay.house_rules):
                yield f"{stay.name} allows no {self.wishes.house_rule}."

    def room_type(self) -> Faults:
        for stay in self._stays():
            if not self.wishes.allows_room(stay.room_type):
                yield f"{stay.name} is '{stay.room_type}', and the wish is '{self.wishes.room_type}'."

    def _stays(self) -> list[Stay]:
        return [stop.stay.rows[0] for stop in self.stops if stop.stay]

    def cuisine(self) -> Faults:
        served = []
        for stop in self.stops:
            for meal in stop.meals.values():
                if meal.city != self.query.org:
                    served.append(meal.rows[0].cuisines)
                elif not self.strict:  # the benchmark then skips the rest of the day
                    break
        for cuisine in self.wishes.cuisine or ():
            if not any(cuisine in cuisines for cuisines in served):
                yield f"No meal away from home is {cuisine}."

    def transportation(self) -> Faults:
        mode = FLIGHT if self.wishes.transportation == "no flight" else DRIVING
        for stop in self.stops:
            if stop.leg is None:
                continue
            uses_mode = stop.leg.mode == mode if self.strict else mode.capitalize() in stop.leg.text
            if uses_mode:
                yield f"Day {stop.number} breaks the wish for {self.wishes.transportation}."
