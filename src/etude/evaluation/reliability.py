"""pass^k, which measures how reliably a policy solves a task that it is given again and again."""

from collections.abc import Iterable
from math import comb
from statistics import fmean

from etude.core.episode import Episode
from etude.core.errors import EtudeError
from etude.evaluation.statistics import outcome


def pass_hat_k(episodes: Iterable[Episode], k: int) -> float:
    """The chance that `k` independent episodes of a task all succeed, as a mean over the tasks.

    `episodes` are one policy's, with at least `k` for each task. A task with `c` successes in `n` episodes counts as
    `comb(c, k) / comb(n, k)`, the unbiased estimate of Yao et al. 2024. As in a report, an episode that broke is a
    failure, and one with no gold answer is left out.
    """
    by_task: dict[str, list[bool]] = {}
    for episode in episodes:
        result = outcome(episode)
        if result is not None:
            by_task.setdefault(episode.task_id, []).append(result)
    if k < 1 or not by_task:
        raise EtudeError("pass^k needs a k of 1 or more, and episodes that have a `success`.")
    for task_id, results in by_task.items():
        if len(results) < k:
            raise EtudeError(f"pass^{k} needs {k} episodes of each task, and task {task_id} has {len(results)}.")
    return fmean(comb(sum(results), k) / comb(len(results), k) for results in by_task.values())
