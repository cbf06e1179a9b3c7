"""`etude.replay`: runs stored calls against an environment again, and finds the first difference in each episode."""

import logging
import os
import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, get_args

from etude.core.env import Env
from etude.core.episode import JUDGE, SUCCESS, Episode, Fault, Message, is_turn
from etude.core.errors import EtudeError, unknown
from etude.core.seeds import derive_seed
from etude.core.task import Task, as_task, fingerprint
from etude.evaluation.playing import episode_settings
from etude.evaluation.progress import Bar
from etude.evaluation.statistics import mean
from etude.policies.load import PolicyLike, load_policy
from etude.policies.scripted import ScriptedPolicy
from etude.rewards.groups import EpisodeSource, request, stored
from etude.rollout.batch import openings, play_all
from etude.rollout.faults import can_strike
from etude.rollout.gather import TaskSource, gather
from etude.rollout.lookup import env_name, find_env
from etude.rollout.rerun import rerun
from etude.rollout.setup import Setup
from etude.storage.run import Run

log = logging.getLogger("etude")


@dataclass(frozen=True)
class Difference:
    """`kind` is `prompt`, `result`, `reply`, `end`, `error` or `success`. `number` is the episode's place, from 1."""

    number: int
    episode: str
    task_id: str
    kind: str
    where: str
    stored: str
    replayed: str


@dataclass(frozen=True)
class Replayed:
    """`episodes` are the new ones, with the scores of now. `failures` are the tasks of those that failed or differ."""

    differences: list[Difference]
    rescored: int
    """Episodes whose reward changed."""
    injected: int
    reward_before: float | None
    reward_after: float | None
    episodes: list[Episode] = field(repr=False)
    failures: list[dict[str, Any]] = field(repr=False)


def replay(
    episodes: EpisodeSource,
    env: str | type[Env] | None = None,
    *,
    data: Any = None,
    tasks: TaskSource = None,
    fault: Fault | None = None,
    policy: PolicyLike | None = None,
    **settings: Any,
) -> Replayed:
    """Play each episode's stored turns again, and score it anew. Keywords are settings.

    Episodes in a run's folder bring its environment, data and settings. `tasks` stand in for the stored ones, by id or
    prompt. A `fault` strikes one call of each episode, chosen by the seed. A `policy` then plays on from there.
    """
    if fault is not None and fault not in get_args(Fault):
        raise unknown("fault", fault, get_args(Fault))
    if (policy and not fault) or settings.get("judge") or settings.get("faults"):
        raise EtudeError("Replay takes a --policy only with --fault, and no judge or setting `faults`.")
    found_all = stored(episodes)
    if not (old := [episode for episode in found_all if episode.messages and episode.end != "error"]):
        raise EtudeError("No episode can be replayed: each has no messages, or broke.")
    if len(old) < len(found_all):
        log.warning("Left out %d episodes that have no messages, or broke.", len(found_all) - len(old))
    setup, staged = _setup(episodes, env, data, settings)
    setup.require_tools_at_hand("replay")

    def weighted(task: Task, episode: Episode) -> Setup:
        weights = {
            name: episode.weights.get(name, weight) if staged else weight for name, weight in setup.weights.items()
        }
        return replace(setup, weights=weights if setup.is_labelled(task) else dict.fromkeys(weights, 0.0))

    successor = load_policy(policy, **settings) if policy else None
    seeds = [derive_seed(setup.settings.seed, "replay", number) for number in range(len(old))]
    plans = [_plan(setup, episode, fault, seed) for episode, seed in zip(old, seeds, strict=True)]
    jobs = [
        partial(rerun, weighted(task, episode), task, episode, plan, successor, seed)
        for task, episode, plan, seed in zip(_tasks(setup, old, tasks), old, plans, seeds, strict=True)
    ]
    with Bar("Replaying", len(jobs)) as bar:
        new = play_all(jobs, setup, successor or ScriptedPolicy([]), on_episode=bar.advance)
    differences, failures = [], {}
    for number, (before, after, plan) in enumerate(zip(old, new, plans, strict=True), 1):
        found = _first_difference(before, after, min(plan, default=None))
        if found:
            differences.append(Difference(number, before.id, before.task_id, *found))
        if not plan:
            _carry_over(before, after, is_same=not found or found[0] in ("error", "success"))
        if not setup.is_labelled(after.task) and not after.verdict:
            after.reward = None
        if found or after.success is False or (after.success is None and before.success is False):
            failures[fingerprint(after.task)] = after.task | {"id": after.task_id}
    changed = sum(_differs(before.reward, after.reward) for before, after in zip(old, new, strict=True))
    rewards = (mean(episode.reward for episode in side) for side in (old, new))
    return Replayed(
        differences, changed, sum(map(bool, plans)), next(rewards), next(rewards), new, [*failures.values()]
    )


