"""Multiplies by a frozen weight. Every kernel here gives the fp32 product within float tolerance."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from etude.policies.local.tape import Kernel

# A bf16 checkpoint fits fp16 exactly, except for weights under 2^-17, which move by at most this much.
_HALF_ROUNDING = 2.0**-25
_FEW_ROWS = 8


class Product:
    """`rows @ weight.T + bias`."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._weight, self._bias = weight, bias

    @property
    def weight(self) -> Tensor:
        return self._weight

    def __call__(self, rows: Tensor) -> Tensor:
        return nn.functional.linear(rows, self._weight, self._bias)

    def prepare_for_learning(self) -> None:
        """Give up what costs memory and serves only single answers."""


class PackedProduct(Product):
    """For fp32 on an x86 CPU. The weight is held in the layout that the kernel reads, so no call has to arrange it.

    A backward pass needs the plain layout. It is made anew each time, unless `keep_plain` holds it.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, *, keep_plain: bool = False) -> None:
        self._packed = torch.ops.mkldnn._reorder_linear_weight(weight, 32)
        super().__init__(weight if keep_plain else self._packed, bias)

    @staticmethod
    def suits(device: torch.device, dtype: torch.dtype) -> bool:
        onednn = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        return device.type == "cpu" and dtype == torch.float32 and onednn

    @property
    def weight(self) -> Tensor:
        return self._weight.to_dense()

    def __call__(self, rows: Tensor) -> Tensor:
        result: Tensor
        if len(rows) <= _FEW_ROWS and self._halves is not None:
            result = torch.ops.quantized.linear_dynamic_fp16.default(rows, self._halves)
        else:
            result = torch.ops.mkldnn._linear_pointwise.default(rows, self._packed, self._bias, "none", [], "")
        return result

    def prepare_for_learning(self) -> None:
        self._halves = None

    @cached_property
    def _halves(self) -> Any:
        """Few rows are bound by reading the weight, which fp16 halves. The arithmetic stays fp32."""
        if "fbgemm" in torch.backends.quantized.supported_engines and _fits_half(weight := self.weight):
            return torch.ops.quantized.linear_prepack_fp16(weight, self._bias)
        return None


def _fits_half(weight: Tensor) -> bool:
    return all(bool((rows.half().float() - rows).abs().max() <= _HALF_ROUNDING) for rows in weight.split(1024))


class Frozen(torch.autograd.Function):
    """`kernel(rows)`, where the kernel gives what `product` does. The gradient is for `rows` alone."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, kernel: Kernel, product: Product) -> Tensor:
        ctx.product = product
        return kernel(rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad @ ctx.product.weight, None, None
