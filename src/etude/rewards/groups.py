"""Finds the groups among stored episodes. Episodes of different tasks never share a group, even with one task id."""

import math
import os
from collections.abc import Iterable
from itertools import pairwise, takewhile

from etude.core.episode import Episode, is_turn
from etude.core.errors import EtudeError
from etude.core.task import fingerprint
from etude.rewards.judges.case import lines
from etude.storage.episodes import read_episodes
from etude.storage.run import Run

MAX_GROUP = 16

EpisodeSource = str | os.PathLike[str] | Iterable[Episode]
"""An episode file, a run folder, or episodes."""


def stored(source: EpisodeSource) -> list[Episode]:
    """Return the episodes of `source`. Objects are copied, so that the caller's stay unchanged."""
    if not isinstance(source, str | os.PathLike):
        return [episode.model_copy(deep=True) for episode in source]
    episodes = list(Run(source).episodes() if Run.exists(source) else read_episodes(source))
    if not episodes:
        raise EtudeError(f"{source} holds no episode.")
    return episodes


def request(episode: Episode) -> list[str]:
    """Return what the user said before the first turn. That includes the questions of any few-shot examples."""
    opening = list(takewhile(lambda message: not is_turn(message), episode.messages))
    return [line.text for line in lines(episode.model_copy(update={"messages": opening})) if line.role == "user"]


def by_task(episodes: Iterable[Episode]) -> list[list[Episode]]:
    """Group episodes by their task.

    An id may be a row number, which two files can share. So the task's fields count too, or else its request.
    """
    found: dict[object, list[Episode]] = {}
    for episode in episodes:
        key = episode.task_id, fingerprint(episode.task or request(episode))
        found.setdefault(key, []).append(episode)
    return list(found.values())


def judged_together(episodes: Iterable[Episode]) -> list[list[Episode]]:
    """Group episodes by their task, and split a group of more than `MAX_GROUP` into even parts."""
    groups = []
    for group in by_task(episodes):
        parts = math.ceil(len(group) / MAX_GROUP)
        bounds = [len(group) * number // parts for number in range(parts + 1)]
        groups += [group[start:end] for start, end in pairwise(bounds)]
    return groups