def _setup(
    source: EpisodeSource, env: str | type[Env] | None, data: Any, settings: dict[str, Any]
) -> tuple[Setup, bool]:
    """And whether each episode keeps the weights of its stage."""
    path = Path(source).resolve() if isinstance(source, str | os.PathLike) else None
    run = next((Run(folder) for folder in (path, *path.parents[1:2]) if Run.exists(folder)), None) if path else None
    if run and (env is None or env_name(find_env(env)) == run.env):
        data, weights = run.data if data is None else data, {}
        if run.settings.judge:  # a judge sets some weights to 0
            judged = {"judge": run.settings.judge, "options": settings.get("options", {})}
            weights = Setup.of(env or run.env, data, episode_settings(run), judged).weights
        kept = {
            name: 0.0
            for name, weight in weights.items()
            if not weight and (name == SUCCESS or "reward" not in settings)
        }
        setup = Setup.of(env or run.env, data, {"weights": kept}, episode_settings(run), settings)
        return setup, bool(run.settings.schedule) and not {"reward", "weights"} & settings.keys()
    if env is None:
        raise EtudeError("Give --env: these episodes are not in a run's folder.")
    return Setup.of(env, data, settings), False


def _tasks(setup: Setup, episodes: Sequence[Episode], source: TaskSource) -> list[Task]:
    """A stored task isn't prepared again, since changed data could have it skipped."""
    if source is None:
        if bare := next((e for e in episodes if not e.task.keys() - {"id"}), None):
            raise EtudeError(f"The episode {bare.id} doesn't hold its task. Give the task file with --tasks.")
        return [Task(episode.task, episode.task_id, f"the episode {episode.id}") for episode in episodes]
    gathered = gather(setup, source, "test")
    given = [*gathered.tasks, *(as_task(task, 0) for task, _ in gathered.skipped)]
    by_id = {task.id: task for task in given}
    by_prompt: dict[str, list[Task]] = {}
    for task, opened in zip(given, openings(setup, given), strict=True):
        by_prompt.setdefault(fingerprint(request(opened)), []).append(task)

    def find(episode: Episode) -> Task:
        alike, named = by_prompt.get(fingerprint(request(episode)), []), by_id.get(episode.task_id)
        if named is not None and (not alike or any(task is named for task in alike)):
            return named
        if len(alike) != 1:
            raise EtudeError(f"{len(alike)} tasks have the prompt of the episode {episode.id}, and none its task's id.")
        return alike[0]

    return list(map(find, episodes))


def _plan(setup: Setup, episode: Episode, fault: Fault | None, seed: int) -> dict[int, Fault]:
    tools = [setup.tools.get(step.tool) for step in episode.steps]
    numbers = [
        n for n, tool in enumerate(tools) if fault and tool and can_strike(fault, tool) and not episode.steps[n].error
    ]
    return {random.Random(seed).choice(numbers): fault} if fault and numbers else {}


def _first_difference(old: Episode, new: Episode, struck: int | None) -> tuple[str, str, str, str] | None:
    """Up to the call that an injected fault `struck`. A log may stop before its last results."""
    calls, turn = 0, 0
    for before, after in zip_longest(old.messages, new.messages):
        role = (before or after)["role"]
        is_spoken = is_turn(before or after)
        turn += is_spoken
        if (role == "tool" and calls == struck) or (before is None and new.end != "error"):
            break
        if before is None or after is None or before["role"] != after["role"]:
            return "end", f"after turn {turn}", _shown(before, old), _shown(after, new)
        was, now = before.get("content") or "", after["content"]
        # A prompted model's system prompt ends in the environment's guide.
        if not is_spoken and was != now and not (role == "system" and was.startswith(f"{now}\n\n")):
            if role == "tool":
                return "result", f"call {calls + 1}, {new.steps[calls].tool}", was, now
            return ("reply", f"after turn {turn}", was, now) if turn else ("prompt", f"the {role} prompt", was, now)
        calls += role == "tool"
    if new.error and not old.error:
        return "error", "its scoring", "", new.error
    if struck is None and None not in (old.success, new.success) and old.success != new.success:
        return "success", "success", str(old.success), str(new.success)
    return None


def _shown(message: Message | None, episode: Episode) -> str:
    return f"{message['role']}: {message.get('content')}" if message else f"It ended: {episode.error or episode.end}."


def _carry_over(old: Episode, new: Episode, is_same: bool) -> None:
    """Tokens and a verdict hold only for the conversation that they were of."""
    new.id, new.seconds, new.batched, new.cost = old.id, old.seconds, old.batched, old.cost
    if is_same:
        new.traces, new.turn_logprobs, new.verdict = old.traces, old.turn_logprobs, old.verdict
    if new.verdict:
        new.components[JUDGE], new.weights[JUDGE] = new.verdict.score, old.weights.get(JUDGE, 0.0)
        new.reward = None if new.reward is None else new.reward + new.weights[JUDGE] * new.verdict.score


def _differs(old: float | None, new: float | None) -> bool:
    return old != new if old is None or new is None else abs(old - new) > 1e-9
