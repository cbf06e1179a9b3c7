import math
import statistics
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import etude
from etude.core.episode import ToolCall, Trace
from etude.learning import losses
from etude.learning.advantages import advantages
from etude.methods.offline import advantage_weighted
from tests.tiny import Library, perturb


def group(*rewards, turns=1):
    messages = [{"role": "assistant", "content": ""}] * turns
    return [etude.Episode(task_id="t", reward=reward, messages=messages) for reward in rewards]


def sampled(policy):
    return etude.roll_out(Library, [{}, {"question": "Other?"}], policy, seed=0, max_turns=2, max_tokens=12)


@given(st.lists(st.integers(-300, 300).map(lambda n: n / 10), min_size=2, max_size=9))
def test_an_advantage_is_the_standard_score_in_its_group(rewards):
    expected = [(r - statistics.fmean(rewards)) / (statistics.pstdev(rewards) + 1e-6) for r in rewards]
    assert advantages(group(*rewards))[:, 0].tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("rewards", [[0.1] * 7, [1.0], [0.0, 0.0], [0.1 + 0.2, 0.3], [1.0, None], [None, None]])
def test_a_tie_gives_exactly_zero(rewards):
    assert advantages(group(*rewards)).tolist() == [[0.0]] * len(rewards)


@pytest.mark.parametrize("missing", [None, math.nan])
def test_an_unscored_episode_is_out_of_the_baseline_and_gives_no_gradient(model, missing):
    episodes = sampled(etude.LocalPolicy(model))[0][:3]
    for episode, reward in zip(episodes, (1, missing, 0.5), strict=True):
        episode.reward = reward
    assert advantages(episodes)[:, 0].tolist() == pytest.approx([1, 0, -1], abs=1e-4)
    trained = [example.trace for example in etude.grpo([episodes], skip_ties=False)]
    assert trained == [episodes[0].traces[0], episodes[2].traces[0]]


def test_a_tools_own_reward_is_credited_to_its_turn_alone():
    paid, unpaid = group(1.5, 1.0, turns=3)
    paid.steps = [ToolCall(turn=1, tool="t", arguments={}, result="", reward=0.5)]
    assert advantages([paid, unpaid]).round(3).tolist() == [[0, 1, 0], [0, -1, 0]]
    paid.reward, paid.weights = 1.0, {"steps": 0}
    assert not advantages([paid, unpaid]).any()


def test_tokens_take_the_advantage_of_their_own_turn(model):
    first, second = [e for e in sampled(etude.LocalPolicy(model))[0] if e.turns == 2][:2]
    first.reward, second.reward, first.steps[1].reward = 1.5, 1.0, 0.5
    example, _ = etude.grpo([[first, second]])
    assert min(example.targets) >= first.traces[0].spans[1].start
    assert example.weights == pytest.approx([1] * len(example.targets), abs=1e-4)


def test_skipping_ties_changes_no_gradient(model):
    policy = perturb(etude.LocalPolicy(model))
    groups, learner = sampled(policy), etude.Learner(policy, learning_rate=0)
    for episode in groups[0]:
        episode.reward = 1.0
    skipping, whole = (learner.update(etude.grpo(groups, skip_ties=skip)) for skip in (True, False))
    assert skipping.computed_tokens < whole.computed_tokens
    assert skipping.grad_norm == pytest.approx(whole.grad_norm, rel=1e-4)


@pytest.mark.parametrize(("weight", "expected"), [(0.25, [1, -0.25]), (0, [1])])
def test_negative_advantages_are_scaled_and_at_0_cost_nothing(model, weight, expected):
    policy = etude.LocalPolicy(model)
    pair = [e.model_copy(update={"reward": r}) for e, r in zip(sampled(policy)[0], (1, 0), strict=False)]
    for examples in etude.grpo([pair], negative_weight=weight), advantage_weighted([pair], policy, "group", weight):
        assert [example.weights[0] for example in examples] == pytest.approx(expected, abs=1e-4)


def test_scaled_by_the_step_a_small_difference_stays_small(model):
    played = sampled(etude.LocalPolicy(model))[0][:2]
    rewards = [(0, 1), (0.40, 0.42), (0.3, 0.3)]
    groups = [[e.model_copy(update={"reward": r}) for e, r in zip(played, pair, strict=True)] for pair in rewards]
    spread = ((0.5**2 + 0.01**2) / 2) ** 0.5
    for scale, expected in ("group", [-1, 1, -1, 1]), ("step", [d / spread for d in (-0.5, 0.5, -0.01, 0.01)]):
        examples = etude.grpo(groups, scale=scale, skip_ties=False)
        assert [example.weights[0] for example in examples] == pytest.approx([*expected, 0, 0], rel=1e-3)


def test_rl_names_an_episode_that_has_no_tokens():
    with pytest.raises(etude.EtudeError, match=r"task t .* no `traces`"):
        etude.grpo([group(0, 1)])


@pytest.mark.parametrize(
    ("loss", "expected"),
    [(losses.ppo, [-0.5, -1, 0, 0, 1, 2]), (losses.cispo, [-0.8, -1, -1.3, 0.8, 1, 1.3])],
)
def test_the_clipped_losses_have_their_published_gradients(loss, expected):
    logprobs = torch.tensor([0.5, 1, 2] * 2).log().requires_grad_()
    loss(logprobs, torch.zeros(6), torch.tensor([1.0] * 3 + [-1.0] * 3), 0.2, 0.3).sum().backward()
    assert logprobs.grad.tolist() == pytest.approx(expected)


