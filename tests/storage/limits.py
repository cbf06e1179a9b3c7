"""The conditions of a user's machine: a usual umask, and a disk that fills up."""

import contextlib
import os
import resource


def mode(path):
    return path.stat().st_mode & 0o777


@contextlib.contextmanager
def usual_umask():
    before = os.umask(0o022)
    try:
        yield
    finally:
        os.umask(before)


@contextlib.contextmanager
def files_up_to(size):
    """A write past this size fails in every library, as it does on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
