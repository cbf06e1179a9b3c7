"""Tree attention as one FlexAttention call, for the learner on a GPU. It skips every tile that holds no ancestor."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from etude.models.layers.attention import BlockPlan, Branch, Memory, Scoring, Unsupported, shared_length

TILE = 128
_MOST_COMPILES = 64


class FlexPlan:
    """How one pass attends with FlexAttention.

    Neighbouring branches share keys, so each key belongs to a run of branches, from its `first` to its `last`. A query
    sees the keys of its own branch, up to its own position.
    """

    def __init__(self, branches: Sequence[Branch], memory: Memory, device: torch.device) -> None:
        shared = [0, *(shared_length(a.path, b.path) for a, b in pairwise(branches))]
        keys = np.concatenate([branch.path[start:] for branch, start in zip(branches, shared, strict=True)])
        first, last, depth = np.zeros((3, len(keys)), np.int64)
        columns = np.zeros(0, np.int64)
        count = 0
        for number, (branch, start) in enumerate(zip(branches, shared, strict=True)):
            own = np.arange(count, count + len(branch.path) - start)
            count += len(own)
            columns = np.concatenate([columns[:start], own])
            first[own] = number
            last[columns] = number
            depth[own] = np.arange(start, len(branch.path))
        positions = np.concatenate([np.arange(len(b.path) - b.new, len(b.path)) for b in branches])
        owners = np.repeat(np.arange(len(branches)), [branch.new for branch in branches])
        # The kernel asks about whole tiles, so each table is padded to one.
        first_K, last_K, depth_K, owner_Q, position_Q = (
            torch.from_numpy(np.pad(table, (0, -len(table) % TILE))).to(device)
            for table in (first, last, depth, owners, positions)
        )

        def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return (
                (first_K[key] <= owner_Q[query]) & (owner_Q[query] <= last_K[key]) & (depth_K[key] <= position_Q[query])
            )

        self._attend, make_mask = _kernels(device.type)
        self._mask = make_mask(sees, None, None, len(positions), len(keys), device)
        self._memory = memory
        self._keys = torch.from_numpy(keys).to(device)
        self.positions = position_Q[: len(positions)]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        """As `Plan.attend`, for a layer with no window, cap or sinks."""
        table = self._memory(layer, torch.cat([key.transpose(1, 2), value.transpose(1, 2)], dim=2)[0])
        keys, values = (
            half.contiguous() for half in table.index_select(0, self._keys).transpose(0, 1)[None].chunk(2, 1)
        )
        output: Tensor = self._attend(
            query.contiguous(), keys, values, block_mask=self._mask, scale=scoring.scale, enable_gqa=True
        )
        return output.transpose(1, 2)


@cache
def _kernels(device_type: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Unless they are compiled, both make the whole square of scores."""
    if device_type != "cuda":
        return flex_attention, create_block_mask
    # Past its limit of compiles, which is 8 by default, Dynamo would run them uncompiled.
    compiled = partial(torch.compile, dynamic=True, recompile_limit=_MOST_COMPILES)
    return compiled(flex_attention), compiled(create_block_mask)


@torch.enable_grad()
def check_flex(device: torch.device, dtype: torch.dtype, heads: int, kv_heads: int, width: int) -> None:
    """Raise unless, on a tree of several tiles, it gives the output and the gradients of block attention."""
    branches = [Branch(np.arange(200), 200), Branch(np.concatenate([np.arange(90), np.arange(200, 300)]), 100)]
    noise = torch.randn(1, heads + 2 * kv_heads, 300, width, generator=torch.Generator().manual_seed(0))
    found = []
    for kind in BlockPlan, FlexPlan:
        inputs = noise.to(device, dtype).detach().requires_grad_()
        query, key, value = inputs.split_with_sizes([heads, kv_heads, kv_heads], 1)
        output = kind(branches, lambda _, new: new, device).attend(0, query, key, value, Scoring())
        found.append((output.detach(), torch.autograd.grad(output.float().square().sum(), inputs)[0]))
    tolerance = 1e-3 if dtype == torch.float32 else 5e-2
    for expected, own in zip(*found, strict=True):
        if not (own - expected).abs().max() <= tolerance * expected.abs().max():
            raise Unsupported("its results differ from those of block attention")
