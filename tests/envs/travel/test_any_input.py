"""Whatever a user or a model writes gives a result, a failed verdict, or an error of Etude's own."""

import csv
import json
import math
import time
from collections import Counter

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import etude
from etude.envs.travel import TravelEnv, score_plans
from etude.envs.travel.calculator import calculate
from etude.envs.travel.data import files
from etude.envs.travel.plans.checker import check
from etude.envs.travel.query import Query
from etude.envs.travel.reference.solver import solve
from tests.envs.travel.world import PLAN, QUERY, TABLES, changed, write_database


def joined(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=6).map("".join)


HUGE = "9" * 310
TEXTS = joined(*"[]{}()',:.-+$ 019e", "1j", HUGE, "None", "'2022-03-01'", "'\\ud800'", "\0", "٣", "Austin")
VALUES = TEXTS | st.sampled_from([None, True, -1, 2, 3, 2.5, math.nan, 10**400, "Texas", [], [[]], {}, {"cuisine": 1}])
NUMBERS = st.sampled_from(["0", "7", "0.1", "$1,200", "1e3", HUGE])
SUMS = st.recursive(
    NUMBERS, lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("+-*/"), inner), max_leaves=4
)
NOISE = joined(*"+-*/().,$ 019e_\n", "000", HUGE, "(" * 150, ")" * 150, "-" * 390, "٣", "\0", "\ud800")
SOUND_FIELDS = st.fixed_dictionaries(
    {},
    optional={
        "idx": st.sampled_from([7, "7", 7.0]),
        "dest": st.sampled_from(["Austin", "Dallas", " Houston "]),
        "date": st.sampled_from([json.dumps(QUERY["date"]), repr(QUERY["date"])]),
        "people_number": st.integers(1, 9),
        "budget": st.sampled_from([0, 900.5, "$1,200", None]),
        "local_constraint": st.sampled_from([{}, "{'cuisine': ['French']}", {"transportation": "no flight"}]),
        "choices": st.integers(1, 4),
    },
)
ANY_FIELDS = st.dictionaries(st.sampled_from([*QUERY, "choices", "level", "id"]), VALUES, min_size=1, max_size=2)


def both_are_common(outcomes):
    """A property says little unless a good share of its examples is accepted, and a good share is refused."""
    return min(outcomes["accepted"], outcomes["refused"]) >= outcomes.total() / 5


def test_the_calculator_gives_a_finite_number_or_an_error():
    outcomes = Counter()

    @given(SUMS | NOISE)
    @example("-0")
    @example("...")
    def calculated(text):
        try:
            result = calculate(text)
        except etude.ToolError:
            outcomes["refused"] += 1
            return
        outcomes["accepted"] += 1
        assert math.isfinite(float(result)) and result != "-0"

    calculated()
    assert both_are_common(outcomes)


def test_a_query_is_refused_or_can_be_played(database):
    outcomes = Counter()

    @given(SOUND_FIELDS | ANY_FIELDS)
    @example({"date": f"{HUGE}+1j"})
    def played(fields):
        try:
            task = TravelEnv.prepare(QUERY | fields, database)
        except etude.EtudeError:
            outcomes["refused"] += 1
            return
        outcomes["accepted"] += 1
        assert TravelEnv.prepare(task, database).keys() == task.keys()
        assert all(hasattr(TravelEnv, tool) for tool, _ in TravelEnv(task, database).reference())

    played()
    assert both_are_common(outcomes)


def test_a_submission_is_refused_or_gets_a_score_that_can_be_printed(database):
    outcomes = Counter()
    queries = database / "queries.jsonl"
    plans = database / "plans.jsonl"
    queries.write_text(json.dumps(QUERY))

    @settings(max_examples=40)
    @given(VALUES | TEXTS.map(lambda text: json.dumps(changed(lunch_2=text))), VALUES)
    @example(f"{HUGE}+1j", 1)
    @example(json.dumps(changed(lunch_2="\ud800")), 1)
    def scored(plan, index):
        for row in {"plan": plan}, {"plan": plan, "idx": index}:
            plans.write_text(json.dumps(row))
            try:
                scores = score_plans(database, queries, plans)
            except etude.EtudeError:
                outcomes["refused"] += 1
                continue
            outcomes["accepted"] += 1
            assert b'"final_pass": false' in json.dumps(scores, ensure_ascii=False).encode()

    scored()
    assert both_are_common(outcomes)


def test_a_sandbox_with_any_cell_is_refused_or_can_be_searched(tmp_path):
    outcomes = Counter()
    folder = write_database(tmp_path)
    flown = Query.of(QUERY | {"local_constraint": {"transportation": "no self-driving"}})

    @settings(max_examples=40)
    @given(st.sampled_from(list(TABLES)), st.integers(0, 2), st.integers(0, 8), TEXTS)
    @example("accommodations/clean_accommodations_2022.csv", 1, 5, HUGE)
    @example("googleDistanceMatrix/distance.csv", 1, 4, HUGE)
    @example("flights/clean_Flights_2022.csv", 1, 0, "9W 12")
    def searched(name, line, column, cell):
        sound = (folder / name).read_bytes()
        rows = [row.split("|") for row in TABLES[name]]
        rows[line][column % len(rows[line])] = cell
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
        try:
            solution = solve(flown, files.read_sandbox(folder))
        except etude.EtudeError as error:
            outcomes["refused"] += 1
            assert name in str(error)
            return
        finally:
            (folder / name).write_bytes(sound)
        if solution is None:
            outcomes["without a plan"] += 1
        else:
            outcomes["accepted"] += 1
            assert math.isfinite(solution.cost + solution.spread)

    searched()
    assert both_are_common(outcomes)


@pytest.mark.parametrize("cities", ["", "Boston\tMassachusetts"])
def test_a_sandbox_of_fewer_than_two_cities_is_refused(tmp_path, cities):
    (write_database(tmp_path) / "background/citySet_with_states.txt").write_text(cities)
    with pytest.raises(etude.EtudeError, match="at least 2 cities"):
        files.open_sandbox(tmp_path)


def test_a_list_of_cities_that_cannot_be_read_is_named(tmp_path):
    cities = write_database(tmp_path) / "background/citySet_with_states.txt"
    cities.unlink()
    cities.mkdir()
    with pytest.raises(etude.EtudeError, match=f"{cities.name}: cannot be read"):
        files.read_sandbox(tmp_path)


def test_a_route_padded_with_spaces_is_read_at_once(database):
    padded = ("from x" * 110).ljust(1999) + "x"
    plan = [day | {"transportation": padded} for day in PLAN]
    start = time.process_time()
    assert not all(verdict.met for verdict in check(plan, Query.of(QUERY), files.open_sandbox(database), strict=True))
    assert time.process_time() - start < 0.3
