"""The one learner. It sees only weighted tokens, and normalises the loss over all of them at once."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from etude.core.errors import EtudeError
from etude.core.settings import Settings
from etude.policies.local.distribution import Mask
from etude.policies.local.likelihood import Row, log_probs
from etude.policies.local.policy import LocalPolicy
from etude.training import losses
from etude.training.examples import Example
from etude.training.muon import Muon
from etude.training.whitening import Whitening


@dataclass(frozen=True)
class Update:
    """What one update did. The figures are from its first epoch, and None where there was nothing to train."""

    trained_tokens: int = 0
    computed_tokens: int = 0
    loss: float | None = None
    grad_norm: float | None = None
    ratio_gap: float | None = None
    """The furthest that a ratio of the learner's to the sampler's probability lay from 1."""
    kl: float | None = None


class Learner:
    """Trains a policy's adapter. Keywords are settings, over the policy's own.

    The KL penalty is to the policy as it is when the learner is made.
    """

    def __init__(self, policy: LocalPolicy, **settings: Any) -> None:
        if not isinstance(policy, LocalPolicy):
            raise EtudeError(f"Only a local model can be trained, and {getattr(policy, 'name', policy)!r} is not one.")
        policy.settings.require_trainable()
        self.settings = Settings.of(policy.settings.model_dump(), settings)
        self._policy, self._model = policy, policy._model
        self._weights = self._model.adapter.weights
        self._model.prepare_for_learning(self.settings.reuse_mb)
        self._reference = self._model.adapter.snapshot() if self.settings.kl else {}
        self._whitening: Whitening | None = None
        weights, decay = self._weights.values(), self.settings.weight_decay
        self._optimizer = (
            Muon(weights, decay)
            if self.settings.optimizer == "muon"
            else torch.optim.AdamW(weights, betas=(0.9, 0.99), weight_decay=decay, fused=True)
        )

    def update(self, examples: Sequence[Example], learning_rate: float | None = None) -> Update:
        """Learn from `etude.grpo` or `etude.imitation` examples. With none, nothing changes."""
        rows = [self._row(example) for example in examples]
        if not any(row.targets for row in rows):
            self._model.tape.rewind(None)  # the adapter stays as it is, so nothing else would make room
            return Update()
        for group in self._optimizer.param_groups:
            group["lr"] = self.settings.learning_rate if learning_rate is None else learning_rate
        if self.settings.whiten and self._whitening is None:
            self._whitening = Whitening.measure(self._model, rows, self.settings.tree_tokens)
        reference = None
        sampled = any(example.sampled or example.logged is not None for example in examples)
        if self._reference and sampled:
            with self._model.adapter.swapped(self._reference):
                reference, _ = log_probs(self._model, rows, self.settings.tree_tokens)
        updates = [self._epoch(examples, rows, reference) for _ in range(self.settings.epochs if sampled else 1)]
        return updates[0]

    def _epoch(self, examples: Sequence[Example], rows: list[Row], reference: Tensor | None) -> Update:
        settings, device = self.settings, self._model.device
        weights_N = torch.tensor([weight for example in examples for weight in example.weights], device=device)
        sampled_N = torch.tensor([example.sampled for example in examples for _ in example.targets], device=device)
        logged_N = torch.tensor([e.logged is not None for e in examples for _ in e.targets], device=device)
        old_N = _behaviour(examples, reference).to(device)
        shares_N = torch.tensor([e.share for e in examples for _ in e.targets], device=device)
        reinforced_N, fresh_N = sampled_N | logged_N, sampled_N & ~logged_N
        clipped = losses.truncated if logged_N.any() else losses.ppo if settings.loss == "ppo" else losses.cispo

        def loss(numbers: Tensor, logprobs: Tensor) -> Tensor:
            weights = weights_N[numbers]
            terms = logprobs, old_N[numbers], weights, settings.clip_low, settings.clip_high
            on_policy = clipped(*terms)
            if reference is not None:
                on_policy = on_policy + settings.kl * losses.kl(logprobs, reference[numbers])
            return (
                torch.where(reinforced_N[numbers], on_policy, -weights * logprobs) @ shares_N[numbers] / len(weights_N)
            )

        self._optimizer.zero_grad()
        logprobs_N, computed = log_probs(self._model, rows, settings.tree_tokens, loss)
        norm = torch.nn.utils.clip_grad_norm_(self._weights.values(), settings.max_grad_norm)
        if not norm.isfinite():
            raise EtudeError("The gradient is not finite, so no update was made. Lower learning_rate, or use fp32.")
        decay = self._optimizer.param_groups[0]["lr"] * settings.weight_decay
        with self._whitening.stepping(decay) if self._whitening else nullcontext():
            self._optimizer.step()
        self._model.adapter.version = object()
        return Update(
            trained_tokens=len(weights_N),
            computed_tokens=computed,
            loss=float(loss(torch.arange(len(weights_N), device=device), logprobs_N)),
            grad_norm=float(norm),
            ratio_gap=float((logprobs_N - old_N)[fresh_N].expm1().abs().max()) if fresh_N.any() else None,
            kl=None if reference is None else float(losses.kl(logprobs_N, reference)[reinforced_N].mean()),
        )

    def _row(self, example: Example) -> Row:
        trace = example.trace
        masks: list[Mask | None] = [None] * len(example.targets)
        if example.sampled and trace.grammar:
            masks = []
            for span in trace.spans:
                offsets = [target - span.start for target in example.targets if span.start <= target < span.stop]
                masks += self._policy._grammars.replay(trace.grammar, trace.tokens[span.start : span.stop], offsets)
        return Row(trace.tokens, example.targets, trace.temperature if example.sampled else 1.0, masks)

    def state(self) -> dict[str, Tensor]:
        """The adapter, the optimiser's state and the KL reference, flat, as safetensors stores them."""
        tensors = {f"adapter/{name}": weight for name, weight in self._model.adapter.snapshot().items()}
        tensors |= {f"reference/{name}": weight for name, weight in self._reference.items()}
        tensors |= {f"inputs/{name}": v for name, v in self._whitening.directions.items()} if self._whitening else {}
        for name, weight in self._weights.items():
            tensors |= {f"{kind}/{name}": value.cpu() for kind, value in self._optimizer.state.get(weight, {}).items()}
        return tensors

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        """Continue from what `state` returned."""
        parts: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            kind, _, name = key.partition("/")
            parts.setdefault(kind, {})[name] = tensor
        self._model.adapter.restore(parts.pop("adapter"))
        self._reference = parts.pop("reference", {})
        self._whitening = Whitening(self._model, parts.pop("inputs")) if "inputs" in parts else None
        moments = {
            number: {kind: values[name].clone() for kind, values in parts.items()}
            for number, name in enumerate(self._weights)
            if any(name in values for values in parts.values())
        }
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": moments})


def _behaviour(examples: Sequence[Example], reference: Tensor | None) -> Tensor:
    """Each target's log-prob under the policy that wrote it.

    Where a log lacks that, the reference stands in, shifted evenly to any total that the log has for the turn.
    """
    old_N = torch.tensor([e.trace.logprobs[target] or 0.0 for e in examples for target in e.targets])
    first = 0
    for example in examples:
        if example.logged is not None and not example.sampled:
            assert reference is not None
            totals = dict(enumerate(example.logged))
            for span in example.trace.spans:
                turn = slice(*(first + bisect_left(example.targets, edge) for edge in (span.start, span.stop)))
                old_N[turn] = reference[turn]
                if (total := totals.get(span.turn)) is not None and turn.stop > turn.start:
                    old_N[turn] += (total - old_N[turn].sum()) / (turn.stop - turn.start)
        first += len(example.targets)
    return old_N
