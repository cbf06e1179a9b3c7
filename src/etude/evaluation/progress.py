"""Progress, always on standard error: a live bar on a terminal, and plain lines in a log."""

import importlib.util
import time
from datetime import timedelta
from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

console = Console(stderr=True, markup=False, highlight=False, emoji=False)

_QUIET_SECONDS = 60
"""In a log, a bare count gets a line no more often than this."""


class Bar:
    """A bar with the time left. `seconds` is a time limit that may end the work before `total` does.

    Work that runs `together` ends in clumps, so its first few items say nothing about the time left.
    """

    def __init__(
        self, label: str, total: int, done: int = 0, seconds: float | None = None, *, together: bool = False
    ) -> None:
        self._label = label
        self._total = total
        self._seconds = seconds
        self._estimate_from = total / 2 if together else 0
        self._done = done
        self._done_at_start = done
        self._started = time.monotonic()
        self._logged = self._started
        # In a notebook, Rich draws a live bar with ipywidgets, and shows nothing without it.
        self._live = bool(importlib.util.find_spec("ipywidgets")) if console.is_jupyter else console.is_terminal
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=16),
            TextColumn("{task.fields[status]}", markup=False, table_column=Column(overflow="fold")),
            console=console,
            transient=True,
            disable=not self._live,
            refresh_per_second=2,
            redirect_stdout=False,
        )
        self._task = self._progress.add_task(label, total=1, status="")

    def __enter__(self) -> "Bar":
        if self._live:
            self._progress.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._live:
            self._progress.stop()

    def advance(self, figures: str = "") -> None:
        """Count one more item as done. `figures` is text to show beside the count."""
        self.reach(self._done + 1, figures)

    def reach(self, done: int, figures: str = "") -> None:
        """Set the count to `done`, if that is more than it was. In a log, a call with `figures` always gets a line."""
        if done <= self._done:
            return
        self._done = done
        spent = time.monotonic() - self._started
        left = spent / (self._done - self._done_at_start) * (self._total - self._done)
        count = f"{self._done}/{self._total}"
        share = self._done / self._total
        if self._seconds is not None and self._seconds - spent < left:
            left = max(self._seconds - spent, 0)
            count = str(self._done)
            share = spent / (spent + left)
        estimate = f"{timedelta(seconds=round(left))} left" if done >= self._estimate_from else ""
        status = "  ".join(filter(None, (count, estimate, figures)))
        self._progress.update(self._task, completed=share, status=status)
        if not self._live and (figures or time.monotonic() - self._logged >= _QUIET_SECONDS):
            self._logged = time.monotonic()
            console.print(f"{self._label} {status}", soft_wrap=True)
