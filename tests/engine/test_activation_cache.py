"""The learner reuses the sampler's activations, and gets the gradient that it would have computed without them."""

import pytest
import torch

import etude
from tests.engine.probes import gradients, sample, shrink_kv_cache, traces
from tests.tiny import Library, perturb


def sampled_rows(policy):
    examples = etude.grpo(sample(policy), skip_ties=False)
    return [policy.row(example.trace, example.targets, example.as_sampled, {}) for example in examples]


@pytest.mark.parametrize(("family", "capacity"), [("smollm2", 10_000), ("qwen2", 150), ("qwen3", 150), ("smollm2", 1)])
@pytest.mark.parametrize("budget", [10**6, 30])
def test_a_whole_or_partial_cache_gives_the_plain_gradient(models, family, capacity, budget):
    policy = perturb(etude.LocalPolicy(models(family)))
    etude.Learner(policy)
    policy.engine.activations.resize(capacity)
    rows = sampled_rows(policy)
    assert policy.engine.activations.length > 0
    expected = gradients(perturb(etude.LocalPolicy(models(family), engine="plain")), rows, budget)[:2]
    torch.testing.assert_close(gradients(policy, rows, budget)[:2], expected, atol=1e-3, rtol=1e-3)


def test_nodes_that_were_evicted_and_sampled_again_are_still_right(model):
    policy = perturb(etude.LocalPolicy(model))
    longest = max(len(trace.tokens) for trace in traces(sample(policy)))
    shrink_kv_cache(policy, longest + 5)
    etude.Learner(policy)
    rows = sampled_rows(policy)
    expected = gradients(perturb(etude.LocalPolicy(model, engine="plain")), rows, 512)[:2]
    torch.testing.assert_close(gradients(policy, rows, 512)[:2], expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("reuse_mb", "reused"), [(64, True), (0, False)])
def test_an_on_policy_update_multiplies_by_no_layer_going_forward(model, monkeypatch, reuse_mb, reused):
    policy = perturb(etude.LocalPolicy(model))
    learner = etude.Learner(policy, reuse_mb=reuse_mb)
    multiplied = []
    matmuls = [layer.matmul for layer in policy.engine.model.fused_layers]
    multiply = type(matmuls[0]).__call__

    def spy(matmul, rows):
        if matmul in matmuls:
            multiplied.append(len(rows))
        return multiply(matmul, rows)

    monkeypatch.setattr(type(matmuls[0]), "__call__", spy)
    for _ in range(2):
        examples = etude.grpo(sample(policy))
        assert sum(multiplied) > 0
        multiplied.clear()
        learner.update(examples)
        assert (sum(multiplied) == 0) == reused


def test_other_weights_never_read_the_cache(model):
    policy, plain = (perturb(etude.LocalPolicy(model, engine=engine)) for engine in ("tree", "plain"))
    etude.Learner(policy)
    rows = sampled_rows(policy)
    found, expected = (gradients(perturb(changed, seed=1), rows, 512)[:2] for changed in (policy, plain))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


def test_a_kl_reference_and_a_second_epoch_learn_what_they_do_without_a_cache(model):
    results = []
    for reuse_mb in 64, 0:
        policy = perturb(etude.LocalPolicy(model))
        learner = etude.Learner(policy, reuse_mb=reuse_mb, kl=0.5, epochs=2, optimizer="muon", learning_rate=0.01)
        results.append([learner.update(etude.grpo(sample(policy))) for _ in range(2)][-1])
    assert results[0].kl > 1e-3
    assert (results[0].kl, results[0].grad_norm) == pytest.approx((results[1].kl, results[1].grad_norm), rel=1e-2)


def test_nothing_is_kept_without_a_learner_or_for_greedy_play(model):
    policy = etude.LocalPolicy(model)
    sample(policy)
    assert policy.engine.activations.length == 0
    etude.Learner(policy)
    etude.evaluate(Library, [{}], policy, max_turns=1, max_tokens=5)
    assert policy.engine.activations.length == 0


def test_a_model_that_uses_a_layer_twice_gets_no_cache(model):
    policy = perturb(etude.LocalPolicy(model))
    first, second = policy.engine.model.network.model.layers
    second.mlp = first.mlp
    learner = etude.Learner(policy)
    assert learner.update(etude.grpo(sample(policy))).ratio_gap < 1e-3
    assert policy.engine.activations.capacity == 0
