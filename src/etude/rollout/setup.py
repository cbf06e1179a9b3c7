"""An environment class joined to its data and settings. Mistakes in the class surface here, before any episode."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from etude.core import shaping
from etude.core.env import Env
from etude.core.episode import JUDGE, PROGRAM, STEPS, SUCCESS, Fault, Message
from etude.core.errors import EtudeError, SkipTask, describe, unknown
from etude.core.exits import exits_as_errors
from etude.core.redaction import lacks_secret, redacted, remember_environment, remember_secrets
from etude.core.settings import Settings, Stage, merge
from etude.core.task import Task, as_task
from etude.core.team import Team
from etude.core.tools import Tool, build_tool, outside_tool
from etude.rewards.programs.episode_signals import CORRECT, episode_signals
from etude.rewards.programs.program import Program, Reward
from etude.rewards.programs.signals import Signal
from etude.rollout.lookup import EnvLike, env_name, find_env, portable
from etude.rollout.own_agent.env import OwnAgent
from etude.storage.task_keys import text_key

_LENIENT = ConfigDict(coerce_numbers_to_str=True)
_HOOKS = {SUCCESS, "reference", "respond", "tasks", "task", "data", *vars(Env)}


@dataclass(frozen=True)
class Setup:
    name: str
    env: type[Env]
    data: Any
    settings: Settings
    tools: dict[str, Tool]
    rewards: tuple[str, ...]
    weights: dict[str, float]
    source: EnvLike
    """What another process needs to find the environment: its name, or else the class or function itself."""
    guided: bool = False
    """Whether the system prompt ends in the environment's `guide`."""
    shots: tuple[Message, ...] = ()
    """Turns that the policy sees between the system prompt and the task. They are no part of the episode."""
    planned_faults: Mapping[int, Fault] | None = None
    """By the number of a call, the fault that it gets. With a plan, the setting `faults` draws none."""

    @classmethod
    def of(cls, env: EnvLike, data: Any = None, *layers: Mapping[str, Any]) -> "Setup":
        """`layers` are settings, laid over the environment's defaults."""
        found = find_env(env)
        given_options = Settings.of(found.defaults, *layers).options
        _take_in_secrets(data, given_options)
        optioned = _with_options(found, given_options)
        with exits_as_errors():
            defaults = merge(found.defaults, optioned.defaults_for(data))
        settings = Settings.of(defaults, *layers)
        defaults = merge(defaults, found.judged_defaults if settings.judge else {})
        if settings.program:  # it takes the place of the environment's own choice of rewards
            defaults = {name: value for name, value in defaults.items() if name not in ("reward", "weights")}
        settings = Settings.of(defaults, *layers)
        if not settings.judge and (settings.rubric or settings.judge_budget is not None):
            raise EtudeError("A rubric or a judge_budget needs a judge. Give one with --judge.")
        if found.prompt is Env.prompt:
            raise EtudeError(f"{found.__name__} needs a `prompt(self) -> str` method.")
        if issubclass(found, Team) and not _is_roster(found.agents):
            raise EtudeError(f"{found.__name__} needs `agents`: a tuple of different names.")
        tools = {name: build_tool(name, method, final) for name, method, final in _marked(found, "etude_final")}
        if clash := _HOOKS & set(tools):
            raise EtudeError(f"{found.__name__}: a tool cannot be named {min(clash)!r}, which `etude.Env` uses itself.")
        optioned = _with_options(found, settings.options)
        settings = settings.but(options={name: getattr(optioned, name) for name in settings.options})
        with exits_as_errors():
            tools |= _outside_tools(optioned, data, tools)
        rewards = tuple(name for name, _, _ in _marked(found, "etude_weight") if name != SUCCESS)
        setup = cls(env_name(found), optioned, data, settings, tools, rewards, _weights(found, settings), portable(env))
        setup.program  # noqa: B018 - reading it checks it
        for stage in settings.schedule:
            if not setup.in_stage(stage).success_steers and stage.success is not None:
                raise EtudeError("A stage of the schedule cannot end by `success` while success has no weight.")
        return setup

    @cached_property
    def signals(self) -> dict[str, Signal]:
        return episode_signals(self.env, self.tools, self.rewards)

    @cached_property
    def program(self) -> Reward | None:
        """Its components have the weight 1, since their own are among the `weights`."""
        if self.settings.program is None:
            return None
        unweighted = tuple(part.model_copy(update={"weight": 1.0}) for part in self.settings.program.components)
        return Reward(Program(components=unweighted), self.signals)

    @property
    def program_reads(self) -> frozenset[str]:
        """The signals that the weighted components of the program name."""
        expressions = self.program.expressions if self.program else {}
        return frozenset().union(*(each.names for name, each in expressions.items() if self.weights[PROGRAM + name]))

    @property
    def success_steers(self) -> bool:
        """Whether the reward rests on the ground truth, which may then choose checkpoints too."""
        return bool(self.weights.get(SUCCESS)) or CORRECT in self.program_reads

    def in_stage(self, stage: Stage) -> "Setup":
        """With the reward weights of one stage of the schedule."""
        if JUDGE in stage.weights:
            raise EtudeError("A stage of the schedule cannot change the judge's weight.")
        weights = self.weights | _preset(self.env, stage.reward) | stage.weights
        return replace(self, weights=_weights(self.env, self.settings.but(weights=weights)))

    def prepare(self, task: Task) -> Task:
        """The task as the environment tidies it, with its topic and identity. Raises `SkipTask` to leave it out."""
        try:
            with exits_as_errors():
                prepared = as_task(self.env.prepare(task.value, self.data), 0, task.origin)
                identity = self.env.identity(prepared.value, self.data)
                prepared.topic = str(self.env.topic(prepared.value))
        except SkipTask:
            raise
        except Exception as error:
            cause = error if isinstance(error, EtudeError) else describe(error)
            raise EtudeError(f"{task.origin}: {cause}") from error
        unlabelled_is_meant = self.settings.judge or SUCCESS in self.settings.weights
        if not self.is_labelled(prepared) and (not unlabelled_is_meant or self.success_steers):
            raise EtudeError(
                f"{task.origin}: the task has no {self.env.label!r}. Its fields are: {', '.join(map(str, task))}. "
                "To train without gold answers, give --judge and leave `success` at weight 0. "
                "To only play such tasks, set weights.success=0."
            )
        prepared.given_id = task.id
        if prepared.get("id") in (None, ""):
            prepared.id = task.id
        prepared.identity = "" if identity is None else text_key(identity)
        return prepared

    def is_labelled(self, task: Mapping[str, Any]) -> bool:
        return self.env.label is None or self.env.label in task

    def make(self, task: Task) -> Env:
        """A new environment for one episode. Its `__init__` may take `(task, data)` or nothing."""
        env = self.env.__new__(self.env)
        env.task, env.data = task.value, self.data
        takes_task = len(inspect.signature(self.env.__init__).parameters) > 1
        self.env.__init__(env, *((env.task, env.data) if takes_task else ()))
        return env

    def require_tools_at_hand(self, command: str) -> None:
        if issubclass(self.env, OwnAgent):
            raise EtudeError(f"{self.env.__name__} runs its tools itself, so `etude {command}` cannot call them.")

    def has(self, hook: str) -> bool:
        """A tool or a reward that has a hook's name is not that hook."""
        is_tool = hook in self.tools and not self.tools[hook].is_outside
        return callable(getattr(self.env, hook, None)) and not is_tool and hook not in self.rewards

    @property
    def allows_text(self) -> bool:
        """Whether a plain reply means anything here."""
        return self.has("respond") or not any(tool.final for tool in self.tools.values())

    @property
    def deterministic(self) -> bool:
        if self.settings.deterministic is not None:
            return self.settings.deterministic
        hooks = SUCCESS, "respond", "prompt", "constraints", "well_formed", "news", "credit", "call_tool", "function"
        names = (*self.tools, *self.rewards, *hooks)
        methods = [getattr(self.env, name, None) for name in names]
        return not any(inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method) for method in methods)


