"""`etude.replay`: runs stored calls against an environment again, and finds the first difference in each episode."""

import logging
import os
import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple, get_args

from etude.core.episode import JUDGE, SUCCESS, Episode, Fault, Message, is_turn
from etude.core.errors import EtudeError, unknown
from etude.core.seeds import derive_seed
from etude.core.settings.parts import LOAD_POLICY, REPLAY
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
from etude.rollout.lookup import EnvLike, env_name, find_env
from etude.rollout.rerun import rerun
from etude.rollout.setup import Setup
from etude.storage.run import Run

log = logging.getLogger("etude")


@dataclass(frozen=True)
class Difference:
    """The first difference in one episode. `number` is the episode's place, from 1.

    `kind` is `prompt`, `result`, `reply`, `answer`, `end`, `error` or `success`.
    """

    number: int
    episode: str
    task_id: str
    kind: str
    where: str
    stored: str
    replayed: str


@dataclass(frozen=True)
class Replayed:
    """The result of `etude.replay`.

    `episodes` are the new episodes, scored anew. `failures` are the tasks of those that failed or differ.
    """

    differences: list[Difference]
    rescored: int
    """How many episodes' rewards changed."""
    injected: int
    """How many episodes got the fault."""
    reward_before: float | None
    reward_after: float | None
    episodes: list[Episode] = field(repr=False)
    failures: list[dict[str, Any]] = field(repr=False)


class _Divergence(NamedTuple):
    kind: str
    where: str
    stored: str
    replayed: str


def replay(
    episodes: EpisodeSource,
    env: EnvLike | None = None,
    *,
    data: Any = None,
    tasks: TaskSource = None,
    fault: Fault | None = None,
    policy: PolicyLike | None = None,
    **settings: Any,
) -> Replayed:
    """Play each episode's stored turns again, score it anew, and report where it first differs.

    `episodes` is an episode file, a run's folder, or episodes. Those in a run's folder bring its environment, data and
    settings, and others need `env`. `tasks` stand in for the stored ones, by id or prompt. A `fault` strikes one call
    of each episode, chosen by the seed, and a `policy` then plays on from there. Other keywords are settings.

    The result has the `differences`, the new `episodes`, and the mean reward before and after.
    """
    if fault is not None and fault not in get_args(Fault):
        raise unknown("fault", fault, get_args(Fault))
    if (policy and not fault) or settings.get("judge") or settings.get("faults"):
        raise EtudeError("Replay takes a --policy only with --fault, and no judge or setting `faults`.")
    REPLAY.check(settings)
    found_all = stored(episodes)
    old = [episode for episode in found_all if episode.messages and episode.end != "error"]
    if not old:
        raise EtudeError("No episode can be replayed: each has no messages, or broke.")
    if len(old) < len(found_all):
        log.warning("Left out %d episodes that have no messages, or broke.", len(found_all) - len(old))
    setup, staged = _setup(episodes, env, data, settings)
    if fault and setup.driver.agent_function:
        raise EtudeError(f"{setup.env.__name__} runs its tools itself, so no fault can be injected. Leave out --fault.")

    def weighted(task: Task, episode: Episode) -> Setup:
        if not setup.is_labelled(task):
            return replace(setup, weights=dict.fromkeys(setup.weights, 0.0))
        if staged:
            weights = {name: episode.weights.get(name, weight) for name, weight in setup.weights.items()}
            return replace(setup, weights=weights)
        return setup

    successor = load_policy(policy, **LOAD_POLICY.pick(settings)) if policy else None
    seeds = [derive_seed(setup.settings.seed, "replay", number) for number in range(len(old))]
    plans = [_plan(setup, episode, fault, seed) for episode, seed in zip(old, seeds, strict=True)]
    jobs = [
        partial(rerun, weighted(task, episode), task, episode, plan, successor, seed)
        for task, episode, plan, seed in zip(_tasks(setup, old, tasks), old, plans, seeds, strict=True)
    ]
    with Bar("Replaying", len(jobs)) as bar:
        new = play_all(jobs, setup, successor or ScriptedPolicy([]), on_episode=bar.advance)
    differences = []
    failures = {}
    for number, (before, after, plan) in enumerate(zip(old, new, plans, strict=True), 1):
        found = _first_difference(before, after, min(plan, default=None))
        if found:
            differences.append(Difference(number, before.id, before.task_id, *found))
        if not plan:
            _carry_over(before, after, is_same=not found or found.kind in ("error", "success"))
        if not setup.is_labelled(after.task) and not after.verdict:
            after.reward = None
        if found or after.success is False or (after.success is None and before.success is False):
            failures[fingerprint(after.task)] = after.task | {"id": after.task_id}
    return Replayed(
        differences,
        rescored=len([after for before, after in zip(old, new, strict=True) if _differs(before.reward, after.reward)]),
        injected=len([plan for plan in plans if plan]),
        reward_before=mean(episode.reward for episode in old),
        reward_after=mean(episode.reward for episode in new),
        episodes=new,
        failures=list(failures.values()),
    )


