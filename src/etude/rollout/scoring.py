"""Scores a finished episode. A component that fails leaves the reward at None, never at 0."""

import inspect
import math
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from typing import Any

from etude.core.constraint import Constraint
from etude.core.env import Env
from etude.core.episode import PROGRAM, SKIPPED, STEPS, SUCCESS, Episode
from etude.core.errors import EtudeError, SkipTask, describe
from etude.core.tools import as_text
from etude.policies.calling.deadline import Caller
from etude.rewards import shaping
from etude.rewards.programs.episode_signals import readings
from etude.rollout.setup import Setup
from etude.rollout.verdicts import NotAVerdict, as_verdict

_CREDIT = "credit"


async def score(setup: Setup, env: Env, caller: Caller, episode: Episode) -> None:
    """Fill in the episode's scores. `success` comes first, so that rewards can read `episode.success`.

    A component of weight 0 may fail, and the episode keeps its reward. A wrong verdict always leaves it unscored.
    So does a hook that raises `SkipTask`, and that episode counts neither as a success nor as a failure.
    """
    try:
        await _Scoring(setup, env, caller, episode).run()
    except SkipTask as reason:
        episode.success = None
        episode.components = {}
        episode.metrics = {}
        episode.error = as_text(f"{SKIPPED}{reason}")