def _take_in_secrets(data: Any, options: Mapping[str, Any]) -> None:
    """Remember the job's secrets, so that no message shows them. Refuse a stored value whose secret was left out."""
    remember_environment()
    remember_secrets([data if isinstance(data, str) else None, options])
    if lacks_secret(data):
        raise EtudeError(f"The secret in {data} was not stored with the run. Give --data again.")
    for name, value in options.items():
        if lacks_secret(value):
            raise EtudeError(f"The secret in the option {name} was not stored with the run. Give --set options.{name}.")


def _weights(env: type[Env], settings: Settings) -> dict[str, float]:
    """Every component's weight: as declared, then by the preset, then by the setting `weights`."""
    declared = {name: float(weight) for name, _, weight in _marked(env, "etude_weight")}
    if isinstance(env.categories, str) or bool(env.categories) != _has_constraints(env):
        raise EtudeError(
            f"{env.__name__}: a `constraints` method and a tuple of `categories` go together. "
            "If it means something else, rename the one that it has."
        )
    shaped = shaping.presets(env.categories)
    kept = {STEPS: "tools' own rewards"} | dict.fromkeys(shaped.get("dense", ()), "a term of the constraints")
    for name in declared.keys() & kept:
        raise EtudeError(f"{env.__name__}: the reward name {name!r} is kept for {kept[name]}.")
    weights = {SUCCESS: 1.0} if hasattr(env, SUCCESS) or shaped else {}
    weights |= declared | shaped.get("dense", {}) | {STEPS: 1.0}
    if settings.program:
        weights = dict.fromkeys(weights, 0.0) | {PROGRAM + c.name: c.weight for c in settings.program.components}
    if settings.judge:
        if JUDGE in declared:
            raise EtudeError(f"{env.__name__}: rename the reward {JUDGE!r}, since the judge's scores go there.")
        weights |= {JUDGE: 1.0} | {name: 0.0 for name in (SUCCESS, *shaped.get("dense", ())) if name in weights}
    for name, weight in (_preset(env, settings.reward) | settings.weights).items():
        if name not in weights:
            raise unknown("reward component", name, weights)
        weights[name] = weight
    return weights