def _run_of(source: EpisodeSource) -> Run | None:
    """The run that the source is, or in whose folder of episodes it lies."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).resolve()
        for folder in (path, *path.parents[1:2]):
            if Run.exists(folder):
                return Run(folder)
    return None


def _setup(source: EpisodeSource, env: EnvLike | None, data: Any, settings: dict[str, Any]) -> tuple[Setup, bool]:
    """The setup to replay in, and whether each episode keeps the weights of its stage of the schedule."""
    run = _run_of(source)
    if run and (env is None or env_name(find_env(env)) == run.env):
        if data is None:
            data = run.data
        zeroed = {}
        if run.settings.judge:  # a judge sets some weights to 0, and they stay so in a replay without it
            judged = {"judge": run.settings.judge, "options": settings.get("options", {})}
            for name, weight in Setup.of(env or run.env, data, episode_settings(run), judged).weights.items():
                if weight == 0 and (name == SUCCESS or "reward" not in settings):
                    zeroed[name] = 0.0
        setup = Setup.of(env or run.env, data, {"weights": zeroed}, episode_settings(run), settings)
        return setup, bool(run.settings.schedule) and not {"reward", "weights"} & settings.keys()
    if env is None:
        raise EtudeError("Give --env: these episodes are not in a run's folder.")
    return Setup.of(env, data, settings), False


def _tasks(setup: Setup, episodes: Sequence[Episode], source: TaskSource) -> list[Task]:
    """The task of each episode. A stored task isn't prepared again, since changed data could have it skipped."""
    if source is None:
        for episode in episodes:
            if episode.task.keys() <= {"id"}:
                raise EtudeError(f"The episode {episode.id} doesn't hold its task. Give the task file with --tasks.")
        return [Task(episode.task, episode.task_id, f"the episode {episode.id}") for episode in episodes]
    gathered = gather(setup, source, "test")
    given = [*gathered.tasks, *(as_task(task, 0) for task, _ in gathered.skipped)]
    by_id = {task.id: task for task in given}
    by_prompt: dict[str, list[Task]] = {}
    for task, opened in zip(given, openings(setup, given), strict=True):
        by_prompt.setdefault(fingerprint(request(opened)), []).append(task)

    def find(episode: Episode) -> Task:
        alike = by_prompt.get(fingerprint(request(episode)), [])
        named = by_id.get(episode.task_id)
        if named is not None and (not alike or any(task is named for task in alike)):
            return named
        if len(alike) != 1:
            raise EtudeError(f"{len(alike)} tasks have the prompt of the episode {episode.id}, and none its task's id.")
        return alike[0]

    return list(map(find, episodes))


def _plan(setup: Setup, episode: Episode, fault: Fault | None, seed: int) -> dict[int, Fault]:
    """The number of the call that gets the fault. It is one that worked, and there may be none."""
    if fault is None:
        return {}
    numbers = []
    for number, step in enumerate(episode.steps):
        if step.tool in setup.tools and can_strike(fault, setup.tools[step.tool]) and not step.error:
            numbers.append(number)
    return {random.Random(seed).choice(numbers): fault} if numbers else {}


def _first_difference(old: Episode, new: Episode, struck: int | None) -> _Divergence | None:
    """Episodes are compared up to the call that an injected fault `struck`."""
    if found := _first_different_message(old, new, struck):
        return found
    if (old.returned_answer or new.returned_answer) and old.answer != new.answer:
        return _Divergence("answer", "the answer that it returned", old.answer or "", new.answer or "")
    if new.error and not old.error:
        return _Divergence("error", "its scoring", "", new.error)
    if struck is None and None not in (old.success, new.success) and old.success != new.success:
        return _Divergence("success", "success", str(old.success), str(new.success))
    return None


def _first_different_message(old: Episode, new: Episode, struck: int | None) -> _Divergence | None:
    calls = 0
    turn = 0
    for before, after in zip_longest(old.messages, new.messages):
        message = before or after
        role = message["role"]
        if is_turn(message):
            turn += 1
        if role == "tool" and calls == struck:
            return None
        if before is None and new.end != "error":  # a log may stop before its last results
            return None
        if before is None or after is None or before["role"] != after["role"]:
            return _Divergence("end", f"after turn {turn}", _shown(before, old), _shown(after, new))
        was = before.get("content") or ""
        now = after["content"]
        # A prompted model's system prompt ends in the environment's guide.
        is_guided = role == "system" and was.startswith(f"{now}\n\n")
        if was != now and not (is_turn(message) or is_guided):
            if role == "tool" and calls < len(new.steps):
                return _Divergence("result", f"call {calls + 1}, {new.steps[calls].tool}", was, now)
            if turn:
                return _Divergence("reply", f"after turn {turn}", was, now)
            return _Divergence("prompt", f"the {role} prompt", was, now)
        if role == "tool" and not message.get("repeated"):
            calls += 1
    return None


def _shown(message: Message | None, episode: Episode) -> str:
    return f"{message['role']}: {message.get('content')}" if message else f"It ended: {episode.error or episode.end}."


def _carry_over(old: Episode, new: Episode, is_same: bool) -> None:
    """Copy what a replay cannot measure. Tokens and a verdict hold only if the conversation `is_same`."""
    new.id = old.id
    new.seconds = old.seconds
    new.batched = old.batched
    new.cost = old.cost
    if is_same:
        new.traces = old.traces
        new.forked_at = old.forked_at
        new.turn_logprobs = old.turn_logprobs
        new.verdict = old.verdict
    if new.verdict:
        new.components[JUDGE] = new.verdict.score
        new.weights[JUDGE] = old.weights.get(JUDGE, 0.0)
        if new.reward is not None:
            new.reward += new.weights[JUDGE] * new.verdict.score


def _differs(old: float | None, new: float | None) -> bool:
    if old is None or new is None:
        return old != new
    return abs(old - new) > 1e-9
