"""Sets a threshold from votes on labelled tasks, within a limit of time."""

import math
import random
import time
from collections.abc import Sequence

from etude.core.episode import Episode
from etude.core.policy import Policy
from etude.core.task import Task
from etude.evaluation.progress import Bar
from etude.evaluation.splits.identity import task_keys
from etude.evaluation.votes.threshold import FEWEST_TASKS, Threshold, fit_threshold
from etude.evaluation.votes.voting import play_votes
from etude.rollout.batch import require_some_scored
from etude.rollout.setup import Setup

_FIRST_BATCH = 4
"""Tasks, whose time says how many more will fit."""


def measure_threshold(
    setup: Setup, tasks: Sequence[Task], policy: Policy, digest: str, *, generated: bool, seconds: float | None = None
) -> Threshold | None:
    """The threshold of the weights with this `digest`. None if too few tasks have a label, or fit in the `seconds`."""
    shuffled = random.Random(setup.settings.seed).sample(tasks, len(tasks))  # a file is often sorted by topic
    winners = _play_while_time_lasts(setup, shuffled, policy, seconds)
    played = shuffled[: len(winners)]
    require_some_scored(winners, played)
    keys = {key for own in task_keys(setup, played) for key in own}
    return fit_threshold(winners, setup.settings, digest, keys, generated=generated)


def _play_while_time_lasts(setup: Setup, tasks: Sequence[Task], policy: Policy, seconds: float | None) -> list[Episode]:
    """The winners of the first few tasks. It stops as soon as it is clear that too few would fit."""
    winners: list[Episode] = []
    started = time.perf_counter()
    size = len(tasks) if seconds is None else _FIRST_BATCH
    with Bar("Setting the threshold", len(tasks), seconds=seconds, together=True) as bar:
        while batch := tasks[len(winners) : len(winners) + size]:
            winners += play_votes(setup, batch, policy, first=len(winners), on_vote=bar.advance)
            if seconds is None:
                break
            spent = time.perf_counter() - started
            fitting = math.floor(max(seconds - spent, 0) * len(winners) / spent)
            if len(winners) + fitting < FEWEST_TASKS / 2:  # the first batch also fills caches, so it is the slowest
                break
            size = math.ceil(fitting / 2)  # so that a slow batch doesn't overrun the time
    return winners
