"""The learner reuses the sampler's products, and gets the gradient that it would have computed without them."""

import pytest
import torch
from tests.policies.test_engine import gradients, sample, traces

import etude
from etude.engine.activation_cache import ActivationCache
from etude.engine.kv_cache import Store
from tests.tiny import Library, perturb


@pytest.fixture
def multiplied(monkeypatch):
    """The count of rows in each product with a layer's weights."""
    counts, original = [], ActivationCache.multiply

    def spy(self, product, kernel, rows):
        return original(self, product, lambda given: counts.append(len(given)) or kernel(given), rows)

    monkeypatch.setattr(ActivationCache, "multiply", spy)
    return counts


def sampled_rows(policy, learner):
    return [learner._gradients._row(example, {}) for example in etude.grpo(sample(policy), skip_ties=False)]


@pytest.mark.parametrize(("family", "capacity"), [("smollm2", 10_000), ("qwen2", 150), ("qwen3", 150), ("smollm2", 1)])
@pytest.mark.parametrize("budget", [10**6, 30])
def test_a_whole_or_partial_tape_gives_the_plain_gradient(models, family, capacity, budget):
    policy = perturb(etude.LocalPolicy(models(family)))
    learner = etude.Learner(policy)
    policy._model.tape.reserve(capacity)
    rows = sampled_rows(policy, learner)
    assert policy._model.tape.length > 0
    expected = gradients(perturb(etude.LocalPolicy(models(family), engine="plain")), rows, budget)[:2]
    torch.testing.assert_close(gradients(policy, rows, budget)[:2], expected, atol=1e-3, rtol=1e-3)


def test_nodes_that_were_evicted_and_sampled_again_are_still_right(model):
    policy = perturb(etude.LocalPolicy(model))
    longest = max(len(trace.tokens) for trace in traces(sample(policy)))
    policy._sampler.decoder.store = Store(longest + 5, policy._model.head.weight[0], policy._model.kv_shapes)
    rows = sampled_rows(policy, etude.Learner(policy))
    expected = gradients(perturb(etude.LocalPolicy(model, engine="plain")), rows, 512)[:2]
    torch.testing.assert_close(gradients(policy, rows, 512)[:2], expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("reuse_mb", "reused"), [(64, True), (0, False)])
def test_an_on_policy_update_multiplies_by_no_layer_going_forward(model, multiplied, reuse_mb, reused):
    policy = perturb(etude.LocalPolicy(model))
    learner = etude.Learner(policy, reuse_mb=reuse_mb)
    for _ in range(2):
        examples = etude.grpo(sample(policy))
        multiplied.clear()
        learner.update(examples)
        assert (sum(multiplied) == 0) == reused


def test_other_weights_never_read_the_tape(model):
    policy, plain = (perturb(etude.LocalPolicy(model, engine=engine)) for engine in ("tree", "plain"))
    rows = sampled_rows(policy, etude.Learner(policy))
    found, expected = (gradients(perturb(changed, seed=1), rows, 512)[:2] for changed in (policy, plain))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


def test_a_kl_reference_and_a_second_epoch_learn_what_they_do_without_a_tape(model):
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
    assert policy._model.tape.length == 0
    etude.Learner(policy)
    etude.evaluate(Library, [{}], policy, max_turns=1, max_tokens=5)
    assert policy._model.tape.length == 0


def test_a_model_that_uses_a_layer_twice_gets_no_tape(model):
    policy = perturb(etude.LocalPolicy(model))
    first, second = policy._model.network.model.layers
    second.mlp = first.mlp
    learner = etude.Learner(policy)
    assert learner.update(etude.grpo(sample(policy))).ratio_gap < 1e-3
    assert policy._model.tape.capacity == 0
