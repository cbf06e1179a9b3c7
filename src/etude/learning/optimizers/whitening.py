"""Makes the optimiser step as if each layer's input had no dominant directions.

A few directions hold most of a layer's input, and every token has them. A plain step goes mostly along those, so it
shifts the policy everywhere at once: one example of a rare decision makes that decision likelier for all tasks, and
the next step undoes it. With those directions damped, a step follows what sets its examples apart. The model and the
gradient stay as they are.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from etude.learning.examples import Example
from etude.models.layers.linear import FusedLinear, Projection
from etude.models.model import Model

_DIRECTIONS = 32
_LEVEL = 0.003  # a direction with more than this share of the input's energy is damped to it
_MOST_ROWS = 768


class Whitening:
    """`directions` has each distinct input's strongest directions as columns, under its layers' names joined by `+`.

    A column's squared length is its share of the energy.
    """

    def __init__(self, model: Model, directions: Mapping[str, Tensor]) -> None:
        self.directions = directions
        self._layers = []
        for names, strongest in directions.items():
            damp = _damper(strongest.to(model.device))
            self._layers += [(lora[0], lora[1], damp) for n in names.split("+") if (lora := model.projections[n].lora)]

    @classmethod
    def measure(
        cls, model: Model, examples: Sequence[Example], compute: Callable[[list[Example]], object]
    ) -> "Whitening":
        """From the inputs while the first examples are computed. New adapters also start from whitened inputs."""
        names: dict[FusedLinear, list[str]] = {}
        for name, layer in model.projections.items():
            if layer.lora:
                names.setdefault(layer.fusion, []).append(name)
        inputs: dict[FusedLinear, list[Tensor]] = {}

        def keep(layer: Projection, given: tuple[Tensor]) -> None:
            kept = inputs.setdefault(layer.fusion, [])
            kept.append(given[0].flatten(0, -2)[: _MOST_ROWS - sum(map(len, kept))].to("cpu", torch.bfloat16))

        with ExitStack() as hooks:
            for name, *_ in names.values():
                hooks.enter_context(model.projections[name].register_forward_pre_hook(keep))
            compute(_first(examples))
        found = {"+".join(names[fusion]): _strongest(torch.cat(kept).float()) for fusion, kept in inputs.items()}
        whitening = cls(model, found)
        with torch.no_grad():
            for a, b, damp in whitening._layers:
                if not b.any():
                    a.copy_(damp(a))
        return whitening

    @contextmanager
    def stepping(self, decay: float) -> Iterator[None]:
        """Around the optimiser's step. `decay` is the share that it takes off every weight, which isn't whitened."""
        with torch.no_grad():
            starts = [a * (1 - decay) for a, _, _ in self._layers]
            for a, _, damp in self._layers:
                a.grad = None if a.grad is None else damp(a.grad)
            yield
            for (a, _, damp), start in zip(self._layers, starts, strict=True):
                if a.grad is not None:
                    a.copy_(start + damp(a - start))


def _first(examples: Sequence[Example]) -> list[Example]:
    """Enough to have `_MOST_ROWS` distinct nodes, each with one target, since no logits are needed."""
    first: list[Example] = []
    nodes: dict[tuple[int, int], int] = {}
    for example in filter(lambda example: example.targets, examples):
        node, last = -1, min(example.targets[-1], _MOST_ROWS)
        first.append(Example(example.trace, [last], [0.0], sampled=False))
        for token in example.trace.tokens[:last]:
            node = nodes.setdefault((node, token), len(nodes))
        if len(nodes) >= _MOST_ROWS:
            break
    return first


def _strongest(rows: Tensor) -> Tensor:
    """Each row counts the same, since a sequence's first token has inputs that are many times larger."""
    rows = torch.nn.functional.normalize(rows, dim=1) / len(rows) ** 0.5
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        _, lengths, directions = torch.svd_lowrank(rows, min(_DIRECTIONS + 8, *rows.shape), niter=2)
    strongest: Tensor = (directions * lengths)[:, :_DIRECTIONS].contiguous()
    return strongest


def _damper(directions: Tensor) -> Callable[[Tensor], Tensor]:
    """Multiplies rows by a matrix that damps the directions, and keeps an input's mean energy."""
    shares = directions.square().sum(0).clamp(min=_LEVEL)
    cuts = (1 - (_LEVEL / shares).sqrt()) / shares
    gain = max(float(1 - (shares - _LEVEL).sum()), 0.05) ** -0.5
    return lambda rows: torch.addmm(rows, (rows @ directions) * cuts, directions.T, beta=gain, alpha=-gain)
