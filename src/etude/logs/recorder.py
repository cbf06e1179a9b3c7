"""Logs the chat completions of an agent that uses the official `openai` client.

The agent gets the client's own results and errors. A failure to log, the redaction hook's included, costs only that
record, and is warned of once for each kind.
"""

import contextlib
import functools
import inspect
import json
import logging
import os
import threading
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar, cast

import openai
from openai.lib.streaming.chat import ChatCompletionStreamState
from pydantic import BaseModel

from etude.core.errors import describe
from etude.logs.lineage import Lineage
from etude.storage.atomic import json_line

log = logging.getLogger("etude")

LOG_FORMAT = 1

Client = TypeVar("Client", bound=openai.OpenAI | openai.AsyncOpenAI)
Record = dict[str, Any]


class Recorder:
    """Logs the chat completions of an agent that uses the official `openai` client.

    A client from `wrap` appends a line to `file` for each completion, and `etude import logs` joins the lines into
    episodes. Threads and processes may share the file, and only its owner can read it. A failure to log never reaches
    the agent: it costs that record, and gives a warning.

    `redact` gets a copy of each record before it is written. It returns the record to write, or None to write nothing.
    A record of feedback has no messages in its list.
    """

    def __init__(
        self, file: str | os.PathLike[str], *, redact: Callable[[Record], Record | None] | None = None
    ) -> None:
        self._file = Path(file).absolute()
        self._redact = redact
        self._episode: ContextVar[Record | None] = ContextVar("etude_episode", default=None)
        self._lock = threading.Lock()
        self._warned: set[type] = set()
        self._lineage = Lineage()

    def wrap(self, client: Client) -> Client:
        """Return a copy of a sync or async client, which shares its connections and logs its chat completions."""
        return cast(Client, self._patched(client.copy()))

    @contextlib.contextmanager
    def episode(
        self, id: str | None = None, *, task_id: str | None = None, task: Mapping[str, Any] | None = None
    ) -> Iterator[str]:
        """Mark the completions in this block, of this thread or async task, as one episode, and yield its `id`.

        The id is random unless one is given. Episodes with the same `task_id` are compared with one another in
        training, and `task` holds fields to store with the episode.
        """
        id = id or uuid.uuid4().hex
        token = self._episode.set({"episode_id": id, "task_id": task_id, "task": task})
        try:
            yield id
        finally:
            self._episode.reset(token)

    def feedback(self, id: str, *, reward: float | None = None, success: bool | None = None) -> None:
        """Give the episode with this `id` a `reward`, a `success` or both, at any time and from any process.

        The id of one of its completions serves too.
        """
        with self._quietly():
            if reward is None and success is None:
                raise ValueError("feedback needs a reward or a success")
            self._append({"episode_id": id, "reward": None if reward is None else float(reward), "success": success})

    def _patched(self, client: Any) -> Any:
        completions = client.chat.completions
        copy = client.copy
        completions.create = self._logging(completions.create)
        completions.parse = self._logging(completions.parse)
        client.copy = lambda **options: self._patched(copy(**options))
        client.with_options = client.copy
        return client

    def _logging(self, call: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(call)
        def logged(*arguments: Any, **request: Any) -> Any:
            for name in ("messages", "tools"):
                if isinstance(request.get(name), Iterator):
                    request[name] = list(request[name])
            record = None
            last_message = None
            started = time.perf_counter()
            with self._quietly():  # copied now, since the agent goes on to change its messages
                asked = {name: request.get(name) or None for name in ("model", "messages", "tools")}
                record = {"time": time.time(), **(self._episode.get() or {}), **asked}
                record = json.loads(json.dumps(record, default=_plain))
                messages = list(request["messages"])
                last_message = messages[-1]
                if follows := self._lineage.last_completion(messages):
                    record["follows"] = follows
            result = call(*arguments, **request)
            watch = functools.partial(self._watch, record, last_message, started)
            return _then(result, watch) if inspect.isawaitable(result) else watch(result)

        return logged

    def _watch(self, record: Record | None, last_message: object, started: float, result: Any) -> Any:
        """Log the client's `result`: a completion at once, and a stream when it ends. Return it unchanged."""

        def write(completion: Any) -> None:
            with self._quietly():
                self._write({**(record or {}), "seconds": time.perf_counter() - started}, completion)
                self._lineage.add(last_message, completion.id)
                self._lineage.add(completion.choices[0].message, completion.id)

        with self._quietly():
            # `with_raw_response` keeps what it has parsed, so the agent gets this same object.
            parsed = result.parse() if type(result).__name__ == "LegacyAPIResponse" else result
            # The agent must get the client's own stream object, which has no public hook for its chunks.
            if isinstance(parsed, openai.Stream):
                parsed._iterator = self._chunks(parsed._iterator, write)  # noqa: SLF001
            elif isinstance(parsed, openai.AsyncStream):
                parsed._iterator = self._async_chunks(parsed._iterator, write)  # noqa: SLF001
            else:
                write(parsed)
        return result

    def _chunks(self, chunks: Iterator[Any], write: Callable[[Any], None]) -> Iterator[Any]:
        state = ChatCompletionStreamState[Any]()
        try:
            for chunk in chunks:
                with self._quietly():
                    state.handle_chunk(chunk)
                yield chunk
        finally:  # an agent may leave as soon as it has seen the turn end
            with self._quietly():
                write(state.current_completion_snapshot)

    async def _async_chunks(self, chunks: AsyncIterator[Any], write: Callable[[Any], None]) -> AsyncIterator[Any]:
        state = ChatCompletionStreamState[Any]()
        try:
            async for chunk in chunks:
                with self._quietly():
                    state.handle_chunk(chunk)
                yield chunk
        finally:
            with self._quietly():
                write(state.current_completion_snapshot)
            if close := getattr(chunks, "aclose", None):
                await close()

    def _write(self, record: Record, completion: Any) -> None:
        choice = completion.choices[0]
        if not choice.finish_reason and type(completion).__name__.endswith("Snapshot"):
            return  # a stream that was left before its turn ended
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.function.name, "arguments": call.function.arguments},
            }
            for call in choice.message.tool_calls or ()
        ]
        reply = {"role": "assistant", "content": choice.message.content or choice.message.refusal}
        reply["finish_reason"] = choice.finish_reason
        if calls:
            reply["tool_calls"] = calls
        usage = {name: getattr(completion.usage, name, None) for name in ("prompt_tokens", "completion_tokens")}
        # The tokens' texts are left out, since they would spell what a hook takes from the content.
        logprobs = [token.logprob for token in getattr(choice.logprobs, "content", None) or ()]
        if logprobs:
            reply["logprobs"] = logprobs
        messages = [*record["messages"], reply]
        self._append(record | {"id": completion.id, "messages": messages, "usage": usage})

    def _append(self, record: Record) -> None:
        kept = self._redact({"messages": [], **json.loads(json.dumps(record))}) if self._redact else record
        if kept is None:
            return
        kept = {name: value for name, value in kept.items() if name != "messages" or name in record}
        line = json_line({"log_format": LOG_FORMAT, **kept})
        self._file.parent.mkdir(parents=True, exist_ok=True)
        # One write to a file in append mode, so that processes can share it. Only its owner may read it.
        with self._lock, open(self._file, "a+b", 0, opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - 1, 0))
            if file.read(1) not in (b"", b"\n"):  # a kill cut the last line short
                line = b"\n" + line
            file.write(line)

    @contextlib.contextmanager
    def _quietly(self) -> Iterator[None]:
        """Keep an error in this block from the agent, and warn of it once for each type."""
        try:
            yield
        except Exception as error:
            if type(error) not in self._warned:
                self._warned.add(type(error))
                log.warning("A record was not written to %s. %s", self._file, describe(error))


def _plain(value: Any) -> Any:
    """An agent often sends back the client's own message objects."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_none=True, warnings=False)
    return dict(value) if isinstance(value, Mapping) else str(value)


async def _then(result: Awaitable[Any], watch: Callable[[Any], Any]) -> Any:
    return watch(await result)
