"""Frozen linear layers with LoRA adapters. Those that read the same input, as q, k and v do, are computed as one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from etude.engine.activation_cache import ActivationCache
from etude.models.matmul import Frozen, Product


class Projection(nn.Module):
    """Stands in for one linear layer of a `transformers` model."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = weight.detach(), None if bias is None else bias.detach()
        self.out_features, self.in_features = weight.shape
        self.lora: tuple[Tensor, Tensor, float] | None = None
        """A (rank x in), B (out x rank) and their scale. They are fp32 at any precision."""
        self.fusion = FusedLinear([self])

    def forward(self, x: Tensor) -> Tensor:
        return self.fusion.output(self, x)


class FusedLinear:
    """The first member to be given an input computes every member's output, and the others collect theirs."""

    def __init__(self, members: Sequence[Projection], tape: ActivationCache | None = None) -> None:
        self.members, self._tape = members, tape
        self._sizes = [member.out_features for member in members]
        weight, bias = members[0].weight, members[0].bias
        if len(members) > 1:
            weight = torch.cat([member.weight for member in members])
            if any(member.bias is not None for member in members):
                bias = torch.cat([weight.new_zeros(m.out_features) if m.bias is None else m.bias for m in members])
        for member in members:
            member.fusion = self
        self.product, self._bias = Product(weight, bias), bias
        self.merged = False
        self.flops, self._row_flops = 0, 2 * weight.numel()
        """`flops` counts the products with the frozen weights so far, forward and backward."""
        self._input: Tensor | None = None
        self._outputs: dict[Projection, Tensor] = {}
        self._sampling_lora: tuple[Tensor, ...] | None = None

    def take_weights(self) -> None:
        """Leave the members only their shapes. A model that reads a layer's weight itself then gives NaN."""
        for member in self.members:
            member.weight = member.weight.new_full((), torch.nan).expand(member.weight.shape)

    def dissolve(self) -> None:
        """Give each member its weight back, to compute alone."""
        for member, rows in zip(self.members, self.product.weight.split(self._sizes), strict=True):
            member.weight = rows
            FusedLinear([member])

    @torch.no_grad()
    def convert(self, kind: Callable[[Tensor, Tensor | None], Product], *, merged: bool = False) -> None:
        """Hold the weights in another form alone. While it is `merged`, the adapter must not change."""
        weight = self.product.weight
        if merged != self.merged and (lora := self._lora(weight.dtype)):
            weight = torch.addmm(weight, lora[1].T, lora[0].T, alpha=1 if merged else -1)
        self.product, self.merged = kind(weight, self._bias), merged
        self.take_weights()

    def forget(self) -> None:
        """The adapter may have changed."""
        self._sampling_lora = None

    def output(self, member: Projection, x: Tensor) -> Tensor:
        if len(self.members) == 1:
            return self._compute(x)
        if x is not self._input or member not in self._outputs:
            self._outputs = dict(zip(self.members, self._compute(x).split_with_sizes(self._sizes, -1), strict=True))
        y = self._outputs.pop(member)
        self._input = x if self._outputs else None
        return y

    def _compute(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        y: Tensor = Frozen.apply(rows, self._multiply, self.product) if rows.requires_grad else self._multiply(rows)
        self.flops += rows.requires_grad * len(rows) * self._row_flops
        find_lora = self._kept_lora if torch.is_inference_mode_enabled() else self._lora
        if not self.merged and (lora := find_lora(y.dtype)):
            y = y.addmm_(rows @ lora[0], lora[1])
        return y.view(*x.shape[:-1], y.shape[-1])

    def _multiply(self, rows: Tensor) -> Tensor:
        return self._tape.multiply(self, self._counted, rows) if self._tape else self._counted(rows)

    def _counted(self, rows: Tensor) -> Tensor:
        self.flops += len(rows) * self._row_flops
        return self.product(rows)

    def _kept_lora(self, dtype: torch.dtype) -> tuple[Tensor, ...]:
        if self._sampling_lora is None:
            self._sampling_lora = self._lora(dtype)
        return self._sampling_lora

    def _lora(self, dtype: torch.dtype) -> tuple[Tensor, ...]:
        """The members' adapters as one pair of matrices, in x ranks and ranks x out. Empty if they have none."""
        adapters = [member.lora for member in self.members if member.lora]
        if not adapters:
            return ()
        a = torch.cat([a * scale for a, _, scale in adapters])
        blocks = [member.lora[1] if member.lora else a.new_empty(member.out_features, 0) for member in self.members]
        return a.T.to(dtype), (torch.block_diag(*blocks) if len(blocks) > 1 else blocks[0]).T.to(dtype)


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