class _Scoring:
    def __init__(self, setup: Setup, env: Env, caller: Caller, episode: Episode) -> None:
        self._setup = setup
        self._env = env
        self._caller = caller
        self._episode = episode
        self._is_labelled = setup.is_labelled(episode.task)
        self._faults: dict[str, str] = {}
        """By component, why it could not be computed."""
        self._has_wrong_verdict = False

    async def run(self) -> None:
        setup = self._setup
        if setup.env.categories:
            await self._score_constraints()
        declared = [SUCCESS, *setup.rewards] if setup.has(SUCCESS) else list(setup.rewards)
        for name in setup.driver.scoring_methods(setup, self._env, declared, self._faults):
            if self._is_wanted(name):
                await self._score_method(name)
        if setup.has("metrics"):
            await self._log_metrics()
        if self._episode.agents and setup.has(_CREDIT):
            await self._score_credit()
        self._score_steps()
        self._score_program()
        self._add_up()

    def _is_wanted(self, name: str) -> bool:
        """On a task without a gold answer, a component is computed only if the reward needs it."""
        return self._is_labelled or bool(self._setup.weights[name]) or name in self._setup.program_reads

    async def _call(self, method: str) -> Any:
        function = partial(getattr(self._env, method), self._episode)
        return await self._caller.call(function, self._setup.settings.reward_timeout)

    def _record(self, name: str, value: object) -> None:
        number = float(value) if hasattr(value, "__float__") else math.nan
        if math.isfinite(number):
            self._episode.components[name] = number
        else:
            self._faults[name] = f"gave {value!r:.80}, not a finite number"

    def _fail(self, names: list[str], error: Exception) -> None:
        self._faults |= dict.fromkeys(names, describe(error))
        if isinstance(error, NotAVerdict):
            self._has_wrong_verdict = True

    async def _score_method(self, name: str) -> None:
        try:
            value = await self._call(name)
            if name == SUCCESS:
                value = as_verdict(value, "the value returned")
                self._episode.success = value
            self._record(name, value)
        except (EtudeError, SkipTask):
            raise
        except Exception as error:
            self._fail([name], error)

    async def _score_constraints(self) -> None:
        names = list(shaping.terms(self._setup.env.categories, ()))
        if self._is_labelled and not self._setup.has(SUCCESS):
            names.append(SUCCESS)
        if not any(map(self._is_wanted, names)):
            return
        try:
            terms = await self._constraint_terms()
            self._episode.components |= {name: terms[name] for name in names}
            self._episode.success = bool(terms[SUCCESS]) if SUCCESS in names else None
        except (EtudeError, SkipTask):
            raise
        except Exception as error:
            self._fail(names, error)

    async def _constraint_terms(self) -> dict[str, float]:
        """The terms of the environment's constraints, and whether all are met. The verdicts go into the episode."""
        episode = self._episode
        categories = self._setup.env.categories
        well_formed = await self._is_well_formed()
        episode.metrics["well_formed"] = float(well_formed)
        if not well_formed:
            return dict.fromkeys([*shaping.terms(categories, ()), SUCCESS], 0.0)
        verdicts = await self._call("constraints")
        collect = _gathered if inspect.isasyncgen(verdicts) else list  # a generator does its work only now
        verdicts = await self._caller.call(partial(collect, verdicts), self._setup.settings.reward_timeout)
        for verdict in verdicts:
            if not isinstance(verdict, Constraint):
                name = type(self._env).__name__
                raise EtudeError(f"{name}.constraints gave {verdict!r:.80}, not an etude.Constraint.")
        episode.constraints = [
            replace(verdict, met=as_verdict(verdict.met, f"`met` of {verdict.name!r}"), reason=as_text(verdict.reason))
            for verdict in verdicts
        ]
        failed = {verdict.name for verdict in episode.constraints if not verdict.met}
        episode.metrics |= {verdict.name: float(verdict.name not in failed) for verdict in episode.constraints}
        return shaping.terms(categories, episode.constraints) | {SUCCESS: float(not failed)}

    async def _is_well_formed(self) -> bool:
        if self._setup.has("well_formed"):
            return as_verdict(await self._call("well_formed"), "well_formed")
        if self._episode.end != "final":
            return self._episode.end == "reply"
        # The final call need not be the last step: those after it in its turn didn't run, and count as errors.
        finals = {name for name, tool in self._setup.tools.items() if tool.final}
        return any(step.tool in finals and not step.error for step in self._episode.steps)

    async def _log_metrics(self) -> None:
        try:
            figures = await self._call("metrics")
            finite = {str(name): float(value) for name, value in figures.items() if math.isfinite(value)}
            self._episode.metrics |= finite
        except SkipTask:
            raise
        except Exception as error:
            self._faults["metrics"] = describe(error)

    async def _score_credit(self) -> None:
        try:
            credit = await self._call(_CREDIT)
            if not (credit.keys() <= self._episode.agents.keys() and all(map(math.isfinite, credit.values()))):
                raise ValueError(f"{credit!r:.80} is not a finite number for each agent")
            self._episode.credit = {agent: float(value) for agent, value in credit.items()}
        except Exception as error:
            self._faults[_CREDIT] = describe(error)

    def _score_steps(self) -> None:
        steps = self._episode.steps
        if any(step.reward for step in steps):
            self._record(STEPS, sum(step.reward for step in steps))
        for step in steps:
            if not math.isfinite(step.reward):
                step.reward = 0.0  # JSON has no NaN

    def _score_program(self) -> None:
        setup = self._setup
        if not setup.program:
            return
        paid = setup.program.pay(*readings([self._episode], setup.signals), 1).ravel().tolist()
        for name, value in zip(setup.program.expressions, paid, strict=True):
            if self._is_labelled or setup.weights[PROGRAM + name]:
                self._record(PROGRAM + name, value)

    def _add_up(self) -> None:
        episode = self._episode
        weights = self._setup.weights
        episode.weights = {name: weights[name] for name in episode.components}
        names_by_cause: dict[str, list[str]] = {}
        for name, cause in self._faults.items():
            names_by_cause.setdefault(cause, []).append(name)
        if names_by_cause:
            parts = [f"{', '.join(names)}: {cause}" for cause, names in names_by_cause.items()]
            episode.error = as_text("; ".join(parts))
        if not (self._has_wrong_verdict or any(map(self._is_essential, self._faults))):
            episode.reward = math.fsum(weights[name] * value for name, value in episode.components.items())

    def _is_essential(self, name: str) -> bool:
        """Whether the episode cannot be scored without this component."""
        if name == SUCCESS:
            return self._setup.success_steers
        if name in self._setup.weights:
            return self._setup.weights[name] != 0
        return name == _CREDIT


async def _gathered(items: AsyncIterator[object]) -> list[object]:
    return [item async for item in items]
