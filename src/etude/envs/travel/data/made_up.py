"""Made-up flights, for trips on routes that a sandbox's timetable doesn't cover. They follow from route and date."""

import random
import re
from dataclasses import replace

from etude.envs.travel.data.flights import Flight
from etude.envs.travel.data.sandbox import Sandbox
from etude.envs.travel.query import Query

# These are rounded from the flights of the benchmark's 3-day training queries.
_SERVED_ROUTES = 0.75
_FLIGHTS_A_DAY = (0, 1, 1, 1, 2, 2, 3, 3, 4, 7)
_DOLLARS_A_KM = (0.11, 0.25)
_KM_WITHOUT_ROAD = (2400, 4000)


def sandbox_of(query: Query, sandbox: Sandbox) -> Sandbox:
    """Return the sandbox in which a query is planned and checked. Only a generated query's differs from the whole."""
    if query.made_up_flights:
        sandbox = replace(sandbox, timetable=MadeUpTimetable(query, sandbox))
    return sandbox.narrowed(query.choices, query.seed)


class MadeUpTimetable:
    """The flights between a query's cities on its dates. A number spells the flight's day, cities and place."""

    def __init__(self, query: Query, sandbox: Sandbox) -> None:
        self._dates = list(map(str, query.date))
        self._cities = [query.org, *(sandbox.cities(query.dest) if query.to_state else [query.dest])]
        self._roads = sandbox.roads

    def between(self, origin: str, destination: str, date: str) -> list[Flight]:
        """Return a route's flights on a date."""
        if date not in self._dates or origin == destination or not {origin, destination} <= set(self._cities):
            return []
        both_ways = random.Random(" ".join(sorted((origin, destination))))
        if both_ways.random() > _SERVED_ROUTES:
            return []
        road = self._roads.get((origin, destination))
        km = road.km if road else both_ways.uniform(*_KM_WITHOUT_ROAD)
        stream = random.Random(f"{origin} {destination} {date}")
        prefix = f"M{self._dates.index(date)}{self._cities.index(origin):03d}{self._cities.index(destination):03d}"
        flights = []
        for place in range(stream.choice(_FLIGHTS_A_DAY)):
            price = round(km * stream.uniform(*_DOLLARS_A_KM))
            hour = stream.randint(6, 17)
            times = f"{hour:02d}:00", f"{min(hour + 1 + int(km // 800), 23):02d}:10"
            flights.append(Flight(f"{prefix}{place}", price, *times, date, origin, destination))
        return flights

    def numbered(self, number: str) -> list[Flight]:
        """Return the flight that has this number, if there is one."""
        spelled = re.fullmatch(r"M([0-9])([0-9]{3})([0-9]{3})[0-9]", number)
        if not spelled:
            return []
        day, origin, destination = map(int, spelled.groups())
        if day >= len(self._dates) or max(origin, destination) >= len(self._cities):
            return []
        flights = self.between(self._cities[origin], self._cities[destination], self._dates[day])
        return [flight for flight in flights if flight.number == number]
