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
from etude.logs.chat import truth
from etude.logs.messages import MAX_NUMBER, mapping, number
from etude.storage.atomic import json_line
from etude.storage.episodes import is_episode, parse_episode
from etude.storage.readers.stream import read_values
from etude.storage.run import Run

Evaluation = str | os.PathLike[str] | Iterable[Episode]
"""An episode file, JSON Lines with `task_id` and `success` or `reward`, a run folder, or episodes."""


@dataclass(frozen=True)
class Row:
    """One try at one task. `fields` are those that it may be sliced by."""

    task_id: str
    success: bool | None
    reward: float | None
    violations: int
    latency: float | None
    cost: float | None
    fields: Mapping[str, Any]
    episode: Episode | None = None

    @classmethod
    def of(cls, episode: Episode) -> "Row":
        for name in ("reward", "seconds", "cost"):
            _figure(name, getattr(episode, name), f"The episode of task {episode.task_id}")
        violations = sum(step.violation for step in episode.steps)
        latency = None if episode.batched else episode.seconds or None
        return cls(
            episode.task_id, outcome(episode), episode.reward, violations, latency, episode.cost, episode.task, episode
        )


def read_rows(source: Evaluation) -> list[Row]:
    if not isinstance(source, str | os.PathLike):
        return [Row.of(episode) for episode in source]
    rows = []
    for place, value, fault in read_values(_file(Path(source))):
        if fault:
            raise EtudeError(f"{place}: {fault}.")
        rows += [_row(record, place) for record in (value if isinstance(value, list) else [value])]
    if not rows:
        raise EtudeError(f"{source} holds no result.")
    return rows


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
    if path.is_dir() and len(files := list(path.glob("*.jsonl"))) != 1:
        raise EtudeError(f"{path} holds {len(files)} episode files. Name one of them.")
    return files[0] if path.is_dir() else path


def _row(record: Any, place: str) -> Row:
    if is_episode(record):
        return Row.of(parse_episode(json_line(record), place))
    if mapping(record).get("task_id") in (None, "") or {"success", "reward"}.isdisjoint(record):
        raise EtudeError(f"{place}: a result needs a `task_id`, and a `success` or a `reward`.")
    if (success := truth(given := record.get("success"))) is None and given not in (None, ""):
        raise EtudeError(f"{place}: success is {given!r:.40}, and must be true or false.")
    unsafe = record.get("violations")
    violations = _figure("violations", len(unsafe) if isinstance(unsafe, list) else unsafe, place)
    reward, seconds, cost = (_figure(name, record.get(name), place) for name in ("reward", "seconds", "cost"))
    fields = {**record, **mapping(record.get("task"))}
    return Row(
        label(record["task_id"], f"{place}: task_id").strip(),
        success,
        reward,
        math.ceil(violations or 0),
        seconds,
        cost,
        fields,
    )


def label(value: Any, what: str) -> str:
    """A value that names a task or a slice, as text."""
    try:
        return as_text(value)
    except ValueError as error:
        raise EtudeError(f"{what} is nested too deeply, or is not valid text.") from error


def _figure(name: str, given: Any, place: str) -> float | None:
    """Only a reward may be negative. Any other such figure would offset the rest, and so pass a budget."""
    if given in (None, ""):
        return None
    least = -MAX_NUMBER if name == "reward" else 0
    if (value := number(given)) is None or value < least:
        raise EtudeError(
            f"{place}: {name} is {given!r:.40}, and must be a finite number from {least:g} to {MAX_NUMBER:g}."
        )
    return value
