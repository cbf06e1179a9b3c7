"""Plays groups on Ray workers.

A batch is cut into a run of whole groups for each worker, so prefixes are still shared. A part's episodes exist only as
its one result. So when Ray restarts a dead worker and plays its part again, none is lost or counted twice.
"""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import ray
import safetensors.torch
import torch
from ray import cloudpickle

from etude.core.episode import Episode
from etude.core.errors import EtudeError
from etude.core.settings import Settings
from etude.core.settings.parts import LOCAL_POLICY
from etude.core.task import Task
from etude.policies.local import LocalPolicy, load_local
from etude.policies.vllm import VllmAdapters, VllmPolicy
from etude.rollout.batch import play_groups
from etude.rollout.lookup import EnvLike
from etude.rollout.setup import Setup

log = logging.getLogger("etude")

_RETRIES = 3
_PATIENCE_SECONDS = 60


class _Worker:
    """Its state follows from its arguments, so a restarted one needs no history."""

    def __init__(self, source: EnvLike, data: Any, settings: Settings, folder: str, threads: int) -> None:
        self._source = source
        self._data = data
        self._settings = settings
        self._adapter = ""
        torch.set_num_threads(threads)
        with contextlib.suppress(OSError):  # relative paths mean the same wherever the folder is shared
            os.chdir(folder)

    @cached_property
    def _setup(self) -> Setup:
        return Setup.of(self._source, self._data, self._settings.model_dump())

    @cached_property
    def policy(self) -> LocalPolicy | VllmPolicy:
        """What samples on this worker. It is loaded at its first use."""
        settings = self._settings
        if settings.vllm:
            try:  # or each of its episodes would fail, and count as the model's failure
                VllmAdapters(settings).models()
            except EtudeError as error:
                raise EtudeError(f"Every node needs the way to vLLM, and its key. On a worker: {error}") from None
            return VllmPolicy(settings)
        own = {"attention": "blocks", "device": settings.device if settings.worker_gpus else "cpu"}  # it never learns
        policy = load_local(settings.model, LOCAL_POLICY.pick(settings) | own)
        policy.engine.prepare_for_learning(0)
        return policy

    def ready(self) -> None:
        """Load everything, so that a fault of the setup surfaces here, as an error that isn't retried."""
        self._setup, self.policy  # noqa: B018

    def play(
        self, adapter: str, weights: bytes | None, rewards: dict[str, float], tasks: bytes, options: dict[str, Any]
    ) -> list[list[Episode]]:
        """`tasks` are unpacked only now, since their classes may come from the environment's file."""
        setup = replace(self._setup, weights=rewards)
        policy = self.policy
        if isinstance(policy, VllmPolicy):
            policy.adapter = adapter
        elif weights and adapter != self._adapter:
            policy.engine.adapter.restore(safetensors.torch.load(weights))
        self._adapter = adapter
        return play_groups(setup, cloudpickle.loads(tasks), policy, **options)


class Workers:
    """The running workers, between which a batch of tasks is split."""

    def __init__(self, actors: list[Any]) -> None:
        self._actors = actors

    def share(self, weights: Mapping[str, torch.Tensor]) -> object:
        """Put an adapter's weights where each node fetches them once. The result is for `start`."""
        return ray.put(safetensors.torch.save(dict(weights)))

    def start(
        self, adapter: str, shared: object, setup: Setup, tasks: Sequence[Task], **options: Any
    ) -> Callable[[Callable[[], object] | None], list[list[Episode]]]:
        """Begin to play. The function that it returns waits for the groups, and calls its argument for each episode."""
        cuts = [len(tasks) * number // len(self._actors) for number in range(len(self._actors) + 1)]
        parts = []
        for actor, (first, stop) in zip(self._actors, pairwise(cuts), strict=True):
            if first < stop:
                packed = cloudpickle.dumps(tasks[first:stop])
                parts.append(actor.play.remote(adapter, shared, setup.weights, packed, options | {"first": first}))

        def wait(on_episode: Callable[[], object] | None) -> list[list[Episode]]:
            groups: list[list[Episode]] = []
            for part in parts:
                played = _result(part)
                groups += played
                if on_episode:
                    for _ in range(sum(map(len, played))):
                        on_episode()
            return groups

        return wait


@contextlib.contextmanager
def workers(setup: Setup, is_local: bool) -> Iterator[Workers]:
    """Start workers in a cluster that has been joined. Those of a local cluster share this machine's cores."""
    settings = setup.settings
    count = settings.workers or len([node for node in ray.nodes() if node["Alive"]])
    threads = settings.worker_cpus or (max(torch.get_num_threads() // count, 1) if is_local else 1)
    options: dict[str, Any] = {"num_cpus": 0 if is_local else threads, "num_gpus": settings.worker_gpus}
    options |= {"max_restarts": -1, "max_task_retries": _RETRIES, "scheduling_strategy": "SPREAD"}
    kind: Any = ray.remote(_Worker).options(**options)
    try:
        actors = [kind.remote(setup.source, setup.data, settings, str(Path.cwd()), threads) for _ in range(count)]
    except TypeError as error:
        cause = error.__cause__ or error
        raise EtudeError(
            f"The environment or its data cannot be sent to a worker: {cause}. Give data as a path."
        ) from None
    try:
        starting = [actor.ready.remote() for actor in actors]
        _, late = ray.wait(starting, num_returns=count, timeout=_PATIENCE_SECONDS)
        if late:
            log.warning("Waiting for %d workers. Ray has these free: %s", len(late), ray.available_resources())
        for started in starting:
            _result(started)
        yield Workers(actors)
    finally:
        for actor in actors:
            ray.kill(actor)


def _result(part: Any) -> Any:
    try:
        return ray.get(part)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, EtudeError):
            raise error.cause from None
        raise
    except ray.exceptions.RayError as error:
        raise EtudeError(
            f"A worker could not start, or died {_RETRIES + 1} times on the same tasks. The run is saved up to its "
            f"last step. {error!s:.600}"
        ) from None
