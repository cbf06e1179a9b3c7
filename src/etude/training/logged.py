"""Logged episodes as training data: which to imitate, and which to compare with one another."""

import logging
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from etude.core.env import Env
from etude.core.episode import Episode
from etude.core.errors import EtudeError
from etude.core.task import Task, as_task
from etude.evaluation.splits.identity import task_keys
from etude.evaluation.splits.splits import Splits
from etude.evaluation.statistics import reward_or_zero
from etude.learning.advantages import deviations, is_scored
from etude.logs.importer import LogSource, read_logs
from etude.rewards.groups import by_task, request
from etude.rewards.judges.case import lines
from etude.rollout.batch import openings
from etude.rollout.lookup import EnvLike
from etude.rollout.setup import Setup
from etude.storage.sides import Sides, prompt_key
from etude.storage.task_keys import fields_key

log = logging.getLogger("etude")

DEFAULTS: dict[str, Any] = {
    "warm_start_batch": 8,
    "warm_start_learning_rate": 5e-4,
    "steps": 30,
    "minutes": None,
    "groups": 8,
    "group_size": 4,
    "advantage_scale": "step",
    "learning_rate": 5e-5,
    "kl": 0.05,
    "audit": "off",
}
"""Settings that are laid over the environment's when training is from logs."""

_MOST_IMITATION_STEPS = 64


class Logs(Env):
    """Stands in for the environment of a run that has none."""

    def prompt(self) -> str:
        raise EtudeError("This run was trained from logs alone. Name the environment to play it in.")


def offline_inputs(
    source: LogSource, env: EnvLike | None, data: Any, layers: Sequence[Mapping[str, Any]]
) -> tuple[Setup, list[Episode]]:
    """The setup, and the logged episodes."""
    settings = Setup.of(env or Logs, data, DEFAULTS, *layers).settings
    if settings.steps and not settings.kl:
        raise EtudeError("Offline RL is held near its starting policy, so it needs the setting kl above 0.")
    if settings.audit != "off" or settings.teacher != "reference":
        raise EtudeError("Training from logs plays nothing, so it takes no teacher and no audit.")
    episodes = _load(source)
    if settings.steps and not settings.judge and not any(map(is_scored, episodes)):
        raise EtudeError("No logged episode has a `reward` or a `success`. Give --judge, or --steps 0 to imitate all.")
    # By default, the warm start imitates about as many episodes as there are tasks.
    steps = min(-(-len(by_task(episodes)) // settings.warm_start_batch), _MOST_IMITATION_STEPS)
    return Setup.of(env or Logs, data, DEFAULTS, {"warm_start_steps": steps}, *layers), episodes


def offline_splits(
    setup: Setup, splits: Splits, episodes: list[Episode], inherited: Sides
) -> tuple[Splits, list[Episode]]:
    """The held-out tasks alone, and the logged episodes that are of none of them."""
    if held_out := splits.validation + splits.test:
        episodes = _without_held_out(episodes, setup, held_out)
    trained = Sides(
        train={fields_key(episode.task) for episode in episodes if episode.task},
        prompts=set(map(prompt_key, episodes)),
    )
    sides = inherited | trained | Sides(validation=splits.sides.validation, test=splits.sides.test)
    return replace(splits, train=[], sides=sides), episodes


def _load(source: LogSource) -> list[Episode]:
    episodes, counts = read_logs(source)
    if counts.skipped:
        log.warning(
            "Skipped %d records of the logs, or parts of them. The first: %s.", counts.skipped, counts.faults[0]
        )
    if not (usable := [episode for episode in episodes if episode.turns and episode.end != "error"]):
        raise EtudeError("No logged episode has a turn to learn from.")
    return usable


def _without_held_out(episodes: list[Episode], setup: Setup, held_out: Sequence[Task]) -> list[Episode]:
    """A log may know nothing of a task but its prompt, so that is what is compared.

    A team's first prompt is only one agent's part of the task, so there it is the task itself.
    """
    prompts = {_folded(text) for opened in openings(setup, held_out) for text in request(opened)[-1:]}
    keys = {key for own in task_keys(setup, held_out) for key in own}
    questions = "\n".join(f" {prompt} " for prompt in prompts)

    def is_held_out(episode: Episode) -> bool:
        if episode.agents:
            return not keys.isdisjoint(task_keys(setup, [setup.prepare(as_task(episode.task, 0, "the logs"))])[0])
        said = [_folded(line.text) for line in lines(episode) if line.role == "user"]
        # An environment may put words of its own around the question that a log has bare.
        return any(text in prompts or (text.count(" ") >= 3 and f" {text} " in questions) for text in said)

    if not (kept := [episode for episode in episodes if not is_held_out(episode)]):
        raise EtudeError("Every logged episode has the prompt of a held-out task. Give other logs, or other tasks.")
    if len(kept) < len(episodes):
        log.warning("Left out %d logged episodes that have the prompt of a held-out task.", len(episodes) - len(kept))
    return kept


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


@dataclass(frozen=True)
class Pools:
    """`best` are imitated. Each of `groups` is one task's episodes, whose rewards differ. Each of `batches` holds
    episodes that are alone with their tasks.
    """

    best: list[Episode]
    groups: list[list[Episode]]
    batches: list[list[Episode]]

    @classmethod
    def of(cls, episodes: Sequence[Episode], size: int, seed: int) -> "Pools":
        tasks = by_task(filter(is_scored, episodes))
        if not tasks:
            return cls(list({lines(episode): episode for episode in episodes}.values()), [], [])
        average = fmean(reward_or_zero(episode) for task in tasks for episode in task)
        rewards = {reward_or_zero(episode) for task in tasks for episode in task}
        if len(rewards) == 1 and average <= 0 and not any(episode.success for task in tasks for episode in task):
            return cls([], [], [])  # only complaints were scored
        best = {
            lines(episode): episode
            for task in tasks
            for top in [max(map(reward_or_zero, task))]
            for episode in task
            if reward_or_zero(episode) == top >= average - 1e-9 and (episode.success is not False or episode.verdict)
        }
        alone = [task[0] for task in tasks if len(task) == 1]
        random.Random(seed).shuffle(alone)
        batches = [alone[start : start + size] for start in range(0, len(alone), size)] if deviations(alone)[1] else []
        return cls(list(best.values()), [task for task in tasks if deviations(task)[1]], batches)
