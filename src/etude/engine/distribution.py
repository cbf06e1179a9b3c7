"""The one definition of the policy's next-token distribution. The sampler and the learner both use it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from etude.rendering.grammar import Mask

_BUCKET = 256
_FEW = 8
"""Copying rows out of the output layer repays itself for under one in this many."""


def adjust_logits(logits: Tensor, temperatures: Sequence[float], masks: Sequence[Mask | None]) -> Tensor:
    """Logits (rows x vocabulary) under each row's temperature and mask. Greedy rows, at 0, are scored at 1.

    It works in place on fp32 logits.
    """
    logits = logits.float()
    if any(temperature not in (0, 1) for temperature in temperatures):
        logits = logits.div_(logits.new_tensor([temperature or 1 for temperature in temperatures])[:, None])
    if any(mask is not None for mask in masks):
        logits = logits.masked_fill_(_banned(masks, logits.shape[1], logits.device), -torch.inf)
    return logits


def _banned(masks: Sequence[Mask | None], vocabulary: int, device: torch.device) -> Tensor:
    """The masks travel to an accelerator as bits."""
    packed = np.zeros((len(masks), math.ceil(vocabulary / 8)), np.uint8)
    for row, mask in enumerate(masks):
        if mask is not None:
            packed[row] = ~mask[: packed.shape[1]]
    if device.type == "cpu":
        return torch.from_numpy(np.unpackbits(packed, axis=1, count=vocabulary, bitorder="little").view(np.bool_))
    bits = torch.tensor([1 << place for place in range(8)], dtype=torch.uint8, device=device)
    return (torch.from_numpy(packed).to(device)[:, :, None] & bits).flatten(1)[:, :vocabulary] != 0


def is_narrow(mask: Mask | None, vocabulary: int) -> bool:
    """Whether a mask allows few tokens."""
    return mask is not None and int(np.bitwise_count(mask).sum()) * _FEW < vocabulary


def few_allowed(masks: Sequence[Mask | None], vocabulary: int) -> NDArray[np.int64] | None:
    """The tokens that any of the masks allows, in rising order, if they are few."""
    given = [mask for mask in masks if mask is not None]
    if len(given) < len(masks) or not is_narrow(union := np.bitwise_or.reduce(given), vocabulary):
        return None
    return np.flatnonzero(np.unpackbits(union, count=vocabulary, bitorder="little"))


def narrowed(mask: Mask, tokens: NDArray[np.int64]) -> Mask:
    """The same mask, over `tokens` alone."""
    return np.packbits((mask[tokens >> 3] >> (tokens & 7).astype(np.uint8)) & 1, bitorder="little")


def keep_nucleus(adjusted: Tensor, mass: float) -> None:
    """Ban, in one row and in place, all but the likeliest tokens that together hold `mass`."""
    chances, order = adjusted.softmax(-1).sort(descending=True)
    mass_before = chances.cumsum(-1)[:-1]
    adjusted[order[1:][mass_before >= mass]] = -torch.inf


class LabelLogProbs(torch.autograd.Function):
    """`adjust_logits(logits, ...).log_softmax(-1)[rows, labels]`, with a backward pass that needs no new buffer."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, temperatures: list[float], masks: list[Mask | None], rows: Tensor, labels: Tensor
    ) -> Tensor:
        adjusted = adjust_logits(logits.detach(), temperatures, masks)
        logprobs = torch.log_softmax(adjusted, -1, out=adjusted)
        ctx.saved = logprobs, logprobs.new_tensor([t or 1 for t in temperatures]), rows, labels
        return logprobs[rows, labels]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None, None]:
        logprobs, temperatures, rows, labels = ctx.saved
        grad = grad / temperatures[rows]
        # Without the floor, exp gives subnormal numbers, on which CPUs are many times slower.
        result = torch.threshold_(logprobs, -50, -torch.inf).exp_()
        result.mul_(torch.zeros_like(temperatures).index_add_(0, rows, -grad)[:, None])
        return result.index_put_((rows, labels), grad, accumulate=True), None, None, None, None


