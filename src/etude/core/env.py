"""An environment is a plain class, made anew for each episode."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, overload

from etude.core.tools import Method


class Env:
    """Subclass this with a `prompt`, `@tool` methods, and `success` or `@reward` methods.

    The subclass's docstring is the system prompt. These hooks are optional:

    - `success(self, episode) -> bool`: the ground truth, and by default a reward of weight 1. Any value but True,
      False, 0 or 1 leaves the episode unscored, as it does from `well_formed` and in a `Constraint`.
    - `constraints(self, episode)`: yields an `etude.Constraint` for each rule that applies. Each of the `categories`
      then gives two reward terms, and `success` is by default that all are met.
    - `well_formed(self, episode) -> bool`: if false, every such term is 0. By default it is that the agent finished.
    - `reference(self)`: the scripted solver, a generator that yields `(tool, arguments)` and is sent each result.
      It yields a string for a plain reply.
    - `respond(self, text) -> str | None`: the user's next message after a plain reply, or None to end.
    - `metrics(self, episode) -> Mapping[str, float]`: figures to log as the episode's `metrics`. They earn nothing.
    - `guide(self) -> str`: more of the system prompt, for a model that is evaluated without having been trained.
    - `cited_sources(cls, episode, data)`: a class method that lists what an answer cites, as mappings, for `etude ask`.
    - `tasks(cls, data, split)`: a class method that generates the tasks of the split "train" or "test". What it
      returns may have an attribute `rejected`, which counts by reason the candidates that it dropped.
    - `write_tasks(cls, data, split, writer, earlier)`: a class method in which the policy `writer` writes tasks. It
      yields lists of them, with the reason under "rejected" in each that it drops. When it is resumed, `earlier` holds
      all that it yielded before.

    An annotated class attribute with a number, text or truth value is an option: `--set options.NAME=VALUE`.
    """

    defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings that suit this environment. The user's own settings win."""

    judged_defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings that are laid over `defaults` when there is a judge. They turn off whatever reads the gold answer."""

    label: ClassVar[str | None] = None
    """The task field that holds the gold answer. With a judge, a task may lack it, and then has no `success`."""

    presets: ClassVar[Mapping[str, Mapping[str, float]]] = {}
    """Named sets of reward weights, which the `reward` setting chooses from."""

    categories: ClassVar[Sequence[str]] = ()
    """Those of the `constraints`. They bring the presets `dense`, which is the default, `category` and `sparse`."""

    rates: ClassVar[Sequence[str]] = ()
    """The metrics of 0 or 1 that reports show beside success."""

    task: Any
    data: Any

    def __init__(self, task: Any = None, data: Any = None) -> None:
        if task is not None:
            self.task, self.data = task, data

    def system(self) -> str:
        """The system prompt. What many tasks share belongs here, since it is computed once for all of them."""
        docs = (cls.__doc__ for cls in type(self).__mro__ if cls.__doc__ and issubclass(cls, Env) and cls is not Env)
        return inspect.cleandoc(next(docs, ""))

    def prompt(self) -> str | Sequence[Mapping[str, Any]]:
        """The user's first message, or chat messages that end in one. Assistant turns among them are never trained."""
        raise NotImplementedError(f"{type(self).__name__} needs a `prompt(self) -> str` method")

    @classmethod
    def defaults_for(cls, data: Any) -> Mapping[str, Any]:
        """Settings that are laid over `defaults`, where they depend on the data or the options."""
        return {}

    @classmethod
    def outside_tools(cls, data: Any) -> Iterable[Mapping[str, Any]]:
        """Tools that are no methods: each has a `name`, a `description`, `parameters` and perhaps `final`.

        The method `call_tool(self, name, arguments)` checks their arguments, and runs them.
        """
        return ()

    @classmethod
    def prepare(cls, task: Any, data: Any) -> Any:
        """Check one task before use, and return it or a tidied mapping. It must also accept what it returns.

        Raise `SkipTask` to leave it out, or `EtudeError` if the row is malformed.
        """
        return task

    @classmethod
    def identity(cls, task: Any, data: Any) -> Any:
        """What makes two tasks the same, so that a held-out one is never trained on. Case and spacing don't count.

        With None, it is every field but `id` and `split`.
        """
        return None

    @classmethod
    def topic(cls, task: Any) -> str:
        """Tasks of one topic share a long system prompt. Training takes a few at a time, and computes it once."""
        return ""

    def close(self) -> None:
        """Free what the episode held. It is called after scoring, however the episode ended."""


@overload
def reward(method: Method, /) -> Method: ...
@overload
def reward(*, weight: float = 1.0) -> Callable[[Method], Method]: ...
def reward(method: Method | None = None, /, *, weight: float = 1.0) -> Method | Callable[[Method], Method]:
    """Mark a method `(self, episode) -> float` as a named part of the reward.

    If it raises, outlasts `reward_timeout` or gives no finite number, the episode is unscored.
    """

    def mark(method: Method) -> Method:
        method.__dict__["etude_weight"] = weight
        return method

    return mark if method is None else mark(method)
