"""What an agent has looked up, and how much of its plan rests on that.

Most constraints forbid something, so a plan that is invented or nearly empty meets them without any work. The default
reward therefore pays for constraints only if the plan is complete and names nothing but what a search has shown.
"""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

from etude.envs.travel.data.sandbox import FLIGHT, Sandbox
from etude.envs.travel.plans.itinerary import Malformed, PlanReader, Stop
from etude.envs.travel.plans.plan import MEALS
from etude.envs.travel.query import Query


@dataclass(frozen=True)
class Grounding:
    """How far a plan rests on what the episode's searches have shown, as two shares."""

    looked_up: float
    """Of the legs and places that it names, those that a search has shown. It is 1 if it names none."""
    booked: float
    """Of the legs and nights that the trip needs, those that it fills with something that a search has shown."""


class Research:
    """The searches of one episode, as sets, so that a repeat adds nothing."""

    def __init__(self, query: Query, sandbox: Sandbox) -> None:
        self._query = query
        self._sandbox = sandbox
        self.flights: set[tuple[str, str, str]] = set()
        """Origin, destination and date."""
        self.roads: set[tuple[str, str]] = set()
        self.stays: set[str] = set()
        """The cities that were searched, as for restaurants and attractions."""
        self.restaurants: set[str] = set()
        self.attractions: set[str] = set()

    def coverage(self) -> float:
        """Return how much of the way there, the way home and the stays the searches have found, from 0 to 1."""
        query = self._query
        cities = self._sandbox.cities(query.dest) if query.to_state else [query.dest]
        there = any(self._found_way(query.org, city, str(query.date[0])) for city in cities)
        home = any(self._found_way(city, query.org, str(query.date[-1])) for city in cities)
        with_stays = [city for city in cities if city in self.stays and self._sandbox.stays(city)]
        return fmean([float(there), float(home), min(len(with_stays) / query.cities, 1.0)])

    def grounding(self, plan: Any) -> Grounding:
        """Compare a plan with the searches. It is read strictly, so that part of a name is no place."""
        try:
            stops = PlanReader(self._query, self._sandbox, strict=True).stops(plan or [])
        except Malformed:
            return Grounding(looked_up=0.0, booked=0.0)
        shown = [self._saw_leg(stop) for stop in stops if stop.leg]
        searched = {"accommodation": self.stays, "attraction": self.attractions}
        searched |= dict.fromkeys(MEALS, self.restaurants)
        for stop in stops:
            shown += [bool(item.rows) and item.city in searched[kind] for kind, item in stop.places]
        return Grounding(looked_up=fmean(shown) if shown else 1.0, booked=self._booked(stops))

    def _booked(self, stops: list[Stop]) -> float:
        legs_needed = self._query.cities + 1
        nights_needed = self._query.days - 1
        legs = {stop.leg.route for stop in stops if stop.leg and self._saw_leg(stop)}
        stays = [stop.stay for stop in stops[:nights_needed] if stop.stay]
        nights = [stay for stay in stays if stay.rows and stay.city in self.stays]
        return (min(len(legs), legs_needed) + len(nights)) / (legs_needed + nights_needed)

    def _found_way(self, origin: str, destination: str, date: str) -> bool:
        if (origin, destination, date) in self.flights and self._sandbox.flights(origin, destination, date):
            return True
        return (origin, destination) in self.roads and (origin, destination) in self._sandbox.roads

    def _saw_leg(self, stop: Stop) -> bool:
        leg = stop.leg
        if leg is None or leg.fault or leg.route is None:
            return False
        if leg.mode == FLIGHT:
            return (*leg.route, str(self._query.date[stop.number - 1])) in self.flights
        return leg.route in self.roads
