"""Stops code that blocks the main thread for too long. No other thread can be interrupted."""

import signal
import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Late(Exception):
    """A call outlasted its time limit. Whatever it returned afterwards is dropped."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"timed out after {seconds:g} s")


class Alarm(BaseException):
    """Interrupts late code. It is no `Exception`, so that a broad handler in the environment cannot swallow it."""


def can_ring() -> bool:
    """Whether an alarm can interrupt this thread. It can only on the main thread, and not on Windows."""
    return hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()


def under_alarm(function: Callable[[], T], seconds: float) -> T:
    """Call the function, and raise `Alarm` inside it once the time is up."""

    def ring(*_: object) -> None:
        raise Alarm

    started = time.monotonic()
    handler = signal.signal(signal.SIGALRM, ring)
    # The alarm repeats, in case a bare `except` catches the first.
    earlier, interval = signal.setitimer(signal.ITIMER_REAL, seconds, 0.1)
    try:
        try:
            return function()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)  # again, in case it rang just before the line above
        signal.signal(signal.SIGALRM, handler)
        if earlier:
            signal.setitimer(signal.ITIMER_REAL, max(earlier - (time.monotonic() - started), 1e-3), interval)
