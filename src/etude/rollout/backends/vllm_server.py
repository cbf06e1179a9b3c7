"""A vLLM server as training's sampler. It is used only if its log-probs agree with the learner's."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from etude.core.env import Env
from etude.core.episode import Trace
from etude.core.errors import EtudeError
from etude.core.policy import Opening
from etude.core.settings import Settings
from etude.engine.engine import Engine
from etude.policies.calling.event_loop import run_to_end
from etude.policies.vllm import ADVICE, VllmAdapters, VllmPolicy

LearnerLogProbs = Callable[[Sequence[Trace]], Tensor]
"""Gives the learner's log-prob of each sampled token of these traces, in order."""

_PROBES = 8
_PROBE_TOKENS = 32
_PROBE_TEMPERATURE = 0.7
"""Not 1, so that a server which reports raw log-probs is found out."""
_PROBE_NOISE = 0.02
_NOISE_MARGIN = 2
"""The server and the learner each round in their own way, and in more places than the measure of it disturbs."""


class VllmServer:
    """`policy` samples the adapter that was last given to `use`."""

    def __init__(self, settings: Settings) -> None:
        self.policy = VllmPolicy(settings)
        self.adapters = VllmAdapters(settings)
        self._tolerance = settings.sampler_tolerance

    def prepare(self, prefix: str) -> None:
        """Unload the adapters of this prefix that a kill left there, and check that the context fits."""
        for model in self.adapters.models():
            if str(model.get("id")).startswith(prefix):
                self.adapters.unload(model["id"])
            most = model.get("max_model_len")
            if most and most < self.policy.context:
                raise EtudeError(f"vLLM takes {most} tokens. Raise its --max-model-len, or lower max_context to that.")

    def use(self, name: str, folder: Path) -> None:
        self.adapters.load(name, folder)
        self.policy.adapter = name

    def check_agreement(self, tools: list[dict[str, Any]], learner_log_probs: LearnerLogProbs, engine: Engine) -> None:
        """Sample a few turns, with the tools' grammar and without, and score them with the learner's `engine`."""
        traces = run_to_end(self._probe(tools), self_contained=True)
        sampled = torch.tensor([p for trace in traces for p in trace.logprobs if p is not None])
        learned = learner_log_probs(traces).cpu()
        with engine.with_rounding_noise():
            noise = float((learner_log_probs(traces).cpu() - learned).abs().mean())
        gap = float((learned - sampled).abs().mean())
        if not gap <= self._tolerance + _NOISE_MARGIN * noise:  # a NaN fails too
            raise EtudeError(
                f"vLLM's log-probs differ from the learner's by {gap:.3f} on average. Rounding to bf16 explains up to "
                f"{_NOISE_MARGIN * noise:.3f}, and sampler_tolerance is {self._tolerance:g}. {ADVICE} "
                "Quantised weights differ too."
            )

    async def _probe(self, tools: list[dict[str, Any]]) -> list[Trace]:
        openings = [Opening(Env(), tools if n % 2 else [], False, _PROBE_TEMPERATURE, n) for n in range(_PROBES)]
        chats = list(map(self.policy.chat, openings))
        messages = [{"role": "user", "content": "Tell me a story."}]
        async with self.policy.playing(False):
            try:
                await asyncio.gather(*(chat.reply(messages, _PROBE_TOKENS) for chat in chats))
            except EtudeError:
                raise
            except Exception as error:
                raise EtudeError(f"vLLM could not sample: {error} {ADVICE}") from None
        return [trace for chat in chats for trace in chat.traces if trace.spans]


def with_noise(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """For the check of agreement. A new adapter changes nothing, so a server could ignore it unnoticed."""
    stream = torch.Generator().manual_seed(0)
    noisy = {}
    for name, weight in weights.items():
        noise = _PROBE_NOISE * torch.randn(weight.shape, generator=stream)
        noisy[name] = weight + noise if "lora_B" in name else weight
    return noisy
