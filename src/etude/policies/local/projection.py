"""A frozen linear layer with a LoRA adapter. Its packed forms give the fp32 product, only sooner."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

Product = Callable[[Tensor], Tensor]

# A bf16 checkpoint fits fp16 exactly, except for weights under 2^-17, which move by at most this much.
_HALF_ROUNDING = 2.0**-25


def pack(weight: Tensor, bias: Tensor | None) -> Product | None:
    """`x @ weight.T + bias` on weights laid out for the CPU's kernels, where this build has them.

    Decoding is bound by reading the weights. Where fp16 holds them without loss they are stored so, which halves
    that reading. The arithmetic stays fp32.
    """
    if weight.device.type != "cpu" or weight.dtype != torch.float32:
        return None
    if "fbgemm" in torch.backends.quantized.supported_engines and _fits_half(weight):
        halves = torch.ops.quantized.linear_prepack_fp16(weight, bias)
        multiply = torch.ops.quantized.linear_dynamic_fp16.default
        return lambda x: multiply(x, halves)
    if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        blocked = torch.ops.mkldnn._reorder_linear_weight(weight, 32)
        return lambda x: torch.ops.mkldnn._linear_pointwise(x, blocked, bias, "none", [], "")
    return None


def _fits_half(weight: Tensor) -> bool:
    return all(bool((rows.half().float() - rows).abs().max() <= _HALF_ROUNDING) for rows in weight.split(1024))


class _Frozen(torch.autograd.Function):
    """Gives a packed product its gradient. The weight is frozen, so the input isn't kept."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, product: Product, weight: Tensor) -> Tensor:
        ctx.weight = weight
        return product(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad @ ctx.weight, None, None


class Projection(nn.Module):
    """Stands in for one linear layer of a `transformers` model."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = weight.detach(), None if bias is None else bias.detach()
        self.out_features, self.in_features = weight.shape
        self.packed: Product | None = None
        self.lora: tuple[Tensor, Tensor, float] | None = None
        """A (rank x in), B (out x rank) and their scale. They are fp32 at any precision."""

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, self.in_features)
        if self.packed is None:
            y = nn.functional.linear(rows, self.weight, self.bias)
        elif rows.requires_grad:
            y = _Frozen.apply(rows, self.packed, self.weight)
        else:
            y = self.packed(rows)
        if self.lora is not None:
            a, b, scale = self.lora
            if y.dtype != a.dtype:
                a, b = a.to(y.dtype), b.to(y.dtype)
            y = y.addmm_(nn.functional.linear(rows, a), b.T, alpha=scale)
        return y.view(*x.shape[:-1], self.out_features)
