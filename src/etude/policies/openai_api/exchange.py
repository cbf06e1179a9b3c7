"""One request over HTTP: its size limit, its reply, and its errors. A client that leaves cancels it."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from etude.core.errors import describe
from etude.policies.openai_api.bodies import Refusal
from etude.policies.openai_api.replies import Answer, Piece

log = logging.getLogger("etude")

Pieces = AsyncGenerator[Piece, None]


async def read_body(http: HttpRequest, megabytes: float) -> bytes:
    """A request's body. It is refused as soon as it exceeds the limit."""
    body = bytearray()
    async for chunk in http.stream():
        body += chunk
        if len(body) > megabytes * 2**20:
            raise Refusal(f"The request is over {megabytes:g} MB.", status=413, code="request_too_large")
    return bytes(body)


def refused(error: Exception) -> JSONResponse:
    """Any error as a response in OpenAI's shape."""
    refusal = _as_refusal(error)
    return JSONResponse(refusal.body, refusal.status, {"retry-after": "1"} if refusal.status == 429 else None)


HANDLERS: Mapping[Any, Callable[[HttpRequest, Exception], Response]] = dict.fromkeys(
    (Refusal, HTTPException, ClientDisconnect, Exception), lambda _, error: refused(error)
)
"""For an application's `exception_handlers`."""


class Exchange(Response):
    """The response to a completion request. It sends nothing before the first piece, so a refusal keeps its status."""

    def __init__(self, answer: Answer, pieces: Pieces) -> None:
        super().__init__()
        self._answer = answer
        self._pieces = pieces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        racing = [asyncio.create_task(self._reply(scope, receive, send)), asyncio.create_task(_departure(receive))]
        try:
            await asyncio.wait(racing, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in racing:
                task.cancel()
            await asyncio.gather(*racing, return_exceptions=True)

    async def _reply(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with contextlib.aclosing(self._pieces):
            try:
                if self._answer.is_streamed:
                    events = self._events(await anext(self._pieces))
                    headers = {"cache-control": "no-cache"}
                    await StreamingResponse(events, 200, headers, "text/event-stream").stream_response(send)
                    return
                async for piece in self._pieces:
                    self._answer.add(piece)
                response = JSONResponse(self._answer.whole())
            except Exception as error:
                response = refused(self._answer.worded(_as_refusal(error)))
            await response(scope, receive, send)

    async def _events(self, first: Piece) -> AsyncGenerator[str, None]:
        refusal = None
        try:
            self._answer.add(first)
            yield "".join(self._answer.events())
            async for piece in self._pieces:
                self._answer.add(piece)
                yield "".join(self._answer.events())
        except Exception as error:
            refusal = _as_refusal(error)
        yield "".join(self._answer.ending(refusal))


async def _departure(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ClientDisconnect):
        return Refusal("The request was cut short.")
    if isinstance(error, HTTPException):
        hint = "Of OpenAI's APIs, this endpoint speaks Chat Completions and Responses, under a URL that ends in /v1."
        return Refusal(f"{error.detail}. {hint}", status=error.status_code)
    log.error("A request failed: %s", describe(error), exc_info=log.isEnabledFor(logging.DEBUG))
    return Refusal(f"The server failed: {describe(error)}", status=500)
