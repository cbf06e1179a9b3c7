"""Plays tasks from outside a domain with a base model and its trained forms, and pairs the results."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from etude.core.env import Env
from etude.core.episode import Episode
from etude.core.errors import EtudeError
from etude.core.policy import Policy
from etude.core.settings import Settings
from etude.core.settings.layers import merge
from etude.core.task import Task
from etude.evaluation.playing import EPISODE_SETTINGS, episode_file, episode_settings, play_once
from etude.evaluation.report import Retention, Score
from etude.evaluation.retention.prompts import PromptEnv, read_prompts
from etude.evaluation.splits.splits import sample
from etude.policies.load import PolicyLike, load_in_job, policy_name
from etude.rollout.gather import usable
from etude.rollout.lookup import BUILT_IN
from etude.rollout.setup import ENDPOINT_LIMITS, Setup
from etude.storage.episodes import write_episodes
from etude.storage.run import Run, call_format

log = logging.getLogger("etude")

RetentionSource = str | os.PathLike[str] | type[Env]
"""A file of prompts, an environment, or a run, which stands for its environment, data and test tasks."""

_DOMAIN_SETTINGS = {*EPISODE_SETTINGS, "schedule", "faults", "judge", "rubric", "judge_budget"} - {"max_context"}
"""The settings that describe the trained domain, and so do not apply to retention tasks."""


@dataclass(frozen=True)
class _Suite:
    name: str
    setup: Setup
    tasks: list[Task]


class Suites:
    """The retention tasks of several sources. Making it checks every source and policy, and plays nothing."""

    def __init__(
        self, sources: Sequence[RetentionSource], policies: Sequence[PolicyLike], settings: Mapping[str, Any]
    ) -> None:
        self._policies = _with_base(policies)
        self._settings = {name: value for name, value in settings.items() if name not in _DOMAIN_SETTINGS}
        suites = [_suite(source, self._settings) for source in sources]
        self._suites = _within_limits(suites, Settings.of(self._settings))
        if len({suite.name for suite in self._suites}) < len(sources):
            raise EtudeError("Two retention sources have one name. Give each once, or rename one.")

    def measure(self, out: Path | None) -> list[Retention]:
        """Play the tasks, and return a result for each source and one for all together. Episodes go under `out`."""
        played = {suite.name: [self._play(suite, policy) for policy in self._policies] for suite in self._suites}
        played = {source: _within_context(source, by_policy) for source, by_policy in played.items()}
        pooled = [list(chain.from_iterable(by_source)) for by_source in zip(*played.values(), strict=True)]
        files = [episode_file(out, number, policy_name(policy)) for number, policy in enumerate(self._policies)]
        for file, episodes in zip(files, pooled, strict=True):
            if file:
                write_episodes(file, episodes)
        results = [self._compare(source, by_policy, files) for source, by_policy in played.items()]
        if len(played) > 1:  # each source has its own scale of reward, so only success is pooled
            results.append(self._compare("all", [_without_rewards(episodes) for episodes in pooled], files))
        return results

    def _compare(self, source: str, by_policy: list[list[Episode]], files: Sequence[Path | None]) -> Retention:
        scores: list[Score] = []
        for policy, episodes, file in zip(self._policies, by_policy, files, strict=True):
            baseline = by_policy[0] if scores else ()
            scores.append(Score.of(policy_name(policy), episodes, baseline, episodes=str(file) if file else None))
        return Retention(source, scores)

    def _play(self, suite: _Suite, item: PolicyLike) -> list[Episode]:
        setup = suite.setup
        name = policy_name(item)
        if name.startswith("openai:") and setup.env is not PromptEnv:
            setup = replace(setup, settings=setup.settings.but(**ENDPOINT_LIMITS))
        # A run keeps the call format that it learned, and lends it to its base, so that both see one prompt.
        format_settings = call_format(name) or call_format(policy_name(self._policies[-1]))
        limits = setup.settings.model_dump(include=EPISODE_SETTINGS)
        chosen = merge(setup.env.defaults, limits, format_settings, self._settings)
        policy = load_in_job(item, chosen)
        episodes = play_once(setup, suite.tasks, policy, f"{suite.name}: {name}")
        full = sum(1 for episode in episodes if episode.end == "context_full")
        if full:
            log.warning("%s ran out of context in %d of %d tasks of %s.", policy.name, full, len(episodes), suite.name)
        for episode in episodes:
            episode.task_id = f"{suite.name}/{episode.task_id}"
            episode.task["slice"] = suite.name
        return episodes


def _without_rewards(episodes: Sequence[Episode]) -> list[Episode]:
    return [episode.model_copy(update={"reward": None}) for episode in episodes]


def _within_context(source: str, sides: list[list[Episode]]) -> list[list[Episode]]:
    """Leave out the tasks that are too long for every policy. They would tie, as if nothing had been lost."""
    fitting = [tries for tries in zip(*sides, strict=True) if any(e.end != "context_full" for e in tries)]
    if not fitting:
        raise EtudeError(f"No task of {source} fits the context. Raise max_context.")
    return [list(side) for side in zip(*fitting, strict=True)]


def _with_base(policies: Sequence[PolicyLike]) -> list[PolicyLike]:
    """One trained policy is compared with the model that its adapter sits on. Several are compared with the first."""
    if any(not isinstance(item, Policy) and os.fspath(item) == "reference" for item in policies):
        raise EtudeError("The reference solves only its own environment, so it has no retention. Leave it out.")
    if len(policies) > 1:
        return list(policies)
    item = policies[0]
    if not isinstance(item, Policy) and not os.fspath(item).startswith("openai:"):
        from etude.models.source import Source

        source = Source.find(os.fspath(item))
        if source.adapter_folder:
            return [source.base, item]
    raise EtudeError("Retention compares a trained model with its base. Give a run, or two policies, the base first.")


def _suite(source: RetentionSource, settings: Mapping[str, Any]) -> _Suite:
    tasks: Path | None = None
    if isinstance(source, type) or source in BUILT_IN:
        setup = Setup.of(source, None, settings)
    elif Run.exists(source):
        run = Run(source)
        setup = Setup.of(run.env, run.data, episode_settings(run), settings)
        tasks = run.path / "tasks" / "test.jsonl"
    elif isinstance(source, str) and ":" in source and not os.path.exists(source):  # noqa: PTH110
        setup = Setup.of(source, None, settings)
    else:
        prompts = read_prompts(Path(source))
        limits = {
            "max_tokens": Settings.of(settings).retention_tokens,
            "max_turns": max(len(p["turns"]) for p in prompts),
        }
        return _Suite(Path(source).name, Setup.of(PromptEnv, None, limits, settings), prompts)
    # No policy was trained here, so each gets the guide.
    guided = replace(setup, guided=setup.settings.guide)
    return _Suite(run.path.name if tasks else setup.name.rpartition(":")[2], guided, usable(setup, tasks, "test"))


def _within_limits(suites: list[_Suite], settings: Settings) -> list[_Suite]:
    """The files share `retention_prompts` evenly, and what a small one leaves goes to the others."""
    files = sorted((suite for suite in suites if suite.setup.env is PromptEnv), key=lambda suite: len(suite.tasks))
    shares: dict[str, int] = {}
    left = max(settings.retention_prompts, len(files))
    for number, suite in enumerate(files):
        shares[suite.name] = min(len(suite.tasks), left // (len(files) - number))
        left -= shares[suite.name]
    limited = []
    for suite in suites:
        share = sample(suite.tasks, shares.get(suite.name))
        limited.append(replace(suite, tasks=sample(share, settings.eval_limit)))
    return limited
