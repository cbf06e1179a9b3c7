"""Plays one episode, from making its environment to closing it.

A fault of the environment or of the policy's service ends that episode unscored. Only an `EtudeError` stops the job.
"""

import logging
import time
from collections.abc import Awaitable, Callable

from etude.core.env import Env
from etude.core.episode import Episode
from etude.core.errors import EtudeError, describe
from etude.core.policy import Opening, Policy
from etude.core.task import Task
from etude.core.tools import as_text
from etude.policies.calling.deadline import Caller
from etude.rollout.scoring import score
from etude.rollout.setup import Setup

log = logging.getLogger("etude")


async def play(
    setup: Setup,
    task: Task,
    policy: Policy,
    temperature: float,
    seed: int,
    scored: bool = True,
    before_scoring: Callable[[Env, Caller, Episode], Awaitable[None]] | None = None,
) -> Episode:
    """Play the task once. The `seed` is the episode's id, and decides its samples and its injected faults."""
    tools = [tool.schema for tool in setup.tools.values()]
    episode = Episode(id=f"{seed:016x}", task_id=task.id, task=task.stored(), policy=policy.name, tools=tools)
    caller = Caller(setup.deterministic)
    seconds = setup.settings.tool_timeout
    env: Env | None = None

    def make() -> None:
        nonlocal env  # so that it is closed even if this task is cancelled meanwhile
        env = setup.make(task)

    try:
        await caller.call(make, seconds, must_finish=True)
        assert env is not None
        started = time.perf_counter()
        opening = Opening(env, tools, setup.allows_text, temperature, seed)
        chats = await setup.driver.play(setup, policy, opening, caller, episode)
        for agent, chat in chats.items():
            episode.traces += [episode.renumber(trace, agent) for trace in chat.traces if trace.spans]
        episode.seconds = time.perf_counter() - started
        if before_scoring:
            await before_scoring(env, caller, episode)
        if scored:
            await score(setup, env, caller, episode)
    except EtudeError:
        raise
    except Exception as error:
        log.debug("The episode of %s failed", task.origin, exc_info=True)
        episode.end = "error"
        episode.error = as_text(describe(error))
    finally:
        if env is not None:
            try:
                await caller.call(env.close, seconds, must_finish=True)
            except Exception as error:
                log.warning("%s.close failed: %s", type(env).__name__, describe(error))
        caller.close()
    return episode
