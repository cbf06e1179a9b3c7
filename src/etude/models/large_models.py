"""What is done to a network layer by layer, to fit a large one: activation checkpointing, and FSDP."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from etude.core.errors import EtudeError
from etude.models.layers.linear import FusedLinear
from etude.models.matmul import FrozenMatmul
from etude.models.source import text_layers


def find_layers(network: Any) -> list[nn.Module]:
    """The network's transformer blocks."""
    count = network.config.get_text_config().num_hidden_layers
    for module in text_layers(network).modules():
        if isinstance(module, nn.ModuleList) and len(module) == count:
            return list(module)
    raise EtudeError("This model has no list of its layers. Set activation_checkpointing=false and fsdp=false.")


def checkpoint_layers(network: Any) -> None:
    """Compute each layer again in the backward pass. The switch in `transformers` would also turn dropout on."""
    for layer in find_layers(network):
        layer.forward = partial(_checkpointed, layer.forward)


def _checkpointed(forward: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*arguments, **keywords)
    return checkpoint(partial(forward, **keywords), *arguments, use_reentrant=False, preserve_rng_state=False)


class _ShardedMatmul(FrozenMatmul):
    """Its weight is a parameter of `holder`, so that FSDP can shard it, and gather it for each pass."""

    def __init__(self, holder: nn.Module, device: torch.device, weight: Tensor, bias: Tensor | None) -> None:
        holder.register_parameter("frozen", nn.Parameter(weight.contiguous(), requires_grad=False))
        self._holder = holder
        self._bias = None if bias is None else bias.to(device)

    @property
    def weight(self) -> Tensor:
        return cast(Tensor, self._holder.frozen)

    def __call__(self, rows: Tensor) -> Tensor:
        return nn.functional.linear(rows, self.weight, self._bias)


def shard_layers(network: Any, fused_layers: Iterable[FusedLinear], device: torch.device) -> None:
    """Each process keeps its part of every layer, on `device`. All must then make the same passes, in step."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    for fused in fused_layers:
        fused.convert(partial(_ShardedMatmul, fused.members[0], device))
    layers = find_layers(network)
    mesh = init_device_mesh(device.type, (torch.distributed.get_world_size(),))
    for layer in layers:
        fully_shard(layer, mesh=mesh, reshard_after_forward=True)
    network.to(device)
    outside = set(text_layers(network).parameters()) - {weight for layer in layers for weight in layer.parameters()}
    fully_shard(text_layers(network), mesh=mesh, ignored_params=outside)
