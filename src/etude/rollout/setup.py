"""An environment class joined to its data and settings. Mistakes in the class surface here, before any episode."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from etude.core.env import Env, find_hook
from etude.core.episode import JUDGE, PROGRAM, SUCCESS, Fault, Message
from etude.core.errors import EtudeError, SkipTask, describe
from etude.core.policy import Policy
from etude.core.redaction import MissingSecret, lacks_secret, remember_data, remember_environment, remember_secrets
from etude.core.settings import Settings
from etude.core.settings.layers import Layer, merge
from etude.core.settings.program import Program
from etude.core.settings.training import Stage
from etude.core.task import Task, as_task
from etude.core.tools import Tool
from etude.policies.calling.exits import exits_as_errors
from etude.policies.load import is_hosted
from etude.rewards.programs.episode_signals import CORRECT, episode_signals
from etude.rewards.programs.reward import Reward
from etude.rewards.programs.signals import Signal
from etude.rollout.driver import Driver, driver_of
from etude.rollout.inspection.members import declared_weights, method_tools, option_values, outside_tools, with_options
from etude.rollout.inspection.misspelling import refuse_misspelt_hooks
from etude.rollout.inspection.weights import preset_weights, reward_weights
from etude.rollout.lookup import EnvLike, env_name, find_env, portable
from etude.storage.task_keys import text_key

# If one of these is async, or a tool or a reward is, episodes interleave by the clock.
_AWAITED = (
    SUCCESS,
    *"respond prompt prompt_hints allowed likely_values constraints well_formed news credit call_tool function".split(),
)
ENVIRONMENT = "the environment"
"""The origin of a setting that an environment's defaults give."""
ENDPOINT_LIMITS = {"max_tokens": 4096, "max_episode_tokens": None}
"""Limits that suit a small trained model would cut off a large one that reasons first."""


