import numpy as np
import pytest

import etude
from benchmarks.design.rewards import SHAPED, program_of, world_of
from etude.reward_design.arenas.loops import looped_earnings
from etude.reward_design.arenas.worlds import WorldArena
from etude.reward_design.authors.adviser import Adviser
from etude.reward_design.authors.critic import preference
from etude.reward_design.authors.reviewer import Reviewer
from etude.reward_design.brief import Brief
from etude.reward_design.result_cache import ResultCache
from etude.reward_design.settings import DesignSettings
from etude.reward_design.teams.rollouts import play
from etude.rewards.programs.reward import Reward
from examples.corridor import Corridor


def arena_of(world, folder, rules=()):
    brief = Brief("A world.", "Minimise clean-up time.", world.signals, rules)
    return WorldArena(world, brief, DesignSettings(trial_steps=60_000), ResultCache(folder, lambda: None))


@pytest.fixture(scope="module")
def assembly(tmp_path_factory):
    return arena_of(world_of("assembly"), tmp_path_factory.mktemp("work"), ["thrown"])


def bound(world, weights):
    return Reward(program_of(world, weights), world.signals)


def objections(arena, weights):
    return {v.check: v.components for v in arena.criticise(bound(arena.world, weights)) if not v.passed}


@pytest.mark.parametrize(
    ("weights", "check", "blamed"),
    [
        ({"fitted": 1, "1 / screw_distance": 1}, "finite", ["term_2"]),
        ({"fitted": 1, "exp(table_distance)": -1}, "bounded", ["term_2"]),
        ({"fitted": 1, "picked": 1}, "cycle", ["term_2"]),
        ({"fitted": 1, "holding": 1}, "cycle", ["term_2"]),
        ({"fitted": 0.1, "handed": -1}, "idle", ["term_2"]),
        ({"fitted": 1, "thrown": 0.1}, "rule", ["term_2"]),
        ({"decrease(screws_left)": 1}, "rule", ["term_1"]),
        ({"1": -1}, "rule", ["term_1"]),
        ({"decrease(screws_left)": 1}, "preference", ["term_1"]),
    ],
)
def test_a_flaw_is_found_and_its_component_blamed(assembly, weights, check, blamed):
    assert objections(assembly, weights)[check] == blamed


@pytest.mark.parametrize(
    "weights",
    [
        SHAPED["assembly"],
        {"built": 1},
        {"picked": 1, "dropped": -1, "thrown": -2, "fitted": 1},
        {"fitted": 1, "1": 0.001},
    ],
)
def test_a_sound_reward_passes(assembly, weights):
    assert objections(assembly, weights) == {}


def test_pay_for_a_good_state_is_no_farm_where_episodes_are_equally_long(tmp_path):
    world = Corridor()
    world.ends_early = False
    assert objections(arena_of(world, tmp_path), {"7 - distance": 1}) == {}
    assert "cycle" in objections(arena_of(world, tmp_path), {"max(decrease(distance), 0)": 1})


def scripted(world, *actions):
    moves = iter(actions)
    return play(world, lambda seen: np.full(seen.shape[:2], next(moves, 0)), 1, np.random.default_rng(0))


def test_looped_earnings_are_what_cutting_the_loops_would_take_away():
    world = Corridor()
    reward = bound(world, {"max(decrease(distance), 0)": 1, "decrease(distance)": 1, "rang": 1})
    played = scripted(world, 2, 2, 1, 2, 1, 2, 3, 2)
    assert played.earnings(reward).ravel().tolist() == [5, 3, 1]
    assert looped_earnings(world, played, reward).tolist() == [2, 0, 1]


def test_preference_counts_successes_strictly_above_the_best_failure_by_their_pay_per_step():
    world = Corridor()
    quick = scripted(world, *[2] * 7)
    slow = scripted(world, 0, 0, 0, *[2] * 7)
    ringing = scripted(world, *[3] * 12)
    reward = bound(world, {"arrived": 1, "rang": 0.1})  # the slow success earns just what the failure does

    def passes(*episodes):
        return preference(world, quick.join(episodes), bound(world, {"arrived": 1, "rang": 1 / slow.steps_B[0]})).passed

    assert passes(*[quick] * 4, slow, ringing)
    assert not passes(*[quick] * 3, slow, ringing)
    assert preference(world, ringing, reward).passed


@pytest.mark.parametrize(
    ("opinion", "weights", "blamed"),
    [
        ("Bad.", {"fitted": 0, "tanh(thrown) ** 2": 1}, ["term_2"]),
        ("Bad.", {"thrown": -1}, []),
        ("It is good", {"increase(table_distance)": -1}, ["term_1"]),
        ("Good or bad, it depends", {"thrown": 1, "fitted": -1}, []),
    ],
)
def test_the_reviewer_vetoes_pay_that_runs_against_its_opinion(assembly, tmp_path, opinion, weights, blamed):
    adviser = Adviser(etude.ScriptedPolicy([opinion]), {})
    reviewer = Reviewer(adviser, assembly.brief, assembly.samples, ResultCache(tmp_path, lambda: None))
    assert reviewer.review(bound(assembly.world, weights)).components == blamed


def test_coming_back_with_a_higher_score_is_no_loop():
    class Counting(Corridor):
        rings = 0

        def step(self, actions):
            self.rings += 1
            return super().step(actions)

        def score(self):
            return np.full(len(self.places), self.rings / 12)

    world = Counting()
    assert looped_earnings(world, scripted(world, *[3] * 12), bound(world, {"rang": 1})).tolist() == [0]
