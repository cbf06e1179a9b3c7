"""Multiplies by a frozen weight in 8-bit integers, on x86 CPUs. It is approximate, so nothing is trained through it.

A few channels of a transformer's activations are far larger than the rest, and would use up the integers' range. So
both factors are first rotated by a Hadamard matrix, which spreads each channel over its block and leaves the product
as it was. Each row has a scale of its own, so no result depends on what shares its batch.
"""

import math
import warnings
from functools import cache

import torch
from torch import Tensor

from etude.core.errors import EtudeError
from etude.models.matmul import FrozenMatmul

_LARGEST_BLOCK = 128
_LEVELS = 63  # activations get 7 bits: without VNNI, x86 adds pairs of products in 16 bits, which 8 would overflow


def require_int8(device: torch.device) -> None:
    """Refuse a device or a PyTorch that cannot run it."""
    if device.type != "cpu" or torch.backends.quantized.engine not in ("x86", "fbgemm"):
        raise EtudeError("Setting precision = 'int8': it runs only on an x86 CPU. Set device=cpu, or use bf16 or fp32.")
    if not hasattr(torch, "_make_per_channel_quantized_tensor"):
        raise EtudeError("Setting precision = 'int8': this PyTorch has no quantised tensors. Install torch 2.13.")


@cache
def _hadamard(size: int) -> Tensor:
    if size == 1:
        return torch.eye(1)
    return torch.kron(torch.tensor([[1.0, 1], [1, -1]]) / math.sqrt(2), _hadamard(size // 2))


def _rotated(rows: Tensor) -> Tensor:
    block = math.gcd(rows.shape[1], _LARGEST_BLOCK)
    return (rows.reshape(-1, block) @ _hadamard(block)).view(rows.shape)


def _scales(rows: Tensor, levels: int) -> Tensor:
    return rows.abs().amax(1, keepdim=True).clamp_(min=1e-20).div_(levels)


class Int8Matmul(FrozenMatmul):
    """`rows @ weight.T + bias`. It keeps no `weight`, and so has no backward pass."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        weight = _rotated(weight)
        scales = _scales(weight, 127)
        integers = weight.div_(scales).round_().to(torch.int8)
        zeros = torch.zeros(len(weight), dtype=torch.long)
        # The only way into FBGEMM is private and deprecated. Without VNNI, oneDNN's int8 is slower than its fp32.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.quantize_per_tensor.*deprecated")
            quantised = torch._make_per_channel_quantized_tensor(integers, scales[:, 0].double(), zeros, 0)  # noqa: SLF001
            self._packed = torch.ops.quantized.linear_prepack(quantised, None)
        self._bias = bias

    def __call__(self, rows: Tensor) -> Tensor:
        rows = _rotated(rows)
        scales = _scales(rows, _LEVELS)
        multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default
        result: Tensor = multiply(rows.div_(scales), 1.0, _LEVELS, self._packed)
        return result.mul_(scales) if self._bias is None else torch.addcmul(self._bias, result, scales)
