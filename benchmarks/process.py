"""Runs each measurement in a process of its own, so that none inherits another's memory or warm caches."""

import multiprocessing
import os
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

Figures = dict[str, Any]


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def _measured(measure: Callable[..., Figures], *arguments: Any) -> Figures:
    from etude.policies.local.allocator import keep_freed_memory

    os.dup2(2, 1)  # trainers print, and standard output is for the result
    keep_freed_memory()  # Etude sets this for itself, so a peer gets it too
    return measure(*arguments) | {"peak_gb": peak_gb()}


def apart(measure: Callable[..., Figures], *arguments: Any) -> Figures:
    """What `measure` returns, and the peak memory of its process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measured, measure, *arguments).result()
