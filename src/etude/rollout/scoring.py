"""Scores a finished episode. A component that fails leaves the reward at None, never at 0."""

import math
from functools import partial

from etude.core.env import Env
from etude.core.episode import Episode
from etude.core.errors import EtudeError, describe
from etude.core.setup import STEPS, SUCCESS, Setup
from etude.core.tools import as_text
from etude.rollout.deadline import Caller


async def score(setup: Setup, env: Env, caller: Caller, episode: Episode) -> None:
    """`success` comes first, so that rewards can read `episode.success`."""
    faults: dict[str, str] = {}

    def record(name: str, value: object) -> None:
        number = float(value) if hasattr(value, "__float__") else math.nan
        if math.isfinite(number):
            episode.components[name] = number
        else:
            faults[name] = f"gave {value!r:.80}, not a finite number"

    labelled = setup.is_labelled(episode.task)
    for name in (SUCCESS, *setup.rewards) if setup.has(SUCCESS) else setup.rewards:
        if not (labelled or setup.weights[name]):
            continue
        try:
            value = await caller.call(partial(getattr(env, name), episode), setup.settings.reward_timeout)
            if name == SUCCESS:
                value = episode.success = bool(value)
            record(name, value)
        except EtudeError:
            raise
        except Exception as error:
            faults[name] = describe(error)
    if setup.has("metrics"):
        try:
            figures = await caller.call(partial(env.metrics, episode), setup.settings.reward_timeout)  # type: ignore[attr-defined]
            episode.metrics = {str(name): float(value) for name, value in figures.items() if math.isfinite(value)}
        except Exception as error:
            faults["metrics"] = describe(error)
    if any(step.reward for step in episode.steps):
        record(STEPS, sum(step.reward for step in episode.steps))
        for step in episode.steps:
            step.reward = step.reward if math.isfinite(step.reward) else 0.0  # JSON has no NaN
    episode.weights = {name: setup.weights[name] for name in episode.components}
    episode.error = as_text("; ".join(f"{name}: {fault}" for name, fault in faults.items())) or None
    if not any(setup.weights.get(name) for name in faults):
        episode.reward = math.fsum(setup.weights[name] * value for name, value in episode.components.items())
