"""How held-out tasks are played: once each or by a vote, under the limits that the agent was trained with."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from etude.core.episode import JUDGE, Episode
from etude.core.policy import Policy
from etude.core.redaction import mark_missing_secrets
from etude.core.task import Task
from etude.evaluation.progress import Bar
from etude.evaluation.votes.voting import play_votes
from etude.rollout.batch import play_groups, require_some_scored
from etude.rollout.setup import Setup
from etude.storage.run import Run

EPISODE_SETTINGS = {
    "max_turns",
    "max_tokens",
    "max_episode_tokens",
    "max_context",
    "max_result_chars",
    "tool_timeout",
    "reward_timeout",
    "agent_timeout",
    "hints",
    "options",
    "reward",
    "weights",
    "program",
}


def episode_settings(run: Run) -> dict[str, Any]:
    """The limits and options that a run's agent was trained under. Its judge is called only where it is named."""
    settings = run.settings.model_dump(include=EPISODE_SETTINGS)
    settings["options"] = mark_missing_secrets(settings["options"])
    if run.settings.judge:
        settings["weights"].pop(JUDGE, None)
    return settings


def play_once(setup: Setup, tasks: Sequence[Task], policy: Policy, label: str, **options: Any) -> list[Episode]:
    """One episode of each task, at the evaluation temperature."""
    batch = partial(play_groups, setup, tasks, policy, 1, setup.settings.eval_temperature, setup.settings.seed)
    episodes = awaited_once(lambda count: batch(on_episode=count, **options), tasks, label)
    return _of_weights(episodes, policy.adapter_sha256)


def play_voted(setup: Setup, tasks: Sequence[Task], policy: Policy, label: str, **options: Any) -> list[Episode]:
    """The winner of a vote on each task, among as many episodes as the setting `votes` says."""
    with Bar(label, len(tasks), together=True) as bar:
        winners = play_votes(setup, tasks, policy, on_vote=bar.advance, **options)
    if options.get("scored", True):
        require_some_scored(winners, tasks)
    return _of_weights(winners, policy.adapter_sha256)


def _of_weights(episodes: list[Episode], digest: str | None) -> list[Episode]:
    for episode in episodes:
        episode.adapter_sha256 = digest
    return episodes


def awaited_once(
    pending: Callable[[Callable[[], object]], list[list[Episode]]], tasks: Sequence[Task], label: str
) -> list[Episode]:
    """Wait for one episode of each task under a progress bar.

    `pending` gives a group of one for each task, and calls its argument whenever an episode ends.
    """
    with Bar(label, len(tasks), together=True) as bar:
        groups = pending(bar.advance)
    episodes = [episode for (episode,) in groups]
    require_some_scored(episodes, tasks)
    return episodes


def episode_file(folder: Path | None, number: int, policy: str) -> Path | None:
    """The file in `folder` for the episodes of one policy. Without a folder, they are not stored."""
    if folder is None:
        return None
    name = re.sub(r"[^A-Za-z0-9.]+", "-", policy).strip("-.")
    return folder / f"{number}-{name[-60:]}.jsonl"
