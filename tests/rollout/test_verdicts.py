"""Only a truth value, 0 or 1 is a verdict. Anything else is neither a success nor a silent failure."""

import math

import numpy as np
import pytest
import torch

import etude
from etude.reward_design.teams import rollouts
from etude.reward_design.teams.zoo import PettingZooWorld
from tests.tiny import Library

ANSWER = ("answer", {"text": "x"})
STRAYS = [math.nan, 0.01, -1, 2, "False", "", (False, "wrong"), [], None, np.array([True, False]), torch.tensor(0.5)]
VERDICTS = [True, False, 1, 0, 1.0, 0.0, np.True_, np.False_, np.int8(1), np.float32(0), torch.tensor(True)]


def play(env, **settings):
    return etude.roll_out(env, [{}], etude.ScriptedPolicy([ANSWER]), group_size=1, **settings)[0][0]


def giving(value, place):
    class Ruled(Library):
        categories = ("rules",)

        def well_formed(self, episode):
            return value if place == "well_formed" else True

        def constraints(self, episode):
            yield etude.Constraint("short", "rules", value if place == "met" else True)

    class Checked(Library):
        def success(self, episode):
            return value

    async def agent(task, client):
        return {"success": value, "reward": 1}

    return {"success": Checked, "agent": agent}.get(place, Ruled)


@pytest.mark.parametrize("place", ["success", "well_formed", "met"])
def test_anything_but_a_verdict_leaves_the_episode_unscored_and_is_named(place):
    for value in STRAYS:
        episode = play(giving(value, place))
        assert (episode.success, episode.reward) == (None, None)
        assert repr(value) in episode.error


@pytest.mark.parametrize("place", ["success", "well_formed", "met"])
def test_truth_values_zero_and_one_are_verdicts_in_any_library(place):
    for value in VERDICTS:
        episode = play(giving(value, place))
        assert episode.success is bool(value)
        assert episode.error is None


@pytest.mark.parametrize("value", ["False", None])
def test_an_agents_own_success_is_held_to_the_same_rule(value):
    episode = play(giving(value, "agent"))
    assert (episode.success, episode.reward) == (None, None)
    assert repr(value) in episode.error


def test_a_wrong_verdict_is_not_hidden_by_a_weight_of_zero():
    assert play(giving("False", "success"), weights={"success": 0}).reward is None


@pytest.mark.parametrize("fields", [{"error": "False"}, {"violation": math.nan}, {"reward": None}])
def test_a_result_that_cannot_be_read_is_never_shown_to_the_model(fields):
    class Flagged(Library):
        def answer(self, text: str):
            return etude.Result("done", **fields)

    episode = play(Flagged)
    assert (episode.end, episode.reward) == ("error", None)
    assert repr(*fields.values()) in episode.error
    assert all(message["role"] != "tool" for message in episode.messages)


@pytest.mark.parametrize("value", [0.01, -1])
def test_a_world_whose_success_is_no_verdict_stops_the_job(value):
    class Still(etude.World):
        agents = actions = horizon = 1
        signals = {}  # noqa: RUF012

        def reset(self, count, random):
            pass

        def step(self, actions):
            return np.ones(2, bool)

        def observe(self):
            return np.zeros((2, 1, 1))

        def read(self):
            return {}

        def success(self):
            return np.full(2, value)

    with pytest.raises(etude.EtudeError, match=f"success gave {value}"):
        rollouts.play(Still(), lambda seen: np.zeros((2, 1), int), 2, np.random.default_rng(0))


@pytest.mark.parametrize("value", ["1", 2, -1, math.nan])
def test_a_pettingzoo_worlds_success_is_a_number_from_zero_to_one(value):
    class Graded(PettingZooWorld):
        make = measure = None

        def __init__(self):
            self.envs = [object()]

        def succeeded(self, env):
            return value

    with pytest.raises(etude.EtudeError, match="from 0 to 1"):
        Graded().success()
