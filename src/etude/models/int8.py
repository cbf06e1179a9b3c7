"""Multiplies by a frozen weight in 8-bit integers, on x86 CPUs. It is approximate.

A few channels of a transformer's activations are far larger than the rest, and would use up the integers' range. So
both factors are first rotated by a Hadamard matrix, which spreads each channel over its block and leaves the product
as it was. Each row has a scale of its own, so no result depends on what shares its batch.

The backward pass takes the rounding for the identity (the straight-through estimator), and is in integers too.
"""

import math
from functools import cache, cached_property

import torch
from torch import Tensor

from etude.core.errors import EtudeError
from etude.models.matmul import FrozenMatmul

_LARGEST_BLOCK = 64
_LEVELS = 127


def require_int8(device: torch.device) -> None:
    """Refuse a device that cannot run it."""
    if device.type != "cpu" or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        raise EtudeError("Setting precision = 'int8': it runs only on an x86 CPU. Set device=cpu, or use bf16 or fp32.")


def has_vnni() -> bool:
    """Whether the CPU has the instructions without which PyTorch multiplies integers in a plain loop."""
    return bool(torch.cpu.get_capabilities().get("avx512_vnni"))


@cache
def _hadamard(size: int) -> Tensor:
    """The matrix is its own inverse."""
    with torch.inference_mode(False):
        if size == 1:
            return torch.eye(1)
        return torch.kron(torch.tensor([[1.0, 1], [1, -1]]) / math.sqrt(2), _hadamard(size // 2))


def _rotated(rows: Tensor) -> Tensor:
    block = math.gcd(rows.shape[1], _LARGEST_BLOCK)
    return (rows.reshape(-1, block) @ _hadamard(block)).view(rows.shape)


def _rounded(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The rotated rows as whole numbers, and the scale of each."""
    rows = _rotated(rows)
    scales = rows.abs().amax(1, keepdim=True).clamp_(min=1e-20).div_(_LEVELS)
    return rows.div_(scales).round_(), scales


class _VnniProduct:
    """Multiplies whole numbers as integers."""

    def __init__(self, weight: Tensor) -> None:
        self._transposed = weight.to(torch.int8).T

    def weight(self) -> Tensor:
        return self._transposed.T.float()

    def __call__(self, rows: Tensor) -> Tensor:
        return torch._int_mm(rows.to(torch.int8), self._transposed)  # noqa: SLF001 - it has no public form


class _HalfProduct:
    """Gives the same product from weights in fp16, which holds these whole numbers exactly."""

    def __init__(self, weight: Tensor) -> None:
        self._packed = torch.ops.quantized.linear_prepack_fp16(weight, None)

    def weight(self) -> Tensor:
        weight: Tensor = torch.ops.quantized.linear_unpack_fp16(self._packed)[0]
        return weight.float()

    def __call__(self, rows: Tensor) -> Tensor:
        product: Tensor = torch.ops.quantized.linear_dynamic_fp16.default(rows, self._packed)
        return product


class Int8Matmul(FrozenMatmul):
    """`rows @ weight.T + bias`. It keeps only the rounded weight, unless `keep_plain` holds the given one too."""

    def __init__(self, weight: Tensor, bias: Tensor | None, *, keep_plain: bool = False) -> None:
        integers, scales = _rounded(weight)
        self._product = _VnniProduct(integers) if has_vnni() else _HalfProduct(integers)
        self._scales = scales[:, 0]
        self._plain = weight if keep_plain else None
        self._bias = bias

    @property
    def weight(self) -> Tensor:
        return _rotated(self._product.weight().mul_(self._scales[:, None])) if self._plain is None else self._plain

    def __call__(self, rows: Tensor) -> Tensor:
        integers, scales = _rounded(rows)
        result = self._product(integers).float().mul_(scales).mul_(self._scales)
        return result if self._bias is None else result.add_(self._bias)

    def backward(self, grad: Tensor) -> Tensor:
        return self._transposed(grad)

    @cached_property
    def _transposed(self) -> "Int8Matmul":
        return Int8Matmul(self.weight.T, None)
