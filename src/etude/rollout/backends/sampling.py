"""Where training samples its policy: in this process, on Ray workers, through vLLM, or on workers that use vLLM."""

import asyncio
import contextlib
import hashlib
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from etude.core.env import Env
from etude.core.episode import Episode, Trace
from etude.core.errors import EtudeError
from etude.core.policy import Opening
from etude.core.task import Task
from etude.learning.examples import Example
from etude.learning.gradients import Gradients
from etude.policies.event_loop import run_to_end
from etude.policies.local import LocalPolicy
from etude.policies.vllm import ADVICE, VllmAdapters, VllmPolicy
from etude.rollout.backends.ray_cluster import cluster
from etude.rollout.batch import play_groups
from etude.rollout.setup import Setup

if TYPE_CHECKING:
    from etude.rollout.backends.ray_workers import Workers

Groups = list[list[Episode]]
Pending = Callable[[Callable[[], object] | None], Groups]
"""Waits for a batch, and calls its argument for each episode."""

_PROBES, _PROBE_TOKENS, _PROBE_TEMPERATURE, _PROBE_NOISE = 8, 32, 0.7, 0.02


@dataclass
class _Published:
    """One version of the adapter. Its name is never used again, so no cache can hold an earlier one's keys."""

    version: object
    name: str
    shared: object = None
    batches: int = 0


class Sampling:
    """`folder` holds the adapters that vLLM has loaded."""

    def __init__(self, setup: Setup, policy: LocalPolicy, folder: Path) -> None:
        self._setup, self._settings, self._policy, self._folder = setup, setup.settings, policy, folder
        self._prefix = f"etude-{hashlib.sha256(bytes(folder.resolve())).hexdigest()[:12]}-"
        self._published: list[_Published] = []
        self._workers: Workers | None = None
        self._vllm = (VllmPolicy(self._settings), VllmAdapters(self._settings)) if self._settings.vllm else None

    @contextlib.contextmanager
    def running(self, gradients: Gradients) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.callback(self._retire, everything=True)
            if self._vllm:
                self._check_server(*self._vllm)
                self._check_agreement(self._vllm[0], gradients)
            if self._settings.uses_ray:
                is_local = stack.enter_context(cluster(self._settings))
                from etude.rollout.backends.ray_workers import workers  # it imports Ray

                self._workers = stack.enter_context(workers(self._setup, is_local))
            yield

    def start(self, setup: Setup, tasks: Sequence[Task], size: int, temperature: float, seed: int) -> Pending:
        """Under the weights as they are now. Without workers, the batch must be waited for before those change."""
        if not (self._workers or self._vllm):
            return lambda count: play_groups(setup, tasks, self._policy, size, temperature, seed, on_episode=count)
        own, options = self._publish(), {"size": size, "temperature": temperature, "seed": seed}
        started = self._workers.start(own.name, own.shared, setup, tasks, **options) if self._workers else None
        own.batches += 1

        def wait(count: Callable[[], object] | None) -> Groups:
            try:
                if started:
                    return started(count)
                assert self._vllm
                return play_groups(setup, tasks, self._vllm[0], size, temperature, seed, on_episode=count)
            finally:
                own.batches -= 1
                self._retire()

        return wait

    def _publish(self) -> _Published:
        adapter = self._policy._model.adapter
        if not self._published or self._published[-1].version is not adapter.version:
            self._published.append(own := _Published(adapter.version, self._prefix + secrets.token_hex(6)))
            if self._vllm:
                adapter.save(self._folder / own.name)
                self._vllm[1].load(own.name, self._folder / own.name)
                self._vllm[0].adapter = own.name
            elif self._workers:
                own.shared = self._workers.share(adapter.snapshot())
            self._retire()
        return self._published[-1]

    def _retire(self, everything: bool = False) -> None:
        """Those that no batch uses, and that a newer one has replaced."""
        for old in [*self._published] if everything else [each for each in self._published[:-1] if not each.batches]:
            self._published.remove(old)
            if self._vllm:
                self._vllm[1].unload(old.name)
                shutil.rmtree(self._folder / old.name, ignore_errors=True)
        if everything:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _check_server(self, sampler: VllmPolicy, adapters: VllmAdapters) -> None:
        for model in adapters.models():
            if str(model.get("id")).startswith(self._prefix):  # a kill left it there
                adapters.unload(model["id"])
            if (most := model.get("max_model_len")) and most < sampler.context:
                raise EtudeError(f"vLLM takes {most} tokens. Raise its --max-model-len, or lower max_context to that.")

    def _check_agreement(self, sampler: VllmPolicy, gradients: Gradients) -> None:
        """Under an adapter with noise, since a new one changes nothing, and a server could ignore it unnoticed."""
        adapter, stream = self._policy._model.adapter, torch.Generator().manual_seed(0)
        noisy = {
            name: weight + ("lora_B" in name) * _PROBE_NOISE * torch.randn(weight.shape, generator=stream)
            for name, weight in adapter.snapshot().items()
        }
        with adapter.swapped(noisy):
            self._publish()
            traces = run_to_end(_probe(sampler, [tool.schema for tool in self._setup.tools.values()]))
            sampled = [[place for place, p in enumerate(trace.logprobs) if p is not None] for trace in traces]
            ours, _ = gradients.log_probs([Example(t, own, [], True) for t, own in zip(traces, sampled, strict=True)])
        theirs = torch.tensor([p for trace in traces for p in trace.logprobs if p is not None])
        if not (gap := float((ours.cpu() - theirs).abs().mean())) <= self._settings.sampler_tolerance:
            raise EtudeError(
                f"vLLM's log-probs differ from the learner's by {gap:.3f} on average, and sampler_tolerance is "
                f"{self._settings.sampler_tolerance:g}. {ADVICE} Quantised weights differ too."
            )


async def _probe(sampler: VllmPolicy, tools: list[dict[str, object]]) -> list[Trace]:
    """Turns with the tools' grammar and without, at a temperature that shows raw log-probs up."""
    chats = [
        sampler.chat(Opening(Env(), tools[: n % 2 * len(tools)], False, _PROBE_TEMPERATURE, n)) for n in range(_PROBES)
    ]
    async with sampler.playing(False):
        try:
            await asyncio.gather(
                *(c.reply([{"role": "user", "content": "Tell me a story."}], _PROBE_TOKENS) for c in chats)
            )
        except EtudeError:
            raise
        except Exception as error:
            raise EtudeError(f"vLLM could not sample: {error} {ADVICE}") from None
    return [trace for chat in chats for trace in chat.traces if trace.spans]
