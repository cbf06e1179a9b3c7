"""Joins a Ray cluster, or starts one on this machine that listens on loopback alone."""

import contextlib
import logging
import os
import re
import signal
import socket
from collections.abc import Iterator
from typing import Any
from unittest import mock

from etude.core.errors import EtudeError, needing
from etude.core.settings import Settings


@contextlib.contextmanager
def cluster(settings: Settings) -> Iterator[bool]:
    """Join or start a cluster, and give whether it was started here. The program's own is used, and left open."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    with needing("ray", "Playing on workers"):
        import ray
    if ray.is_initialized():
        yield False
        return
    local: dict[str, Any] = {} if settings.ray_address else {"include_dashboard": False}
    _require_listener(settings.ray_address or "")
    handler = signal.getsignal(signal.SIGTERM)
    try:
        # Even with no dashboard and no usage statistics, Ray starts a process that asks cloud metadata addresses where
        # it runs. Workers don't need it.
        with (
            mock.patch("ray._private.node.Node.start_api_server", _no_api_server, create=True),
            _on_loopback() if local else contextlib.nullcontext(),
        ):
            ray.init(settings.ray_address or "local", logging_level=logging.ERROR, **local)
    except (ConnectionError, ValueError) as error:
        raise EtudeError(f"Cannot join Ray at {settings.ray_address}: {error}") from None
    if signal.getsignal(signal.SIGTERM) is not handler:  # Ray's own would exit without saving the step
        signal.signal(signal.SIGTERM, handler)
    try:
        if local and settings.workers * settings.worker_gpus > ray.cluster_resources().get("GPU", 0):
            raise EtudeError("This machine has too few GPUs for the workers. Lower workers or worker_gpus.")
        yield bool(local)
    finally:
        ray.shutdown()


def _require_listener(address: str) -> None:
    """Ray itself would try a mistyped address for a quarter of an hour."""
    if found := re.fullmatch(r"([\w.-]+):(\d{1,5})", address):
        try:
            socket.create_connection((found[1], int(found[2])), timeout=10).close()
        except (OSError, OverflowError, UnicodeError) as error:
            raise EtudeError(
                f"Cannot join Ray at {address}: {error}. Give the address that `ray start` shows."
            ) from None


@contextlib.contextmanager
def _on_loopback() -> Iterator[None]:
    """Despite its name, the variable acts on Linux too. Ray reads it at import, so it reaches only new processes."""
    name = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
    given = os.environ.get(name)
    os.environ[name] = "0"
    try:
        with mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False):
            yield
    finally:
        del os.environ[name]
        if given is not None:
            os.environ[name] = given


def _no_api_server(node: Any, **_: object) -> None:
    node._webui_url = ""  # noqa: SLF001 - Ray reads it, and has no public way to go without this server
