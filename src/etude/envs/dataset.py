"""An environment for a dataset of prompts, whose reward functions have the signature of TRL's `GRPOTrainer`."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import etude

RewardFunction = Callable[..., Any]


class DatasetEnv(etude.Env):
    """One reply to each row's `prompt`, scored by reward functions that were written for TRL.

    A subclass sets `reward_funcs`, and its tasks are the dataset's rows. A `prompt` is text or chat messages. Each
    function, sync or async, is called for one episode at a time. It gets `prompts`, `completions`, `completion_ids` and
    each other column as lists of one item, and returns a list of one number. None adds nothing to the reward, and an
    episode for which every function gives None is unscored.
    """

    etude_base_class = True

    reward_funcs: ClassVar[Sequence[RewardFunction]] = ()
    """The reward functions. Each is a component of the reward, under its own name."""
    reward_weights: ClassVar[Sequence[float] | None] = None
    """The weight of each function. By default each is 1."""
    success_func: ClassVar[RewardFunction | None] = None
    """A function of the same signature, whose value of 1 or more is success. It is reported, and earns nothing."""

    _components: ClassVar[Sequence[str]] = ()
    _abstentions = 0

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if vars(cls).keys() & {"reward_funcs", "reward_weights"}:
            cls._add_rewards()
        if vars(cls).get("success_func"):
            method = _as_method(vars(cls)["success_func"], _as_success)
            cls.success = etude.reward(weight=0)(method)  # type: ignore[method-assign]

    def prompt(self) -> Any:
        """The row's `prompt`, or the question that `etude ask` was given."""
        return self.task["prompt"] if "prompt" in self.task else self.task["question"]

    @classmethod
    def prepare(cls, task: Any, data: Any) -> Any:
        """Refuse a row that has no `prompt`."""
        if task.get("prompt") is None:
            raise etude.EtudeError(f"a row needs a `prompt`. Its columns are: {', '.join(map(str, task))}.")
        return task

    @classmethod
    def _add_rewards(cls) -> None:
        functions = cls.reward_funcs
        if not (isinstance(functions, Sequence) and all(map(callable, functions))):
            raise etude.EtudeError(f"{cls.__name__}.reward_funcs must be a list of functions.")
        weights = [1.0] * len(functions) if cls.reward_weights is None else cls.reward_weights
        if len(weights) != len(functions):
            raise etude.EtudeError(f"{cls.__name__} has {len(functions)} reward_funcs, and {len(weights)} weights.")
        for inherited in cls._components:
            setattr(cls, inherited, None)
        names: list[str] = []
        for function, weight in zip(functions, weights, strict=True):
            name = _name_of(function)
            while name in names or name in ("steps", "judge", "task", "data") or getattr(cls, name, None) is not None:
                name += "_"
            names.append(name)
            setattr(cls, name, etude.reward(weight=weight)(_as_method(function, DatasetEnv._as_reward)))
        cls._components = names

    def _as_reward(self, value: Any) -> Any:
        if value is not None:
            return value
        self._abstentions += 1
        if self._abstentions == len(self._components):
            raise etude.SkipTask("every reward function gave None")
        return 0.0


def _as_success(env: DatasetEnv, value: Any) -> bool:
    if value is None:
        raise etude.SkipTask("success_func gave None")
    return bool(value >= 1)


def _name_of(function: RewardFunction) -> str:
    named = function.func if isinstance(function, functools.partial) else function
    return str(getattr(named, "__name__", type(named).__name__)).strip("<>")


def _as_method(function: RewardFunction, convert: Callable[[DatasetEnv, Any], Any]) -> Callable[..., Any]:
    """A method `(self, episode)` that wraps the function, so that a resumed run notices a change of its code."""

    def method(env: DatasetEnv, episode: etude.Episode) -> Any:
        return convert(env, _only(function(**_keywords(env, episode))))

    async def async_method(env: DatasetEnv, episode: etude.Episode) -> Any:
        return convert(env, _only(await function(**_keywords(env, episode))))

    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
    return functools.wraps(function, updated=())(async_method if is_async else method)


def _keywords(env: DatasetEnv, episode: etude.Episode) -> dict[str, Any]:
    prompt = env.task["prompt"]
    text = episode.answer or ""
    columns = {name: [value] for name, value in env.task.items() if name not in ("prompt", "completion")}

    def log_metric(name: str, value: float) -> None:
        episode.metrics[name] = float(value)

    return columns | {
        "prompts": [prompt],
        "completions": [text if isinstance(prompt, str) else [{"role": "assistant", "content": text}]],
        "completion_ids": [[trace.tokens[position] for trace in episode.traces for position in trace.written]],
        "trainer_state": None,
        "log_metric": log_metric,
        "log_extra": lambda column, values: None,
    }


def _only(values: Any) -> Any:
    if not hasattr(values, "__len__") or len(values) != 1:
        raise ValueError(f"it returned {values!r:.80}, and not a list with one value for the one completion")
    return values[0]
