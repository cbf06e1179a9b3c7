import pytest
import torch
from tests.policies.test_engine import sample

import etude
from etude.core.episode import Trace
from etude.engine.likelihood import Row, log_probs
from etude.learning.examples import Example
from etude.learning.gradients import Gradients
from etude.learning.optimizers.whitening import _LEVEL, Whitening, _damper, _first, _strongest
from tests.tiny import perturb

ROWS = [Row(list(range(20, 90)), range(1, 70), 1.0, [None] * 69)]


def test_a_direction_that_every_row_has_is_damped_and_the_energy_is_kept():
    torch.manual_seed(0)
    shared = torch.nn.functional.normalize(torch.randn(1000), dim=0)
    rows = torch.nn.functional.normalize(torch.randn(4000, 1000) + 50 * shared, dim=1)
    damped = _damper(_strongest(rows))(rows)
    assert (rows @ shared).square().mean() > 0.7
    assert (damped @ shared).square().mean() < 4 * _LEVEL
    assert float(damped.square().sum(1).mean()) == pytest.approx(1, abs=0.02)


def example(tokens, targets):
    return Example(Trace(tokens=tokens), targets, [1.0] * len(targets), sampled=False)


def test_measuring_stops_at_enough_distinct_nodes():
    rows = [example([*range(300), *[n] * 101], [400]) for n in range(9)]
    assert len(_first(rows)) == 5
    assert [row.targets for row in _first([example([1] * 3000, [5, 2999]), *rows])] == [[768]]


@pytest.mark.parametrize("trained", [True, False])
def test_measuring_changes_no_probability(model, trained):
    policy = perturb(etude.LocalPolicy(model)) if trained else etude.LocalPolicy(model)
    before, start = log_probs(policy._model, ROWS, 512)[0], policy._model.adapter.snapshot()
    examples = [example(list(row.tokens), row.targets) for row in ROWS]
    Whitening.measure(policy._model, examples, Gradients(policy, policy.settings).log_probs)
    torch.testing.assert_close(log_probs(policy._model, ROWS, 512)[0], before)
    assert all(map(torch.equal, start.values(), policy._model.adapter.snapshot().values())) == trained


def test_a_learner_restored_on_the_plain_path_whitens_the_same_layers(model):
    tree, plain = (etude.Learner(etude.LocalPolicy(model, engine=engine)) for engine in ("tree", "plain"))
    tree.update(etude.grpo(sample(tree._gradients._policy)))
    plain.restore(tree.state())
    assert len(plain._whitening._layers) == len(tree._whitening._layers) == 14


def test_weight_decay_is_not_whitened(model):
    results = []
    for decay in 0, 10:
        policy = perturb(etude.LocalPolicy(model))
        start = policy._model.adapter.snapshot()
        etude.Learner(policy, learning_rate=0.01, weight_decay=decay).update(etude.grpo(sample(policy)))
        results.append(
            {name: w - start[name] * (1 - 0.01 * decay) for name, w in policy._model.adapter.snapshot().items()}
        )
    torch.testing.assert_close(*results)
