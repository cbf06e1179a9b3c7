"""The environments `reasoning-gym:TASK`. Success is a score of 1, and no question is in both splits.

Some of the suite's scorers pass the answer to `eval`. Here they get a parser in its place, or the task is refused.
"""

import ast
import dataclasses
import functools
import math
import re
import types
import typing
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import permutations
from typing import Any, ClassVar

import numpy as np

import etude
from etude.envs.generated import GeneratedTasks
from etude.envs.suites.isolation import Isolation
from etude.envs.suites.suite import SuiteEnv, cached_for_class, import_extra, require_member, split_of, text_digest
from etude.envs.travel.calculator import calculate

_DEFAULT_OPTIONS = {"seed": 0, "size": 2000}
_MOST_LIKELY_WORDS = 100
_MOST_PERMUTED_WORDS = 4
_NUMBER = r"-?[0-9]{1,15}(\.[0-9]{1,6})?"
_ASKS_FOR_WORD = re.compile(r"\b(one|single|the) word\b")
_RUNS_PYTHON = {"eval", "exec", "parse_expr", "sympify"}
_PARSERS = {"eval": ast.literal_eval, "parse_expr": lambda text: float(calculate(text))}


class ReasoningGymEnv(SuiteEnv):
    """Solve the problem. Give only the answer, in the format that the problem asks for."""

    defaults: ClassVar[Mapping[str, Any]] = {"max_turns": 1}
    label = "answer"

    _scorer: ClassVar[Callable[..., float]]

    def prompt(self) -> str:
        return str(self.task["question"])

    @etude.tool(final=True)
    def answer(self, text: str) -> None:
        """Give the answer."""

    def likely_values(self, tool: str | None, argument: str | None) -> etude.Pattern | None:
        """The words that set this question apart from the task's others, any number if one is, or a word if asked."""
        usual = _usual_words(type(self))
        own = [re.escape(word) for word in dict.fromkeys(_words(self.prompt())) if word not in usual]
        if tool != "answer" or not own:
            return None
        if len(own) <= _MOST_PERMUTED_WORDS:
            lists = [order for length in range(1, len(own) + 1) for order in permutations(own, length)]
            ways = ["(, | )".join(order) for order in lists]
        else:
            word = f"({'|'.join(own[:_MOST_LIKELY_WORDS])})"
            ways = [f"{word}((, | ){word}){{0,{len(own)}}}"]
        if any(re.fullmatch(_NUMBER, word) for word in _words(self.prompt()) if word not in usual):
            ways.append(_NUMBER)
        if _ASKS_FOR_WORD.search(self.prompt()):
            ways.append("[a-z]{2,15}")
        return etude.Pattern("|".join(ways))

    def success(self, episode: etude.Episode) -> bool:
        return self.score(episode) >= 1

    @etude.reward(weight=0)
    def score(self, episode: etude.Episode) -> float:
        """The suite's own score from 0 to 1, which gives partial credit."""
        if episode.answer is None:
            return 0.0
        try:
            return self._score(episode.answer.strip(), self.task)
        except Exception:
            # Some scorers raise on an answer that they cannot parse. Only a task that fails on its own gold is broken.
            self._score(self.task["answer"], self.task)
            return 0.0

    def reference(self) -> Iterator[tuple[str, dict[str, Any]]]:
        if self.task["answer"] is None:
            raise etude.EtudeError(f"{self.etude_name} has a checker and no gold answers, so it has no reference.")
        yield "answer", {"text": str(self.task["answer"])}

    @classmethod
    def tasks(cls, data: Any, split: str) -> GeneratedTasks:
        generated = _generate(cls)
        tasks = [task for task in generated if split_of(task["id"]) == split]
        if not tasks:
            raise etude.EtudeError(
                f"{cls.etude_name} gave {len(generated)} different questions, and none falls in the {split} split. "
                "Raise options.size, or widen the task's other options."
            )
        return GeneratedTasks(tasks, generated.rejected.elements())

    @classmethod
    def prepare(cls, task: Any, data: Any) -> Any:
        if not str(task.get("question") or "").strip():
            raise etude.EtudeError("a task needs a `question`.")
        return task

    @classmethod
    def identity(cls, task: Any, data: Any) -> Any:
        return task["question"]

    @classmethod
    def defaults_for(cls, data: Any) -> Mapping[str, Any]:
        _dataset(cls)  # so that wrong options are refused before anything else is done
        return {}

    @classmethod
    def _score(cls, answer: str | None, task: Mapping[str, Any]) -> float:
        metadata = task.get("metadata") or {}
        if isinstance(metadata, str):
            metadata = ast.literal_eval(metadata)
        with Isolation(0).active():
            return float(cls._scorer(_dataset(cls), answer, {**task, "metadata": metadata}))


