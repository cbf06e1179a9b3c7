"""Multiplies by a frozen weight. Every kernel here gives the plain product within float tolerance."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

Kernel = Callable[[Tensor], Tensor]
"""Takes rows, and returns them multiplied by a weight."""

# oneDNN makes a kernel for each count of rows, in a millisecond, and PyTorch would keep 1,024 of them at 0.7 MB each.
# Both caches read their size at their first use.
for _name in "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY":
    os.environ.setdefault(_name, "64")


class FrozenMatmul:
    """`rows @ weight.T + bias`."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._weight = weight
        self._bias = bias

    @property
    def weight(self) -> Tensor:
        return self._weight

    def __call__(self, rows: Tensor) -> Tensor:
        return nn.functional.linear(rows, self._weight, self._bias)

    def backward(self, grad: Tensor) -> Tensor:
        """The gradient of the rows, from that of their product."""
        return grad @ self.weight


class PackedMatmul(FrozenMatmul):
    """For an x86 CPU that computes in this precision. The weight is held in the layout that the kernel reads.

    A backward pass needs the plain layout. It is made anew each time, unless `keep_plain` holds it.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, *, keep_plain: bool = False) -> None:
        self._packed = torch.ops.mkldnn._reorder_linear_weight(weight, 32)  # noqa: SLF001 - it has no public form
        super().__init__(weight if keep_plain else self._packed, bias)

    @staticmethod
    def suits(device: torch.device, dtype: torch.dtype) -> bool:
        """Whether this kernel is the fast one for the device and precision."""
        onednn = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        native = dtype == torch.float32 or torch.cpu._is_avx512_bf16_supported()  # noqa: SLF001 - no public form
        return device.type == "cpu" and onednn and native

    @property
    def weight(self) -> Tensor:
        return self._weight.to_dense()

    def __call__(self, rows: Tensor) -> Tensor:
        multiply = torch.ops.mkldnn._linear_pointwise.default  # noqa: SLF001 - it has no public form
        result: Tensor = multiply(rows, self._packed, self._bias, "none", [], "")
        return result


class InputGradient(torch.autograd.Function):
    """`kernel(rows)`, where the kernel gives what `matmul` does. The gradient is for `rows` alone."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, kernel: Kernel, matmul: FrozenMatmul) -> Tensor:
        ctx.matmul = matmul
        return kernel(rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return ctx.matmul.backward(grad), None, None
