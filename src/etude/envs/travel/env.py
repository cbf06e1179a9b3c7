"""The travel planner: it searches a sandbox, and submits a plan that must meet a query's constraints.

The docstrings of the tools are shown to the model, so a change to one changes the prompt.
"""

import datetime
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import etude
from etude.envs.travel import tasks
from etude.envs.travel.base import TripEnv, sandbox_for
from etude.envs.travel.calculator import calculate
from etude.envs.travel.data.sandbox import DRIVING, TAXI, P, Place, plain
from etude.envs.travel.plans import checker
from etude.envs.travel.plans.found import FoundPlaces
from etude.envs.travel.plans.plan import Plan, as_entries
from etude.envs.travel.plans.research import Research
from etude.envs.travel.reference.notes import with_notes
from etude.envs.travel.reference.solver import solve

_FORMAT = """\
Search before you plan, and copy names and flight numbers exactly. The plan has one object for each day. A day of \
travel has "from" and "transport", which is a flight number, "self-driving" or "taxi". "city" is where the day ends."""

# The benchmark forbids its rules in a prompt, so only generated tasks get these.
_RULES = """\
The last day goes home, and has no stay. A day without travel needs three meals and an attraction, and none may \
repeat. Pick the cheapest flights. Pick the cheapest stay that has the wished room type, forbids nothing that is \
wished, and has a minimum of no more nights than you stay.

Request: Plan a 2-day trip from Boston to Reno, March 4 to March 5, 2022, for one. No self-driving. Spend at most \
$720. The stay must allow pets.
search_flights(origin="Boston", destination="Reno", date="2022-03-04")
$340 F210
$190 F587
search_flights(origin="Reno", destination="Boston", date="2022-03-05")
$215 F044
$480 F963
search_accommodations(city="Reno")
sleeps 2 | Private room | No pets | min 1 | $120 "Birch Inn"
sleeps 1 | Shared room | No smoking | min 3 | $150 "Amber Lodge"
sleeps 4 | Private room | No parties | min 1 | $260 "Coral House"
submit_plan(plan=[{"from": "Boston", "city": "Reno", "transport": "F587", "stay": "Coral House"}, \
{"from": "Reno", "city": "Boston", "transport": "F044"}])"""

_RESEARCH_WEIGHT = 0.5
_LONG_TRIPS = {
    "max_turns": 30,
    "max_tokens": 1024,
    "max_episode_tokens": 2048,
    "max_context": 16384,
    "max_result_chars": 8000,
}


def _weights(micro: float, macro: float, own: float) -> dict[str, float]:
    """Return the weights of the constraints' terms, and of the two rewards that Etude adds to Planner-R1's."""
    weights = {"unearned": own, "research": own * _RESEARCH_WEIGHT}
    for category in checker.COMMONSENSE, checker.HARD:
        weights |= {f"{category}_micro": micro, f"{category}_macro": macro}
    return weights


