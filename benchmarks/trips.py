"""The booking agent's final pass rate in official mode, by the trip's days, beside policies that read no request.

They play under the agent's mask, and are told the size of the party. `random` draws each other argument. `heedless` is
the reference solver with no wishes, so it shows what the tools achieve alone. `best constant` is the same with the one
room type and house rule that pass most queries of that length.
"""

import argparse
import random
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any, get_args

import etude
from etude.envs.travel import BookingEnv
from etude.envs.travel.booking import reference
from etude.envs.travel.booking.env import Room, Rule
from etude.envs.travel.query import Wishes
from etude.evaluation.statistics import task_interval

Move = tuple[str, dict[str, Any]]

_BOOKINGS = {"book": ("way", "stay", "meals", "sights"), "finish": ("way", "home", "stay", "meals", "sights")}


def _allowed(env: BookingEnv, tool: str, argument: str) -> list[Any]:
    return list(env.allowed(tool, argument) or ())


def _open_tools(env: BookingEnv) -> list[str]:
    """The tools that can be called, with a booking before a further search."""
    needs = _BOOKINGS | {"search": ("city", "nights")}
    return [tool for tool, arguments in needs.items() if all(_allowed(env, tool, name) for name in arguments)]


def random_picks(env: BookingEnv, stream: random.Random) -> Iterator[Move]:
    """Draw every argument evenly from what is allowed. It books whenever it can."""
    while tools := _open_tools(env):
        tool = tools[0]
        names = _BOOKINGS.get(tool, ("city", "nights"))
        arguments = {name: stream.choice(_allowed(env, tool, name)) for name in names}
        if tool == "search":
            arguments["people"] = env.query.people_number
            arguments["room"] = stream.choice(get_args(Room))
            arguments["allows"] = stream.choice(get_args(Rule))
            arguments["cuisines"] = [name for name in _allowed(env, tool, "cuisines") if name and stream.random() < 0.5]
        yield tool, arguments


def heedless_picks(env: BookingEnv, room: str = "any", rule: str = "any") -> Iterator[Move]:
    """Book as the reference does, but with these filters in the place of the request's wishes."""
    wishes = {"room type": None if room == "any" else f"{room} room", "house rule": None if rule == "any" else rule}
    yield from reference.moves(env.trip, env.query.people_number, Wishes.model_validate(wishes))


def _random_policy(draw: int) -> etude.Policy:
    return etude.ScriptedPolicy(lambda env: random_picks(env, random.Random(f"{draw} {env.query.seed}")), "random")


def _print_rates(name: str, episodes: list[etude.Episode]) -> None:
    """Print a line for each length of trip. A task that was played several times counts once, with its mean."""
    passes: defaultdict[int, defaultdict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for episode in episodes:
        passes[episode.task["days"]][episode.task_id].append(bool(episode.success))
    for days, by_task in sorted(passes.items()):
        rates = list(map(fmean, by_task.values()))
        low, high = task_interval(rates) or (0, 1)
        print(f"{name}, {days} days: {fmean(rates):.1%} ({100 * low:.0f} to {100 * high:.0f}) of {len(rates)} queries")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="TravelPlanner's database folder")
    parser.add_argument("--tasks", type=Path, help="a file of queries; by default, generated test tasks")
    parser.add_argument("--levels", default="4", help="the levels of generated tasks")
    parser.add_argument("--count", type=int, default=100, help="how many are generated")
    parser.add_argument("--policy", action="append", default=[], help="a model or a run; may be repeated")
    parser.add_argument("--draws", type=int, default=10, help="how often `random` plays each query")
    parser.add_argument("--strict", action="store_true", help="check plans in strict mode, as training does")
    parser.add_argument("--out", type=Path, help="a folder for the episodes of each --policy")
    arguments = parser.parse_args()
    options = {"levels": arguments.levels, "test_tasks": arguments.count, "strict": arguments.strict}

    def play(policies: list[Any], out: Path | None = None) -> list[list[etude.Episode]]:
        settings = {"data": arguments.data, "options": options, "latency_tasks": 0}
        report = etude.evaluate(BookingEnv, arguments.tasks, policies, out=out, **settings)
        return [score.played for score in report.policies]

    draws = play(list(map(_random_policy, range(arguments.draws))))
    _print_rates("random", [episode for episodes in draws for episode in episodes])
    filters = list(product(get_args(Room), get_args(Rule)))
    constants = play(
        [
            etude.ScriptedPolicy(partial(heedless_picks, room=room, rule=rule), f"{room}, {rule}")
            for room, rule in filters
        ]
    )
    _print_rates("heedless", constants[filters.index(("any", "any"))])
    for days in sorted({episode.task["days"] for episode in constants[0]}):
        of_length = [[episode for episode in played if episode.task["days"] == days] for played in constants]
        _print_rates("best constant", max(of_length, key=lambda played: sum(bool(each.success) for each in played)))
    _print_rates("reference", play(["reference"])[0])
    if arguments.policy:
        for name, episodes in zip(arguments.policy, play(arguments.policy, arguments.out), strict=True):
            _print_rates(name, episodes)


if __name__ == "__main__":
    main()
