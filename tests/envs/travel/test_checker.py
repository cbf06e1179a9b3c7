"""Each constraint can fail, each hole of the benchmark is open in official mode alone, and nothing crashes."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from etude.envs.travel import score_plans
from etude.envs.travel.data.files import open_sandbox
from etude.envs.travel.plans.checker import check
from etude.envs.travel.query import Query
from tests.envs.travel.world import BACK, EMPTY, LOFT, OUT, PLAN, QUERY, changed

ROUTE = "is_reasonable_visiting_city"
MEALS = "is_valid_restaurants"
SIGHTS = "is_valid_attractions"
NIGHTS = "is_valid_accommodation"
MIXED = "is_valid_transportation"
HERE = "is_valid_information_in_current_city"
REAL = "is_valid_information_in_sandbox"
WHOLE = "is_not_absent"
DRIVEN = {
    "transportation_1": "Self-driving, from Boston to Austin",
    "transportation_3": "Self-driving, from Austin to Boston",
}
IN_DALLAS = changed(
    **{name: text.replace("Austin", "Dallas") for name, text in DRIVEN.items()},
    current_city_1="from Boston to Dallas",
    current_city_2="Dallas",
    current_city_3="from Dallas to Boston",
    breakfast_2="Grey Bowl, Dallas",
    lunch_2="Pink Dish, Dallas",
    dinner_2="Tan Mug, Dallas",
    attraction_2="Big Tower, Dallas;",
    accommodation_1="Ash House, Dallas",
    accommodation_2="Ash House, Dallas",
)


def staying(name):
    return changed(accommodation_1=name, accommodation_2=name)


def wishing(**wishes):
    return {"local_constraint": {name.replace("_", " "): wish for name, wish in wishes.items()}}


def faults(database, plan, strict, query=None):
    verdicts = check(plan, Query.of(QUERY | (query or {})), open_sandbox(database), strict=strict)
    return {verdict.name: verdict.reason for verdict in verdicts if not verdict.met}


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("plan", "query", "name", "reason"),
    [
        (changed(current_city_3="from Austin to Dallas"), {}, ROUTE, "end there"),
        (changed(current_city_1="from Dallas to Austin"), {}, ROUTE, "start in Boston"),
        (changed(current_city_2="Dallas"), {}, ROUTE, ""),
        (changed(dinner_1="Red Pot, Austin"), {}, MEALS, "Day 2 repeats Red Pot"),
        (changed(attraction_1="Old Mill, Austin;"), {}, SIGHTS, "Day 2 repeats Old Mill"),
        (changed(accommodation_2="Elm Hut, Austin"), {}, NIGHTS, "takes 2 nights or more, and has 1"),
        (changed(transportation_1="-"), {}, MIXED, "Day 1 has no transportation"),
        (changed(transportation_3=DRIVEN["transportation_3"]), {}, MIXED, "cannot be mixed"),
        (changed(dinner_1="Tan Mug, Dallas"), {}, HERE, "dinner of day 1"),
        (changed(lunch_2="Dream Cafe, Austin"), {}, REAL, "Dream Cafe"),
        (staying("Blank Inn, Austin"), {}, REAL, "Blank Inn"),
        (changed(transportation_1=OUT.replace("F0000001", "F0000002")), {}, REAL, "no flight F0000002"),
        (changed(transportation_1="Taxi, from Boston to Houston"), {}, REAL, "no such road"),
        (changed(lunch_2="-"), {}, WHOLE, "Day 2 needs its lunch"),
        (PLAN[:2], {}, WHOLE, "must have 3 days"),
        (PLAN, {"budget": 759}, "valid_cost", "costs $760"),
        (staying("Elm Hut, Austin"), {}, "valid_room_rule", "allows no pets"),
        (PLAN, wishing(room_type="entire room"), "valid_room_type", "'Private room'"),
        (staying("Elm Hut, Austin"), wishing(room_type="not shared room"), "valid_room_type", "'Shared room'"),
        (changed(breakfast_1="Home Diner, Boston"), wishing(cuisine=["Italian"]), "valid_cuisine", "Italian"),
        (PLAN, wishing(transportation="no flight"), "valid_transportation", "Day 1"),
        (changed(**DRIVEN), wishing(transportation="no self-driving"), "valid_transportation", "Day 1"),
    ],
)
def test_each_constraint_fails_with_its_reason(database, strict, plan, query, name, reason):
    assert not faults(database, PLAN, strict, {"budget": 760})
    assert reason in faults(database, plan, strict, query)[name]


HOLES = {
    "a 3-day trip to another city": (IN_DALLAS, wishing(), ROUTE),
    "a meal repeated with other spacing": (changed(dinner_1="Red Pot,  Austin"), {}, MEALS),
    "an attraction repeated with a space": (changed(attraction_2="Old Mill, Austin; Old Mill, Austin;"), {}, SIGHTS),
    "an attraction without a semicolon": (changed(attraction_2="Dream Park, Austin"), {}, REAL),
    "a piece of a name": (changed(lunch_2="e, Austin"), {}, REAL),
    "minimum nights of a name that two rows hold": (staying("Long Villa, Austin"), {}, NIGHTS),
    "a night after the trip": (changed(accommodation_1="Elm Hut, Austin", accommodation_3=LOFT), wishing(), NIGHTS),
    "a meal in a city that shares a letter": (changed(lunch_2="Tan Mug, Dallas"), {}, HERE),
    "a stay in a city that shares the last letter": (
        changed(accommodation_1="Elm Hut, Austin", accommodation_2="Fir House, Houston"),
        wishing(),
        HERE,
    ),
    "a leg in the wrong direction": (changed(transportation_1=BACK), {}, HERE),
    "a flight on another date": (changed(transportation_1="Flight Number: F0000003, from Boston to Austin"), {}, REAL),
    "a flight at invented times": (changed(transportation_1=OUT.replace("08:00", "05:00")), {}, REAL),
    "transport of no known kind": (changed(transportation_1="Walk, from Boston to Austin"), {}, REAL),
    "self-driving in lower case": (
        changed(**{name: text.replace("Self", "self") for name, text in DRIVEN.items()}),
        wishing(transportation="no self-driving"),
        "valid_transportation",
    ),
    "a day too many": ([*PLAN, PLAN[1]], {}, WHOLE),
    "an empty day too many": ([*PLAN, {"current_city": "from Boston to Dallas", **EMPTY}], {}, WHOLE),
    "no way home": ([*PLAN[:2], PLAN[1] | {"current_city": "from\tAustin\tto\tBoston"}], {}, WHOLE),
    "a jump between cities": (
        [*PLAN[:2], IN_DALLAS[1], *IN_DALLAS[1:]],
        {"days": 5, "dest": "Texas", "visiting_city_number": 2, "date": [f"2022-03-0{day}" for day in "12345"]},
        ROUTE,
    ),
    "a null for a meal": (changed(lunch_2=None), {}, WHOLE),
}


@pytest.mark.parametrize(("plan", "query", "name"), HOLES.values(), ids=HOLES)
def test_strict_mode_closes_each_hole(database, plan, query, name):
    assert name not in faults(database, plan, False, query)
    assert name in faults(database, plan, True, query)


def test_only_strict_mode_counts_a_meal_that_follows_one_at_home(database):
    plan = changed(breakfast_1="Home Diner, Boston", dinner_1="Gold Fork, Austin")
    query = wishing(cuisine=["French"])
    assert (list(faults(database, plan, False, query)), faults(database, plan, True, query)) == (["valid_cuisine"], {})


def test_an_invented_item_earns_no_hard_constraint(database):
    failed = faults(database, staying("Free Palace, Austin"), True)
    assert set(failed) == {REAL, "valid_cost", "valid_room_rule", "valid_room_type", "valid_cuisine"}


@pytest.mark.parametrize(
    "plan",
    [
        None,
        "a trip",
        [{}],
        changed(current_city_1="from Boston"),
        changed(transportation_1=OUT.lower()),
        changed(lunch_2=["Blue Pan"]),
        [{"current_city": "Austin"}],
    ],
)
def test_a_plan_that_cannot_be_read_fails_everything(database, plan):
    assert [len(faults(database, plan, strict)) for strict in (False, True)] == [12, 12]


PIECES = ["from ", " to ", ",", ";", "-", " ", "(", ")", "Flight Number: ", "F0000001", "taxi", "Austin", "Boston"]
TEXTS = st.lists(st.sampled_from([*PIECES, "Red Pot", "Self-driving", "\ud800"]), max_size=7).map("".join)
VALUES = st.recursive(TEXTS | st.none() | st.floats(), lambda v: st.lists(v) | st.dictionaries(TEXTS, v), max_leaves=3)
FIELDS = st.sampled_from([f"{key}_{day}" for key in ("current_city", *EMPTY) for day in (1, 2, 3)])


def test_no_plan_crashes_the_checker(database):
    was_read = []
    altered = st.dictionaries(FIELDS, TEXTS | VALUES, max_size=3).map(lambda fields: changed(**fields))

    @given(altered | VALUES, st.booleans())
    def checked(plan, strict):
        verdicts = check(plan, Query.of(QUERY), open_sandbox(database), strict=strict)
        assert len(verdicts) == 12
        was_read.append(not verdicts[0].reason.startswith("The plan cannot be read"))

    checked()
    assert was_read.count(True) >= len(was_read) / 5


def test_official_mode_gives_the_benchmarks_own_verdicts(public_data, tmp_path):
    folder = public_data / "travelplanner"
    human = tmp_path / "human.jsonl"
    rows = map(json.loads, (folder / "train.jsonl").read_text().splitlines())
    human.write_text("\n".join(json.dumps({"idx": row["idx"], "plan": row["annotated_plan"]}) for row in rows))
    files = human, *(folder / "submissions").iterdir()
    ours = [plan for file in files for plan in score_plans(folder, folder / "train.jsonl", file)["plans"]]
    theirs = list(map(json.loads, (folder / "official_evaluator_verdicts.jsonl").read_text().splitlines()))
    assert len(ours) == 90
    for own, official in zip(ours, theirs, strict=True):
        assert (own["idx"], own["final_pass"]) == (official["idx"], official["final_pass"])
        for category in "commonsense", "hard":
            given = {name: met for name, (met, _) in (official[category] or {}).items() if met is not None}
            assert own[category] == (given or dict.fromkeys(own[category], False))
