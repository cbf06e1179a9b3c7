"""Runs an environment's code under a time limit. Neither the step nor the exit waits for code that is late.

Sync code runs on the main thread where it can, under an alarm: objects tied to that thread keep working, and late
code really stops. Elsewhere it runs on a thread that belongs to its episode, and late code is abandoned.
"""

import asyncio
import inspect
import queue
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

_Job = tuple[Callable[[], Any], Future[Any]]


class Late(Exception):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"timed out after {seconds:g} s")


class _Alarm(BaseException):
    """Not an `Exception`, so that a broad handler in the environment cannot swallow it."""


class Caller:
    """Calls into one episode's environment. With `blocking`, nothing else happens while sync code runs."""

    def __init__(self, blocking: bool) -> None:
        self._blocking = blocking
        self._jobs: queue.SimpleQueue[_Job | None] | None = None

    async def call(self, function: Callable[[], Any], seconds: float) -> Any:
        if inspect.iscoroutinefunction(function):
            return await awaited(asyncio.ensure_future(function()), seconds)
        if self._blocking and hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread():
            result = _under_alarm(function, seconds)
        else:
            result = await self._on_thread(function, seconds)
        return await awaited(asyncio.ensure_future(result), seconds) if inspect.isawaitable(result) else result

    def close(self) -> None:
        if self._jobs is not None:
            self._jobs.put(None)
            self._jobs = None

    async def _on_thread(self, function: Callable[[], Any], seconds: float) -> Any:
        if self._jobs is None:
            self._jobs = queue.SimpleQueue()
            threading.Thread(target=_serve, args=(self._jobs,), name="etude-env", daemon=True).start()
        future: Future[Any] = Future()
        self._jobs.put((function, future))
        try:
            if not self._blocking:
                return await awaited(asyncio.wrap_future(future), seconds)
            if not wait([future], seconds).done:
                raise Late(seconds)
            return future.result()
        finally:
            if not future.done():
                self.close()


def _serve(jobs: queue.SimpleQueue[_Job | None]) -> None:
    while job := jobs.get():
        function, future = job
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)


async def awaited(future: asyncio.Future[Any], seconds: float) -> Any:
    try:
        if not (await asyncio.wait([future], timeout=seconds))[0]:
            raise Late(seconds)
        return future.result()
    finally:
        future.cancel()


def _under_alarm(function: Callable[[], Any], seconds: float) -> Any:
    def ring(*_: object) -> None:
        raise _Alarm

    started = time.monotonic()
    handler = signal.signal(signal.SIGALRM, ring)
    # The alarm repeats, in case a bare `except` catches the first.
    earlier, interval = signal.setitimer(signal.ITIMER_REAL, seconds, 0.1)
    try:
        try:
            return function()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _Alarm:
        raise Late(seconds) from None
    finally:
        signal.signal(signal.SIGALRM, handler)
        if earlier:
            signal.setitimer(signal.ITIMER_REAL, max(earlier - (time.monotonic() - started), 1e-3), interval)
