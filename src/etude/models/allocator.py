"""Stops glibc from handing each freed tensor back to the system.

A training step frees and reallocates the same few hundred megabytes. By default each round faults all of its pages in
again, which can cost a third of the step. The setting holds for the whole process, and does nothing on other systems.
"""

import ctypes
import os
import platform

_M_MXFAST = 1
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def keep_freed_memory() -> None:
    """A user's own `MALLOC_*` variables win."""
    if platform.libc_ver()[0] == "glibc" and not {"MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"} & set(os.environ):
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
        libc.mallopt(_M_MXFAST, 0)  # the slivers that alignment leaves would keep freed neighbours from joining


def return_freed_memory() -> None:
    """For memory that won't be needed soon."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
