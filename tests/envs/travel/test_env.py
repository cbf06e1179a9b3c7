"""Generated tasks, the tools, the sandbox's files, and submissions."""

import json
from pathlib import Path

import pytest

import etude
from etude.envs.travel import TravelEnv, export_plans
from etude.envs.travel.calculator import calculate
from etude.envs.travel.data import files
from etude.envs.travel.plans.plan import Day
from etude.envs.travel.query import Query
from tests.envs.travel.world import PLAN, QUERY, changed, write_database


def write(name, *rows):
    Path(name).write_text("\n".join(map(json.dumps, rows)))
    return name


@pytest.mark.parametrize("level", "123456")
def test_the_reference_solves_every_generated_task(level):
    (score,) = etude.evaluate("travel", policy="reference", options={"levels": level, "test_tasks": 6}).policies
    assert (score.n, score.success, score.reward) == (6, 1, 5)


@pytest.mark.parametrize("level", "123")
def test_the_references_notes_price_just_the_stays_that_the_checker_accepts(level):
    few = {"levels": level, "test_tasks": 8}
    verdicts = []
    for episode in etude.evaluate("travel", policy="reference", options=few).policies[0].played:
        plan = episode.steps[-1].arguments["plan"]
        env = TravelEnv(episode.task | {"budget": 10**6})
        for stay in env.sandbox.stays(env.query.dest):
            env.submit_plan([Day(**day | {"stay": stay.name} if "stay" in day else day) for day in plan])
            verdicts.append(all(verdict.met for verdict in env.constraints(episode)))
            assert (f"${stay.price:g} {stay.name}." if verdicts[-1] else f"not {stay.name}.") in plan[0]["notes"]
    assert set(verdicts) == {True, False}


def test_the_reference_can_leave_its_notes_out():
    (score,) = etude.evaluate("travel", policy="reference", options={"notes": False, "test_tasks": 1}).policies
    assert (score.success, "notes" in score.played[0].steps[-1].arguments["plan"][0]) == (1, False)


@pytest.mark.parametrize("budget", ["1200", " $1,200 ", "1.2E+03", "1200.00"])
def test_a_query_is_read_as_a_spreadsheet_saves_it(budget):
    assert Query.of(QUERY | {"budget": budget, "org": " Boston "}) == Query.of(QUERY | {"budget": 1200})


def test_training_and_test_tasks_share_no_route():
    few = type("Few", (TravelEnv,), {"train_tasks": 150})
    train, test = ({frozenset((t["org"], t["dest"])) for t in few.tasks(None, split)} for split in ("train", "test"))
    assert train and test and not train & test


@pytest.mark.parametrize("pick", [lambda rows: rows[0], lambda rows: min(rows, key=lambda row: row.price)])
def test_the_first_or_the_cheapest_option_is_mostly_wrong(pick):
    def script(env):
        query = env.query
        sandbox = env.sandbox
        routes = (query.org, query.dest), (query.dest, query.org)
        flights = [sandbox.flights(*route, str(date)) for route, date in zip(routes, query.date, strict=True)]
        plan = [
            {"from": origin, "city": city, "transport": pick(own).number if own else "taxi"}
            for (origin, city), own in zip(routes, flights, strict=True)
        ]
        yield "submit_plan", {"plan": [plan[0] | {"stay": pick(sandbox.stays(query.dest)).name}, plan[1]]}

    assert 0 < etude.evaluate("travel", policy=etude.ScriptedPolicy(script)).success < 0.5


@pytest.mark.parametrize(
    ("reward", "expected"), [("dense", [5, 2.75, 7 / 8, 0]), ("category", [3, 1, 0, 0]), ("sparse", [1, 0, 0, 0])]
)
def test_the_presets_are_the_papers_three_rewards(database, reward, expected):
    plans = PLAN, changed(breakfast_2="Gold Fork, Austin"), changed(lunch_2="Dream Cafe, Austin"), [{"town": "Austin"}]
    policies = [etude.ScriptedPolicy([("submit_plan", {"plan": plan})]) for plan in plans]
    report = etude.evaluate("travel", [QUERY], policies, data=database, reward=reward)
    assert [score.reward for score in report.policies] == pytest.approx(expected)


