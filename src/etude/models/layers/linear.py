"""Frozen linear layers with LoRA adapters. Those that read the same input, as q, k and v do, are computed as one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from etude.models.matmul import FrozenMatmul, InputGradient, Kernel

MatmulHook = Callable[["FusedLinear", Kernel, Tensor], Tensor]
"""Takes a layer, the kernel of its frozen matmul and the input rows. Returns what the kernel would."""


class Lora(NamedTuple):
    """One layer's adapter: `a` is rank x in, and `b` is out x rank. They are fp32 at any precision."""

    a: Tensor
    b: Tensor
    scale: float


class FusedLora(NamedTuple):
    """The adapters of a fused layer as one pair of matrices: `down` is in x ranks, and `up` is ranks x out."""

    down: Tensor
    up: Tensor


class Projection(nn.Module):
    """Stands in for one linear layer of a `transformers` model."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight = weight.detach()
        self.bias = None if bias is None else bias.detach()
        self.out_features, self.in_features = weight.shape
        self.lora: Lora | None = None
        self.fused = FusedLinear([self])

    def forward(self, x: Tensor) -> Tensor:
        return self.fused.output(self, x)


class FusedLinear:
    """The first member to be given an input computes every member's output, and the others collect theirs."""

    def __init__(self, members: Sequence[Projection]) -> None:
        self.members = members
        self._sizes = [member.out_features for member in members]
        weight = members[0].weight
        bias = members[0].bias
        if len(members) > 1:
            weight = torch.cat([member.weight for member in members])
            if any(member.bias is not None for member in members):
                bias = torch.cat([weight.new_zeros(m.out_features) if m.bias is None else m.bias for m in members])
        for member in members:
            member.fused = self
        self.matmul = FrozenMatmul(weight, bias)
        self.matmul_hook: MatmulHook | None = None
        self.merged = False
        """Whether the adapter has been added into the frozen weights. If so, it must not change."""
        self.flops = 0
        """The arithmetic of the frozen matmuls so far, forward and backward."""
        self._bias = bias
        self._row_flops = 2 * weight.numel()
        self._input: Tensor | None = None
        self._outputs: dict[Projection, Tensor] = {}
        self._sampling_lora: FusedLora | None = None

    def take_weights(self) -> None:
        """Leave the members only their shapes. A model that reads a layer's weight itself then gives NaN."""
        for member in self.members:
            member.weight = member.weight.new_full((), torch.nan).expand(member.weight.shape)

    def dissolve(self) -> None:
        """Give each member its weight back, to compute alone."""
        for member, rows in zip(self.members, self.matmul.weight.split(self._sizes), strict=True):
            member.weight = rows
            FusedLinear([member])

    @torch.no_grad()
    def convert(self, kind: Callable[[Tensor, Tensor | None], FrozenMatmul], *, merged: bool = False) -> None:
        """Hold the weights only in the form of this `kind` of matmul, with the adapter `merged` into them or not."""
        weight = self.matmul.weight
        if merged != self.merged and (lora := self.fuse_lora(weight.dtype)):
            weight = torch.addmm(weight, lora.up.T, lora.down.T, alpha=1 if merged else -1)
        self.matmul = kind(weight, self._bias)
        self.merged = merged
        self.take_weights()

    def drop_fused_lora(self) -> None:
        """Forget the LoRA matrices that were fused for sampling, since the adapter may have changed."""
        self._sampling_lora = None

    def output(self, member: Projection, x: Tensor) -> Tensor:
        """One member's part of `compute(x)`."""
        if len(self.members) == 1:
            return self.compute(x)
        if x is not self._input or member not in self._outputs:
            self._outputs = dict(zip(self.members, self.compute(x).split_with_sizes(self._sizes, -1), strict=True))
        y = self._outputs.pop(member)
        self._input = x if self._outputs else None
        return y

    def compute(self, x: Tensor) -> Tensor:
        """The outputs of all members, side by side."""
        rows = x.reshape(-1, x.shape[-1])
        if rows.requires_grad:
            y: Tensor = InputGradient.apply(rows, self._multiply, self.matmul)
            self.flops += len(rows) * self._row_flops  # for the backward pass to come
        else:
            y = self._multiply(rows)
        if not self.merged and (lora := self._current_lora(y.dtype)):
            y = y.addmm_(rows @ lora.down, lora.up)
        return y.view(*x.shape[:-1], y.shape[-1])

    def fuse_lora(self, dtype: torch.dtype) -> FusedLora | None:
        """The members' adapters as one pair of matrices, or None if they have none."""
        adapters = [member.lora for member in self.members if member.lora]
        if not adapters:
            return None
        down = torch.cat([lora.a * lora.scale for lora in adapters])
        blocks = [member.lora.b if member.lora else down.new_empty(member.out_features, 0) for member in self.members]
        up = torch.block_diag(*blocks) if len(blocks) > 1 else blocks[0]
        return FusedLora(down.T.to(dtype), up.T.to(dtype))

    def _current_lora(self, dtype: torch.dtype) -> FusedLora | None:
        """The sampler, which runs in inference mode, fuses the matrices once for all of its passes."""
        if not torch.is_inference_mode_enabled():
            return self.fuse_lora(dtype)
        if self._sampling_lora is None:
            self._sampling_lora = self.fuse_lora(dtype)
        return self._sampling_lora

    def _multiply(self, rows: Tensor) -> Tensor:
        return self.matmul_hook(self, self._counted, rows) if self.matmul_hook else self._counted(rows)

    def _counted(self, rows: Tensor) -> Tensor:
        self.flops += len(rows) * self._row_flops
        return self.matmul(rows)


@contextmanager
def hooked(layers: Sequence[FusedLinear], hook: MatmulHook) -> Iterator[None]:
    """Send the frozen matmuls of these layers through `hook` for a while."""
    for layer in layers:
        layer.matmul_hook = hook
    try:
        yield
    finally:
        for layer in layers:
            layer.matmul_hook = None


@contextmanager
def finding_siblings(projections: Iterable[Projection]) -> Iterator[list[list[Projection]]]:
    """Watch one pass. The list then holds every projection, grouped with those that were given the same tensor."""
    inputs: dict[Projection, list[Tensor]] = {projection: [] for projection in projections}
    groups: list[list[Projection]] = []
    with ExitStack() as hooks:
        for projection in inputs:
            hooks.enter_context(projection.register_forward_pre_hook(lambda p, given: inputs[p].append(given[0])))
        yield groups
    by_input: dict[int, list[Projection]] = {}
    for projection, seen in inputs.items():
        by_input.setdefault(id(seen[0] if len(seen) == 1 else projection), []).append(projection)
    groups += by_input.values()
