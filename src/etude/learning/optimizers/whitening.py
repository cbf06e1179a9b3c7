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

from etude.engine.engine import Engine
from etude.learning.examples import Example
from etude.models.layers.linear import FusedLinear, Lora, Projection

_DIRECTIONS = 32
_LEVEL = 0.003  # a direction with more than this share of the input's energy is damped to it
_MOST_ROWS = 768

_Damper = Callable[[Tensor], Tensor]


class Whitening:
    """`directions` has each distinct input's strongest directions as columns, under its layers' names joined by `+`.

    A column's squared length is its share of the energy.
    """

    def __init__(self, engine: Engine, directions: Mapping[str, Tensor]) -> None:
        self.directions = directions
        self._layers: list[tuple[Lora, _Damper]] = []
        for names, strongest in directions.items():
            damp = _damper(strongest.to(engine.device))
            self._layers += [(engine.adapter.layers[name], damp) for name in names.split("+")]

    @classmethod
    def measure(
        cls, engine: Engine, examples: Sequence[Example], compute: Callable[[list[Example]], object]
    ) -> "Whitening":
        """Find the directions in each layer's input, while `compute` scores the first examples.

        A new adapter's A matrices are damped too. Its B matrices are zero, so that changes no output.
        """
        projections = engine.model.projections
        names: dict[FusedLinear, list[str]] = {}
        for name in engine.adapter.layers:
            names.setdefault(projections[name].fused, []).append(name)
        inputs: dict[FusedLinear, list[Tensor]] = {}

        def keep(layer: Projection, given: tuple[Tensor]) -> None:
            kept = inputs.setdefault(layer.fused, [])
            room = _MOST_ROWS - sum(map(len, kept))
            kept.append(given[0].flatten(0, -2)[:room].to("cpu", torch.bfloat16))

        with ExitStack() as hooks:
            for name, *_ in names.values():
                hooks.enter_context(projections[name].register_forward_pre_hook(keep))
            compute(_first(examples))
        found = {"+".join(names[fused]): _strongest(torch.cat(kept).float()) for fused, kept in inputs.items()}
        whitening = cls(engine, found)
        whitening.damp_untrained()
        return whitening

    @torch.no_grad()
    def damp_untrained(self) -> None:
        """Damp the A matrix of each layer whose B matrix is still zero."""
        for lora, damp in self._layers:
            if not lora.b.any():
                lora.a.copy_(damp(lora.a))

    @contextmanager
    def stepping(self, decay: float) -> Iterator[None]:
        """Wrap the optimizer's step. `decay` is the share that it takes off every weight, which isn't whitened."""
        with torch.no_grad():
            starts = [lora.a * (1 - decay) for lora, _ in self._layers]
            for lora, damp in self._layers:
                if lora.a.grad is not None:
                    lora.a.grad = damp(lora.a.grad)
            yield
            for (lora, damp), start in zip(self._layers, starts, strict=True):
                if lora.a.grad is not None:
                    lora.a.copy_(start + damp(lora.a - start))


def _first(examples: Sequence[Example]) -> list[Example]:
    """Enough examples to have `_MOST_ROWS` distinct nodes. Each keeps one target, since no logits are needed."""
    first: list[Example] = []
    nodes: dict[tuple[int, int], int] = {}
    for example in examples:
        if not example.targets:
            continue
        node = -1
        last = min(example.targets[-1], _MOST_ROWS)
        first.append(Example(example.trace, [last], [0.0]))
        for token in example.trace.tokens[:last]:
            node = nodes.setdefault((node, token), len(nodes))
        if len(nodes) >= _MOST_ROWS:
            break
    return first


def _strongest(rows: Tensor) -> Tensor:
    """The main directions of `rows`. They are normalised, since a sequence's first token has far larger inputs."""
    rows = torch.nn.functional.normalize(rows, dim=1) / len(rows) ** 0.5
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        _, lengths, directions = torch.svd_lowrank(rows, min(_DIRECTIONS + 8, *rows.shape), niter=2)
    strongest: Tensor = (directions * lengths)[:, :_DIRECTIONS].contiguous()
    return strongest


def _damper(directions: Tensor) -> _Damper:
    """Multiplies rows by a matrix that damps the directions, and keeps an input's mean energy."""
    shares = directions.square().sum(0).clamp(min=_LEVEL)
    cuts = (1 - (_LEVEL / shares).sqrt()) / shares
    gain = max(float(1 - (shares - _LEVEL).sum()), 0.05) ** -0.5
    return lambda rows: torch.addmm(rows, (rows @ directions) * cuts, directions.T, beta=gain, alpha=-gain)
