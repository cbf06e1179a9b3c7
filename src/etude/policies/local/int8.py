"""Multiplies by a frozen weight in 8-bit integers, on x86 CPUs. It is approximate, so nothing is trained through it.

A few channels of a transformer's activations are far larger than the rest, and would use up the integers' range. So
both factors are first turned by a Hadamard matrix, which spreads each channel over its block and leaves the product
as it was. Each row has a scale of its own, so no result depends on what shares its batch.
"""

import math
import platform
from functools import cache

import torch
from torch import Tensor

from etude.core.errors import EtudeError
from etude.policies.local.product import Product

_LARGEST_BLOCK = 128
_LEVELS = 63  # activations get 7 bits: without VNNI, x86 adds pairs of products in 16 bits, which 8 would overflow


def require_int8(device: torch.device) -> None:
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    if device.type != "cpu" or not (x86 and torch.backends.mkldnn.is_available()):
        raise EtudeError("Setting precision = 'int8': it runs only on an x86 CPU. Set device=cpu, or use bf16 or fp32.")


@cache
def _hadamard(size: int) -> Tensor:
    return (
        torch.kron(torch.tensor([[1.0, 1], [1, -1]]) / math.sqrt(2), _hadamard(size // 2)) if size > 1 else torch.eye(1)
    )


def _turned(rows: Tensor) -> Tensor:
    block = math.gcd(rows.shape[1], _LARGEST_BLOCK)
    return (rows.reshape(-1, block) @ _hadamard(block)).view(rows.shape)


def _scales(rows: Tensor, levels: int) -> Tensor:
    return rows.abs().amax(1, keepdim=True).clamp_(min=1e-20).div_(levels)


class Int8Product(Product):
    """`rows @ weight.T + bias`. It keeps no `weight`, and so has no backward pass."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        weight = _turned(weight)
        scales = _scales(weight, 127)
        self._packed = torch.ops.onednn.qlinear_prepack(weight.div_(scales).round_().to(torch.int8), None)
        self._scales, self._zeros, self._bias = scales[:, 0], torch.zeros(len(weight), dtype=torch.long), bias

    def __call__(self, rows: Tensor) -> Tensor:
        rows = _turned(rows)
        scales = _scales(rows, _LEVELS)
        integers = rows.div_(scales).add_(_LEVELS + 0.5).to(torch.uint8)
        result: Tensor = torch.ops.onednn.qlinear_pointwise.default(
            *(integers, 1.0, _LEVELS, self._packed, self._scales, self._zeros),
            *(None, 1.0, 0, torch.float32, "none", [], ""),  # no bias, no rescaling, and no further operation
        )
        return result.mul_(scales) if self._bias is None else torch.addcmul(self._bias, result, scales)
