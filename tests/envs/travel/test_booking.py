"""The booking agent: its offers, its mask, its generated tasks and their made-up flights."""

import json
import random

import pytest

import etude
from benchmarks.trips import heedless_picks, random_picks
from etude.envs.travel import BookingEnv, export_plans, score_plans
from etude.evaluation.splits.splits import Splits
from etude.rollout.setup import Setup
from tests.envs.travel.world import QUERY

SEARCH = {"city": "Austin", "nights": 2, "people": 2, "room": "any", "allows": "any", "cuisines": []}
FINISH = {"way": "flight", "home": "flight", "stay": "C", "meals": "A B C", "sights": "A"}
TASK = QUERY | {"query": "Three days in Austin with pets, a private room, and French or Chinese food."}


def generated(split="test", data=None, **options):
    return Setup.of("booking", data, {"options": options}).env.tasks(data, split)


def play(database, *moves, task=TASK):
    return etude.roll_out("booking", [task], etude.ScriptedPolicy(moves), data=database, group_size=1)[0][0]


def unmet(episode):
    return {verdict.name for verdict in episode.constraints if not verdict.met}


@pytest.fixture
def write(tmp_path):
    def written(name, rows):
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
        return str(tmp_path / name)

    return written


def test_a_search_lists_the_cheapest_rows_that_pass_its_filters_with_the_partys_prices(database):
    search = SEARCH | {"people": 6, "room": "private", "allows": "pets", "cuisines": ["French"]}
    assert play(database, ("search", search)).steps[0].result.splitlines() == [
        "Ways: $200 self-driving, $600 flight, $4000 taxi",
        "Home: $200 self-driving, $720 flight, $4000 taxi",
        *("Stays:", "$60 min 3 A", "$60 min 30 B", "$600 min 2 C"),
        *("Meals:", "$240 French A", "$60 B", "$120 C", "$180 D"),
        *("Sights:", "Old Mill A", "New Zoo B"),
    ]


@pytest.mark.parametrize(
    ("search", "finish", "wishes", "broken"),
    [
        ({"room": "private"}, {}, {}, set()),
        ({"room": "private"}, {"stay": "A"}, {}, {"is_valid_accommodation"}),
        ({}, {"stay": "D"}, {}, {"valid_room_rule", "valid_room_type"}),
        ({"room": "private"}, {"meals": "B C D"}, {}, {"valid_cuisine"}),
        ({"room": "private"}, {"home": "self-driving"}, {}, {"is_valid_transportation"}),
        ({"room": "private"}, {"home": "taxi", "way": "taxi"}, {"budget": 4000}, {"valid_cost"}),
        ({"room": "private"}, {}, {"local_constraint": {"transportation": "no flight"}}, {"valid_transportation"}),
    ],
)
def test_each_constraint_can_be_broken_within_the_mask(database, search, finish, wishes, broken):
    refusing = type("Refusing", (BookingEnv,), {"refuses_disallowed": True})
    policy = etude.ScriptedPolicy([("search", SEARCH | search), ("finish", FINISH | finish)])
    [[episode]] = etude.roll_out(refusing, [TASK | wishes], policy, data=database, group_size=1)
    assert (episode.end, unmet(episode), episode.success) == ("final", broken, not broken)


def test_what_the_agent_sees_and_may_do_ignores_the_budget_and_the_wishes():
    def experience(task):
        env = BookingEnv(task)
        seen = [env.prompt()]
        for tool, arguments in random_picks(env, random.Random(0)):
            seen += [[env.allowed(tool, name) for name in arguments], getattr(env, tool)(**arguments)]
        return seen

    for task in generated(levels="4,5,6", test_tasks=9):
        assert experience(task) == experience(task | {"budget": None, "local_constraint": {}})


def test_the_mask_follows_the_trip(database):
    days = {"dest": "Texas", "days": 5, "visiting_city_number": 2, "date": [f"2022-03-0{n}" for n in range(1, 6)]}
    env = BookingEnv(TASK | days | {"query": f"{TASK['query']} We come from Indiana."}, database)
    assert (env.allowed("search", "people"), env.allowed("search", "cuisines")) == (None, ["Chinese", "French"])
    assert (list(env.allowed("search", "nights")), env.allowed("book", "stay")) == ([1, 2, 3], [])
    env.search(**SEARCH)
    assert (env.allowed("book", "sights"), env.allowed("finish", "sights")) == (["A", "B"], [])
    assert env.allowed("book", "meals") == ["A B C", "A B D", "A C D", "B C D", "A B C D"]
    env.book("flight", "C", "A B C", "A")
    assert (env.allowed("search", "city"), list(env.allowed("search", "nights"))) == (["Dallas", "Houston"], [2])


