"""Runs a suite's code as if it had the process to itself, although episodes interleave."""

import io
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import numpy as np

_LOCK = threading.RLock()


class Isolation:
    """A private state of the global generators of `random` and NumPy, which suites seed and draw from."""

    def __init__(self, seed: int) -> None:
        self._python_state = random.Random(seed).getstate()
        self._numpy_state = np.random.RandomState(seed % 2**32).get_state()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Put this state in place, and afterwards the process's own again. What the suite prints is dropped."""
        with _LOCK, redirect_stdout(io.StringIO()):
            self._swap()
            try:
                yield
            finally:
                self._swap()

    def _swap(self) -> None:
        python_state = random.getstate()
        numpy_state = np.random.get_state()
        random.setstate(self._python_state)
        np.random.set_state(self._numpy_state)
        self._python_state = python_state
        self._numpy_state = numpy_state
