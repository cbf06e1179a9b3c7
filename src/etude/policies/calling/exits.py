"""A `sys.exit()` in a user's code is an error of that code, and never ends the job.

`argparse` and `click` call it too. The exception is a signal handler that exits, since it means the whole program.
"""

import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager


class Exited(Exception):
    """Takes the place of a `SystemExit`, so that it is handled as any other exception is."""


@contextmanager
def exits_as_errors() -> Iterator[None]:
    """Put this around a call of a user's code. It raises `Exited` in place of a `SystemExit`."""
    try:
        yield
    except SystemExit as error:
        if is_from_signal(error):
            raise
        raise Exited(f"sys.exit({error.code!r:.200}) was called") from error
    except BaseExceptionGroup as group:  # as from a task group of AnyIO
        if group.subgroup(SystemExit) is None or group.subgroup(KeyboardInterrupt) or is_from_signal(group):
            raise
        raise Exited("sys.exit() was called in a task group") from group


def is_from_signal(error: BaseException) -> bool:
    """Whether a signal handler raised it. Python runs a handler on top of whatever code it interrupts."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_from_signal, error.exceptions))
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    functions = [getattr(handler, "func", handler) for handler in handlers]  # a handler may be a `partial`
    codes = [getattr(function, "__code__", None) for function in functions]
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))
