"""Plays tasks from outside a domain with a base model and its trained forms, and pairs the results."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from etude.core.env import Env
from etude.core.episode import Episode
from etude.core.errors import EtudeError
from etude.core.policy import Policy
from etude.core.settings import Settings, merge
from etude.core.task import Task
from etude.evaluation.playing import ENDPOINT_LIMITS, EPISODE_SETTINGS, episode_file, episode_settings, play_once
from etude.evaluation.report import Retention, Score
from etude.evaluation.retention.prompts import PromptEnv, read_prompts
from etude.evaluation.splits.splits import sample
from etude.policies.load import PolicyLike, load_policy, policy_name
from etude.rollout.gather import usable
from etude.rollout.lookup import BUILT_IN
from etude.rollout.setup import Setup
from etude.storage.episodes import write_episodes
from etude.storage.run import Run, call_format

log = logging.getLogger("etude")

RetentionSource = str | os.PathLike[str] | type[Env]
"""A file of prompts, an environment, or a run, which stands for its environment, data and test tasks."""

_OF_THE_DOMAIN = {*EPISODE_SETTINGS, "schedule", "faults", "judge", "rubric", "judge_budget"} - {"max_context"}


@dataclass(frozen=True)
class _Suite:
    name: str
    setup: Setup
    tasks: list[Task]


class Suites:
    """Making one checks every source and policy. Nothing is played before `measure`."""

    def __init__(
        self, sources: Sequence[RetentionSource], policies: Sequence[PolicyLike], settings: Mapping[str, Any]
    ) -> None:
        self._policies = _with_base(policies)
        own = {name: value for name, value in settings.items() if name not in _OF_THE_DOMAIN}
        self._settings = own
        self._suites = _within_limits([_suite(source, own) for source in sources], Settings.of(own))
        if len({suite.name for suite in self._suites}) < len(sources):
            raise EtudeError("Two retention sources have one name. Give each once, or rename one.")

    def measure(self, out: Path | None) -> list[Retention]:
        """One result for each source, and then one for all, whose episodes go under `out`."""
        played = {suite.name: [self._play(suite, policy) for policy in self._policies] for suite in self._suites}
        played = {name: _within_context(name, sides) for name, sides in played.items()}
        pooled = [[episode for own in sides for episode in own] for sides in zip(*played.values(), strict=True)]
        names = list(map(policy_name, self._policies))
        files = [episode_file(out, number, name) for number, name in enumerate(names)]
        for file, episodes in zip(files, pooled, strict=True):
            if file:
                write_episodes(file, episodes)
        unscaled = [[e.model_copy(update={"reward": None}) for e in own] for own in pooled]  # each source has its scale
        parts = [*played.items(), *[("all", unscaled)] * (len(played) > 1)]
        return [
            Retention(
                source,
                [
                    Score.of(name, own, sides[0] if own is not sides[0] else (), episodes=file and str(file))
                    for name, own, file in zip(names, sides, files, strict=True)
                ],
            )
            for source, sides in parts
        ]

    def _play(self, suite: _Suite, item: PolicyLike) -> list[Episode]:
        setup, name = suite.setup, policy_name(item)
        if name.startswith("openai:") and setup.env is not PromptEnv:
            setup = replace(setup, settings=setup.settings.but(**ENDPOINT_LIMITS))
        # A run keeps the call format that it learned, and lends it to its base, so that both see one prompt.
        spelling = call_format(name) or call_format(policy_name(self._policies[-1]))
        limits = setup.settings.model_dump(include=EPISODE_SETTINGS)
        policy = load_policy(item, **merge(setup.env.defaults, limits, spelling, self._settings))
        episodes = play_once(setup, suite.tasks, policy, f"{suite.name}: {name}")
        if full := sum(episode.end == "context_full" for episode in episodes):
            log.warning("%s ran out of context in %d of %d tasks of %s.", policy.name, full, len(episodes), suite.name)
        for episode in episodes:
            episode.task_id, episode.task["slice"] = f"{suite.name}/{episode.task_id}", suite.name
        return episodes


def _within_context(source: str, sides: list[list[Episode]]) -> list[list[Episode]]:
    """A task that is too long for every policy would count as a tie, and so as evidence that nothing was lost."""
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
    if not isinstance(item := policies[0], Policy) and not os.fspath(item).startswith("openai:"):
        from etude.models.source import Source

        if (source := Source.find(os.fspath(item))).adapter_folder:
            return [source.base, item]
    raise EtudeError("Retention compares a trained model with its base. Give a run, or two policies, the base first.")


def _suite(source: RetentionSource, settings: Mapping[str, Any]) -> _Suite:
    tasks: Path | None = None
    if isinstance(source, type) or source in BUILT_IN:
        setup = Setup.of(source, None, settings)
    elif Run.exists(source):
        run = Run(source)
        setup, tasks = Setup.of(run.env, run.data, episode_settings(run), settings), run.path / "tasks" / "test.jsonl"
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
    shares, left = dict[str, int](), max(settings.retention_prompts, len(files))
    for number, suite in enumerate(files):
        shares[suite.name] = min(len(suite.tasks), left // (len(files) - number))
        left -= shares[suite.name]
    return [replace(s, tasks=sample(sample(s.tasks, shares.get(s.name)), settings.eval_limit)) for s in suites]
