"""The one learner. It sees only weighted tokens and the names of their losses, and knows no method."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from etude.core.errors import EtudeError
from etude.core.settings import Settings
from etude.core.settings.parts import LEARNER
from etude.learning import losses
from etude.learning.examples import Example
from etude.learning.gradients import Gradients
from etude.learning.objective import Objective
from etude.learning.optimizers.muon import Muon
from etude.learning.optimizers.state import optimizer_state, restore_optimizer
from etude.learning.optimizers.whitening import Whitening
from etude.policies.local import LocalPolicy


@dataclass(frozen=True)
class Update:
    """What one update did. The figures are from its first epoch, and None where there was nothing to train."""

    trained_tokens: int = 0
    """The targets of all the examples."""
    computed_tokens: int = 0
    """The nodes of the token tree that went through the model."""
    loss: float | None = None
    grad_norm: float | None = None
    """The gradient's norm, before it was clipped."""
    ratio_gap: float | None = None
    """The furthest that a ratio of the learner's to the sampler's probability lay from 1."""
    kl: float | None = None
    """The mean estimate of the KL divergence from the reference, if the setting `kl` is above 0."""


class Learner:
    """Trains a local policy's LoRA adapter on `Example`s. Keywords are the settings of the learner.

    The KL penalty, if `kl` is set, is to the policy as it is when the learner is made. `gradients` is for
    `etude.train`, which may share the backward pass out among several processes. With `sampler_differs`, episodes
    may come from a lagging copy of the policy or from vLLM, and an importance weight corrects for that.
    """

    def __init__(
        self, policy: LocalPolicy, *, gradients: Gradients | None = None, sampler_differs: bool = False, **settings: Any
    ) -> None:
        LEARNER.check(settings)
        if not isinstance(policy, LocalPolicy):
            raise EtudeError(f"Only a local model can be trained, and {getattr(policy, 'name', policy)!r} is not one.")
        self.settings = Settings.of(policy.settings.model_dump(), settings)
        self._engine = policy.engine
        self._sampler_differs = sampler_differs
        self._gradients = gradients or Gradients(policy, self.settings)
        self._weights = self._engine.adapter.weights
        self._reference = self._engine.adapter.snapshot() if self.settings.kl else {}
        self._whitening: Whitening | None = None
        self._optimizer = _optimizer(self._weights, self.settings)

    def update(self, examples: Sequence[Example], learning_rate: float | None = None) -> Update:
        """Take one step on the examples, or `epochs` steps if any is for RL. With no examples, nothing changes.

        `learning_rate` replaces the setting for this update. Returns its loss, gradient norm and token counts.
        """
        rate = self.settings.learning_rate if learning_rate is None else learning_rate
        if not 0 <= rate < math.inf:
            raise EtudeError(f"The learning rate must be a finite number of 0 or more, and is {rate!r}.")
        examples = [example for example in examples if example.targets]
        if not examples:
            self._engine.clear_activations()  # the adapter stays as it is, so nothing else would make room
            return Update()
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        if self.settings.whiten and self._whitening is None:
            self._whitening = Whitening.measure(self._engine, examples, partial(self._gradients.log_probs, alone=True))
        is_rl = any(example.loss != "imitation" for example in examples)
        reference_N = self._reference_log_probs(examples) if is_rl else None
        objective = Objective.of(examples, reference_N, self.settings, self._sampler_differs).to(self._engine.device)
        logprobs_N, computed, norm = self._epoch(examples, objective)
        if is_rl:
            for _ in range(self.settings.epochs - 1):
                self._epoch(examples, replace(objective, proximal_N=logprobs_N))
        gaps = (logprobs_N - objective.behaviour_N)[objective.has_loss("policy_gradient")].expm1().abs()
        kl = None
        if reference_N is not None:
            kl = float(losses.kl(logprobs_N, reference_N)[objective.has_loss("policy_gradient", "offline")].mean())
        return Update(
            trained_tokens=len(logprobs_N),
            computed_tokens=computed,
            loss=float(objective(torch.arange(len(logprobs_N), device=logprobs_N.device), logprobs_N)),
            grad_norm=norm,
            ratio_gap=float(gaps.max()) if len(gaps) else None,
            kl=kl,
        )

    def state(self) -> dict[str, Tensor]:
        """The adapter, the optimizer's state and the KL reference, flat, as safetensors stores them."""
        parts = {
            "adapter": self._engine.adapter.snapshot(),
            "reference": self._reference,
            "inputs": self._whitening.directions if self._whitening else {},
        }
        tensors = {f"{part}/{name}": tensor for part, named in parts.items() for name, tensor in named.items()}
        return tensors | optimizer_state(self._optimizer, self._weights)

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        """Continue from what `state` returned."""
        parts: dict[str, dict[str, Tensor]] = {"adapter": {}, "reference": {}, "inputs": {}}
        of_optimizer = {}
        for key, tensor in tensors.items():
            part, _, name = key.partition("/")
            if part in parts:
                parts[part][name] = tensor
            else:
                of_optimizer[key] = tensor
        self._engine.adapter.restore(parts["adapter"])
        self._reference = parts["reference"]
        self._whitening = Whitening(self._engine, parts["inputs"]) if parts["inputs"] else None
        restore_optimizer(self._optimizer, self._weights, of_optimizer)

    def _reference_log_probs(self, examples: Sequence[Example]) -> Tensor | None:
        if not self._reference:
            return None
        with self._engine.adapter.swapped(self._reference):
            logprobs_N, _ = self._gradients.log_probs(examples)
        return logprobs_N

    def _epoch(self, examples: Sequence[Example], objective: Objective) -> tuple[Tensor, int, float]:
        """One step of the optimizer. Returns the log-probs before it, the tokens computed and the gradient's norm."""
        logprobs_N, computed = self._gradients.log_probs(examples, objective)
        norm = torch.nn.utils.clip_grad_norm_(self._weights.values(), self.settings.max_grad_norm)
        if not norm.isfinite():
            raise EtudeError("The gradient is not finite, so no update was made. Lower learning_rate, or use fp32.")
        decay = self._optimizer.param_groups[0]["lr"] * self.settings.weight_decay
        with self._engine.updating(), self._whitening.stepping(decay) if self._whitening else nullcontext():
            self._optimizer.step()
        return logprobs_N, computed, float(norm)


def _optimizer(weights: Mapping[str, Tensor], settings: Settings) -> torch.optim.Optimizer:
    if settings.optimizer == "muon":
        return Muon(weights.values(), settings.weight_decay)
    return torch.optim.AdamW(weights.values(), betas=(0.9, 0.99), weight_decay=settings.weight_decay, fused=True)
