"""Decides whether two tasks are the same, by what the model is shown of them.

A task has up to two keys, and two tasks that share either are the same. One is of all its fields. The other is what
`Env.identity` returns. Without that method, it is of the prompts, and of the fields that tools can reveal later.
"""

import inspect
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from etude.core.env import Env
from etude.core.episode import Episode
from etude.core.task import Task
from etude.rollout.batch import openings
from etude.rollout.inspection.code import words_in
from etude.rollout.setup import Setup
from etude.storage.sides import Sides, prompt_key
from etude.storage.task_keys import fields_key, text_key

Keys = tuple[str, ...]
"""A task's keys. The first is the one that decides a task's side of the split."""

_FEWEST_KINDS = 10


def task_keys(setup: Setup, tasks: Sequence[Task]) -> list[Keys]:
    """The keys of each prepared task."""
    by_fields = [fields_key(task or {"id": task.id}) for task in tasks]
    if all(task.identity for task in tasks):
        declared = [task.identity for task in tasks]
        if len(set(by_fields)) < len(set(declared)):  # the environment tells equal rows apart, as by their ids
            return [(key,) for key in declared]
        return list(zip(declared, by_fields, strict=True))
    prompts = _prompts(setup, tasks)
    revealed = _revealed_fields(setup)
    shown = [
        text_key([prompt, {name: task[name] for name in revealed & task.keys()}])
        for prompt, task in zip(prompts, tasks, strict=True)
    ]
    # A game with one prompt and a few hidden states has nothing to hold out but its rows.
    kinds = len(set(shown))
    repeats_one_prompt = all(prompt == prompts[0] for prompt in prompts) and len(tasks) >= 2 * kinds
    if kinds < _FEWEST_KINDS and (repeats_one_prompt or not _prompt_reads_task(setup)):
        return [(key,) for key in by_fields]
    keys: list[Keys] = []
    for prompt, shown_key, fields in zip(prompts, shown, by_fields, strict=True):
        keys.append((fields,) if prompt is None else (shown_key, fields))
    return keys


def trained_on(setup: Setup, tasks: Sequence[Task], sides: Sides) -> list[bool]:
    """For each task, whether the model with this record was trained on it."""
    if not (sides.train or sides.prompts):
        return [False] * len(tasks)
    by_prompt = _tasks_with_trained_prompts(setup, tasks, sides)
    return [
        sides.side_of(keys) == "train" or seen for keys, seen in zip(task_keys(setup, tasks), by_prompt, strict=True)
    ]


def with_trained_prompts(episodes: Sequence[Episode], sides: Sides) -> list[bool]:
    """For each episode, whether a log had its prompt. That says nothing where most tasks share their prompts."""
    keys = list(map(prompt_key, episodes))
    prompts_tell_tasks_apart = len(set(keys)) > len({episode.task_id for episode in episodes}) / 2
    return [prompts_tell_tasks_apart and key in sides.prompts for key in keys]


def _tasks_with_trained_prompts(setup: Setup, tasks: Sequence[Task], sides: Sides) -> list[bool]:
    if not sides.prompts or setup.driver.agent_function:
        return [False] * len(tasks)
    return with_trained_prompts(openings(setup, tasks), sides)


def _prompts(setup: Setup, tasks: Sequence[Task]) -> list[list[Any] | None]:
    """The text of each task's opening messages, or None where the environment failed to give them."""
    if setup.driver.agent_function:
        return [[] for _ in tasks]
    return [
        None if opened.end == "error" else [message["content"] for message in opened.messages]
        for opened in openings(setup, tasks)
    ]


def _revealed_fields(setup: Setup) -> set[str]:
    """The task fields that the code reads on the way to something which the model sees after its first turn."""
    env = setup.env
    function = setup.driver.agent_function
    if function:
        task_parameter = next(iter(inspect.signature(function).parameters))
        return _fields_read(words_in(function), task_parameter) - {"id"}
    methods = [name for name, tool in setup.tools.items() if not tool.final and not tool.is_outside]
    methods += [hook for hook in ("respond", "call_tool") if setup.has(hook)]
    methods += setup.driver.later_prompts
    if not methods:
        return set()
    return _fields_read(_reachable_words(env, ["__init__", *methods]), "task") - {env.label}


def _prompt_reads_task(setup: Setup) -> bool:
    if setup.driver.agent_function:
        return True
    return "task" in _reachable_words(setup.env, ["__init__", "system", "prompt"])


def _reachable_words(env: type[Env], methods: Iterable[str]) -> list[str]:
    """The words in these methods of the user's, and of all that they call on `self`."""
    words: list[str] = []
    waiting = set(methods)
    visited: set[str] = set()
    while waiting:
        name = waiting.pop()
        visited.add(name)
        for cls in env.__mro__:
            own = [] if cls is Env else list(words_in(vars(cls).get(name)))
            words += [*own, ""]
            waiting |= {after for before, after in pairwise(own) if before == "self"} - visited
    return words


def _fields_read(words: Iterable[str], task: str) -> set[str]:
    """The names in `task["name"]`, `task.name` and `task.get("name")`."""
    return {after for before, after in pairwise(word for word in words if word != "get") if before == task}
