"""Reads one side of a gate. Nothing is skipped, since a row that was left out could be the one that fails."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etude.core.episode import Episode
from etude.core.errors import EtudeError
from etude.core.tools import as_text
from etude.evaluation.statistics import outcome
from etude.logs.values import MAX_NUMBER, mapping, number, truth
from etude.storage.atomic import json_line
from etude.storage.episodes import is_episode, parse_episode
from etude.storage.readers.stream import read_values
from etude.storage.run import Run

Evaluation = str | os.PathLike[str] | Iterable[Episode]
"""An episode file, JSON Lines with `task_id` and `success` or `reward`, a run folder, or episodes."""


@dataclass(frozen=True)
class Attempt:
    """The figures of one attempt at one task. `fields` are those that it may be sliced by."""

    task_id: str
    success: bool | None
    reward: float | None
    violations: int
    latency: float | None
    cost: float | None
    fields: Mapping[str, Any]
    episode: Episode | None = None

    @classmethod
    def of(cls, episode: Episode) -> "Attempt":
        """The figures of an episode. Its time counts as a latency only if it had the model to itself."""
        for name in ("reward", "seconds", "cost"):
            _figure(name, getattr(episode, name), f"The episode of task {episode.task_id}")
        was_timed_alone = episode.seconds > 0 and not episode.batched
        return cls(
            task_id=episode.task_id,
            success=outcome(episode),
            reward=episode.reward,
            violations=episode.violations,
            latency=episode.seconds if was_timed_alone else None,
            cost=episode.cost,
            fields=episode.task,
            episode=episode,
        )


def read_attempts(source: Evaluation) -> list[Attempt]:
    """Every attempt of an evaluation. A record that cannot be read raises an `EtudeError` that names its place."""
    if not isinstance(source, str | os.PathLike):
        return [Attempt.of(episode) for episode in source]
    attempts = []
    for place, value, fault in read_values(_file(Path(source))):
        if fault:
            raise EtudeError(f"{place}: {fault}.")
        records = value if isinstance(value, list) else [value]
        attempts += [_attempt(record, place) for record in records]
    if not attempts:
        raise EtudeError(f"{source} holds no result.")
    return attempts


def run_of(source: Evaluation) -> Run | None:
    """The run whose final test `source` is, by its folder or by that file."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source).absolute()
    folder = path.parent.parent if path.match("eval/final.jsonl") else Path(source)
    return Run(folder) if Run.exists(folder) else None


def _file(path: Path) -> Path:
    if run := run_of(path):
        return run.final_test()
    if not path.is_dir():
        return path
    files = list(path.glob("*.jsonl"))
    if len(files) != 1:
        raise EtudeError(f"{path} holds {len(files)} episode files. Name one of them.")
    return files[0]


def _attempt(record: Any, place: str) -> Attempt:
    if is_episode(record):
        return Attempt.of(parse_episode(json_line(record), place))
    if mapping(record).get("task_id") in (None, "") or {"success", "reward"}.isdisjoint(record):
        raise EtudeError(f"{place}: a result needs a `task_id`, and a `success` or a `reward`.")
    given = record.get("success")
    success = truth(given)
    if success is None and given not in (None, ""):
        raise EtudeError(f"{place}: success is {given!r:.40}, and must be true or false.")
    violations = record.get("violations")
    if isinstance(violations, list):
        violations = len(violations)
    return Attempt(
        violations=math.ceil(_figure("violations", violations, place) or 0),
        success=success,
        reward=_figure("reward", record.get("reward"), place),
        latency=_figure("seconds", record.get("seconds"), place),
        cost=_figure("cost", record.get("cost"), place),
        task_id=label(record["task_id"], f"{place}: task_id").strip(),
        fields={**record, **mapping(record.get("task"))},
    )


def label(value: Any, what: str) -> str:
    """A value that names a task or a slice, as text. An error calls it `what`."""
    try:
        return as_text(value)
    except ValueError as error:
        raise EtudeError(f"{what} is nested too deeply, or is not valid text.") from error


def _figure(name: str, given: Any, place: str) -> float | None:
    """Only a reward may be negative. Any other such figure would offset the rest, and so pass a budget."""
    if given in (None, ""):
        return None
    least = -MAX_NUMBER if name == "reward" else 0
    value = number(given)
    if value is None or value < least:
        raise EtudeError(
            f"{place}: {name} is {given!r:.40}, and must be a finite number from {least:g} to {MAX_NUMBER:g}."
        )
    return value
