"""Runs coroutines from sync code, on one event loop that lasts as long as the process.

An async client, a lock or a semaphore belongs to the loop that first used it, so one that a user's module holds works
in every batch. The loop has no thread of its own. A caller drives it until its own coroutine is done, and callers on
other threads share it meanwhile. The main thread always drives its own calls, since only there can the alarm stop late
code. A caller that is inside a running loop, as in a notebook, has a thread drive for it.

A call made from inside another, as by a reward that asks a judge, may find the loop blocked by its own caller. So it
takes the loop of the next level, which lasts just as long.
"""

import asyncio
import atexit
import os
import signal
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any, TypeVar

from etude.policies.calling.async_calls import TimedLoop
from etude.policies.calling.exits import is_from_signal

T = TypeVar("T")

_EXIT_SECONDS = 1.0


@dataclass(eq=False)
class _LoopJob:
    """One call of `run_to_end`."""

    coroutine: Coroutine[Any, Any, Any]
    level: int
    on_main_thread: bool
    task: asyncio.Task[Any] | None = None
    is_done: bool = False

    def cancel(self) -> None:
        if self.task is not None:
            self.task.cancel()


_current_job: ContextVar[_LoopJob] = ContextVar("current_job")


class _SharedLoop:
    """An event loop, and the turns that threads take at driving it."""

    def __init__(self, level: int) -> None:
        self.level = level
        self.process = os.getpid()
        self.callers = 0
        self.is_abandoned = False
        """A job on it was interrupted and would not end. It must never go on beside a later batch."""
        self._loop = TimedLoop()
        self._changed = threading.Condition()
        self._driven_for: _LoopJob | None = None
        self._reserved_for: _LoopJob | None = None

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        drives = not _is_in_running_loop()
        job = _LoopJob(coroutine, self.level, drives and threading.current_thread() is threading.main_thread())
        context = copy_context()
        context.run(_current_job.set, job)
        wait = self._drive if drives else self._wait
        with self._reserved(job) if job.on_main_thread else nullcontext():
            self._loop.call_soon_threadsafe(self._start, job, context=context)
            try:
                if not drives:
                    threading.Thread(target=self._drive, args=(job,), name="etude-loop", daemon=True).start()
                wait(job)
            except BaseException as stop:
                self._loop.call_soon_threadsafe(job.cancel)
                while not job.is_done:
                    try:
                        wait(job)
                    except BaseException as again:
                        if again is not stop:  # the first is raised anew by each task that it passes through
                            self.is_abandoned = True
                            raise
                raise
        assert job.task is not None
        result: T = job.task.result()
        return result

    def close(self) -> None:
        """Close the loop. Tasks that users' code left running get a moment to end."""
        tasks = asyncio.all_tasks(self._loop)
        if tasks:
            for task in tasks:
                task.cancel()
            self._loop.run_until_complete(asyncio.wait(tasks, timeout=_EXIT_SECONDS))
        self._loop.close()

    def _start(self, job: _LoopJob) -> None:
        def finish(task: asyncio.Task[Any]) -> None:
            if not task.cancelled():
                task.exception()  # an interrupted caller never asks for it, and asyncio would warn of that
            with self._changed:
                job.is_done = True
                self._changed.notify_all()
            self._loop.stop()

        job.task = self._loop.create_task(job.coroutine)
        job.task.add_done_callback(finish)

    def _wait(self, job: _LoopJob) -> None:
        with self._changed:
            self._changed.wait_for(lambda: job.is_done and self._driven_for is not job)

    def _drive(self, job: _LoopJob) -> None:
        """Run the loop until the job is done. The loop stops whenever any job ends or the main thread wants it."""

        def is_free() -> bool:
            return self._driven_for is None and self._reserved_for in (None, job)

        while not job.is_done:
            try:
                with self._changed:
                    self._changed.wait_for(lambda: job.is_done or is_free())
                    if job.is_done:
                        return
                    self._driven_for = job
                with self._interrupted_between_steps() if job.on_main_thread else nullcontext():
                    self._loop.run_forever()
            except (SystemExit, KeyboardInterrupt) as stop:
                # asyncio lets these two out of any task. Whoever awaits that task gets them as well.
                if job.on_main_thread and (isinstance(stop, KeyboardInterrupt) or is_from_signal(stop)):
                    raise
            finally:
                with self._changed:
                    if self._driven_for is job:
                        self._driven_for = None
                    self._changed.notify_all()

    @contextmanager
    def _reserved(self, job: _LoopJob) -> Iterator[None]:
        """Takes the loop from any other thread that drives it, and keeps it for this job."""
        try:
            with self._changed:
                self._reserved_for = job
                if self._driven_for is not None:
                    self._loop.call_soon_threadsafe(self._loop.stop)
                self._changed.wait_for(lambda: self._driven_for is None)
            yield
        finally:
            with self._changed:
                self._reserved_for = None
                self._changed.notify_all()

    @contextmanager
    def _interrupted_between_steps(self) -> Iterator[None]:
        """Ctrl-C inside asyncio's own code could lose a task's wake-up. A second one is raised wherever it lands."""
        if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        held: list[int] = []

        def hold(number: int, _: object) -> None:
            held.append(number)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            self._loop.call_soon_threadsafe(self._loop.stop)

        signal.signal(signal.SIGINT, hold)
        try:
            yield
        finally:
            if signal.getsignal(signal.SIGINT) is hold:
                signal.signal(signal.SIGINT, signal.default_int_handler)
        if held:
            raise KeyboardInterrupt


_loops: list[_SharedLoop] = []
"""A forked process keeps its parent's loops and never touches them, since closing one would break the parent's."""
_choosing = threading.Lock()


def run_to_end(coroutine: Coroutine[Any, Any, T], *, self_contained: bool = False) -> T:
    """The coroutine's result. An interrupt of the caller cancels it, and waits for it to unwind.

    A `self_contained` coroutine awaits no code of a user's, so any loop serves. It takes one that no other thread uses.
    """
    outer = _current_job.get(None)
    with _choosing:
        shared = _loop_at(outer.level + 1 if outer else 0)
        while self_contained and shared.callers:
            shared = _loop_at(shared.level + 1)
        shared.callers += 1
    try:
        return shared.run(coroutine)
    finally:
        with _choosing:
            shared.callers -= 1


def stays_on_main_thread() -> bool:
    """Whether the main thread drives the running coroutine from its start to its end."""
    return _current_job.get().on_main_thread


def _loop_at(level: int) -> _SharedLoop:
    for shared in _usable():
        if shared.level == level:
            return shared
    _loops.append(_SharedLoop(level))
    return _loops[-1]


def _usable() -> list[_SharedLoop]:
    return [shared for shared in _loops if shared.process == os.getpid() and not shared.is_abandoned]


def _is_in_running_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


@atexit.register
def _close_loops() -> None:
    for shared in _usable():
        if not shared.callers:
            _loops.remove(shared)
            shared.close()