@dataclass(frozen=True)
class Setup:
    """All that playing an environment needs. `rewards` names its `@reward` methods. Make one with `Setup.of`."""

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
    planned_faults: Mapping[int, Fault | None] = field(default_factory=dict)
    """By the number of a call, the fault that it gets, or None for none. Other calls draw by the setting `faults`."""
    is_narrowed: bool = False
    """Whether `Env.likely_values`, where it gives any, takes the place of `Env.allowed`."""
    asks_allowed: bool = True
    """Whether each turn asks `Env.allowed`. A mask is slow to make, and of no use where no turn is taken."""

    @classmethod
    def of(cls, env: EnvLike, data: Any = None, *layers: Mapping[str, Any]) -> "Setup":
        """Find the environment and check it. `layers` are settings, which are laid over its defaults in order."""
        found = find_env(env)
        refuse_misspelt_hooks(found)
        settings = _resolve_settings(found, data, layers)
        if found.prompt is Env.prompt:
            raise EtudeError(f"{found.__name__} needs a `prompt(self) -> str` method.")
        driver_of(found).check_class()
        tools = method_tools(found)
        configured = with_options(found, settings.options)
        if settings.options:  # they are stored with the types that the environment declares
            settings = settings.but(options=option_values(configured, settings.options))
        with exits_as_errors():
            tools |= outside_tools(configured, data, tools)
        rewards = tuple(name for name in declared_weights(found) if name != SUCCESS)
        weights = reward_weights(found, settings)
        setup = cls(env_name(found), configured, data, settings, tools, rewards, weights, portable(env))
        setup.program  # noqa: B018 - reading it checks it
        for stage in settings.schedule:
            if not setup.in_stage(stage).success_steers and stage.success is not None:
                raise EtudeError("A stage of the schedule cannot end by `success` while success has no weight.")
        return setup

    @property
    def driver(self) -> Driver:
        """The way in which this kind of environment is played."""
        return driver_of(self.env)

    @cached_property
    def signals(self) -> dict[str, Signal]:
        """What a reward program may read of an episode."""
        return episode_signals(self.env, self.tools, self.rewards)

    @cached_property
    def program(self) -> Reward | None:
        """The compiled reward program, if any. Its components have the weight 1, since theirs are in `weights`."""
        if self.settings.program is None:
            return None
        unweighted = tuple(part.model_copy(update={"weight": 1.0}) for part in self.settings.program.components)
        return Reward(Program(components=unweighted), self.signals)

    @property
    def program_reads(self) -> frozenset[str]:
        """The signals that the weighted components of the program name."""
        if not self.program:
            return frozenset()
        weighted = [each for name, each in self.program.expressions.items() if self.weights[PROGRAM + name]]
        return frozenset(signal for expression in weighted for signal in expression.names)

    @property
    def success_steers(self) -> bool:
        """Whether the reward rests on the ground truth, which may then choose checkpoints too."""
        return bool(self.weights.get(SUCCESS)) or CORRECT in self.program_reads

    def in_stage(self, stage: Stage) -> "Setup":
        """This setup with the reward weights of one stage of the schedule."""
        if JUDGE in stage.weights:
            raise EtudeError("A stage of the schedule cannot change the judge's weight.")
        weights = self.weights | preset_weights(self.env, stage.reward) | stage.weights
        return replace(self, weights=reward_weights(self.env, self.settings.but(weights=weights)))

    def with_room_for(self, policy: Policy) -> "Setup":
        """This setup for a teacher. A hosted model gets an endpoint's token limits, and not the student's."""
        if not is_hosted(policy):
            return self
        roomy = self.settings.but(**ENDPOINT_LIMITS)
        return replace(self, settings=roomy.but(max_tokens=max(roomy.max_tokens, self.settings.max_tokens)))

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
        """Whether the task has its gold answer, or the environment needs none."""
        return self.env.label is None or self.env.label in task

    def make(self, task: Task) -> Env:
        """A new environment for one episode. Its `__init__` may take `(task, data)` or nothing."""
        env = self.env.__new__(self.env)
        env.task = task.value
        env.data = self.data
        if len(inspect.signature(self.env.__init__).parameters) > 1:
            self.env.__init__(env, env.task, env.data)
        else:
            self.env.__init__(env)
        return env

    def has(self, hook: str) -> bool:
        """Whether the class overrides an optional hook. A tool or a reward that has a hook's name is not that hook."""
        is_tool = hook in self.tools and not self.tools[hook].is_outside
        return find_hook(self.env, hook) is not None and not is_tool and hook not in self.rewards

    @property
    def allows_text(self) -> bool:
        """Whether a plain reply means anything here."""
        return self.has("respond") or not any(tool.final for tool in self.tools.values())

    @property
    def deterministic(self) -> bool:
        """Whether episodes take their steps in a fixed order. By default they do unless the environment is async."""
        if self.settings.deterministic is not None:
            return self.settings.deterministic
        methods = [getattr(self.env, name, None) for name in (*self.tools, *self.rewards, *_AWAITED)]
        return not any(inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method) for method in methods)


def _resolve_settings(env: type[Env], data: Any, layers: tuple[Mapping[str, Any], ...]) -> Settings:
    """The layers over the environment's defaults, which themselves depend on the options, the judge and the program."""
    options = Settings.of(Layer(ENVIRONMENT, env.defaults), *layers).options
    _take_in_secrets(data, merge(env.defaults, *layers).get("options", {}))
    configured = with_options(env, options)
    with exits_as_errors():
        defaults = merge(env.defaults, configured.defaults_for(data))
    settings = Settings.of(Layer(ENVIRONMENT, defaults), *layers)
    if settings.judge:
        defaults = merge(defaults, env.judged_defaults)
    if settings.program:  # it takes the place of the environment's own choice of rewards
        defaults = {name: value for name, value in defaults.items() if name not in ("reward", "weights")}
    settings = Settings.of(Layer(ENVIRONMENT, defaults), *layers)
    if not settings.judge and (settings.rubric or settings.judge_budget is not None):
        raise EtudeError("A rubric or a judge_budget needs a judge. Give one with --judge.")
    return settings


def _take_in_secrets(data: Any, options: Mapping[str, Any]) -> None:
    """Remember the job's secrets, so that no message shows them. Refuse a stored value whose secret was left out."""
    remember_environment()
    remember_data(data)
    remember_secrets(options)
    if lacks_secret(data):
        raise EtudeError(f"The secret in {data} was not stored with the run. Give --data again.")
    for name, value in options.items():
        if isinstance(value, MissingSecret):
            raise EtudeError(f"The secret in the option {name} was not stored with the run. Give --set options.{name}.")
