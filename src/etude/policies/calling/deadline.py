"""Runs an environment's code under a time limit. Neither the step nor the exit waits for sync code that is late.

Sync code runs on the main thread where it can, under an alarm: objects tied to that thread keep working, and late
code really stops. Elsewhere it runs on a thread that belongs to its episode, and late code is abandoned.
"""

import asyncio
import inspect
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from functools import partial
from typing import Any

from etude.policies.calling.alarm import Alarm, Late, can_ring, under_alarm
from etude.policies.calling.async_calls import call_async
from etude.policies.calling.event_loop import stays_on_main_thread
from etude.policies.calling.exits import exits_as_errors

_ThreadJob = tuple[Callable[[], Any], Future[Any]]


class Caller:
    """Calls into one episode's environment. With `blocking`, nothing else happens while sync code runs.

    A call raises `Late` past its limit, and `Exited` in place of a `SystemExit`.
    """

    def __init__(self, blocking: bool) -> None:
        self._blocking = blocking
        self._jobs: queue.SimpleQueue[_ThreadJob | None] | None = None

    async def call(self, function: Callable[[], Any], seconds: float, *, must_finish: bool = False) -> Any:
        """Return what the sync or async function returns, if it does so within `seconds`.

        A cancellation, as by Ctrl-C, waits for a call that `must_finish`. Making an environment and closing it are
        such calls, since either would leave its resources open if it were dropped.
        """
        if inspect.iscoroutinefunction(function):
            return await call_async(function, seconds, must_finish)
        timed = partial(_timed, function, seconds)
        if self._blocking and stays_on_main_thread() and can_ring():
            try:
                result = under_alarm(timed, seconds)
            except Alarm:
                raise Late(seconds) from None
        else:
            result = await self._on_thread(timed, seconds, must_finish)
        return await call_async(lambda: result, seconds, must_finish) if inspect.isawaitable(result) else result

    def close(self) -> None:
        """Let the episode's thread end, if it has one."""
        if self._jobs is not None:
            self._jobs.put(None)
            self._jobs = None

    async def _on_thread(self, function: Callable[[], Any], seconds: float, must_finish: bool) -> Any:
        if self._jobs is None:
            jobs: queue.SimpleQueue[_ThreadJob | None] = queue.SimpleQueue()
            threading.Thread(target=_serve, args=(jobs,), name="etude-env", daemon=True).start()
            self._jobs = jobs
        future: Future[Any] = Future()
        self._jobs.put((partial(copy_context().run, function), future))
        deadline = time.monotonic() + seconds
        try:
            if self._blocking:
                wait([future], seconds)
            else:
                await _until_done(future, seconds)
            # The thread's own future decides, since a blocked loop hears late of a call that ended in time.
            if not future.done():
                raise Late(seconds)
            return future.result()
        except asyncio.CancelledError:
            if must_finish:
                await _until_done(future, deadline - time.monotonic())
            raise
        finally:
            if not future.done():
                future.cancel()
                self.close()


def _timed(function: Callable[[], Any], seconds: float) -> Any:
    """What late code gives is dropped, even if it caught the alarm or nobody was free to stop waiting for it."""
    started = time.monotonic()
    try:
        with exits_as_errors():
            result = function()
    except Exception:
        if time.monotonic() - started < seconds:
            raise
    else:
        if time.monotonic() - started < seconds:
            return result
    raise Late(seconds)


async def _until_done(future: Future[Any], seconds: float) -> None:
    """Wait until the future is done or the time is up.

    `asyncio.wrap_future` alone would never finish for a function that raised `StopIteration`.
    """
    ended: Future[None] = Future()
    ended.set_running_or_notify_cancel()
    future.add_done_callback(lambda _: ended.set_result(None))
    await asyncio.wait([asyncio.wrap_future(ended)], timeout=seconds)


def _serve(jobs: queue.SimpleQueue[_ThreadJob | None]) -> None:
    for function, future in iter(jobs.get, None):
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)