def _outside_tools(env: type[Env], data: Any, own: Mapping[str, Tool]) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for tool in map(outside_tool, env.outside_tools(data)):
        if tool.name in own or tool.name in tools:
            raise EtudeError(f"{env.__name__} has two tools named {tool.name!r}.")
        if not callable(getattr(env, "call_tool", None)):
            raise EtudeError(f"{env.__name__} has `outside_tools`, so it needs `call_tool(self, name, arguments)`.")
        tools[tool.name] = tool
    return tools


def _is_roster(agents: object) -> bool:
    if not (isinstance(agents, tuple | list) and all(isinstance(name, str) and name for name in agents)):
        return False
    return 0 < len(agents) == len(set(agents))


def _preset(env: type[Env], name: str | None) -> dict[str, float]:
    presets = {**shaping.presets(env.categories), **env.presets}
    if name is not None and name not in presets:
        raise unknown("reward preset", name, presets)
    return dict(presets[name]) if name is not None else {}


def _has_constraints(env: type[Env]) -> bool:
    hook = getattr(env, "constraints", None)
    return callable(hook) and not (hasattr(hook, "etude_final") or hasattr(hook, "etude_weight"))


def _marked(env: type[Env], mark: str) -> list[tuple[str, Callable[..., Any], Any]]:
    """Methods with a decorator's mark, in the order of definition. An override keeps its parent's mark."""
    for cls in env.__mro__:
        for name, member in vars(cls).items():
            if isinstance(member, staticmethod | classmethod) and mark in vars(member) | vars(member.__func__):
                raise EtudeError(f"{cls.__name__}.{name}: a tool or reward must be an ordinary method, with `self`.")
    marks = {
        name: getattr(member, mark)
        for cls in reversed(env.__mro__)
        for name, member in vars(cls).items()
        if inspect.isfunction(member) and hasattr(member, mark)
    }
    return [(name, getattr(env, name), value) for name, value in marks.items() if callable(getattr(env, name))]


def _with_options(env: type[Env], options: Mapping[str, Any]) -> type[Env]:
    if not options:
        return env
    annotated = (name for cls in env.__mro__ for name in inspect.get_annotations(cls) if not name.startswith("_"))
    known = {name for name in annotated if isinstance(getattr(env, name, None), int | float | str)}
    values = {}
    for name, value in options.items():
        if name not in known:
            raise unknown(f"option of {env.__name__}", name, known)
        try:
            values[name] = TypeAdapter(type(getattr(env, name)), config=_LENIENT).validate_python(value)
        except ValidationError as error:
            shown = redacted(value, name)
            raise EtudeError(f"Setting options.{name} = {shown!r}: {error.errors()[0]['msg']}.") from None
    return type(env.__name__, (env,), values)
