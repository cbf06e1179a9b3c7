"""An optimizer's state as flat tensors, which safetensors can store."""

from collections.abc import Mapping

import torch
from torch import Tensor


def optimizer_state(optimizer: torch.optim.Optimizer, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Each moment and step count, under the key `KIND/NAME`. `weights` names the optimizer's weights, in its order."""
    return {
        f"{kind}/{name}": value.cpu()
        for name, weight in weights.items()
        for kind, value in optimizer.state.get(weight, {}).items()
    }


def restore_optimizer(
    optimizer: torch.optim.Optimizer, weights: Mapping[str, Tensor], tensors: Mapping[str, Tensor]
) -> None:
    """Load what `optimizer_state` returned."""
    numbers = {name: number for number, name in enumerate(weights)}
    state: dict[int, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        kind, _, name = key.partition("/")
        state.setdefault(numbers[name], {})[kind] = tensor.clone()
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
