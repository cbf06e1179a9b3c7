"""An environment is a plain class, made anew for each episode. Every method that Etude calls is declared here."""

import inspect
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, overload

from etude.core.allowed import Pattern
from etude.core.constraint import Constraint
from etude.core.episode import Episode
from etude.core.table import Table
from etude.core.tools import Function


def optional(method: Function) -> Function:
    """Mark a hook that Etude calls only where a subclass overrides it."""
    method.__dict__["etude_optional"] = True
    return method


def is_placeholder(member: object) -> bool:
    """Whether this attribute of an environment is an `optional` hook that no subclass has overridden."""
    return getattr(member, "etude_optional", None) is True


def find_hook(env: object, name: str) -> Callable[..., Any] | None:
    """The hook of an environment or of its class. It is None unless a subclass has put a method there."""
    member = getattr(env, name, None)
    return member if callable(member) and not is_placeholder(member) else None


class Env:
    """The base class of environments. Give a subclass a `prompt`, `@tool` methods, and `success` or `@reward` methods.

    The subclass's docstring is the system prompt. `self.task` is the task, and `self.data` is what `--data` names.
    Every method but `prompt` is optional, and any method of an instance but `reference` may be async. Set an inherited
    hook to None to turn it off.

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
    """The categories of the `constraints`. They bring the presets `dense` (the default), `category` and `sparse`."""

    rates: ClassVar[Sequence[str]] = ()
    """The metrics of 0 or 1 that reports show beside success."""

    refuses_disallowed: ClassVar[bool] = True
    """Whether a call outside `allowed` is refused. If not, a policy that cannot sample under a mask is not limited."""

    safe_to_repeat: ClassVar[bool] = False
    """Whether its tools change nothing outside the episode. Only then do `ask` and `serve` vote by default.

    A subclass that adds or replaces a tool must declare it again.
    """

    etude_base_class = True  # in a class's own namespace: its docstring is for programmers, and is no system prompt

    task: Any
    data: Any

    def __init__(self, task: Any = None, data: Any = None) -> None:
        if task is not None:
            self.task = task
            self.data = data

    def __init_subclass__(cls, **keywords: Any) -> None:
        """In `class Mine(Env, Mixin)`, the mixin's hooks win over the placeholders, though `Env` stands first."""
        super().__init_subclass__(**keywords)
        declared = {name for base in cls.__mro__ if "etude_base_class" in vars(base) for name in vars(base)}
        for name in sorted(declared):
            if name.startswith("_") or not is_placeholder(_unbound(inspect.getattr_static(cls, name))):
                continue
            for base in cls.__mro__:
                if name in vars(base) and not is_placeholder(_unbound(vars(base)[name])):
                    setattr(cls, name, vars(base)[name])
                    break

    # What the model is told

    def system(self) -> str:
        """The system prompt. What many tasks share belongs here, since it is computed once for all of them."""
        for cls in type(self).__mro__:
            if cls.__doc__ and issubclass(cls, Env) and "etude_base_class" not in vars(cls):
                return inspect.cleandoc(cls.__doc__)
        return ""

    def prompt(self) -> str | Sequence[Mapping[str, Any]]:
        """The user's first message, or chat messages that end in one. Assistant turns among them are never trained."""
        raise NotImplementedError(f"{type(self).__name__} needs a `prompt(self) -> str` method")

    @optional
    def prompt_hints(self) -> str | Awaitable[str]:
        """What the environment has looked up for this task, such as stored values. It is added to the prompt.

        It also runs on held-out tasks and real questions, so it must never read the gold answer.
        """
        return ""

    @optional
    def guide(self) -> str | Awaitable[str]:
        """More of the system prompt, for a model that is evaluated without having been trained."""
        return ""

    @optional
    def respond(self, text: str) -> str | Awaitable[str | None] | None:
        """The user's next message after the model's plain reply `text`, or None to end the episode."""
        return None

    # What the model may write

    @optional
    def allowed(
        self, tool: str, argument: str
    ) -> Iterable[Any] | Pattern | Awaitable[Iterable[Any] | Pattern | None] | None:
        """What this argument may be in the next turn: None for no limit, a list of values, or an `etude.Pattern`.

        It is asked before each turn, for every argument of every tool. A local model samples and learns under the
        answers, and another policy's call outside them is refused. An empty list makes the tool uncallable in that
        turn. It also runs on held-out tasks and real questions, so it must never read the gold answer.
        """
        return None

    @optional
    def likely_values(
        self, tool: str | None, argument: str | None
    ) -> Iterable[Any] | Pattern | Awaitable[Iterable[Any] | Pattern | None] | None:
        """The values most worth trying, where training searches for a first success. It answers as `allowed` does.

        The search tries these before any other. Nothing else is limited by them, so they may miss the right value, and
        no result is measured with their help. For a plain reply, `tool` and `argument` are None, and the answer is a
        list of texts or a `Pattern` with a `regex`. For a tool with no arguments, `argument` is None, and an empty list
        leaves the tool out.
        """
        return None

    # Tools that are no methods

    @classmethod
    def outside_tools(cls, data: Any) -> Iterable[Mapping[str, Any]]:
        """Tools that `call_tool` runs. Each has a `name`, a `description`, `parameters` and perhaps `final`."""
        return ()

    @optional
    def call_tool(self, name: str, arguments: dict[str, Any]) -> Any:
        """Run a call of one of the `outside_tools`, and return its result.

        Its arguments fit its schema, unless the tool is listed with `"checks_itself": True`.
        """
        raise NotImplementedError(f"{type(self).__name__} has no `call_tool` method")

    # Scoring

    @optional
    def success(self, episode: Episode) -> bool | Awaitable[bool]:
        """Whether the task was solved. It is the ground truth, and by default also a reward of weight 1.

        Any value but True, False, 0 or 1 leaves the episode unscored.
        """
        raise NotImplementedError(f"{type(self).__name__} has no `success` method")

    @optional
    def constraints(
        self, episode: Episode
    ) -> Iterable[Constraint] | AsyncIterable[Constraint] | Awaitable[Iterable[Constraint]]:
        """Yield an `etude.Constraint` for each rule that applies.

        Each of the `categories` then gives two reward terms, and success is by default that all rules are met.
        """
        return ()

    @optional
    def well_formed(self, episode: Episode) -> bool | Awaitable[bool]:
        """Whether the answer can be held against the `constraints`. If it cannot, each of their terms is 0.

        Without this method, an answer is well formed if the agent finished. Any value but True, False, 0 or 1 leaves
        the episode unscored.
        """
        raise NotImplementedError(f"{type(self).__name__} has no `well_formed` method")

    @optional
    def metrics(self, episode: Episode) -> Mapping[str, float] | Awaitable[Mapping[str, float]]:
        """Figures to log as the episode's `metrics`. They earn nothing."""
        return {}

    @optional
    def reference(self) -> Iterable[Any]:
        """The scripted solver: a generator that yields `(tool, arguments)` and is sent each result.

        It yields a string for a plain reply. The warm start imitates it, and `etude check` tests the tasks with it.
        """
        raise NotImplementedError(f"{type(self).__name__} has no `reference` method")

    @classmethod
    @optional
    def constant_moves(cls, data: Any) -> Iterable[Any]:
        """Moves that ignore the task, as `reference` would yield them. `etude check` says what the best one scores."""
        return ()

    def close(self) -> None:
        """Free what the episode held. It is called after scoring, however the episode ended."""

    # Votes and answers

    @optional
    def outcome(self, episode: Episode) -> object:
        """What a vote compares with `==`. By default it is the answer, without the spaces around it.

        None means that the episode has nothing to stand behind, and never wins. It is called before scoring, and on
        real questions, so it must never read the gold answer.
        """
        return (episode.answer or "").strip() or None

    @optional
    def show_answer(self, episode: Episode) -> Mapping[str, str | Table] | Awaitable[Mapping[str, str | Table]]:
        """What a person is shown in place of the answer's text: by title, a text or an `etude.Table`.

        `ask` and the served agent call it for an episode that has an outcome.
        """
        return {}

    @classmethod
    @optional
    def cited_sources(cls, episode: Episode, data: Any) -> Iterable[Mapping[str, Any]]:
        """The sources that the episode's answer cites, which `ask` and the served agent show."""
        return ()

    # Tasks and settings

    @classmethod
    @optional
    def tasks(cls, data: Any, split: str) -> Iterable[Any]:
        """Generate the tasks of the split "train" or "test", as mappings or dataclasses.

        What it returns may have an attribute `rejected`, which counts by reason the candidates that it dropped.
        """
        raise NotImplementedError(f"{cls.__name__} has no `tasks` method")

    @classmethod
    @optional
    def write_tasks(
        cls, data: Any, split: str, writer: Any, earlier: Sequence[Mapping[str, Any]]
    ) -> Iterable[Sequence[Any]]:
        """Have the `etude.Policy` `writer` write tasks, and yield lists of them, for `etude tasks --writer`.

        A task that is dropped has the reason under "rejected". On a resume, `earlier` holds all that was yielded.
        """
        raise NotImplementedError(f"{cls.__name__} has no `write_tasks` method")

    @classmethod
    def prepare(cls, task: Any, data: Any) -> Any:
        """Check one task before use, and return it or a tidied mapping. It must also accept what it returns.

        Raise `SkipTask` to leave it out, or `EtudeError` if the row is malformed.
        """
        return task

    @classmethod
    def identity(cls, task: Any, data: Any) -> Any:
        """What makes two tasks the same, so that a held-out one is never trained on. Case and spacing don't count.

        With None, tasks are the same if the model is shown the same: their prompts, and the fields that tools read.
        Tasks that differ only in `id` and `split` are the same too.
        """
        return None

    @classmethod
    def written_from(cls, task: Any, data: Any) -> Iterable[Any]:
        """The documents that a task is about, as JSON values. Tasks that share one are never on different sides.

        So no training question is about the mail of a test question, though the two questions differ.
        """
        return ()

    @classmethod
    def is_generated(cls, task: Any, data: Any) -> bool:
        """Whether a program wrote this task in the place of a user. A result on such tasks says so."""
        return False

    @classmethod
    def topic(cls, task: Any) -> str:
        """Tasks of one topic share a long system prompt. Training takes several at a time, and computes it once.

        Without this method, tasks are of one topic if `system` gives the same for them.
        """
        return ""

    @classmethod
    def defaults_for(cls, data: Any) -> Mapping[str, Any]:
        """Settings that are laid over `defaults`, where they depend on the data or the options."""
        return {}

    @classmethod
    def defaults_for_training(cls, method: str, data: Any) -> Mapping[str, Any]:
        """Settings that are laid over those of `defaults_for` in a training run. `method` is its method's name."""
        return {}


def _unbound(member: object) -> object:
    return member.__func__ if isinstance(member, classmethod) else member


@overload
def reward(method: Function, /) -> Function: ...
@overload
def reward(*, weight: float = 1.0) -> Callable[[Function], Function]: ...
def reward(method: Function | None = None, /, *, weight: float = 1.0) -> Function | Callable[[Function], Function]:
    """Mark a method `(self, episode) -> float` as a named part of the reward, which counts with this `weight`.

    If it raises, outlasts `reward_timeout` or gives no finite number, the episode is unscored.
    """

    def mark(method: Function) -> Function:
        method.__dict__["etude_weight"] = weight
        return method

    return mark if method is None else mark(method)
