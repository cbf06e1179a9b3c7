"""Generated queries for the booking agent, with the sandbox's own places and roads, and made-up flights.

From level 4 they are constrained as the benchmark's are. The reference solver books a plan for each that passes in both
of the checker's modes.
"""

import datetime
import math
import random
from dataclasses import dataclass
from typing import Any

from etude.envs.generated import GeneratedTasks
from etude.envs.travel.booking import reference
from etude.envs.travel.booking.trip import Trip
from etude.envs.travel.booking.wording import worded
from etude.envs.travel.data.made_up import sandbox_of
from etude.envs.travel.data.sandbox import Sandbox
from etude.envs.travel.drawing import draw_tasks
from etude.envs.travel.plans import checker
from etude.envs.travel.plans.itinerary import PlanReader, cost
from etude.envs.travel.plans.plan import Entry
from etude.envs.travel.query import CUISINES, HOUSE_RULES, Query, Wishes
from etude.envs.travel.tasks import is_test_route


@dataclass(frozen=True)
class Level:
    """What the generated queries of one difficulty are like."""

    days: int
    wishes: tuple[int, ...]
    """How many constraints a query has beside its budget."""
    slack: tuple[float, float]
    """The least and the most that the budget is, as a multiple of the cost of the reference's plan."""
    kinds: tuple[str, ...] = ("house rule", "room type", "cuisine", "transportation")
    """The constraints that they are drawn from."""
    is_practice: bool = False
    """Whether the wishes always matter and minimum nights never do, so that reading the request is all it takes."""


LEVELS = {
    1: Level(2, (2,), (1.02, 1.3), ("house rule", "room type"), is_practice=True),
    2: Level(2, (2,), (1.02, 1.3), ("house rule", "room type", "transportation"), is_practice=True),
    3: Level(3, (1, 2), (1.02, 1.3), is_practice=True),
    4: Level(3, (0, 1, 1, 3, 3, 3), (1.02, 2.5)),
    5: Level(5, (0, 1, 1, 3, 3, 3), (1.1, 4)),
    6: Level(7, (0, 1, 1, 3, 3, 3), (1.1, 4)),
}

_TRIES_FOR_EACH = 2000
_ROOMS = ("entire room",) * 3 + ("private room",) * 3 + ("not shared room",) * 2 + ("shared room",)
_PARTIES = (2, 2, 2, 2, 3, 3, 4, 5, 6, 7, 8)
_MOST_VAIN_SEARCHES = 2


def generate(sandbox: Sandbox, split: str, levels: list[int], count: int, seed: int) -> GeneratedTasks:
    """Generate a split's tasks, with the levels in turn."""
    stream = random.Random(f"booking {split} {seed}")

    def draw(difficulty: int) -> dict[str, Any] | None:
        return _trip(sandbox, LEVELS[difficulty], split, stream)

    def set_budget(task: dict[str, Any], query: Query, difficulty: int) -> str | None:
        return _set_budget(task, query, sandbox_of(query, sandbox), LEVELS[difficulty], stream)

    return draw_tasks(
        split,
        levels,
        count,
        seed,
        tries=_TRIES_FOR_EACH,
        draw=draw,
        set_budget=set_budget,
        word=lambda query: worded(query, stream),
    )


def _trip(sandbox: Sandbox, level: Level, split: str, stream: random.Random) -> dict[str, Any] | None:
    """Draw a query without a budget, or return None if its route lies in one state or belongs to the other split."""
    origin, city = stream.sample(list(sandbox.states), 2)
    destination = sandbox.states[city] if level.days > 3 else city
    if sandbox.states[origin] == sandbox.states[city] or is_test_route(origin, destination) != (split == "test"):
        return None
    first = datetime.date(2022, 3, stream.randint(1, 32 - level.days))
    count = stream.choice(level.wishes)
    possible = {
        "house rule": stream.choice(HOUSE_RULES),
        "room type": stream.choice(_ROOMS),
        "cuisine": stream.sample(CUISINES, 4 if count == 3 else 2),
        "transportation": stream.choice(("no flight", "no self-driving")),
    }
    kinds = [kind for kind in level.kinds if count > 1 or kind != "transportation"]  # as in the benchmark
    return {
        "org": origin,
        "dest": destination,
        "days": level.days,
        "visiting_city_number": level.days // 2,
        "date": [str(first + datetime.timedelta(day)) for day in range(level.days)],
        "people_number": stream.choice(_PARTIES) if count else 1,
        "local_constraint": {kind: possible[kind] for kind in stream.sample(kinds, count)},
        "made_up_flights": True,
    }


def _set_budget(task: dict[str, Any], query: Query, sandbox: Sandbox, level: Level, stream: random.Random) -> str:
    """Give the task a budget that the reference's plan meets. Return why the task is of no use, or nothing."""
    plan, moves = _played(query, sandbox, query.local_constraint)
    if not all(checker.passes(checker.check(plan, query, sandbox, strict=strict)) for strict in (True, False)):
        return "the reference finds no plan"
    if len(moves) > 2 * query.cities + _MOST_VAIN_SEARCHES:
        return "the reference searches too many cities"
    if level.is_practice:
        if moves[-1][1]["stay"] != "A":
            return "minimum nights rule out the cheapest stay"
        heedless, _ = _played(query, sandbox, Wishes.model_validate({}))
        if checker.passes(checker.check(heedless, query, sandbox, strict=True)):
            return "the wishes rule nothing out"
    spent = cost(PlanReader(query, sandbox, strict=True).stops(plan), query.people_number)
    slack = math.exp(stream.uniform(*map(math.log, level.slack)))
    task["budget"] = 100 * math.ceil(spent * slack / 100)
    return ""


def _played(query: Query, sandbox: Sandbox, wishes: Wishes) -> tuple[list[Entry] | None, list[reference.Move]]:
    """Return the plan that the reference books for these wishes, if it finishes one, and its moves."""
    trip = Trip(query, sandbox)
    moves = []
    for tool, arguments in reference.moves(trip, query.people_number, wishes):
        moves.append((tool, arguments))
        result = getattr(trip, tool)(**arguments)
        if tool == "finish":
            return result, moves
    return None, moves
