"""Holds a user's async code to its time limit, even where it blocks the event loop.

A call is charged for its own steps, those of the tasks that it starts, and the time in which the loop stood idle. It is
never charged while other code holds the loop, so a tool that blocks cannot make other episodes late. On the main
thread each step runs under the alarm, and late code really stops. Elsewhere its result is dropped when it returns.
"""

import asyncio
import selectors
import time
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

from etude.core.errors import describe
from etude.policies.calling.alarm import Alarm, Late, can_ring, under_alarm
from etude.policies.calling.exits import exits_as_errors
from etude.policies.calling.machinery import MachineryFault

_GRACE_SECONDS = 1.0
"""How long a cancelled call may take to free what it holds, unless its own limit is shorter."""
_POLL_SECONDS = 0.01
_STALL_SECONDS = 0.1


class _TimedSelector(selectors.DefaultSelector):
    idle_seconds = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        started = time.monotonic()
        try:
            return super().select(timeout)
        finally:
            self.idle_seconds += time.monotonic() - started


class TimedLoop(asyncio.SelectorEventLoop):
    """An event loop that knows how long it has stood idle, and charges each task to the call that started it."""

    def __init__(self) -> None:
        self._timed_selector = _TimedSelector()
        super().__init__(self._timed_selector)

    @property
    def idle_seconds(self) -> float:
        return self._timed_selector.idle_seconds

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        call = _current_call.get(None)
        if call is None or call.loop is not self or call.is_over or not asyncio.iscoroutine(coro):
            return super().create_task(coro, **options)
        task = super().create_task(call.charged(coro), **options)
        task.add_done_callback(lambda _: coro.close())  # it never starts if the task is cancelled at once
        return task


class _CallClock:
    """The clock of one call. It starts with the call's first step."""

    def __init__(self, loop: TimedLoop, seconds: float) -> None:
        self.loop = loop
        self.seconds = seconds
        self.is_over = False
        """Tasks that outlive the call, such as a shared client's, are no longer held to its limit."""
        self.stalled_seconds = 0.0
        """For how long other code held the loop while the call lasted."""
        self._own_seconds = 0.0
        self._idle_before = loop.idle_seconds

    @property
    def spent(self) -> float:
        return self._own_seconds + self.loop.idle_seconds - self._idle_before

    @property
    def grace(self) -> float:
        return min(self.seconds, _GRACE_SECONDS)

    async def run(self, function: Callable[[], Awaitable[Any]]) -> Any:
        self._idle_before = self.loop.idle_seconds
        started = time.monotonic()
        try:
            with exits_as_errors():
                return await function()
        finally:
            self.stalled_seconds = time.monotonic() - started - self.spent

    async def charged(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        try:
            return await self._steps(coroutine)
        except Alarm:
            raise Late(self.seconds) from None

    @types.coroutine
    def _steps(self, coroutine: Coroutine[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """What `await coroutine` does, with each step between two waits passed through `_step`."""
        resume = partial(coroutine.send, None)
        while True:
            try:
                awaited = self._step(resume)
            except StopIteration as end:
                return end.value
            try:
                resume = partial(coroutine.send, (yield awaited))
            except GeneratorExit:
                coroutine.close()
                raise
            except BaseException as error:
                resume = partial(coroutine.throw, error)

    def _step(self, resume: Callable[[], Any]) -> Any:
        started = time.monotonic()
        try:
            if self.is_over or not can_ring():
                return resume()
            # A short step that merely straddles the limit is left to finish, since it may be inside a shared client.
            return under_alarm(resume, max(self.seconds - self.spent, self.grace))
        finally:
            self._own_seconds += time.monotonic() - started


_current_call: ContextVar[_CallClock] = ContextVar("current_call")


async def call_async(function: Callable[[], Awaitable[Any]], seconds: float, must_finish: bool = False) -> Any:
    """Await `function()` in a task of its own. Raises `Late` if that takes more than `seconds`.

    With `must_finish`, a caller that is cancelled first lets the task have the rest of its time.
    """
    loop = asyncio.get_running_loop()
    assert isinstance(loop, TimedLoop), "episodes are played through run_to_end"
    call = _CallClock(loop, seconds)
    context = copy_context()
    context.run(_current_call.set, call)
    task = context.run(loop.create_task, call.run(function))
    task.add_done_callback(lambda _: task.cancelled() or task.exception())  # a late error is dropped without a warning

    async def until_done_or_late() -> None:
        while not task.done() and call.spent < seconds:
            await asyncio.wait([task], timeout=max(seconds - call.spent, _POLL_SECONDS))

    try:
        await until_done_or_late()
        if call.spent >= seconds:
            raise Late(seconds)
    except asyncio.CancelledError:
        if must_finish:
            await until_done_or_late()
        raise
    finally:
        if task.cancel():
            await asyncio.wait([task], timeout=call.grace)
        call.is_over = True
    if task.cancelled():
        raise MachineryFault("the call was cancelled, and not by Etude")
    error = task.exception()
    # A client's own time limit follows the wall clock, so another episode that blocks can make it expire.
    if error and "Timeout" in type(error).__name__ and call.stalled_seconds > max(call.spent, _STALL_SECONDS):
        raise MachineryFault(f"{describe(error)}, while other code blocked the event loop") from error
    return task.result()
