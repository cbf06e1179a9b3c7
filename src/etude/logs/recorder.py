"""Logs the chat completions and responses of an agent that uses the official `openai` client.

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
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

import openai
from pydantic import BaseModel

from etude.core.episode import Message
from etude.core.errors import describe
from etude.logs.exchange import read_exchange
from etude.logs.lineage import Lineage
from etude.logs.messages import calls_in
from etude.logs.streams import StreamedCompletion
from etude.logs.values import mapping
from etude.policies.openai_api.items import StreamedResponse, input_items
from etude.storage.atomic import json_line

log = logging.getLogger("etude")

LOG_FORMAT = 1

Client = TypeVar("Client", bound=openai.OpenAI | openai.AsyncOpenAI)
Record = dict[str, Any]

_REQUEST_FIELDS = (
    *("model", "messages", "tools", "functions"),
    *("input", "instructions", "previous_response_id", "conversation"),
)


@dataclass(frozen=True)
class _Asked:
    """A request that awaits its reply. `record` has its time and its episode's fields."""

    record: Record
    body: Record
    last_message: list[object]
    """The agent's own object, if the request has one."""
    is_responses_api: bool
    started: float


class Recorder:
    """Logs the calls of an agent that uses the official `openai` client, through Chat Completions or Responses.

    A client from `wrap` appends a line to `file` for each reply, and `etude import logs` joins the lines into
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
        """Return a copy of a sync or async client, which shares its connections and logs its calls of a model."""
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
        for api, history in (client.chat.completions, "messages"), (client.responses, "input"):
            api.create = self._logging(api.create, history)
            api.parse = self._logging(api.parse, history)
        copy = client.copy
        client.copy = lambda **options: self._patched(copy(**options))
        client.with_options = client.copy
        return client

    def _logging(self, call: Callable[..., Any], history: str) -> Callable[..., Any]:
        """`history` names the field of the API's requests that holds the conversation."""

        @functools.wraps(call)
        def logged(*arguments: Any, **request: Any) -> Any:
            for name in (history, "tools"):
                if isinstance(request.get(name), Iterator):
                    request[name] = list(request[name])
            asked = None
            with self._quietly():
                asked = self._asked(request, history)
            result = call(*arguments, **request)
            return result if asked is None else _then(result, functools.partial(self._watch, asked))

        return logged

    def _asked(self, request: Mapping[str, Any], history: str) -> _Asked:
        """The request is copied now, since the agent goes on to change its messages."""
        body = _as_json({name: request[name] for name in _REQUEST_FIELDS if request.get(name)})
        record = _as_json({"time": time.time(), **(self._episode.get() or {})})
        sent = request.get(history) or ()
        messages = [] if isinstance(sent, str) else list(sent)
        if follows := self._lineage.last_completion(messages):
            record["follows"] = follows
        return _Asked(record, body, messages[-1:], history == "input", time.perf_counter())

    def _watch(self, asked: _Asked, result: Any) -> Any:
        """Log the client's `result`: a reply at once, and a stream when it ends. Return it unchanged."""
        with self._quietly():
            # `with_raw_response` keeps what it has parsed, so the agent gets this same object.
            parsed = result.parse() if type(result).__name__ == "LegacyAPIResponse" else result
            # The agent must get the client's own stream object, which has no public hook for its chunks.
            if isinstance(parsed, openai.Stream):
                parsed._iterator = self._events(parsed._iterator, asked)  # noqa: SLF001
            elif isinstance(parsed, openai.AsyncStream):
                parsed._iterator = self._async_events(parsed._iterator, asked)  # noqa: SLF001
            elif isinstance(parsed, openai.APIResponse | openai.AsyncAPIResponse):
                self._watch_parsing(asked, parsed)
            else:
                replies = parsed.output if asked.is_responses_api else [parsed.choices[0].message]
                self._write(asked, _plain(parsed), replies[-1:])
        return result

    def _watch_parsing(self, asked: _Asked, response: Any) -> None:
        """`with_streaming_response` leaves the body to the agent, so it is logged when the agent first parses it."""
        parse = response.parse

        def first_parse(**options: Any) -> Any:
            response.parse = parse
            return _then(parse(**options), functools.partial(self._watch, asked))

        response.parse = first_parse

    def _events(self, events: Iterator[Any], asked: _Asked) -> Iterator[Any]:
        with self._gathering(asked) as add:
            for event in events:
                add(event)
                yield event

    async def _async_events(self, events: AsyncIterator[Any], asked: _Asked) -> AsyncIterator[Any]:
        try:
            with self._gathering(asked) as add:
                async for event in events:
                    add(event)
                    yield event
        finally:
            if close := getattr(events, "aclose", None):
                await close()

    @contextlib.contextmanager
    def _gathering(self, asked: _Asked) -> Iterator[Callable[[Any], None]]:
        """Yield a function that takes each event of a stream. One that is left before its turn ends is not logged."""
        stream = StreamedResponse() if asked.is_responses_api else StreamedCompletion()
        is_done = False

        def finish() -> None:
            nonlocal is_done
            if stream.has_ended and not is_done:
                is_done = True
                with self._quietly():
                    self._write(asked, stream.response, [])

        def add(event: Any) -> None:
            nonlocal is_done
            was_done = is_done
            is_done = True  # and it stays so if this event cannot be read, since the reply would have a hole
            with self._quietly():
                stream.add(_plain(event))
                is_done = was_done
            if asked.is_responses_api:  # only a chat's usage comes after its end
                finish()

        try:
            yield add
        finally:  # an agent may leave as soon as it has seen the turn end
            finish()

    def _write(self, asked: _Asked, response: Record, replies: list[Any]) -> None:
        """Both APIs are logged as chat messages, so that one redaction hook sees all that is written."""
        request = asked.body
        if asked.is_responses_api:  # here a text is the user's message, even if it reads as a list of items
            request = request | {"input": input_items(request.get("input"))}
        exchange = read_exchange(request, response)
        if exchange.reply is None or exchange.reply["finish_reason"] == "error":
            return
        record = asked.record | {
            "model": asked.body.get("model", exchange.model),
            "messages": [*exchange.messages, _logged_reply(exchange.reply)],
            "tools": exchange.tools or None,
            "seconds": time.perf_counter() - asked.started,
            "id": exchange.id,
            "usage": {name: round(count) for name, count in exchange.usage.items()},
        }
        links = {"previous_response_id": exchange.previous, "conversation": exchange.conversation}
        record |= {name: value for name, value in links.items() if value}
        if exchange.gaps:
            record["has_other_items"] = True
        self._append(record)
        for message in *asked.last_message, *replies:
            self._lineage.add(message, exchange.id)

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


def _logged_reply(reply: Message) -> Message:
    content = reply.get("content") or reply.get("refusal") or None
    logged = {"role": "assistant", "content": content, "finish_reason": reply["finish_reason"]}
    if calls := calls_in(reply):
        logged["tool_calls"] = [{"id": call["id"], "type": "function", "function": call["function"]} for call in calls]
    # The tokens' texts are left out, since they would spell what a hook takes from the content.
    if logprobs := [token["logprob"] for token in mapping(reply.get("logprobs")).get("content") or ()]:
        logged["logprobs"] = logprobs
    return logged


def _as_json(value: Record) -> Record:
    copy: Record = json.loads(json.dumps(value, default=_plain))
    return copy


def _plain(value: Any) -> Any:
    """An agent often sends back the client's own message objects."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_none=True, warnings=False)
    return dict(value) if isinstance(value, Mapping) else str(value)


def _then(result: Any, watch: Callable[[Any], Any]) -> Any:
    """Pass a sync or an async client's result through `watch`."""

    async def awaited() -> Any:
        return watch(await result)

    return awaited() if inspect.isawaitable(result) else watch(result)
