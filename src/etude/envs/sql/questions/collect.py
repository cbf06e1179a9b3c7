"""Gathers tasks from streams of candidates, which are verified only as they are read."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from etude.envs.generated import GeneratedTasks

Candidate = dict[str, Any] | str
"""A task, or the reason for which one was rejected."""


def collect(found: Iterable[Candidate], limit: int | None = None) -> GeneratedTasks:
    """Gather up to `limit` tasks. Candidates are verified as they are read, so none beyond it runs a query."""
    written = GeneratedTasks()
    for candidate in found:
        if isinstance(candidate, str):
            written.rejected[candidate] += 1
        else:
            written.append(candidate)
        if len(written) == limit:
            break
    return written


def in_turns(sources: Iterable[Iterator[Candidate]]) -> Iterator[Candidate]:
    """Yield one task from each source in turn, with the rejections that come before it."""
    waiting = deque(sources)
    while waiting:
        source = waiting.popleft()
        for candidate in source:
            yield candidate
            if not isinstance(candidate, str):
                waiting.append(source)
                break
