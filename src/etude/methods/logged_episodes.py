"""The episodes that a run from logs learns from. They lie on disk, and memory holds 52 bytes for each."""

import hashlib
import json
import math
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, overload

import numpy as np
from numpy.typing import NDArray

from etude.core.episode import Episode
from etude.core.task import fingerprint
from etude.learning.advantages import is_scored
from etude.rewards.groups import request
from etude.rewards.judges.case import lines
from etude.storage.atomic import writing

_FLAGS = ("has_succeeded", "has_failed", "has_turn_rewards", "has_log_probs")
_ROW = np.dtype(
    [("offset", "i8"), ("reward", "f8"), ("task", "S16"), ("content", "S16"), *((flag, "?") for flag in _FLAGS)]
)


class _Scratch:
    """A file without a name, which is closed with the last sequence that reads it."""

    def __init__(self, folder: Path | None) -> None:
        self.file: IO[bytes] = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self.file.close)


class LoggedEpisodes(Sequence[Episode]):
    """Each access reads the episode anew, so a change to it is not kept.

    `rows` has one for each, with all that choosing among them needs. Its `reward` is NaN for one that is unscored.
    """

    def __init__(self, scratch: _Scratch, rows: NDArray[np.void]) -> None:
        self._scratch = scratch
        self.rows = rows

    @classmethod
    def kept(cls, episodes: Iterable[Episode], folder: Path | None = None) -> "LoggedEpisodes":
        """Write the episodes to a file in `folder`, or else in the temporary one."""

        def rows() -> Iterator[tuple[Any, ...]]:
            for episode in episodes:
                yield scratch.file.tell(), *_summary(episode)
                scratch.file.write(episode.model_dump_json().encode() + b"\n")

        with writing(folder or Path(tempfile.gettempdir())):
            scratch = _Scratch(folder)
            index = np.fromiter(rows(), _ROW)
            scratch.file.flush()
        return cls(scratch, index)

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "LoggedEpisodes":
        return episodes if isinstance(episodes, LoggedEpisodes) else cls.kept(episodes)

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, place: int) -> Episode: ...
    @overload
    def __getitem__(self, place: slice) -> list[Episode]: ...
    def __getitem__(self, place: int | slice) -> Episode | list[Episode]:
        if isinstance(place, slice):
            return [self[each] for each in range(len(self))[place]]
        self._scratch.file.seek(int(self.rows["offset"][place]))
        return Episode.model_validate_json(self._scratch.file.readline())

    @property
    def scored(self) -> NDArray[np.intp]:
        """The places of those that have a reward."""
        return np.flatnonzero(~np.isnan(self.rows["reward"]))

    @property
    def tasks(self) -> int:
        """How many tasks they are of."""
        return len(np.unique(self.rows["task"]))

    def without(self, is_unwanted: Callable[[Episode], bool]) -> "LoggedEpisodes":
        return LoggedEpisodes(self._scratch, self.rows[~np.fromiter(map(is_unwanted, self), bool)])

    def by_task(self, places: Iterable[int]) -> Iterator[list[int]]:
        """Group these places as `rewards.groups.by_task` would group their episodes."""
        return self._grouped(places, "task")

    def distinct(self, places: Iterable[int]) -> list[int]:
        """One place for all those whose episodes read alike."""
        return [alike[-1] for alike in self._grouped(places, "content")]

    def _grouped(self, places: Iterable[int], column: str) -> Iterator[list[int]]:
        """The groups come in the order of their first members."""
        given = np.fromiter(places, np.intp)
        _, firsts, groups = np.unique(self.rows[column][given], return_index=True, return_inverse=True)
        order = np.argsort(firsts[groups], kind="stable")
        starts = np.flatnonzero(np.diff(groups[order], prepend=-1, append=-1))
        return (given[order[start:end]].tolist() for start, end in pairwise(starts))


def _summary(episode: Episode) -> tuple[Any, ...]:
    """The episode's row, but for its offset."""
    return (
        episode.reward if is_scored(episode) else math.nan,
        _digest([episode.task_id, fingerprint(episode.task or request(episode))]),
        _digest(lines(episode)),
        episode.success is True,
        episode.success is False and not episode.verdict,  # under a judge, success steers nothing
        any(episode.credit.values()) or any(step.reward for step in episode.steps),
        bool(episode.traces or episode.turn_logprobs),
    )


def _digest(value: Any) -> bytes:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=16).digest()
