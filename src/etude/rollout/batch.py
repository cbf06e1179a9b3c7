"""Plays many episodes at once, from sync code. It works inside a running event loop, as in a notebook."""

import asyncio
import inspect
import math
import random
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from etude.core.episode import Episode
from etude.core.errors import EtudeError
from etude.core.policy import Policy
from etude.core.seeds import derive_seed
from etude.core.settings.parts import LOAD_POLICY, ROLL_OUT
from etude.core.task import Task
from etude.policies.calling.event_loop import run_to_end
from etude.policies.load import PolicyLike, load_policy
from etude.policies.scripted import ScriptedPolicy
from etude.rollout.gather import TaskSource, usable
from etude.rollout.lookup import EnvLike
from etude.rollout.play import play
from etude.rollout.setup import ENDPOINT_LIMITS, Setup


def roll_out(
    env: EnvLike,
    tasks: TaskSource,
    policy: PolicyLike,
    *,
    data: Any = None,
    seed: int | None = None,
    group_size: int | None = None,
    temperature: float | None = None,
    **settings: Any,
) -> list[list[Episode]]:
    """Play and score a group of `group_size` episodes for each usable task, and return the groups in order.

    `tasks` is a file, mappings or dataclasses, or None for the environment's own. `policy` is a policy or the name of
    one, and `data` becomes the environment's `self.data`. Other keywords are settings.

    The same `seed` gives the same samples, so pass a new one at each step. Without one, each call differs. Unlike
    training, this takes a `group_size` of 1, and a `temperature` of 0 for greedy play.
    """
    if settings.get("judge"):
        raise EtudeError("roll_out takes no judge. Pass its groups to `etude.load_judge(...).score`.")
    ROLL_OUT.check(settings)
    setup = Setup.of(env, data, settings)
    size = setup.settings.group_size if group_size is None else group_size
    temperature = setup.settings.temperature if temperature is None else temperature
    if not (size >= 1 and 0 <= temperature < math.inf):
        raise EtudeError(f"group_size must be 1 or more and temperature 0 or more, not {size} and {temperature}.")
    chosen = usable(setup, tasks, "train", distinct=False)
    policy = load_policy(policy, **LOAD_POLICY.pick(settings))
    if not settings.keys() & ENDPOINT_LIMITS:
        setup = setup.with_room_for(policy)
    if seed is None:
        seed = random.SystemRandom().getrandbits(63)
    return play_groups(setup, chosen, policy, size, temperature, seed)


def play_groups(
    setup: Setup,
    tasks: Sequence[Task],
    policy: Policy,
    size: int,
    temperature: float,
    seed: int,
    *,
    concurrency: int | None = None,
    scored: bool = True,
    first: int = 0,
    on_episode: Callable[[], object] | None = None,
) -> list[list[Episode]]:
    """A group of `size` episodes for each task, in order. `first` is the first one's place in a larger batch."""
    repeated = (task for task in tasks for _ in range(size))
    jobs = [
        partial(play, setup, task, policy, temperature, derive_seed(seed, number), scored)
        for number, task in enumerate(repeated, first * size)
    ]
    episodes = play_all(jobs, setup, policy, concurrency, on_episode)
    groups = [episodes[start : start + size] for start in range(0, len(episodes), size)]
    for group in groups:
        setup.driver.finish_group(group)
    return groups


def play_all(
    jobs: Sequence[Callable[[], Awaitable[Episode]]],
    setup: Setup,
    policy: Policy,
    concurrency: int | None = None,
    on_episode: Callable[[], object] | None = None,
) -> list[Episode]:
    """Each job's episode, in order. They share `policy`."""
    waiting = enumerate(jobs)
    count = min(concurrency or setup.settings.concurrency, len(jobs))
    if policy.concurrency:
        count = min(count, policy.concurrency)
    episodes: dict[int, Episode] = {}

    async def work() -> None:
        for number, job in waiting:
            episodes[number] = await job()
            episodes[number].batched = policy.batched and count > 1
            if on_episode:
                on_episode()

    async def share_out() -> None:
        async with setup.driver.playing(policy, setup.deterministic):
            await run_together([work() for _ in range(count)])

    run_to_end(share_out(), self_contained=not _awaits_users_code(setup, policy))
    return [episodes[number] for number in range(len(jobs))]


async def run_together(coroutines: Sequence[Coroutine[Any, Any, None]]) -> None:
    """Run them at once. If one raises, the others are cancelled, and have unwound when its error is raised here."""
    workers = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            if not worker.cancelling():  # a second cancellation would cut its `close` short
                worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)


def _awaits_users_code(setup: Setup, policy: Policy) -> bool:
    """Whether the environment has an async method, or the policy is a user's own."""
    methods = [method for _, method in inspect.getmembers(setup.env, inspect.isroutine)]
    methods += [inspect.unwrap(method) for method in methods]  # a sync decorator may hide an async method
    is_async = any(inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method) for method in methods)
    return is_async or not type(policy).__module__.startswith("etude.")


def openings(setup: Setup, tasks: Sequence[Task]) -> list[Episode]:
    """Each task's episode as it stands before the first turn."""
    setup = replace(setup, asks_allowed=False)
    return [episode for (episode,) in play_groups(setup, tasks, ScriptedPolicy([]), 1, 0, 0, scored=False)]


def require_some_scored(episodes: Sequence[Episode], tasks: Sequence[Task]) -> None:
    """Raise an `EtudeError` if no episode could be scored. The setup then is broken, and going on would hide that."""
    if episodes and all(episode.reward is None for episode in episodes):
        first = episodes[0]
        origin = next(task.origin for task in tasks if task.id == first.task_id)
        raise EtudeError(
            f"None of the {len(episodes)} episodes of {first.policy} could be scored. "
            f"The first ({origin}): {first.error}"
        )
