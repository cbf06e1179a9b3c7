"""Generated queries. The reference solver has found a plan for each, and the budget rules out most of the others.

A route is for training or for testing, and never for both.
"""

import datetime
import math
import random
import zlib
from dataclasses import dataclass
from typing import Any

from etude.envs.generated import GeneratedTasks
from etude.envs.travel.data.sandbox import Sandbox
from etude.envs.travel.drawing import draw_tasks
from etude.envs.travel.query import CUISINES, HOUSE_RULES, Query
from etude.envs.travel.reference.solver import solve


@dataclass(frozen=True)
class Level:
    """What the generated queries of one difficulty are like."""

    days: int
    choices: int | None
    """The most rows that a search has."""
    wishes: tuple[int, ...]
    """How many constraints a query has beside its budget."""
    most_people: int


LEVELS = {
    1: Level(2, 3, (1,), 1),
    2: Level(2, 4, (2,), 4),
    3: Level(3, 6, (1, 2), 4),
    4: Level(3, None, (0, 1, 3), 8),
    5: Level(5, None, (0, 1, 3), 8),
    6: Level(7, None, (0, 1, 3), 8),
}

_TRIES_FOR_EACH = 400
_OPENINGS = (
    "Plan a {days}-day trip from {org} to {dest}, {first} to {last}, 2022, for {people}.",
    "I need a {days}-day plan for {people} from {org} to {dest}, leaving {first} and back {last}, 2022.",
    "Please arrange {days} days for {people}, {first} to {last}, 2022, going from {org} to {dest}.",
)
_BUDGETS = ("The budget is ${}.", "Spend at most ${}.", "Keep it within ${}.")
_RULES = ("The stay must allow {}.", "We need a place that permits {}.")
_TRANSPORT = {"no flight": "No flights.", "no self-driving": "No self-driving."}
_ROOMS = {
    "shared room": "a shared room",
    "not shared room": "a room that is not shared",
    "private room": "a private room",
    "entire room": "an entire home",
}


def generate(sandbox: Sandbox, split: str, levels: list[int], count: int, seed: int) -> GeneratedTasks:
    """Generate a split's tasks, with the levels in turn. A sandbox with too few trips gives fewer than `count`."""
    stream = random.Random(f"{split} {seed}")

    def draw(difficulty: int) -> dict[str, Any] | None:
        return _trip(sandbox, LEVELS[difficulty], split, stream)

    def set_budget(task: dict[str, Any], query: Query, difficulty: int) -> str | None:
        return _set_budget(task, query, sandbox.narrowed(query.choices, query.seed), stream)

    return draw_tasks(
        split,
        levels,
        count,
        seed,
        tries=_TRIES_FOR_EACH,
        draw=draw,
        set_budget=set_budget,
        word=lambda query: _worded(query, stream),
    )


def is_test_route(origin: str, destination: str) -> bool:
    """Return whether a route, in either direction, is among the quarter that are kept for generated test tasks."""
    return zlib.crc32(" ".join(sorted((origin, destination))).encode()) % 4 == 0


def _trip(sandbox: Sandbox, level: Level, split: str, stream: random.Random) -> dict[str, Any] | None:
    """Draw a query without a budget, or return None if its route lies in one state or belongs to the other split."""
    origin, city = stream.sample(list(sandbox.states), 2)
    destination = sandbox.states[city] if level.days > 3 else city
    if sandbox.states[origin] == sandbox.states[city] or is_test_route(origin, destination) != (split == "test"):
        return None
    first = datetime.date(2022, 3, stream.randint(1, 32 - level.days))
    people = stream.randint(1, level.most_people)
    possible = {
        "house rule": stream.choice(HOUSE_RULES),
        "room type": stream.choice(list(_ROOMS)),
        "cuisine": stream.sample(CUISINES, 1 if level.days == 2 else 2),
        "transportation": stream.choice(("no flight", "no self-driving")),
    }
    # Driving is nearly always cheapest, and would leave the shortest trips no choice of transport.
    flown = {"transportation": "no self-driving"} if level.days == 2 else {}
    kinds = list(possible)[: 2 if level.most_people == 1 else 4 - len(flown)]
    wishes = {kind: possible[kind] for kind in stream.sample(kinds, stream.choice(level.wishes))}
    task = {
        "org": origin,
        "dest": destination,
        "days": level.days,
        "visiting_city_number": level.days // 2,
        "date": [str(first + datetime.timedelta(day)) for day in range(level.days)],
        "people_number": people,
        "local_constraint": wishes | flown,
    }
    if level.choices:
        task["choices"] = level.choices
    return task


def _set_budget(task: dict[str, Any], query: Query, sandbox: Sandbox, stream: random.Random) -> str:
    """Give the task a budget that rules out some plans. Return why the task is of no use, or nothing."""
    solution = solve(query, sandbox)
    if solution is None:
        return "no plan meets the constraints"
    wishes = query.local_constraint
    stays = [stay for day in solution.plan[:-1] for stay in sandbox.stays(day["city"])]
    rule_is_idle = wishes.house_rule and all(wishes.allows_rules(stay.house_rules) for stay in stays)
    room_is_idle = wishes.room_type and all(wishes.allows_room(stay.room_type) for stay in stays)
    if rule_is_idle or room_is_idle:
        return "a constraint rules nothing out"
    task["budget"] = 10 * math.ceil((solution.cost + stream.uniform(0.1, 0.5) * solution.spread) / 10)
    return "" if task["budget"] < solution.cost + solution.spread else "the budget rules nothing out"


def _worded(query: Query, stream: random.Random) -> str:
    wishes = query.local_constraint
    opening = stream.choice(_OPENINGS).format(
        days=query.days,
        org=query.org,
        dest=f"{query.cities} cities in {query.dest}" if query.to_state else query.dest,
        first=f"March {query.date[0].day}",
        last=f"March {query.date[-1].day}",
        people="one" if query.people_number == 1 else f"{query.people_number} people",
    )
    # A wish that is not made keeps its empty place, since the shuffle depends on the number of sentences.
    budget = stream.choice(_BUDGETS).format(f"{query.budget:.0f}")
    rule = stream.choice(_RULES).format(wishes.house_rule) if wishes.house_rule else ""
    room = f"Book {_ROOMS[wishes.room_type]}." if wishes.room_type else ""
    food = f"We want to eat {' and '.join(wishes.cuisine)} food." if wishes.cuisine else ""
    transport = _TRANSPORT[wishes.transportation] if wishes.transportation else ""
    sentences = [budget, rule, room, food, transport]
    shuffled = stream.sample(sentences, len(sentences))
    return " ".join([opening, *filter(None, shuffled)])
