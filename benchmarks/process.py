"""Runs each measurement in a process of its own, so that none inherits another's memory or warm caches."""

import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any

Figures = dict[str, Any]


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def _measured(measure: Callable[..., Figures], *arguments: Any) -> Figures:
    from etude.models.allocator import keep_freed_memory

    os.dup2(2, 1)  # trainers print, and standard output is for the result
    keep_freed_memory()  # Etude sets this for itself, so a peer gets it too
    return measure(*arguments) | {"peak_gb": peak_gb()}


def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def apart(measure: Callable[..., Figures], *arguments: Any) -> Figures:
    """What `measure` returns, and the peak memory of its process."""
    with _process() as process:
        return process.submit(_measured, measure, *arguments).result()


class Turns:
    """One side's stopwatch. `laps` has the seconds of each of its turns."""

    def __init__(self, mine: Any, theirs: Any) -> None:
        self._mine, self._theirs = mine, theirs
        self.laps: list[float] = []
        self._since = time.perf_counter()

    def wait(self) -> None:
        self._mine.acquire()
        self._since = time.perf_counter()

    def hand_over(self, *_: object, untimed: Callable[[], object] | None = None) -> None:
        """End this turn, do what is `untimed` while the other sides still sleep, and sleep until the next."""
        self.laps.append(time.perf_counter() - self._since)
        if untimed:
            untimed()
        self._theirs.release()
        self.wait()


def _in_turn(measure: Callable[..., Figures], turns: Turns) -> Figures:
    turns.wait()
    return measure(turns)


def alternately(*sides: Callable[[Turns], Figures]) -> list[Figures]:
    """Like `apart` for sides that take turns, so that a machine whose speed drifts treats them alike.

    They must take as many turns. When one ends or fails, the next goes on.
    """
    with multiprocessing.Manager() as manager, ExitStack() as processes:
        batons, futures = [manager.Semaphore(number == 0) for number in range(len(sides))], []
        for measure, mine, theirs in zip(sides, batons, batons[1:] + batons[:1], strict=True):
            future = processes.enter_context(_process()).submit(_measured, _in_turn, measure, Turns(mine, theirs))
            future.add_done_callback(lambda _, theirs=theirs: [theirs.release() for _ in range(1000)])
            futures.append(future)
        return [future.result() for future in futures]
