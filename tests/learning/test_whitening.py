import pytest
import torch

import etude
from etude.core.episode import Trace
from etude.learning.examples import Example
from etude.learning.gradients import Gradients
from etude.learning.optimizers.whitening import _LEVEL, Whitening, _damper, _first, _strongest
from tests.engine.probes import log_probs, sample
from tests.tiny import perturb

TOKENS = list(range(20, 90))


def test_a_direction_that_every_row_has_is_damped_and_the_energy_is_kept():
    torch.manual_seed(0)
    shared = torch.nn.functional.normalize(torch.randn(1000), dim=0)
    rows = torch.nn.functional.normalize(torch.randn(4000, 1000) + 50 * shared, dim=1)
    damped = _damper(_strongest(rows))(rows)
    assert (rows @ shared).square().mean() > 0.7
    assert (damped @ shared).square().mean() < 4 * _LEVEL
    assert float(damped.square().sum(1).mean()) == pytest.approx(1, abs=0.02)


def example(tokens, targets):
    return Example(Trace(tokens=tokens), targets, [1.0] * len(targets))


def test_measuring_stops_at_enough_distinct_nodes():
    rows = [example([*range(300), *[n] * 101], [400]) for n in range(9)]
    assert len(_first(rows)) == 5
    assert [row.targets for row in _first([example([1] * 3000, [5, 2999]), *rows])] == [[768]]


@pytest.mark.parametrize("trained", [True, False])
def test_measuring_changes_no_probability(model, trained):
    policy = perturb(etude.LocalPolicy(model)) if trained else etude.LocalPolicy(model)
    before = log_probs(policy, TOKENS)
    start = policy.engine.adapter.snapshot()
    examples = [example(TOKENS, range(1, len(TOKENS)))]
    Whitening.measure(policy.engine, examples, Gradients(policy, policy.settings).log_probs)
    torch.testing.assert_close(log_probs(policy, TOKENS), before)
    assert all(map(torch.equal, start.values(), policy.engine.adapter.snapshot().values())) == trained


def test_a_learner_restored_on_the_plain_path_takes_the_same_whitened_step(model):
    policies = [etude.LocalPolicy(model, engine=engine) for engine in ("tree", "plain")]
    tree, plain = (etude.Learner(policy, learning_rate=0.01) for policy in policies)
    tree.update(etude.grpo(sample(policies[0])))
    assert any(name.startswith("inputs/") for name in tree.state())
    plain.restore(tree.state())
    examples = etude.grpo(sample(policies[0]))
    tree.update(examples)
    plain.update(examples)
    torch.testing.assert_close(*(policy.engine.adapter.snapshot() for policy in policies), atol=5e-4, rtol=0)


def test_weight_decay_is_not_whitened(model):
    results = []
    for decay in 0, 10:
        policy = perturb(etude.LocalPolicy(model))
        start = policy.engine.adapter.snapshot()
        etude.Learner(policy, learning_rate=0.01, weight_decay=decay).update(etude.grpo(sample(policy)))
        results.append(
            {name: w - start[name] * (1 - 0.01 * decay) for name, w in policy.engine.adapter.snapshot().items()}
        )
    torch.testing.assert_close(*results)
