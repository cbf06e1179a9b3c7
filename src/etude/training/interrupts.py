"""Ctrl-C and SIGTERM let the step in flight finish and be saved. A second signal stops at once."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from etude.evaluation.progress import console


@contextmanager
def finishing_first() -> Iterator[None]:
    """Hold a stop signal until the block is over, then pass it to the handler that was there before."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def release() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def hold(number: int, _: object) -> None:
        held.append(number)
        release()
        console.print("Saving this step, then stopping. Interrupt again to stop at once.")

    for number in before:
        signal.signal(number, hold)
    try:
        yield
    finally:
        release()
    if held:
        signal.raise_signal(held[0])
