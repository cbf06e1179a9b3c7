"""Multiplies by a frozen weight. On the CPU it picks a kernel by the count of rows, and each gives the fp32 product."""

from typing import Any

import torch
from torch import Tensor, nn

from etude.policies.local.tape import Kernel, Tape

# A bf16 checkpoint fits fp16 exactly, except for weights under 2^-17, which move by at most this much.
_HALF_ROUNDING = 2.0**-25
_MANY_ROWS = 96


class Product:
    """`rows @ weight.T + bias`, with a gradient for `rows` alone."""

    def __init__(self, weight: Tensor, bias: Tensor | None, *, packed: bool = False, tape: Tape | None = None) -> None:
        self.weight, self._tape = weight, tape
        self._few: Kernel = lambda rows: nn.functional.linear(rows, weight, bias)
        self._many: Kernel = self._few
        if not packed or weight.device.type != "cpu" or weight.dtype != torch.float32:
            return
        onednn = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        if onednn:
            self._many = _onednn(weight, bias)
        # Few rows are bound by reading the weights, which fp16 halves. The arithmetic stays fp32.
        if "fbgemm" in torch.backends.quantized.supported_engines and _fits_half(weight):
            halves = torch.ops.quantized.linear_prepack_fp16(weight, bias)
            multiply = torch.ops.quantized.linear_dynamic_fp16.default
            self._few = lambda rows: multiply(rows, halves)
        elif onednn:
            self._few = self._many = _onednn(torch.ops.mkldnn._reorder_linear_weight(weight, 32), bias)

    def __call__(self, rows: Tensor) -> Tensor:
        result: Tensor = _Frozen.apply(rows, self._taped, self.weight) if rows.requires_grad else self._taped(rows)
        return result

    def _taped(self, rows: Tensor) -> Tensor:
        return self._tape.multiply(self, self._multiply, rows) if self._tape else self._multiply(rows)

    def _multiply(self, rows: Tensor) -> Tensor:
        return self._few(rows) if rows.shape[0] < _MANY_ROWS else self._many(rows)


def _onednn(weight: Tensor, bias: Tensor | None) -> Kernel:
    multiply = torch.ops.mkldnn._linear_pointwise.default
    return lambda rows: multiply(rows, weight, bias, "none", [], "")


def _fits_half(weight: Tensor) -> bool:
    return all(bool((rows.half().float() - rows).abs().max() <= _HALF_ROUNDING) for rows in weight.split(1024))


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, kernel: Kernel, weight: Tensor) -> Tensor:
        ctx.weight = weight
        return kernel(rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad @ ctx.weight, None, None