class Distribution:
    """Draws by inverting the cumulative distribution, so a token depends on one uniform number and its own row."""

    def __init__(self, adjusted: Tensor) -> None:
        self._probabilities = adjusted.softmax(-1).cpu().numpy()
        self._cumulative: dict[int, NDArray[np.float64]] = {}

    def draw_all(self, rows: Sequence[int], uniforms: Sequence[float | None]) -> list[tuple[int, float]]:
        """One `draw` from each of the rows."""
        return [self.draw(row, uniform) for row, uniform in zip(rows, uniforms, strict=True)]

    def draw(self, row: int, uniform: float | None) -> tuple[int, float]:
        """A token and its log-prob. Without a `uniform` number, the likeliest token."""
        probabilities = self._probabilities[row]
        if uniform is None:
            token = int(probabilities.argmax())
            _require_finite(probabilities[token])
        else:
            # Two levels, since a running sum over the whole vocabulary costs more than the rest of a draw.
            if row not in self._cumulative:
                sums = np.add.reduceat(probabilities, np.arange(0, len(probabilities), _BUCKET))
                self._cumulative[row] = sums.cumsum(dtype=np.float64)
            bucket, rest = _invert(self._cumulative[row], uniform)
            inside = probabilities[bucket * _BUCKET : (bucket + 1) * _BUCKET].cumsum(dtype=np.float64)
            offset, _ = _invert(inside, rest)
            token = bucket * _BUCKET + offset
        return token, float(np.log(probabilities[token]))

    def likeliest(self, row: int, count: int) -> dict[int, float]:
        """The log-probs of the `count` likeliest tokens, in that order. Impossible tokens are left out."""
        probabilities = self._probabilities[row]
        # The largest entries of `count` buckets bound the rest, which spares a sort of the whole vocabulary.
        peaks = np.sort(np.maximum.reduceat(probabilities, np.arange(0, len(probabilities), _BUCKET)))
        least = peaks[-count] if count <= len(peaks) else 0
        tokens = np.flatnonzero((probabilities >= least) & (probabilities > 0))
        tokens = tokens[np.argsort(-probabilities[tokens], kind="stable")[:count]]
        return dict(zip(tokens.tolist(), np.log(probabilities[tokens]).tolist(), strict=True))


class DeviceDistribution:
    """As `Distribution`, on an accelerator. All rows are drawn at once, and only the tokens come back to the host."""

    def __init__(self, adjusted: Tensor) -> None:
        self._probabilities = adjusted.softmax(-1)

    def draw_all(self, rows: Sequence[int], uniforms: Sequence[float | None]) -> list[tuple[int, float]]:
        """A token and its log-prob from each of the rows. Without a uniform number, the likeliest token."""
        probabilities = self._probabilities[list(rows)]
        given = probabilities.new_tensor([-1 if uniform is None else uniform for uniform in uniforms])
        # Two levels keep a rare token's share in fp32, and MPS has no fp64.
        buckets = nn.functional.pad(probabilities, (0, -probabilities.shape[1] % _BUCKET)).unflatten(1, (-1, _BUCKET))
        bucket, rest = _invert_rows(buckets.sum(-1), given.clamp(min=0))
        offset, _ = _invert_rows(buckets[torch.arange(len(rows), device=bucket.device), bucket], rest)
        tokens = torch.where(given < 0, probabilities.argmax(-1), bucket * _BUCKET + offset)
        chances = probabilities.gather(1, tokens[:, None])[:, 0].tolist()
        for chance in chances:
            _require_finite(chance)
        return list(zip(tokens.tolist(), map(math.log, chances), strict=True))

    def likeliest(self, row: int, count: int) -> dict[int, float]:
        """The log-probs of the `count` likeliest tokens, in that order. Impossible tokens are left out."""
        chances, tokens = self._probabilities[row].topk(min(count, self._probabilities.shape[1]))
        pairs = zip(tokens.tolist(), chances.tolist(), strict=True)
        return {token: math.log(chance) for token, chance in pairs if chance > 0}


def _invert_rows(masses: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """As `_invert`, for each row of `masses`. A parallel sum need not rise steadily, so it is not searched."""
    cumulative = masses.cumsum(-1)
    targets = uniforms[:, None] * cumulative[:, -1:]
    places = torch.arange(masses.shape[1], device=masses.device)
    last = torch.where(masses > 0, places, 0).amax(-1, keepdim=True)
    index = torch.where((cumulative > targets) & (masses > 0), places, last).amin(-1, keepdim=True)
    mass = masses.gather(1, index)
    return index[:, 0], ((targets - cumulative.gather(1, index) + mass) / mass).clamp(0, 1)[:, 0]


def _require_finite(mass: float) -> None:
    if not mass > 0:
        raise FloatingPointError("the model's logits are not finite")


def _invert(cumulative: NDArray[np.float64], uniform: float) -> tuple[int, float]:
    """The entry that `uniform` falls in, which never has zero mass, and how far into it."""
    _require_finite(cumulative[-1])
    target = min(uniform, 1 - 1e-12) * cumulative[-1]
    index = int(cumulative.searchsorted(target, side="right"))
    below = cumulative[index - 1] if index else 0.0
    return index, float((target - below) / (cumulative[index] - below))