@pytest.mark.parametrize(
    ("moves", "message"),
    [
        ([("finish", FINISH)], "search a city first"),
        ([("search", SEARCH | {"nights": 5})], "5 nights don't fit"),
        ([("search", SEARCH | {"city": "Dallas"})], "can go only to Austin"),
        ([("search", SEARCH), ("finish", FINISH | {"meals": "A B Z"})], "did not offer 'Z'"),
        ([("search", SEARCH), ("book", {"way": "taxi", "stay": "A", "meals": "", "sights": ""})], "call finish"),
    ],
)
def test_a_call_outside_the_mask_is_explained_and_books_nothing(database, moves, message):
    episode = play(database, *moves, ("search", SEARCH | {"room": "private"}), ("finish", FINISH))
    assert (message in episode.steps[len(moves) - 1].result, episode.success) == (True, True)


def test_the_reference_solves_each_level_within_the_mask():
    refusing = type("Refusing", (BookingEnv,), {"refuses_disallowed": True})
    tasks = generated(levels="1,2,3,4,5,6", test_tasks=12)
    episodes = [episode for [episode] in etude.roll_out(refusing, tasks, "reference", group_size=1)]
    assert [episode.reward for episode in episodes] == [5] * 12
    assert not any(step.error for episode in episodes for step in episode.steps)


def test_a_practice_level_is_not_solved_without_reading_the_request():
    options = {"levels": "1,2,3", "test_tasks": 6}
    assert etude.evaluate("booking", policy=etude.ScriptedPolicy(heedless_picks), options=options).success == 0


def test_a_request_states_its_budget_and_cuisines():
    tasks = generated(test_tasks=30)
    assert {len(task["local_constraint"]) for task in tasks} == {0, 1, 3}
    for task in tasks:
        facts = task["org"], task["dest"], f"${task['budget']:,}", *task["local_constraint"].get("cuisine", ())
        assert all(fact in task["query"] for fact in facts) and "{" not in task["query"]


def test_no_training_task_is_on_the_route_of_a_test_query():
    setup = Setup.of("booking", None, {"options": {"train_tasks": 12}, "val_limit": 0})
    [trip, other] = generated("train", train_tasks=12)[:2]
    back = {"id": "back", "org": trip["dest"], "dest": trip["org"], "query": "The same route, the other way."}
    days = {"days": 5, "visiting_city_number": 2, "date": [f"2022-03-0{n}" for n in range(1, 6)]}
    for query in trip | back, trip | back | days | {"dest": BookingEnv(trip).sandbox.states[trip["org"]]}:
        splits = Splits.of(setup, None, None, [query])
        routes = {(task["org"], task["dest"]) for task in [*splits.train, *splits.validation]}
        assert (other["org"], other["dest"]) in routes and (trip["org"], trip["dest"]) not in routes


def test_made_up_flights_serve_only_their_own_task_and_can_be_scored(database, write):
    wishes = {"local_constraint": {"transportation": "no self-driving"}, "budget": 10**5}
    dates = [[f"2022-03-{day + n}" for n in range(3)] for day in (10, 13, 16)]
    tasks = [TASK | wishes | {"idx": n, "date": date, "made_up_flights": True} for n, date in enumerate(dates, 1)]
    played = [episode for [episode] in etude.roll_out("booking", tasks, "reference", data=database, group_size=1)]
    assert any("Flight Number: M" in episode.answer for episode in played)
    plans = write("plans.jsonl", export_plans(played))
    assert score_plans(database, write("own.jsonl", tasks), plans, strict=True)["final_pass_rate"] == 1
    real = [task | {"made_up_flights": False} for task in tasks]
    assert score_plans(database, write("real.jsonl", real), plans)["final_pass_rate"] < 1


def test_an_untrained_model_makes_only_calls_that_work(model):
    [group] = etude.roll_out("booking", generated(test_tasks=1), etude.LocalPolicy(model), group_size=4, seed=0)
    assert "final" in {episode.end for episode in group}
    assert not any(step.error for episode in group for step in episode.steps)
