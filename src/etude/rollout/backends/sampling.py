"""Where training samples its policy: in this process, on Ray workers, through vLLM, or on workers that use vLLM."""

import contextlib
import hashlib
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from etude.core.episode import Episode
from etude.core.errors import EtudeError
from etude.core.policy import Policy
from etude.core.task import Task
from etude.policies.local import LocalPolicy
from etude.rollout.backends.ray_cluster import cluster
from etude.rollout.backends.vllm_server import LearnerLogProbs, VllmServer, with_noise
from etude.rollout.batch import play_groups
from etude.rollout.fork import fork_episode
from etude.rollout.setup import Setup

if TYPE_CHECKING:
    from etude.rollout.backends.ray_workers import Workers

Pending = Callable[[Callable[[], object] | None], list[list[Episode]]]
"""Waits for a batch of groups, and calls its argument for each episode."""


@dataclass
class _Published:
    """One version of the adapter. Its name is never used again, so no cache can hold an earlier one's keys."""

    version: object
    name: str
    shared: object = None
    """Ray's reference to its weights."""
    open_batches: int = 0


class Sampling:
    """Plays the policy in training on the backend that the settings choose. vLLM loads its adapters from `folder`."""

    def __init__(self, setup: Setup, policy: LocalPolicy, folder: Path) -> None:
        self._setup = setup
        self._policy = policy
        self._folder = folder
        self._prefix = f"etude-{hashlib.sha256(bytes(folder.resolve())).hexdigest()[:12]}-"
        self._published: list[_Published] = []
        self._workers: Workers | None = None
        self._vllm = VllmServer(setup.settings) if setup.settings.vllm else None

    @contextlib.contextmanager
    def running(self, learner_log_probs: LearnerLogProbs) -> Iterator[None]:
        """Start the backend, and stop it at the end. vLLM must first agree with the learner's log-probs."""
        settings = self._setup.settings
        with contextlib.ExitStack() as stack:
            stack.callback(self._retire_all)
            if self._vllm:
                self._vllm.prepare(self._prefix)
                adapter = self._policy.engine.adapter
                with adapter.swapped(with_noise(adapter.snapshot())):
                    self._publish()
                    tools = [tool.schema for tool in self._setup.tools.values()]
                    self._vllm.check_agreement(tools, learner_log_probs, self._policy.engine)
            if settings.uses_ray:
                is_local = stack.enter_context(cluster(settings))
                from etude.rollout.backends.ray_workers import workers  # it imports Ray

                self._workers = stack.enter_context(workers(self._setup, is_local))
            yield

    def start(self, setup: Setup, tasks: Sequence[Task], size: int, temperature: float, seed: int) -> Pending:
        """Under the weights as they are now. Without workers, the batch must be waited for before those change."""

        def play_here(count: Callable[[], object] | None) -> list[list[Episode]]:
            return play_groups(setup, tasks, self.sampler(), size, temperature, seed, on_episode=count)

        if not self._workers:
            return play_here
        published = self._publish()
        published.open_batches += 1
        options = {"size": size, "temperature": temperature, "seed": seed}
        on_workers = self._workers.start(published.name, published.shared, setup, tasks, **options)

        def wait(count: Callable[[], object] | None) -> list[list[Episode]]:
            try:
                return on_workers(count)
            finally:
                published.open_batches -= 1
                self._retire_unused()

        return wait

    def fork(
        self, setup: Setup, task: Task, episode: Episode, turn: int, n: int, temperature: float, seed: int
    ) -> list[Episode]:
        """Forks are played in this process, also where there are workers."""
        if not self.can_sample_here:
            raise EtudeError("With fsdp, forks need --vllm, since no learner holds the whole model.")
        return fork_episode(setup, task, episode, turn, n, self.sampler(), temperature, seed)

    @property
    def can_sample_here(self) -> bool:
        """With fsdp no learner holds the whole model, so this process samples only through vLLM."""
        return bool(self._vllm) or not self._setup.settings.fsdp

    def sampler(self) -> Policy:
        """What samples the present weights for this process."""
        if not self._vllm:
            return self._policy
        self._publish()
        return self._vllm.policy

    def _publish(self) -> _Published:
        adapter = self._policy.engine.adapter
        if self._published and self._published[-1].version is adapter.version:
            return self._published[-1]
        published = _Published(adapter.version, self._prefix + secrets.token_hex(6))
        self._published.append(published)
        if self._vllm:
            adapter.save(self._folder / published.name)
            self._vllm.use(published.name, self._folder / published.name)
        elif self._workers:
            published.shared = self._workers.share(adapter.snapshot())
        self._retire_unused()
        return published

    def _retire_unused(self) -> None:
        """The versions that a newer one has replaced, and that no batch uses."""
        for old in self._published[:-1]:
            if not old.open_batches:
                self._retire(old)

    def _retire_all(self) -> None:
        for old in list(self._published):
            self._retire(old)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _retire(self, old: _Published) -> None:
        self._published.remove(old)
        if self._vllm:
            self._vllm.adapters.unload(old.name)
            shutil.rmtree(self._folder / old.name, ignore_errors=True)
