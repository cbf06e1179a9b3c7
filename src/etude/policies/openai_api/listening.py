"""Runs an ASGI application on the current event loop, beside the sampler."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Iterator

import uvicorn
from starlette.types import ASGIApp


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals stay with the program, which may have a step to save."""
        yield


@contextlib.asynccontextmanager
async def listening(app: ASGIApp, bound: socket.socket, grace: int) -> AsyncIterator[None]:
    """Serve while the block runs. At its end, requests in flight get `grace` seconds, and the socket is closed."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="critical",
        access_log=False,
        timeout_keep_alive=75,  # longer than clients keep a connection, so none reuses one that is just being closed
        timeout_graceful_shutdown=grace,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([bound]))
    try:
        yield
    finally:
        server.should_exit = True
        await serving