def test_the_tools_read_the_official_files(command, database):
    calls = {
        "get_cities": ({"state": "Texas"}, "Austin\nDallas\nHouston"),
        "search_flights": (
            {"origin": "Boston", "destination": "Austin", "date": "2022-03-20"},
            "09:00-11:00 $10 F0000003",
        ),
        "search_ground_transportation": ({"origin": "Austin", "destination": "Dallas"}, "self-driving $15, seats 5"),
        "search_accommodations": ({"city": "Dallas"}, 'No smoking | min 1 | $80 "Ash House"'),
        "search_restaurants": ({"city": "' OR 1=1"}, "Nothing found."),
        "search_attractions": ({"city": "Austin"}, '"Old Mill"\n"New Zoo"'),
        "calculator": ({"expression": "2 * ($1,200 + 5)"}, "2410"),
        "submit_plan": ({"plan": changed(lunch_2="-")}, "from Boston to Austin"),
    }
    words = [word for tool, (given, _) in calls.items() for word in ("--call", tool, json.dumps(given))]
    play = "play", "travel", "--data", database, "--tasks", write("q.jsonl", QUERY), "--task", "1", *words
    for step, (_, text) in zip(command(*play, "--json")[1]["steps"], calls.values(), strict=True):
        assert text in step["result"]
    assert "Not met: is_not_absent. Day 2 needs its lunch." in command(*play)[1]


@pytest.mark.parametrize("text", ["9**9**9", "1/0", "__import__('os')", "(" * 300, "1" * 401, "9" * 399, "", "1 2"])
def test_the_calculator_refuses_all_but_arithmetic(text):
    with pytest.raises(etude.ToolError):
        calculate(text)


def test_a_large_flights_file_is_indexed_once_and_again_when_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "INDEXED_FROM_MB", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    flights = write_database(tmp_path / "database") / "flights/clean_Flights_2022.csv"

    def price():
        (flight,) = files.read_sandbox(tmp_path / "database").flights("Boston", "Austin", "2022-03-01")
        return flight.price, {path.stat().st_mtime_ns for path in (tmp_path / "cache/etude").iterdir()}

    first = price()
    assert price() == first == (100, first[1])
    flights.write_text(flights.read_text().replace(",100,", ",1000,"))
    assert price()[0] == 1000
    for old, new, place in (",120,", ",cheap,", "3: the price"), ("2022-03-01", "3/1/2022", "2: the date"):
        flights.write_text(flights.read_text().replace(old, new))
        with pytest.raises(etude.EtudeError, match=f"line {place} {new.strip(',')!r}"):
            price()


def test_plans_go_from_an_evaluation_to_a_submission_and_its_score(command, database):
    tasks = write("q.jsonl", QUERY | {"idx": 62, "budget": 1}, QUERY | {"idx": 61})
    inputs = "--data", database, "--tasks", tasks
    episodes = command("eval", "travel", *inputs, "--policy", "reference", "--json")[1]["policies"][0]["episodes"]
    assert command("travel", "export", episodes, "--out", "plans.jsonl", "--json")[1]["delivered"] == 2
    rows = etude.read_tasks("plans.jsonl")
    assert [(row["idx"], row["query"], len(row["plan"])) for row in rows] == [(n, QUERY["query"], 3) for n in (61, 62)]
    assert set(rows[0]["plan"][0]) == set(PLAN[0])
    status, scores, _ = command("travel", "score", *inputs, "--plans", "plans.jsonl", "--json")
    assert (status, {plan["idx"]: plan["final_pass"] for plan in scores["plans"]}) == (0, {61: True, 62: False})


def test_an_undelivered_plan_stays_in_every_denominator(command, database):
    by_day = [{("day" if key == "days" else key): value for key, value in day.items()} for day in PLAN]
    tasks = write("q.jsonl", QUERY, QUERY | {"idx": 2})
    score = "travel", "score", "--data", database, "--tasks", tasks, "--plans"
    for plans in [{"idx": "2", "plan": by_day}], [{"idx": 2, "plan": repr(PLAN)}, {"idx": 1, "plan": None}]:
        scores = command(*score, write("p.jsonl", *plans), "--json")[1]
        assert [value for value in scores.values() if type(value) is float] == [0.5] * 6
    assert "In idx 1: The plan cannot be read" in command(*score, "p.jsonl")[1]


