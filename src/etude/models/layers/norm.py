"""RMS normalisation in fewer passes over memory, for the CPU. A layer is replaced only if it gives the same numbers."""

from typing import Any

import torch
from torch import Tensor, nn


def _inverse_rms(x: Tensor, epsilon: Tensor) -> Tensor:
    length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return torch.addcmul(epsilon, length, length, value=1 / x.shape[-1]).rsqrt_()


class _FrozenNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: Tensor) -> Tensor:
        scale = _inverse_rms(x, epsilon)
        ctx.save_for_backward(x, scale, weight)
        return (x * scale).mul_(weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        x, scale, weight = ctx.saved_tensors
        grad = grad * weight
        along = (grad * x).mean(-1, keepdim=True) * scale.square()
        return grad.addcmul_(x, along, value=-1).mul_(scale), None, None


class _Norm(nn.Module):
    def __init__(self, weight: Tensor, epsilon: float) -> None:
        super().__init__()
        self.weight = weight.detach()
        self.epsilon = weight.new_tensor(epsilon)

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad:
            normed: Tensor = _FrozenNorm.apply(x, self.weight, self.epsilon)
            return normed
        return (x * _inverse_rms(x, self.epsilon)).mul_(self.weight)


def replace_norms(network: nn.Module) -> None:
    """Replace each RMS norm that gives the same output as the fast one on a probe."""
    for name, layer in list(network.named_modules()):
        weight = getattr(layer, "weight", None)
        epsilon = getattr(layer, "variance_epsilon", None)
        if type(layer).__name__.endswith("RMSNorm") and weight is not None and epsilon is not None:
            fast = _Norm(weight, epsilon)
            probe = torch.linspace(-1, 3, len(weight)) * torch.tensor([[1.0], [1e-3]])
            if torch.allclose(fast(probe), layer(probe), rtol=1e-5, atol=1e-7):
                network.set_submodule(name, fast)
