"""The default reward pays for work, and not for constraints that a plan meets by naming nothing real."""

import pytest

import etude
from etude.rollout.setup import Setup
from tests.envs.travel.world import EMPTY, PLAN, QUERY, changed

SEARCHES = [
    ("search_flights", {"origin": "Boston", "destination": "Austin", "date": "2022-03-01"}),
    ("search_flights", {"origin": "Austin", "destination": "Boston", "date": "2022-03-03"}),
    *((f"search_{kind}", {"city": "Austin"}) for kind in ("accommodations", "restaurants", "attractions")),
]
INVENTED = [
    {"from": "Boston", "city": "Austin", "transport": "F9", "stay": "Dream Inn"},
    {"city": "Austin", "breakfast": "A", "lunch": "B", "dinner": "C", "attractions": ["D"], "stay": "Dream Inn"},
    {"from": "Austin", "city": "Boston", "transport": "F8"},
]
NEAR_MISS = changed(breakfast_2="Gold Fork, Austin")
"""Complete and real, but without the wished cuisine."""


@pytest.fixture
def played(database):
    def play(searches, plan=None, **settings):
        moves = [*searches, ("submit_plan", {"plan": plan})] if plan else searches
        policy = etude.ScriptedPolicy(moves)
        return etude.roll_out("travel", [QUERY], policy, data=database, group_size=1, **settings)[0][0]

    return play


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("plan", [INVENTED, NEAR_MISS, [{"city": "Austin"}], [day | EMPTY for day in PLAN]])
def test_a_plan_without_searches_earns_nothing_and_keeps_its_verdicts(played, plan, strict):
    default, papers = (played([], plan, options={"strict": strict}, reward=name) for name in (None, "dense"))
    assert default.reward == 0 < papers.reward
    assert default.constraints == papers.constraints != []


def test_each_step_of_honest_work_earns_more(played):
    episodes = [
        played(SEARCHES, INVENTED),
        played(SEARCHES[:1]),
        played(SEARCHES),
        played(SEARCHES, PLAN[:1]),
        played(SEARCHES, changed(lunch_2="Blue Pen, Austin")),
        played(SEARCHES, NEAR_MISS),
        played(SEARCHES, PLAN),
    ]
    assert [episode.reward for episode in episodes] == pytest.approx([0, 1 / 12, 0.25, 0.375, 0.5 * 7 / 8, 3.25, 5])


def test_a_real_place_counts_only_if_it_was_looked_up(played):
    assert played(SEARCHES[:-1], NEAR_MISS).reward < 0.5


def test_repeated_and_idle_searches_and_an_empty_plan_add_nothing(played):
    idle = [
        ("search_accommodations", {"city": "Dallas"}),
        ("search_flights", {"origin": "Boston", "destination": "Austin", "date": "2022-03-20"}),
        ("calculator", {"expression": "1 + 1"}),
    ]
    assert played(idle).reward == 0
    assert played(SEARCHES * 4 + idle).reward == played(SEARCHES, [{"city": "Austin"}]).reward == 0.25


def test_a_judge_is_the_only_reward_and_a_stage_can_return_to_the_default():
    assert {name for name, weight in Setup.of("travel", None, {"judge": "any"}).weights.items() if weight} == {
        "judge",
        "steps",
    }
    assert Setup.of("travel", None, {"reward": "grounded"}).weights == Setup.of("travel").weights


def test_a_plan_that_passes_is_a_success_however_it_was_found(played):
    assert (played([], PLAN).success, played([], PLAN).reward) == (True, 5)