@pytest.mark.parametrize(
    ("query", "plans", "message"),
    [
        (QUERY, [{"idx": 1, "plan": PLAN}] * 2, "line 2: idx 1 is already used"),
        (QUERY, [{"idx": 9, "plan": PLAN}], "no idx is that of a query"),
        (QUERY, [{"idx": 1, "trip": PLAN}], "no row has a `plan`"),
        (QUERY | {"days": 5}, [{"plan": PLAN}], "q.jsonl, line 1: the query: it has 5 days, and 3 dates"),
        (QUERY | {"budget": None}, [{"plan": PLAN}], "has no budget"),
        (QUERY | {"org": "BOSTON"}, [{"plan": PLAN}], "line 1: the sandbox has no trip from BOSTON to Austin"),
        (QUERY | {"budget": "1.200"}, [{"plan": PLAN}], "Write 1200 or 1.2000"),
    ],
)
def test_a_fault_in_a_submission_is_named(command, database, query, plans, message):
    inputs = "--tasks", write("q.jsonl", query), "--plans", write("p.jsonl", *plans)
    status, _, error = command("travel", "score", "--data", database, *inputs)
    assert (status, message in error) == (2, True)


def test_plans_that_are_numbered_from_0_are_not_scored_against_other_queries(command, database):
    plans = write("p.jsonl", {"idx": 0, "plan": PLAN}, {"idx": 1, "plan": PLAN})
    inputs = "--tasks", write("q.jsonl", QUERY, QUERY | {"idx": 2}), "--plans", plans
    status, _, error = command("travel", "score", "--data", database, *inputs)
    assert (status, "numbered differently" in error) == (2, True)


def test_a_typed_plan_takes_blanks_and_books_what_the_search_showed(database):
    plan = [
        {"from": "Boston", "city": "Austin", "transport": "F0000001", "stay": "Elm Hut", "dinner": None},
        {"city": "Austin", "transport": "-", "attractions": ["Old Mill"], "stay": "Elm Hut"}
        | {"breakfast": "Red Pot", "lunch": "Blue Pan", "dinner": "Green Cup"},
        {"from": "Austin", "city": "Boston", "transport": "F0000002", "lunch": "Gold Fork"},
    ]
    policy = etude.ScriptedPolicy([("search_restaurants", {"city": "Austin"}), ("submit_plan", {"plan": plan})])
    task = QUERY | {"local_constraint": {"cuisine": ["French"]}}
    (episode,) = etude.evaluate("travel", [task], policy, data=database).policies[0].played
    assert (episode.success, episode.steps[0].result.count("Red Pot")) == (True, 1)


def test_a_sample_of_queries_without_idx_exports_their_rows(database):
    tasks = [{key: value for key, value in QUERY.items() if key != "idx"} | {"query": str(n)} for n in range(1, 9)]
    played = etude.evaluate("travel", tasks, "reference", data=database, eval_limit=2).policies[0].played
    assert [row["idx"] for row in export_plans(played)] == [int(e.task["query"]) for e in played] != [1, 2]


def test_a_run_of_short_trips_gets_long_limits_on_real_data(model, database, tmp_path):
    few = {"options": {"train_tasks": 4, "test_tasks": 1}, "max_turns": 1, "max_tokens": 4, "val_limit": 0}
    run = etude.train("travel", run=tmp_path, model=model, warm_start_steps=0, steps=0, **few)
    report = etude.evaluate("travel", [QUERY], ["reference", run], data=database, max_episode_tokens=4, latency_tasks=0)
    assert report.success == 1


def test_the_reference_plays_the_supplied_validation_queries(public_data):
    folder = public_data / "travelplanner"
    (score,) = etude.evaluate("travel", folder / "validation_medium_hard.jsonl", "reference", data=folder).policies
    assert score.success > 0.9
    assert [row["idx"] for row in export_plans(score.played) if row["plan"]] == list(range(61, 181))