@functools.cache
def reasoning_gym_env(name: str) -> type[ReasoningGymEnv]:
    """The environment of one of reasoning-gym's tasks. Subclass it to add tools or rewards."""
    datasets = import_extra("reasoning_gym.factory", "reasoning-gym").DATASETS
    require_member("reasoning-gym task", name, datasets)
    if name == "composite":
        raise etude.EtudeError("reasoning-gym:composite is not supported. Name one of the tasks that it would mix.")
    dataset, config = datasets[name]
    hints = typing.get_type_hints(config)
    members = {
        "etude_name": f"reasoning-gym:{name}",
        "etude_option_types": {field.name: hints[field.name] for field in dataclasses.fields(config) if field.init},
        "_scorer": staticmethod(_without_eval(dataset.score_answer, name)),
    }
    return type(name, (ReasoningGymEnv,), members)


def _without_eval(scorer: types.FunctionType, name: str) -> Callable[..., float]:
    """A copy of the scorer, in which the global names that would run the answer as Python are parsers."""
    for used in _RUNS_PYTHON.intersection(scorer.__code__.co_names):
        is_global = used == "eval" or used in scorer.__globals__
        if not (is_global and used in _PARSERS):
            raise etude.EtudeError(
                f"reasoning-gym:{name} is not supported, since its scorer runs the model's answer as Python."
            )
    names = scorer.__globals__ | _PARSERS
    return types.FunctionType(scorer.__code__, names, scorer.__name__, scorer.__defaults__, scorer.__closure__)


@cached_for_class
def _dataset(env: type[ReasoningGymEnv]) -> Any:
    """The suite's dataset for an environment class, with that class's options."""
    create = import_extra("reasoning_gym", "reasoning-gym").create_dataset
    try:
        with Isolation(0).active():
            return create(env.etude_name.partition(":")[2], **{**_DEFAULT_OPTIONS, **env.suite_options})
    except (AssertionError, ValueError, TypeError) as error:
        raise etude.EtudeError(f"{env.etude_name} refuses its options: {error}.") from None


@cached_for_class
def _generate(env: type[ReasoningGymEnv]) -> GeneratedTasks:
    """The tasks of both splits, each question once. They are JSON values, so that a run can keep a copy."""
    dataset = _dataset(env)
    tasks: dict[str, dict[str, Any]] = {}
    faults = []
    with Isolation(dataset.seed).active():
        for index in range(len(dataset)):
            entry = dataset[index]
            digest = text_digest(entry["question"])
            if digest in tasks:
                faults.append("repeated question")
            else:
                task = {"id": digest, "question": entry["question"], "answer": entry["answer"]}
                # Scorers compare with tuples and sets, which JSON would turn into lists.
                tasks[digest] = task | {"metadata": repr(_as_literal(entry["metadata"]))}
    return GeneratedTasks(tasks.values(), faults)


def _words(text: str) -> list[str]:
    return re.findall(r"-?\w+(?:[.,'-]\w+)*", text)


@cached_for_class
def _usual_words(env: type[ReasoningGymEnv]) -> set[str]:
    """The words of most training questions, which are those of the task's instructions."""
    questions = [task["question"] for task in _generate(env) if split_of(task["id"]) == "train"]
    counts = Counter(word for question in questions for word in set(_words(question)))
    return {word for word, count in counts.items() if count > len(questions) / 2}


def _as_literal(value: Any) -> Any:
    """A value that `ast.literal_eval` reads back. NumPy's become Python's, and any other object becomes its text."""
    if isinstance(value, np.ndarray | np.generic):
        return _as_literal(value.tolist())
    if isinstance(value, Mapping):
        return {_as_literal(key): _as_literal(item) for key, item in value.items()}
    for container in (list, tuple, set):
        if isinstance(value, container):
            return container(map(_as_literal, value))
    is_finite_float = type(value) is float and math.isfinite(value)
    return value if is_finite_float or type(value) in (str, int, bool, types.NoneType) else str(value)
