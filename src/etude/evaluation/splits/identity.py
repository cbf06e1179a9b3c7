"""Decides whether two tasks are the same, by what the model is shown of them.

A task has a few keys, and two tasks that share any are the same. One is of all its fields. Another is what
`Env.identity` returns. Without that method, the others are of the prompts, and of the fields that tools can
reveal later. Each document that `Env.written_from` names is a key too.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

from etude.core.env import Env
from etude.core.episode import Episode
from etude.core.task import Task
from etude.rollout.batch import openings
from etude.rollout.inspection.code import functions_used_by, texts_used_by, words_in
from etude.rollout.setup import Setup
from etude.storage.sides import Side, Sides, prompt_key
from etude.storage.task_keys import fields_key, text_key

Keys = tuple[str, ...]
"""A task's keys. The first is the one that decides a task's side of the split."""

_Prompt = list[tuple[str, Any]]
"""The role and the content of each opening message."""

_FEWEST_KINDS = 10


def task_keys(setup: Setup, tasks: Sequence[Task]) -> list[Keys]:
    """The keys of each prepared task."""
    return [own + documents for own, documents in own_and_document_keys(setup, tasks)]


def own_and_document_keys(setup: Setup, tasks: Sequence[Task]) -> list[tuple[Keys, Keys]]:
    """Each task's keys in two parts. It may share those of the second with tasks that are not the same as it."""
    return [(own, _document_keys(setup, task)) for task, own in zip(tasks, _own_keys(setup, tasks), strict=True)]


def _document_keys(setup: Setup, task: Task) -> Keys:
    return tuple(text_key(["document", document]) for document in setup.env.written_from(task.value, setup.data))


def _own_keys(setup: Setup, tasks: Sequence[Task]) -> list[Keys]:
    by_fields = [fields_key(task or {"id": task.id}) for task in tasks]
    if "id" in _fields_read(_reachable_words(setup.env, ["system", "prompt"]), "task"):  # the model may be shown it
        by_fields = [text_key([key, task.get("id")]) for key, task in zip(by_fields, tasks, strict=True)]
    if all(task.identity for task in tasks):
        declared = [task.identity for task in tasks]
        if len(set(by_fields)) < len(set(declared)):  # the environment tells equal rows apart, as by their ids
            return [(key,) for key in declared]
        return list(zip(declared, by_fields, strict=True))
    prompts = _prompts(setup, tasks)
    revealed = _revealed_fields(setup)
    views = [prompts]
    if not _system_prompt_is_of_task(setup.env, prompts):  # so that a task stays the same when that is reworded
        views.insert(0, [prompt and [turn for turn in prompt if turn[0] != "system"] for prompt in prompts])
    shown: list[Keys] = []
    for task, *own_views in zip(tasks, *views, strict=True):
        later = {name: task[name] for name in revealed & task.keys()}
        shown.append(tuple(text_key([view and [text for _, text in view], later]) for view in own_views))
    # A game with one prompt and a few hidden states has nothing to hold out but its rows.
    kinds = len({keys[0] for keys in shown})
    repeats_one_prompt = all(view == views[0][0] for view in views[0]) and len(tasks) >= 2 * kinds
    if kinds < _FEWEST_KINDS and (repeats_one_prompt or not _prompt_reads_task(setup)):
        return [(key,) for key in by_fields]
    keys: list[Keys] = []
    for prompt, shown_keys, fields in zip(prompts, shown, by_fields, strict=True):
        keys.append((fields,) if prompt is None else (*shown_keys, fields))
    return keys


def earlier_sides(setup: Setup, tasks: Sequence[Task], keys: Sequence[Keys], sides: Sides) -> list[Side | None]:
    """For each task, its side in the record of a model's training, if it has one."""
    if not sides.prompts or setup.driver.agent_function:
        return list(map(sides.side_of, keys))
    found: list[Side | None] = []
    for own, prompt in zip(keys, _prompt_keys(openings(setup, tasks)), strict=True):
        found.append("train" if sides.prompts.intersection(prompt) else sides.side_of([*own, *prompt]))
    return found


def trained_on(setup: Setup, tasks: Sequence[Task], sides: Sides) -> list[bool]:
    """For each task, whether the model with this record was trained on it."""
    if not (sides.train or sides.prompts):
        return [False] * len(tasks)
    return [side == "train" for side in earlier_sides(setup, tasks, task_keys(setup, tasks), sides)]


def held_out_episodes(episodes: Sequence[Episode], sides: Sides) -> list[Episode]:
    """The episodes of tasks that the model with this record was not trained on, as far as an episode can show it."""
    return [
        episode
        for episode, prompt in zip(episodes, _prompt_keys(episodes), strict=True)
        if sides.prompts.isdisjoint(prompt) and fields_key(episode.task) not in sides.train
    ]


def _prompt_keys(episodes: Sequence[Episode]) -> list[Keys]:
    """The key of each episode's prompt. There is none where most tasks share their prompts, since it says nothing."""
    keys = list(map(prompt_key, episodes))
    prompts_tell_tasks_apart = len(set(keys)) > len({episode.task_id for episode in episodes}) / 2
    return [(key,) if prompts_tell_tasks_apart else () for key in keys]


def _prompts(setup: Setup, tasks: Sequence[Task]) -> list[_Prompt | None]:
    """Each task's opening messages, or None where the environment failed to give them."""
    if setup.driver.agent_function:
        return [[] for _ in tasks]
    return [
        None if opened.end == "error" else [(message["role"], message["content"]) for message in opened.messages]
        for opened in openings(setup, tasks)
    ]


def _system_prompt_is_of_task(env: type[Env], prompts: Sequence[_Prompt | None]) -> bool:
    """Whether it may depend on the task, through `system`, an attribute that `__init__` sets, or `prompt`."""
    words = _reachable_words(env, ["system"])
    if not any(words):  # it is the docstring, so any difference between the tasks comes from `prompt`
        return len({dict(prompt).get("system") for prompt in prompts if prompt}) > 1
    return "task" in words or ("self" in words and "task" in _reachable_words(env, ["__init__"]))


def _revealed_fields(setup: Setup) -> set[str]:
    """The task fields that the code reads on the way to something which the model sees after its first turn."""
    env = setup.env
    if setup.driver.agent_function:
        return _fields_read_by_agent(setup.driver.agent_function) - {"id"}
    methods = [name for name, tool in setup.tools.items() if not tool.final and not tool.is_outside]
    methods += [hook for hook in ("respond", "call_tool") if setup.has(hook)]
    methods += setup.driver.later_prompts
    if not methods:
        return set()
    return _fields_read(_reachable_words(env, ["__init__", *methods]), "task") - {env.label}


def _fields_read_by_agent(agent: Callable[..., Any]) -> set[str]:
    """The names that the agent and its helpers read from their arguments, and those in their templates."""
    names: set[str] = set()
    for function in functions_used_by(agent):
        words = list(words_in(function))
        for parameter in inspect.signature(function).parameters:
            names |= _fields_read(words, parameter)
        for text in texts_used_by(function):
            names.update(re.findall(r"\{\s*(\w+)", text))
    return names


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