class TravelEnv(TripEnv):
    """Plan the trip. Prices are for one person, room or car. A stay's min is in nights."""

    defaults: ClassVar[Mapping[str, Any]] = {
        "max_turns": 7,
        "max_tokens": 208,
        "max_episode_tokens": 320,
        "warm_start_steps": 160,
        "warm_start_learning_rate": 5e-4,
        "method": "grpo",
        "steps": 10,
        "groups": 8,
        "advantage_scale": "step",
        "learning_rate": 5e-5,
        "val_limit": 60,
        "tree_tokens": 1536,
        "cache_mb": 2048,
        "reuse_mb": 3072,
        "min_agreement": 0,  # many plans are right, so a plan that the others don't repeat may be right too
    }
    presets: ClassVar[Mapping[str, Mapping[str, float]]] = {
        "grounded": _weights(micro=1, macro=1, own=1),
        "dense": _weights(micro=1, macro=1, own=0),
        "category": _weights(micro=0, macro=1, own=0),
        "sparse": _weights(micro=0, macro=0, own=0),
    }
    judged_defaults: ClassVar[Mapping[str, Any]] = {"reward": "sparse"}
    safe_to_repeat = True

    notes: bool = True
    """Whether the reference weighs each stay in its plan's notes, below level 4."""

    def __init__(self, task: Mapping[str, Any], data: Any = None) -> None:
        super().__init__(task, data)
        self._research = Research(self.query, self.sandbox)
        self._found = FoundPlaces(cities={self.query.org} if self.query.to_state else {self.query.org, self.query.dest})

    def guide(self) -> str:
        return f"{_FORMAT} {_RULES}" if self.query.choices else _FORMAT

    def prompt(self) -> str:
        return self.query.query

    def allowed(self, tool: str, argument: str) -> list[str] | etude.Pattern | None:
        """Limit a search to the request's days and to known cities, and a plan to what the searches have shown."""
        if tool == "submit_plan":
            return etude.Pattern(grammar=self._found.day_grammar())
        if tool == "get_cities":
            return [self.query.dest] if self.query.to_state else []
        if tool.startswith("search_") and argument in ("origin", "destination", "city"):
            return list(self._found.cities)
        return list(map(str, self.query.date)) if (tool, argument) == ("search_flights", "date") else None

    @etude.tool
    def get_cities(self, state: str) -> str:
        cities = self.sandbox.cities(state)
        if not cities:
            raise etude.ToolError("no such state")
        self._found.cities.update(cities)
        return "\n".join(cities)

    @etude.tool
    def search_flights(self, origin: str, destination: str, date: datetime.date) -> str:
        """Dates are YYYY-MM-DD."""
        self._research.flights.add((origin, destination, str(date)))
        rows = []
        for flight in self.sandbox.flights(origin, destination, str(date)):
            self._found.flights.add(flight.number)
            times = "" if self.query.choices else f"{flight.departs}-{flight.arrives} "
            rows.append(f"{times}${flight.price:g} {flight.number}")
        return _listed(rows)

    @etude.tool
    def search_ground_transportation(self, origin: str, destination: str) -> str:
        self._research.roads.add((origin, destination))
        road = self.sandbox.roads.get((origin, destination))
        if road is None:
            return _listed([])
        self._found.has_road = True
        prices = f"{DRIVING} ${road.price(DRIVING)}, seats 5\n{TAXI} ${road.price(TAXI)}, seats 4"
        return f"{road.km:g} km, {road.duration}\n{prices}"

    @etude.tool
    def search_accommodations(self, city: str) -> str:
        self._research.stays.add(city)
        self._found.stays.update(plain(stay.name) for stay in self.sandbox.stays(city))
        return _listed(
            f"sleeps {stay.sleeps} | {stay.room_type} | {stay.house_rules} | min {stay.minimum_nights:g} | "
            f"${stay.price:g} {_quoted(stay)}"
            for stay in _bookable(self.sandbox.stays(city))
        )

    @etude.tool
    def search_restaurants(self, city: str) -> str:
        self._research.restaurants.add(city)
        rows = _bookable(self.sandbox.restaurants(city))
        self._found.restaurants.update(plain(row.name) for row in rows)
        return _listed(f"{row.cuisines} | ${row.price:g} {_quoted(row)}" for row in rows)

    @etude.tool
    def search_attractions(self, city: str) -> str:
        self._research.attractions.add(city)
        self._found.attractions.update(plain(place.name) for place in self.sandbox.attractions(city))
        return _listed(map(_quoted, _bookable(self.sandbox.attractions(city))))

    @etude.tool
    def calculator(self, expression: str) -> str:
        return calculate(expression)

    @etude.tool(final=True)
    def submit_plan(self, plan: Plan) -> str:
        """One object a day."""
        self.plan = as_entries(plan, self.sandbox)
        return json.dumps(self.plan, ensure_ascii=False)

    @etude.reward
    def unearned(self, episode: etude.Episode) -> float:
        """Takes back the constraints' terms of a failed plan, unless it is complete and all of it was looked up."""
        grounding = self._research.grounding(self.plan)
        is_complete = any(verdict.name == checker.COMPLETE and verdict.met for verdict in episode.constraints)
        if episode.success or (is_complete and grounding.looked_up == 1 and grounding.booked == 1):
            return 0.0
        terms = [f"{category}_{kind}" for category in self.categories for kind in ("micro", "macro")]
        return 0.0 - sum(episode.components.get(term, 0.0) for term in terms)

    @etude.reward(weight=_RESEARCH_WEIGHT)
    def research(self, episode: etude.Episode) -> float:
        """Up to 1 for a failure: half for finding what the trip needs, and half for putting it in the plan.

        It shrinks with the share of the plan that no search has shown, so searching and then inventing earns nothing.
        """
        if episode.success:
            return 0.0
        grounding = self._research.grounding(self.plan)
        return grounding.looked_up * (self._research.coverage() + grounding.booked) / 2

    def reference(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Makes the searches that the solver's plan rests on, and submits it, even if it is over the budget."""
        query = self.query
        wishes = self.query.local_constraint
        if query.to_state:
            yield "get_cities", {"state": query.dest}
        solution = solve(query, self.sandbox)
        if solution is None:
            return
        for day, date in zip(solution.plan, query.date, strict=True):
            if "from" in day:
                route = {"origin": day["from"], "destination": day["city"]}
                if wishes.transportation != "no flight":
                    yield "search_flights", route | {"date": str(date)}
                if wishes.transportation != "no self-driving" or day["transport"] == TAXI:
                    yield "search_ground_transportation", route
        for city in dict.fromkeys(day["city"] for day in solution.plan[:-1]):
            yield "search_accommodations", {"city": city}
            whole_days = any(day["city"] == city and "from" not in day for day in solution.plan)
            if whole_days or wishes.cuisine:
                yield "search_restaurants", {"city": city}
            if whole_days:
                yield "search_attractions", {"city": city}
        plan = solution.plan
        if self.notes and query.choices and not query.to_state:  # a whole city's stays are too many to weigh one by one
            plan = with_notes(plan, _bookable(self.sandbox.stays(query.dest)), wishes)
        yield "submit_plan", {"plan": plan}

    @classmethod
    def defaults_for(cls, data: Any) -> Mapping[str, Any]:
        return _LONG_TRIPS if data is not None or max(cls._levels()) > 2 else {}

    @classmethod
    def tasks(cls, data: Any, split: str) -> list[dict[str, Any]]:
        count = cls.test_tasks if split == "test" else cls.train_tasks
        return tasks.generate(sandbox_for(data), split, cls._levels(), count, cls.task_seed)


def _bookable(places: Sequence[P]) -> list[P]:
    """Keep the first place of each name, since that is the one which the name books."""
    first: dict[str, P] = {}
    for place in places:
        first.setdefault(plain(place.name), place)
    return list(first.values())


def _quoted(place: Place) -> str:
    """Spell a name as a call must. It goes at the end of its row, so that a model reads it after what it offers."""
    return json.dumps(plain(place.name), ensure_ascii=False)


def _listed(rows: Iterable[str]) -> str:
    return "\n".join(rows) or "Nothing found."
