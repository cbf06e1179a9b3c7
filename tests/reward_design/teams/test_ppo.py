import numpy as np
import pytest
import torch

import etude
from etude.reward_design.teams.ppo import TeamLearner, lambda_returns
from etude.reward_design.teams.settings import TeamSettings
from etude.rewards.programs.program import Reward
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
    learner, seen = TeamLearner(Corridor(), TeamSettings(credit="counterfactual"), 0), torch.zeros(1, 1, 2, 2)
    first, second = (learner._critic_input(seen, torch.tensor([[[action, 0]]]))[0, 0] for action in (1, 2))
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


def test_a_loosened_team_explores_again():
    learner = TeamLearner(Corridor(), TeamSettings(copies=32), 0)
    learner.train(reward("rang"), 4000)
    before = learner.test(50, 0).now["rang"].mean()
    learner.loosen()
    assert learner.test(50, 0).now["rang"].mean() < 0.6 < 0.9 < before
