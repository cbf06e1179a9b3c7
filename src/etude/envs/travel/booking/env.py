"""The booking agent: for each city it makes one search with filters, and books from the few rows that come back.

The docstrings of the class and its tools are shown to the model, so a change to one changes the prompt.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

import etude
from etude.envs.travel.base import TripEnv, sandbox_for
from etude.envs.travel.booking import reference, tasks
from etude.envs.travel.booking.trip import Trip
from etude.envs.travel.query import CUISINES, HouseRule, Query

_GUIDE = """\
Give each search the request's wishes, and "any" where it has none. Prices are for the whole party. A row ends in its \
letter, and a stay's min is the fewest nights that it takes. Meals and sights are letters in order, such as "A B D"."""

Room = Literal["any", "entire", "private", "shared", "not shared"]
Rule = Literal["any", HouseRule]
People = Annotated[int, Field(ge=1, le=1000)]
Cuisines = Annotated[list[str], Field(max_length=len(CUISINES))]


class BookingEnv(TripEnv):
    """Book the trip."""

    defaults: ClassVar[Mapping[str, Any]] = {
        "max_turns": 12,  # two for each of three cities, and searches that find nothing
        "max_tokens": 128,
        "warm_start_steps": 100,
        "method": "grpo",
        "steps": 0,
        "advantage_scale": "step",
        "learning_rate": 5e-5,
        "val_limit": 60,
        "tree_tokens": 1024,
        "min_agreement": 0,  # many plans are right, so a plan that the others don't repeat may be right too
    }
    safe_to_repeat = True

    levels: str = "4"
    """The difficulty of generated tasks, from 1 to 6. Several, as in "4,4,5", take turns."""

    def __init__(self, task: Mapping[str, Any], data: Any = None) -> None:
        super().__init__(task, data)
        self.trip = Trip(self.query, self.sandbox)

    def guide(self) -> str:
        return _GUIDE

    def prompt(self) -> str:
        cities = f"\nCities: {', '.join(self.trip.destinations)}" if self.query.to_state else ""
        return self.query.query + cities

    def allowed(self, tool: str, argument: str) -> Sequence[Any] | None:
        """Limit a search to the trip's facts and the cuisines that the request names, and a booking to its rows."""
        trip = self.trip
        if tool == "search":
            return self._search_limits().get(argument)
        offers = trip.offers
        if offers is None or trip.is_at_last_city != (tool == "finish"):
            return []
        if argument in ("meals", "sights"):
            return offers.meal_sets() if argument == "meals" else offers.sight_sets()
        rows: dict[str, Mapping[str, object]] = {
            "way": offers.ways,
            "home": offers.ways_home or {},
            "stay": offers.stays,
        }
        return list(rows[argument])

    def _search_limits(self) -> dict[str, Sequence[Any] | None]:
        named = [cuisine for cuisine in CUISINES if re.search(rf"(?i)\b{cuisine}\b", self.query.query)]
        return {
            "city": self.trip.open_cities(),
            "nights": self.trip.possible_nights(),
            "cuisines": named or [[]],
        }

    @etude.tool
    def search(self, city: str, nights: int, people: People, room: Room, allows: Rule, cuisines: Cuisines) -> str:
        """Offers for the next city."""
        return self.trip.search(city, nights, people, room, allows, cuisines).text()

    @etude.tool
    def book(self, way: str, stay: str, meals: str, sights: str) -> str:
        if self.trip.is_at_last_city:
            raise etude.ToolError("this is the last city, so call finish")
        self.trip.book(way, stay, meals, sights)
        return f"Booked. Cities: {', '.join(self.trip.open_cities())}"

    @etude.tool(final=True)
    def finish(self, way: str, home: str, stay: str, meals: str, sights: str) -> str:
        """Book the last city."""
        self.plan = self.trip.finish(way, home, stay, meals, sights)
        return json.dumps(self.plan, ensure_ascii=False)

    def reference(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Books the cheapest rows that meet the wishes, even if they are over the budget."""
        yield from reference.moves(self.trip, self.query.people_number, self.query.local_constraint)

    @classmethod
    def tasks(cls, data: Any, split: str) -> list[dict[str, Any]]:
        count = cls.test_tasks if split == "test" else cls.train_tasks
        return tasks.generate(sandbox_for(data), split, cls._levels(), count, cls.task_seed)

    @classmethod
    def written_from(cls, task: Any, data: Any) -> list[list[str]]:
        """Name the trip's routes, in either direction. A trip to a state has one for each of the state's cities."""
        query = Query.of(task)
        cities = sandbox_for(data).cities(query.dest) if query.to_state else [query.dest]
        return [sorted((query.org, city)) for city in cities]
