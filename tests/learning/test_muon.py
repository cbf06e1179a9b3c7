import pytest
import torch

from etude.learning.optimizers.muon import Muon, orthogonalize


@pytest.mark.parametrize("shape", [(4, 50), (50, 4)])
def test_a_step_is_the_polar_factor_with_entries_of_unit_size(shape):
    matrices = (
        torch.randn(3, *shape, generator=torch.Generator().manual_seed(0)) * torch.tensor([1e-6, 1, 1e3])[:, None, None]
    )
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    torch.testing.assert_close(orthogonalize(matrices), left @ right * 50**0.5, atol=1e-3, rtol=1e-3)


def test_no_direction_is_made_from_nothing():
    flat = torch.outer(torch.tensor([1.0, 2, 3]), torch.arange(9.0))
    steps = orthogonalize(torch.stack([flat, torch.zeros(3, 9)]))
    assert torch.linalg.svdvals(steps[0]).tolist() == pytest.approx([3, 0, 0], abs=1e-3)
    assert not steps[1].any()


def test_it_descends_and_decays():
    weight, target = torch.zeros(2, 6, requires_grad=True), torch.arange(12.0).view(2, 6).cos()
    optimizer = Muon([weight], weight_decay=0)
    for step in range(60):
        weight.grad, optimizer.param_groups[0]["lr"] = weight.detach() - target, 0.1 * (1 - step / 60)
        optimizer.step()
    torch.testing.assert_close(weight, target, atol=0.01, rtol=0)
    decaying = Muon([weight], weight_decay=0.5)
    weight.grad, decaying.param_groups[0]["lr"] = torch.zeros(2, 6), 1.0
    decaying.step()
    torch.testing.assert_close(weight, target / 2, atol=0.01, rtol=0)
