"""The log-probs of examples, and the gradient of an objective on them, in this process."""

import gc
import logging
from collections.abc import Sequence

import torch
from torch import Tensor

from etude.core.errors import EtudeError
from etude.core.settings import Settings
from etude.engine.distribution import Mask
from etude.engine.likelihood import Loss, Row, log_probs
from etude.learning.examples import Example
from etude.learning.objective import Objective
from etude.policies.local import LocalPolicy

log = logging.getLogger("etude")

_FEWEST_TOKENS = 32


class Gradients:
    def __init__(self, policy: LocalPolicy, settings: Settings) -> None:
        self._policy, self._model, self.tree_tokens = policy, policy._model, settings.tree_tokens
        self._model.prepare_for_learning(settings.reuse_mb)

    def log_probs(
        self, examples: Sequence[Example], objective: Objective | None = None, *, alone: bool = False
    ) -> tuple[Tensor, int]:
        """Every target's log-prob in order, and the count of tokens computed.

        With an `objective`, its gradient becomes the adapter's. With `alone`, no other process takes a share.
        """
        return self._compute(examples, objective)

    def _compute(self, examples: Sequence[Example], loss: Loss | None) -> tuple[Tensor, int]:
        """When the accelerator's memory runs out, it starts again with half the tokens at once, and keeps to that."""
        known: dict[bytes, Mask] = {}
        rows = [self._row(example, known) for example in examples]
        while True:
            for weight in self._model.adapter.weights.values() if loss else ():
                weight.grad = None
            try:
                return log_probs(self._model, rows, self.tree_tokens, loss)
            except torch.OutOfMemoryError:
                if self._model.sharded or self.tree_tokens <= _FEWEST_TOKENS:  # shards would fall out of step
                    raise EtudeError(
                        f"The learner ran out of memory at tree_tokens={self.tree_tokens}. Lower that, max_context or "
                        "cache_mb, or set activation_checkpointing=true."
                    ) from None
            gc.collect()
            torch.cuda.empty_cache()
            self.tree_tokens //= 2
            log.warning("The learner ran out of memory, and goes on with tree_tokens=%d.", self.tree_tokens)

    def _row(self, example: Example, known: dict[bytes, Mask]) -> Row:
        """Most masks are the same few, and each is as large as the vocabulary, so equal ones are held once."""
        trace = example.trace
        masks: list[Mask | None] = [None] * len(example.targets)
        if example.sampled and trace.grammar:
            masks = []
            for span in trace.spans:
                offsets = [target - span.start for target in example.targets if span.start <= target < span.stop]
                replayed = self._policy._grammars.replay(trace.grammar, trace.tokens[span.start : span.stop], offsets)
                masks += [known.setdefault(mask.tobytes(), mask) for mask in replayed]
        return Row(trace.tokens, example.targets, trace.temperature if example.sampled else 1.0, masks)
