"""Scores a finished episode. A component that fails leaves the reward at None, never at 0."""

import inspect
import math
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial

from etude.core import shaping
from etude.core.env import Env
from etude.core.episode import PROGRAM, STEPS, SUCCESS, Episode
from etude.core.errors import EtudeError, describe
from etude.core.tools import as_text
from etude.rewards.programs.episode_signals import readings
from etude.rollout.calling.deadline import Caller
from etude.rollout.own_agent.env import RETURNED, OwnAgent
from etude.rollout.setup import Setup
from etude.rollout.verdicts import NotAVerdict, as_verdict

_CREDIT = "credit"


async def score(setup: Setup, env: Env, caller: Caller, episode: Episode) -> None:
    """`success` comes first, so that rewards can read `episode.success`.

    A component of weight 0 may fail, and the episode keeps its reward. A wrong verdict always leaves it unscored.
    """
    faults: dict[str, str] = {}
    has_wrong_verdict = False

    def record(name: str, value: object) -> None:
        number = float(value) if hasattr(value, "__float__") else math.nan
        if math.isfinite(number):
            episode.components[name] = number
        else:
            faults[name] = f"gave {value!r:.80}, not a finite number"

    labelled = setup.is_labelled(episode.task)
    own = [*shaping.terms(setup.env.categories, ()), *[SUCCESS] * (labelled and not setup.has(SUCCESS))]
    if setup.env.categories and (labelled or any(setup.weights[n] or n in setup.program_reads for n in own)):
        try:
            terms = await _constrained(setup, env, caller, episode)
            episode.components |= {name: terms[name] for name in own}
            episode.success = bool(terms[SUCCESS]) if SUCCESS in own else None
        except EtudeError:
            raise
        except Exception as error:
            faults |= dict.fromkeys(own, describe(error))
            has_wrong_verdict |= isinstance(error, NotAVerdict)
    names = [*[SUCCESS] * setup.has(SUCCESS), *setup.rewards]
    if isinstance(env, OwnAgent):
        names = [name for name in names if name in env.returned]
        if not (names or setup.settings.judge or setup.program):
            faults[RETURNED] = "the agent returned none. Return True, False or a number, or give --judge"
    for name in names:
        if not (labelled or setup.weights[name] or name in setup.program_reads):
            continue
        try:
            value = await caller.call(partial(getattr(env, name), episode), setup.settings.reward_timeout)
            if name == SUCCESS:
                value = as_verdict(value, "the value returned")
                episode.success = value
            record(name, value)
        except EtudeError:
            raise
        except Exception as error:
            faults[name] = describe(error)
            has_wrong_verdict |= isinstance(error, NotAVerdict)
    if setup.has("metrics"):
        try:
            figures = await caller.call(partial(env.metrics, episode), setup.settings.reward_timeout)  # type: ignore[attr-defined]
            episode.metrics |= {str(name): float(value) for name, value in figures.items() if math.isfinite(value)}
        except Exception as error:
            faults["metrics"] = describe(error)
    if episode.agents and setup.has("credit"):
        try:
            credit = await caller.call(partial(env.credit, episode), setup.settings.reward_timeout)  # type: ignore[attr-defined]
            if not (credit.keys() <= episode.agents.keys() and all(map(math.isfinite, credit.values()))):
                raise ValueError(f"{credit!r:.80} is not a finite number for each agent")
            episode.credit = {agent: float(value) for agent, value in credit.items()}
        except Exception as error:
            faults[_CREDIT] = describe(error)
    if any(step.reward for step in episode.steps):
        record(STEPS, sum(step.reward for step in episode.steps))
        for step in episode.steps:
            step.reward = step.reward if math.isfinite(step.reward) else 0.0  # JSON has no NaN
    if setup.program:
        paid = setup.program.pay(*readings([episode], setup.signals), 1).ravel().tolist()
        for name, value in zip(setup.program.expressions, paid, strict=True):
            if labelled or setup.weights[PROGRAM + name]:
                record(PROGRAM + name, value)
    episode.weights = {name: setup.weights[name] for name in episode.components}
    causes = {fault: [name for name in faults if faults[name] == fault] for fault in faults.values()}
    episode.error = (
        as_text("; ".join(f"{', '.join(named)}: {fault}" for fault, named in causes.items())) or episode.error
    )
    lacks_success = has_wrong_verdict or (SUCCESS in faults and setup.success_steers)
    if not (lacks_success or any(setup.weights.get(name, name == _CREDIT) for name in faults)):
        episode.reward = math.fsum(setup.weights[name] * value for name, value in episode.components.items())


def _final_call_worked(setup: Setup, episode: Episode) -> bool:
    """Calls after it in its turn didn't run, and count as errors."""
    return any(not step.error and step.tool in setup.tools and setup.tools[step.tool].final for step in episode.steps)


async def _gathered(items: AsyncIterator[object]) -> list[object]:
    return [item async for item in items]


async def _constrained(setup: Setup, env: Env, caller: Caller, episode: Episode) -> dict[str, float]:
    """The terms of the environment's constraints, and whether all are met. The verdicts go into the episode."""
    seconds, categories = setup.settings.reward_timeout, setup.env.categories
    well_formed = episode.end == "reply" or (episode.end == "final" and _final_call_worked(setup, episode))
    if setup.has("well_formed"):
        returned = await caller.call(partial(env.well_formed, episode), seconds)  # type: ignore[attr-defined]
        well_formed = as_verdict(returned, "well_formed")
    episode.metrics["well_formed"] = float(well_formed)
    if not well_formed:
        return dict.fromkeys([*shaping.terms(categories, ()), SUCCESS], 0.0)
    verdicts = await caller.call(partial(env.constraints, episode), seconds)  # type: ignore[attr-defined]
    collect = _gathered if inspect.isasyncgen(verdicts) else list  # a generator does its work only now
    verdicts = await caller.call(partial(collect, verdicts), seconds)
    if strays := [verdict for verdict in verdicts if not isinstance(verdict, shaping.Constraint)]:
        raise EtudeError(f"{type(env).__name__}.constraints gave {strays[0]!r:.80}, not an etude.Constraint.")
    episode.constraints = [
        replace(verdict, met=as_verdict(verdict.met, f"`met` of {verdict.name!r}"), reason=as_text(verdict.reason))
        for verdict in verdicts
    ]
    failed = {verdict.name for verdict in episode.constraints if not verdict.met}
    episode.metrics |= {verdict.name: float(verdict.name not in failed) for verdict in episode.constraints}
    passed = all(verdict.met for verdict in episode.constraints)
    return shaping.terms(categories, episode.constraints) | {SUCCESS: float(passed)}
