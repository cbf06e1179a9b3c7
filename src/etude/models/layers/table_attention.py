"""Tree attention as one call for each layer, for the sampler on an accelerator, where each call has a fixed cost.

Keys and values are read where they lie in the KV cache, and the mask is made on the device.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from etude.models.layers.attention import Branch, Memory, Plan

_NOT_ON_PATH = 2**30


class TablePlan(Plan):
    """All of a pass's nodes are one block. Its keys are copied out only if they are under half of the rows in use."""

    def __init__(self, branches: Sequence[Branch], memory: Memory, device: torch.device) -> None:
        super().__init__(branches, memory, device)
        rows = np.concatenate([branch.path for branch in branches])
        distinct, columns = np.unique(rows, return_inverse=True)
        self._width = int(distinct[-1]) + 1
        self._keys: Tensor | None = None
        if 2 * len(distinct) < self._width:
            self._keys = torch.from_numpy(distinct).to(device)
            self._width = len(distinct)
            rows = columns
        numbers = np.arange(len(branches))
        owners = np.repeat(numbers, [len(branch.path) for branch in branches])
        depths = np.concatenate([np.arange(len(branch.path)) for branch in branches])
        entries = torch.from_numpy(np.stack([owners, rows, depths])).to(device)
        self._depths = torch.full((len(branches), self._width), _NOT_ON_PATH, dtype=torch.int32, device=device)
        """For each branch, the position of each key on its path."""
        self._depths[entries[0], entries[1]] = entries[2].int()
        self._owners = torch.from_numpy(np.repeat(numbers, [branch.new for branch in branches])).to(device)
        self.query_counts = [len(self.positions)]

    def _make_masks(self, window: int | None, sharing: int, like: Tensor) -> list[Tensor]:
        distances = self.positions.int()[:, None] - self._depths[self._owners]
        hidden = distances < 0 if window is None else (distances < 0) | (distances >= window)
        return [like.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf).repeat_interleave(sharing, 0)]

    def _read(self, table: Tensor, kv_heads: int) -> list[Sequence[Tensor]]:
        rows = table[: self._width] if self._keys is None else table.index_select(0, self._keys)
        return [[half] for half in rows.transpose(0, 1)[None].split_with_sizes([kv_heads, kv_heads], 1)]
