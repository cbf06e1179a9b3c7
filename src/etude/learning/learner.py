"""The one learner. It sees only weighted tokens, and normalises the loss over all of them at once."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from etude.core.errors import EtudeError
from etude.core.settings import Settings
from etude.learning import losses
from etude.learning.examples import Example
from etude.learning.gradients import Gradients
from etude.learning.objective import Objective
from etude.learning.optimizers.muon import Muon
from etude.learning.optimizers.whitening import Whitening
from etude.policies.local import LocalPolicy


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
        self._model, self._gradients = policy._model, Gradients(policy, self.settings)
        self._weights = self._model.adapter.weights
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
        if not any(example.targets for example in examples):
            self._model.tape.rewind(None)  # the adapter stays as it is, so nothing else would make room
            return Update()
        for group in self._optimizer.param_groups:
            group["lr"] = self.settings.learning_rate if learning_rate is None else learning_rate
        if self.settings.whiten and self._whitening is None:
            self._whitening = Whitening.measure(self._model, examples, partial(self._gradients.log_probs, alone=True))
        reference = None
        sampled = any(example.sampled or example.logged is not None for example in examples)
        if self._reference and sampled:
            with self._model.adapter.swapped(self._reference):
                reference, _ = self._gradients.log_probs(examples)
        objective = Objective.of(examples, reference, self.settings).to(self._model.device)
        logprobs_N, computed, norm = self._epoch(examples, objective)
        for _ in range(self.settings.epochs - 1 if sampled else 0):
            self._epoch(examples, replace(objective, proximal_N=logprobs_N))
        gaps = (logprobs_N - objective.behaviour_N)[objective.sampled_N & ~objective.logged_N].expm1().abs()
        reinforced_N = objective.sampled_N | objective.logged_N
        return Update(
            trained_tokens=len(logprobs_N),
            computed_tokens=computed,
            loss=float(objective(torch.arange(len(logprobs_N), device=logprobs_N.device), logprobs_N)),
            grad_norm=norm,
            ratio_gap=float(gaps.max()) if len(gaps) else None,
            kl=None if reference is None else float(losses.kl(logprobs_N, reference)[reinforced_N].mean()),
        )

    def _epoch(self, examples: Sequence[Example], objective: Objective) -> tuple[Tensor, int, float]:
        """One step of the optimiser. Returns the log-probs before it, the tokens computed and the gradient's norm."""
        logprobs_N, computed = self._gradients.log_probs(examples, objective)
        norm = torch.nn.utils.clip_grad_norm_(self._weights.values(), self.settings.max_grad_norm)
        if not norm.isfinite():
            raise EtudeError("The gradient is not finite, so no update was made. Lower learning_rate, or use fp32.")
        decay = self._optimizer.param_groups[0]["lr"] * self.settings.weight_decay
        with self._whitening.stepping(decay) if self._whitening else nullcontext():
            self._optimizer.step()
        self._model.adapter.version = object()
        return logprobs_N, computed, float(norm)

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
