"""A session with an MCP server, through the official SDK.

Sessions live on one thread of their own, since they serve sync callers too, and outlive any one event loop.
"""

import asyncio
import atexit
import contextlib
import os
import re
import shlex
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx2
import mcp
from mcp import types
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

import etude

T = TypeVar("T")

_START_SECONDS = 60
_SSE_IDLE_SECONDS = 7 * 24 * 3600
_MOST_PAGES = 100
_KEY = "MCP_API_KEY"


class SessionLost(etude.EtudeError):
    """The session closed during a call, which may or may not have had its effect."""


@dataclass(frozen=True)
class _Session:
    """The task that keeps a session open, and the client that it provides once the server has answered."""

    holder: asyncio.Task[None]
    client: asyncio.Future[mcp.Client]


class Connection:
    """A connection to `server`, which is a URL, a Python file or a command.

    A session opens at the first request, and again after one was lost.
    """

    def __init__(self, server: str) -> None:
        self._server = server
        self._is_url = server.startswith(("http://", "https://"))
        # Messages name only the host or the program, since the rest of a URL or a command may hold a secret.
        place = urlsplit(server).hostname if self._is_url else _command(server)[0]
        self._name = f"The MCP server {place!r}"
        self._session: _Session | None = None

    def describe(self) -> tuple[str, list[types.Tool]]:
        """Return the server's instructions and its tools."""
        return _start(self._describe()).result()

    def call(self, name: str, arguments: dict[str, Any]) -> Future[types.CallToolResult]:
        """Start a call of a tool. The future raises `SessionLost` if the session closes meanwhile."""
        return _start(self._call(name, arguments))

    def close(self) -> Future[None]:
        """Start to end the session. The future is done once it has ended."""
        return _start(self._close())

    async def _describe(self) -> tuple[str, list[types.Tool]]:
        client = await self._client()
        tools: list[types.Tool] = []
        cursor = None
        try:
            for _ in range(_MOST_PAGES):
                page = await asyncio.wait_for(client.list_tools(cursor=cursor), _START_SECONDS)
                tools += page.tools
                cursor = page.next_cursor
                if not cursor:
                    break
        except Exception as error:
            raise etude.EtudeError(f"{self._name} did not list its tools: {_cause(error)}.") from None
        return client.instructions or "", tools

    async def _call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        client = await self._client()
        session = self._session
        try:
            return await client.call_tool(name, arguments)
        except mcp.MCPError as error:
            if error.code != types.CONNECTION_CLOSED:
                raise etude.ToolError(error.message) from None
            if self._session is session:
                await self._close()
            raise SessionLost(
                f"{self._name} was lost during a call of {name}. Run the same command to go on."
            ) from None

    async def _client(self) -> mcp.Client:
        if self._session is None or self._session.holder.done():
            opened: asyncio.Future[mcp.Client] = asyncio.get_running_loop().create_future()
            self._session = _Session(asyncio.create_task(self._hold(opened)), opened)
        return await asyncio.shield(self._session.client)

    async def _hold(self, opened: asyncio.Future[mcp.Client]) -> None:
        """Keep a session open until this task is cancelled. The SDK's session must end in the task that began it."""
        causes = []
        try:
            for open_client in self._ways_in():
                try:
                    async with asyncio.timeout(_START_SECONDS) as deadline, contextlib.AsyncExitStack() as stack:
                        client = await stack.enter_async_context(await open_client(stack))
                        deadline.reschedule(None)
                        opened.set_result(client)
                        await asyncio.Event().wait()
                except Exception as error:
                    causes.append(_cause(error))
                if opened.done():
                    return
            opened.set_exception(etude.EtudeError(f"{self._name} cannot be reached: {causes[0]}."))
        finally:
            opened.cancel()

    def _ways_in(self) -> list[Callable[[contextlib.AsyncExitStack], Awaitable[mcp.Client]]]:
        """A URL doesn't say which transport it has, so both are tried, as MCP's specification advises."""
        if not self._is_url:
            return [self._over_stdio]
        is_likely_sse = urlsplit(self._server).path.rstrip("/").endswith("/sse")
        return [self._over_sse, self._over_http] if is_likely_sse else [self._over_http, self._over_sse]

    async def _over_http(self, stack: contextlib.AsyncExitStack) -> mcp.Client:
        http = await stack.enter_async_context(httpx2.AsyncClient(headers=_headers(), timeout=None))
        return mcp.Client(streamable_http_client(self._server, http_client=http))

    async def _over_sse(self, stack: contextlib.AsyncExitStack) -> mcp.Client:
        """Such a server may predate the newer handshake. Its stream is silent for as long as a step takes to learn."""
        transport = sse_client(self._server, _headers(), _START_SECONDS, _SSE_IDLE_SECONDS)
        return mcp.Client(transport, mode="legacy")

    async def _over_stdio(self, stack: contextlib.AsyncExitStack) -> mcp.Client:
        words = _command(self._server)
        command, *arguments = [sys.executable, *words] if words[0].endswith(".py") else words
        started = mcp.StdioServerParameters(command=command, args=arguments, env=dict(os.environ))
        return mcp.Client(stdio_client(started, sys.__stderr__ or sys.stderr))  # a notebook's stream has no file

    async def _close(self) -> None:
        session = self._session
        self._session = None
        if session:
            session.holder.cancel()
            await asyncio.wait([session.holder])


@cache
def shared(server: str) -> Connection:
    """Return this process's one connection to `server`, which closes at exit."""
    connection = Connection(server)
    atexit.register(lambda: wait([connection.close()], 10))
    return connection


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="etude-mcp", daemon=True).start()
    return loop


def _start(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, _loop())


def _headers() -> dict[str, str]:
    return {"Authorization": f"Bearer {os.environ[_KEY]}"} if os.environ.get(_KEY) else {}


def _command(server: str) -> list[str]:
    try:
        return [server] if os.path.isfile(server) else shlex.split(server)  # noqa: PTH113
    except ValueError as error:
        raise etude.EtudeError(f"The MCP server's command cannot be read: {error}.") from None


def _cause(error: BaseException) -> str:
    """Describe an error without any URL, since a URL may hold a secret."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return re.sub(r"https?://[^\s']+", "...", str(error)).rstrip(".") or type(error).__name__
