"""Draws trips until there are enough distinct ones that have a budget."""

import logging
from collections.abc import Callable
from typing import Any

from etude.envs.generated import GeneratedTasks
from etude.envs.travel.query import Query

log = logging.getLogger("etude")


def draw_tasks(
    split: str,
    levels: list[int],
    count: int,
    seed: int,
    *,
    tries: int,
    draw: Callable[[int], dict[str, Any] | None],
    set_budget: Callable[[dict[str, Any], Query, int], str | None],
    word: Callable[[Query], str],
) -> GeneratedTasks:
    """Return up to `count` tasks, with the levels in turn. It stops at a task that `tries` draws don't give.

    `draw` gives a trip of a level, or None. `set_budget` adds its budget, or returns why it can have none.
    """
    tasks = GeneratedTasks()
    seen = set[str]()
    for number in range(count):
        difficulty = levels[number % len(levels)]
        for _ in range(tries):
            task = draw(difficulty)
            if task is None:
                continue
            query = Query.of(task)
            if query.seed in seen:
                continue
            if fault := set_budget(task, query, difficulty):
                tasks.rejected[fault] += 1
                continue
            seen.add(query.seed)
            name = f"{split}-{seed}-{number}"
            tasks.append({"id": name, "query": word(Query.of(task)), "difficulty": difficulty} | task)
            break
        else:
            log.warning("The sandbox gave only %d of %d %s tasks.", number, count, split)
            break
    return tasks