def test_the_kl_estimate_averages_to_the_true_divergence():
    policy, reference = torch.tensor([0.7, 0.2, 0.1]), torch.tensor([0.3, 0.3, 0.4])
    estimate = (policy * losses.kl(policy.log(), reference.log())).sum()
    assert float(estimate) == pytest.approx(float((policy * (policy / reference).log()).sum()))


def gradient(policy, examples, **settings):
    etude.Learner(policy, learning_rate=0, whiten=False, **{"max_grad_norm": 1e9} | settings).update(examples)
    return torch.cat([weight.grad.flatten() for weight in policy.engine.adapter.weights.values()])


def test_the_gradient_depends_on_neither_the_split_nor_rows_without_loss(model):
    policy = perturb(etude.LocalPolicy(model))
    examples = etude.grpo(sampled(policy))
    whole = gradient(policy, examples)
    for other in (
        gradient(policy, examples, tree_tokens=1),
        gradient(policy, examples, tree_tokens=90),
        gradient(policy, examples, loss="cispo"),
        gradient(policy, [*examples, etude.Example(examples[0].trace, [], [], "policy_gradient")]),
        gradient(policy, examples * 2),
        gradient(perturb(etude.LocalPolicy(model, engine="plain")), examples),
    ):
        torch.testing.assert_close(other, whole, atol=1e-5, rtol=1e-3)
    assert float(gradient(policy, examples, max_grad_norm=whole.norm() / 4).norm() / whole.norm()) == pytest.approx(
        0.25, 1e-3
    )


def test_a_batch_that_mixes_losses_gives_each_example_the_gradient_that_it_has_alone(model):
    policy = perturb(etude.LocalPolicy(model))
    groups = sampled(policy)
    perturb(policy, seed=1)  # so that many ratios are clipped, where the losses differ
    reinforced = etude.grpo(groups[:1])
    imitated = etude.imitation(groups[1][:2], policy)
    logged = advantage_weighted(groups[1:], policy, "group")
    alone = [gradient(policy, examples) for examples in (reinforced, imitated, logged)]
    assert not torch.allclose(alone[0], gradient(policy, [replace(e, loss="offline") for e in reinforced]), atol=1e-4)
    torch.testing.assert_close(gradient(policy, logged + reinforced + imitated), sum(alone), atol=1e-5, rtol=1e-3)


def test_a_loss_is_divided_by_the_sum_of_its_examples_denominators(model):
    policy = perturb(etude.LocalPolicy(model))
    first, second = etude.imitation(sampled(policy)[0][:2], policy)
    sums = [gradient(policy, [replace(example, denominator=1)]) for example in (first, second)]
    both = gradient(policy, [first, replace(second, denominator=100)])
    torch.testing.assert_close(both, sum(sums) / (len(first.targets) + 100), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (([1], [1.0], "ppo"), "Unknown loss"),
        (([1, 2], [1.0]), "2 targets and 1 weights"),
        (([2, 1], [1.0, 1.0]), "rising positions"),
        (([3], [1.0]), "from 1 to 2"),
        (([1], [math.nan]), "finite"),
        (([1], [1.0], "imitation", 0), "above 0"),
        (([1], [1.0], "policy_gradient"), "sampled with"),
    ],
)
def test_an_example_that_could_not_be_trained_is_refused(fields, message):
    with pytest.raises(etude.EtudeError, match=message):
        etude.Example(Trace(tokens=[5, 6, 7], logprobs=[None, None, -1.0]), *fields)


def test_nothing_to_train_means_no_update(model):
    policy = perturb(etude.LocalPolicy(model))
    learner = etude.Learner(policy, weight_decay=0.5)
    before = learner.state()
    assert learner.update([etude.Example(sampled(policy)[0][0].traces[0], [], [])]).trained_tokens == 0
    torch.testing.assert_close(learner.state(), before, atol=0, rtol=0)


def test_kl_is_to_the_starting_adapter_and_pulls_back_towards_it(model):
    policy = perturb(etude.LocalPolicy(model))
    learner = etude.Learner(policy, kl=1.0, learning_rate=0.01)
    assert learner.update(etude.grpo(sampled(policy))).kl == pytest.approx(0, abs=1e-8)
    resumed = etude.Learner(policy, kl=1.0)
    resumed.restore(learner.state())
    tied = [[episode.model_copy(update={"reward": 0}) for episode in group] for group in sampled(policy)]
    drift = [resumed.update(etude.grpo(tied, skip_ties=False), 1e-3).kl for _ in range(12)]
    assert 0 < drift[-1] < drift[0]


def test_episodes_train_the_same_after_a_round_trip(model, tmp_path):
    policy = perturb(etude.LocalPolicy(model))
    episodes = sampled(policy)[0]
    etude.write_episodes(tmp_path / "e.jsonl", episodes)
    stored = list(etude.read_episodes(tmp_path / "e.jsonl"))
    assert torch.equal(gradient(policy, etude.grpo([stored])), gradient(policy, etude.grpo([episodes])))
