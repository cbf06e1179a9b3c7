from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import etude
from etude.reward_design.teams.ppo import TeamLearner, lambda_returns
from etude.reward_design.teams.settings import TeamSettings
from etude.reward_design.teams.worlds.assembly import Assembly
from etude.rewards.programs.reward import Reward
from examples.corridor import Corridor


def reward(expression, scope="agent"):
    return Reward(etude.Program.of({"name": "x", "expression": expression, "scope": scope}), Corridor.signals)


@pytest.mark.parametrize(
    ("critic", "credit"), [("independent", "agent"), ("central", "team"), ("central", "counterfactual")]
)
def test_a_team_learns_under_each_critic_and_credit(critic, credit):
    learner = TeamLearner(Corridor(), TeamSettings(critic=critic, credit=credit, copies=32), 0)
    assert learner.test(100, 0).success_B.mean() < 0.05
    learner.train(reward("decrease(distance)"), 4000)
    assert learner.test(100, 0).success_B.mean() > 0.9


def test_only_credit_by_agent_tells_apart_pay_that_sums_to_nothing():
    def rings(credit):
        learner = TeamLearner(Corridor(), TeamSettings(credit=credit, copies=32), 0)
        learner.train(reward("rang - mean(rang)"), 4000)
        return learner.latest.now["rang"].mean()

    assert rings("team") < 0.4 < 0.8 < rings("agent")


def test_the_counterfactual_critic_sees_the_partners_action_and_never_its_own():
    learner = TeamLearner(Corridor(), TeamSettings(credit="counterfactual"), 0)
    seen = torch.zeros(1, 1, 2, 2)
    first, second = (learner.critic_input(seen, torch.tensor([[[action, 0]]]))[0, 0] for action in (1, 2))
    assert first[0].equal(second[0])
    assert not first[1].equal(second[1])


def test_returns_match_the_plain_sum_of_discounted_errors():
    rewards, values = np.random.default_rng(0).normal(size=(2, 6))
    errors = rewards + 0.9 * np.append(values[1:], 0) - values
    plain = [values[t] + sum((0.9 * 0.8) ** (k - t) * errors[k] for k in range(t, 6)) for t in range(6)]
    assert lambda_returns(rewards[:, None], values[:, None], 0.9, 0.8)[:, 0] == pytest.approx(plain)


def test_a_restored_team_goes_on_as_an_unbroken_one():
    whole, resumed = (TeamLearner(Corridor(), TeamSettings(copies=8), 3) for _ in range(2))
    whole.train(reward("decrease(distance)"), 200)
    resumed.restore(whole.state())
    assert resumed.train(reward("rang"), 200) == whole.train(reward("rang"), 200)
    assert all(value.equal(resumed.state()[name]) for name, value in whole.state().items())


def test_a_team_that_an_earlier_release_stored_is_restored_with_its_optimizer():
    [file] = (Path(__file__).parents[2] / "release/stored/0.1.0/design/work").glob("training-*")
    arrays = safetensors.torch.load_file(file)
    stored = {name.removeprefix("team/"): value for name, value in arrays.items() if name.startswith("team/")}
    learner = TeamLearner(Assembly(), TeamSettings(hidden=len(stored["actor.0.bias"])), 0)
    learner.restore(stored)
    assert stored["adam.0.exp_avg"].any()
    torch.testing.assert_close(learner.state(), stored, rtol=0, atol=0)


def test_a_team_explores_again_after_a_reset():
    learner = TeamLearner(Corridor(), TeamSettings(copies=32), 0)
    learner.train(reward("rang"), 4000)
    before = learner.test(50, 0).now["rang"].mean()
    learner.reset_exploration()
    assert learner.test(50, 0).now["rang"].mean() < 0.6 < 0.9 < before
