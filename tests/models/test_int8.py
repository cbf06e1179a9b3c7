import platform

import pytest
import torch

import etude
from etude.models import int8
from etude.models.int8 import Int8Matmul
from tests.engine.probes import log_probs, sample
from tests.tiny import perturb

pytestmark = pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="int8 needs x86")


def error(found, expected):
    return float(((found - expected).norm(dim=1) / expected.norm(dim=1)).max())


@pytest.mark.parametrize("width", [576, 96, 7])
@pytest.mark.parametrize("with_bias", [True, False])
def test_the_product_is_close_whatever_each_rows_size(width, with_bias):
    torch.manual_seed(0)
    weight, rows = torch.randn(80, width), torch.randn(9, width) * torch.logspace(-4, 4, 9)[:, None]
    bias = torch.randn(80) if with_bias else None
    expected = torch.nn.functional.linear(rows, weight, bias)
    assert error(Int8Matmul(weight, bias)(rows), expected) < 0.03


def test_one_huge_channel_does_not_drown_the_others():
    torch.manual_seed(0)
    weight, rows = torch.randn(80, 512), torch.randn(5, 512)
    weight[:, 3], rows[:, 3] = weight[:, 3] / 100, 100
    assert error(Int8Matmul(weight, None)(rows), rows @ weight.T) < 0.12, "plain rounding is off by about 0.45"


def test_a_row_does_not_depend_on_its_batch_and_zero_gives_zero():
    product, rows = Int8Matmul(torch.randn(16, 64), None), torch.randn(3, 64) * torch.tensor([[1], [1000], [0]])
    torch.testing.assert_close(product(rows)[:1], product(rows[:1]))
    assert not product(rows)[2].any()


@pytest.mark.parametrize("engine", ["tree", "plain"])
def test_a_model_with_an_adapter_keeps_its_log_probs_and_drops_its_fp32_weights(models, engine):
    exact, small = (perturb(etude.LocalPolicy(models("qwen2"), precision=p, engine=engine)) for p in ("fp32", "int8"))
    expected, found = (log_probs(policy, list(range(20, 60))) for policy in (exact, small))
    assert 0 < (found - expected).abs().mean() < 0.1
    assert all(layer.weight.untyped_storage().nbytes() == 4 for layer in small.engine.model.projections.values())
    fused_layers = [small.engine.model.head.fused, *small.engine.model.fused_layers]
    assert all(isinstance(layer.matmul, Int8Matmul) for layer in fused_layers)
    assert all(episode.turns for group in sample(small) for episode in group)


@pytest.mark.filterwarnings("error")
def test_a_cpu_without_vnni_gives_the_same_products(monkeypatch):
    torch.manual_seed(0)
    weight, rows, grad = torch.randn(80, 576), torch.randn(9, 576), torch.randn(9, 80)
    found = []
    for has_vnni in True, False:
        monkeypatch.setattr(int8, "has_vnni", lambda answer=has_vnni: answer)
        product = Int8Matmul(weight, None)
        found.append((product(rows), product.backward(grad)))
    torch.testing.assert_close(*found)
    assert error(found[0][1], grad @ weight) < 0.03


def test_its_gradient_points_where_the_exact_one_does(model):
    played = [episode for group in sample(etude.LocalPolicy(model)) for episode in group]
    gradients = []
    for precision in "fp32", "int8":
        policy = perturb(etude.LocalPolicy(model, precision=precision))
        etude.Learner(policy, learning_rate=1e-12).update(etude.imitation(played, policy))
        gradients.append(torch.cat([weight.grad.flatten() for weight in policy.engine.adapter.weights.values()]))
    assert 0.98 < torch.cosine_similarity(*gradients, dim=0) < 1 - 1e-6
