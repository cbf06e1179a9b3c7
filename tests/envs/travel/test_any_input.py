"""Whatever a user or a model writes gives a result, a failed verdict, or an error of Etude's own."""

import contextlib
import csv
import json
import math
import time

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import etude
from etude.envs.travel import TravelEnv, files, score_plans
from etude.envs.travel.calculator import calculate
from etude.envs.travel.checker import check
from etude.envs.travel.query import Query
from etude.envs.travel.solver import solve
from tests.envs.travel.world import PLAN, QUERY, TABLES, changed, write_database


def joined(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=6).map("".join)


HUGE = "9" * 310
TEXTS = joined(*"[]{}()',:.-+$ 019e", "1j", HUGE, "None", "'2022-03-01'", "'\\ud800'", "\0", "٣", "Austin")
VALUES = TEXTS | st.sampled_from([None, True, -1, 2, 3, 2.5, math.nan, 10**400, "Texas", [], [[]], {}, {"cuisine": 1}])


@given(joined(*"+-*/().,$ 019e_\n", "000", HUGE, "(" * 150, ")" * 150, "-" * 390, "٣", "\0", "\ud800"))
@example("-0")
def test_the_calculator_gives_a_finite_number_or_an_error(text):
    with contextlib.suppress(etude.ToolError):
        assert math.isfinite(float(calculate(text))) and calculate(text) != "-0"


@given(st.dictionaries(st.sampled_from([*QUERY, "choices", "level", "id"]), VALUES, min_size=1, max_size=2))
@example({"date": f"{HUGE}+1j"})
def test_a_query_is_refused_or_can_be_played(database, fields):
    with contextlib.suppress(etude.EtudeError):
        task = TravelEnv.prepare(QUERY | fields, database)
        assert TravelEnv.prepare(task, database).keys() == task.keys()
        assert all(hasattr(TravelEnv, tool) for tool, _ in TravelEnv(task, database).reference())


@settings(max_examples=40)
@given(st.fixed_dictionaries({"plan": VALUES | TEXTS.map(lambda t: json.dumps(changed(lunch_2=t)))}), VALUES)
@example({"plan": f"{HUGE}+1j"}, 1)
@example({"plan": json.dumps(changed(lunch_2="\ud800"))}, 1)
def test_a_submission_is_refused_or_gets_a_score_that_can_be_printed(database, row, index):
    queries, plans = database / "queries.jsonl", database / "plans.jsonl"
    queries.write_text(json.dumps(QUERY))
    for own in row, row | {"idx": index}:
        plans.write_text(json.dumps(own))
        with contextlib.suppress(etude.EtudeError):
            printed = json.dumps(score_plans(database, queries, plans), ensure_ascii=False).encode()
            assert b'"final_pass": false' in printed


@pytest.fixture(scope="module")
def spoilt(tmp_path_factory):
    return write_database(tmp_path_factory.mktemp("spoilt"))


@settings(max_examples=40)
@given(st.sampled_from(list(TABLES)), st.integers(0, 2), st.integers(0, 8), TEXTS)
@example("accommodations/clean_accommodations_2022.csv", 1, 5, HUGE)
@example("googleDistanceMatrix/distance.csv", 1, 4, HUGE)
@example("flights/clean_Flights_2022.csv", 1, 0, "9W 12")
def test_a_sandbox_with_any_cell_is_refused_or_can_be_searched(spoilt, name, line, column, cell):
    rows, sound = [row.split("|") for row in TABLES[name]], (spoilt / name).read_bytes()
    rows[line][column % len(rows[line])] = cell
    with (spoilt / name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    files._read.cache_clear()
    flown = Query.of(QUERY | {"local_constraint": {"transportation": "no self-driving"}})
    try:
        solution = solve(flown, files.open_sandbox(spoilt))
        assert solution is None or math.isfinite(solution.cost + solution.spread)
    except etude.EtudeError as error:
        assert name in str(error)
    finally:
        (spoilt / name).write_bytes(sound)


@pytest.mark.parametrize("cities", ["", "Boston\tMassachusetts"])
def test_a_sandbox_of_fewer_than_two_cities_is_refused(tmp_path, cities):
    (write_database(tmp_path) / "background/citySet_with_states.txt").write_text(cities)
    with pytest.raises(etude.EtudeError, match="at least 2 cities"):
        files.open_sandbox(tmp_path)


def test_a_list_of_cities_that_cannot_be_read_is_named(tmp_path):
    with pytest.raises(etude.EtudeError, match=f"{tmp_path.name}: cannot be read"):
        files._states(tmp_path)


def test_a_route_padded_with_spaces_is_read_at_once(database):
    padded = ("from x" * 110).ljust(1999) + "x"
    plan, start = [day | {"transportation": padded} for day in PLAN], time.process_time()
    assert not all(verdict.met for verdict in check(plan, Query.of(QUERY), files.open_sandbox(database), strict=True))
    assert time.process_time() - start < 0.3
