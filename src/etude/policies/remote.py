"""An OpenAI-compatible endpoint as a policy.

A passing failure is retried with back-off, and then costs only its own episode. A failure that every request would
meet, such as a wrong key or an exhausted quota, stops the job.

If the model's name is the folder of an export, the server only fills in the template. Calls are then held to the
export's grammar and read here, since a server may not know how that model spells them.
"""

import json
import logging
import os
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl

import openai

from etude.core.episode import Message
from etude.core.errors import EtudeError
from etude.core.policy import Call, Chat, Opening, Policy, Reply, calls_of
from etude.core.redaction import redacted, remember_secrets
from etude.core.settings import Settings
from etude.core.settings.api_keys import is_openai, key_variable, require_usable
from etude.policies import remote_errors as errors
from etude.policies.exported import Export
from etude.policies.remote_name import EndpointName
from etude.policies.remote_replies import Completion, own_fields, read_completion, sendable, without_fields

log = logging.getLogger("etude")

_UNPARSED = re.compile(r"Failed to parse input at pos \d+: [\w.-]+\(")  # llama.cpp, on a terse call
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")


class RemotePolicy(Policy):
    """The endpoint that `spec` names, as `openai:MODEL@BASE_URL`. With no URL, it is OpenAI's."""

    def __init__(self, spec: str, settings: Settings) -> None:
        require_usable(spec)
        self.name = redacted(spec)
        self.model, self._fields, self.url = EndpointName.parse(spec)
        self.concurrency = settings.requests
        self._settings = settings
        self._refused: set[str] = set()
        """The fields of a request that the endpoint doesn't take."""
        self._not_taken_back: set[str] = set()
        """The fields of its own messages that it doesn't take."""
        self._out_of_quota: str | None = None
        export = Export.read(self.model) if Export.exists(self.model) else None
        self._export = None if export and export.parsed_by_server else export

    @asynccontextmanager
    async def playing(self, deterministic: bool) -> AsyncIterator[None]:
        self._out_of_quota = None
        http = openai.DefaultAsyncHttpxClient(event_hooks={"response": [errors.forbid_retry_without_quota]})
        async with openai.AsyncOpenAI(**client_options(self.url, self._settings), http_client=http) as self._client:
            yield

    def chat(self, opening: Opening) -> Chat:
        return _RemoteChat(self, opening)

    async def reply(self, opening: Opening, messages: list[Message], max_tokens: int) -> Completion:
        """Ask the endpoint for the next turn of a chat."""
        export = self._export
        request = {
            "messages": messages,
            "max_tokens": max_tokens,
            "temperature": opening.temperature,
            **_form_options(opening),
        }
        if export and opening.tools:
            is_constrained = export.grammar and self._settings.grammar
            grammar = ""
            if is_constrained:
                grammar = export.gbnf(opening.tools, opening.allows_text, opening.form, opening.allowed)
            request |= {"tools": opening.tools, "tool_choice": "none", "grammar": grammar}
            request.pop("response_format", None)
        try:
            completion = await self.complete(request)
        except openai.BadRequestError as error:
            if errors.overflows(error):
                return Completion(Reply(finish="context_full"), {})
            if export and error.param == "grammar":  # Etude's own server, which knows the format
                self._export = None
                return await self.reply(opening, messages, max_tokens)
            raise
        # An export's turn goes back as Etude read it, which is how its template writes the calls.
        return Completion(_read_by(export, completion.reply, opening.tools), {}) if export else completion

    async def served_model(self) -> list[dict[str, Any]]:
        """What the server lists for this model, which changes when another is served under its name.

        A server that takes any name, as llama.cpp does, lists its one model under another. Some list nothing.
        """
        try:
            listed: Any = await self._client.with_options(max_retries=0).get("/models", cast_to=object)
            entries = [entry for entry in listed["data"] if entry["id"] == self.model] or listed["data"][:1]
            return [_model_identity(entry) for entry in entries]
        except (openai.OpenAIError, KeyError, TypeError, AttributeError):
            return []

    async def complete(self, request: dict[str, Any]) -> Completion:
        """Send one chat completion request, with the fields of the endpoint's name.

        If the endpoint refuses something that the request can do without, that is remembered, and the request resent.
        """
        if self._out_of_quota:
            raise EtudeError(self._out_of_quota)
        sent = self._body(request)
        try:
            body = await self._client.post("/chat/completions", body=sent, cast_to=object)
        except openai.APIStatusError as error:
            if errors.is_filtered(error):
                return Completion(Reply(finish="filtered"), {})
            if errors.is_bad_request(error) and self._learn_from(error, sent):
                return await self.complete(request)
            if errors.lacks_room_for_reply(error) and "max_tokens" in request:
                # With no limit, the reply gets what the context has left, which is less.
                return await self.complete({name: value for name, value in request.items() if name != "max_tokens"})
            if reason := self._reason_to_stop(error, sent):
                raise EtudeError(reason) from None
            raise
        return read_completion(body)

    def _body(self, request: dict[str, Any]) -> dict[str, Any]:
        body = {"model": self.model, **request}
        body["messages"] = [without_fields(message, self._not_taken_back) for message in request["messages"]]
        if "temperature" in self._refused:
            body.pop("temperature", None)
        if "tool_choice" in self._refused and body.get("tool_choice") == "required":
            body["tool_choice"] = "auto"
        limit = body.pop("max_tokens", None)
        if not any(name in self._fields for name in _TOKEN_LIMITS):
            body["max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"] = limit
        return {name: value for name, value in (body | self._fields).items() if value is not None}

    def _learn_from(self, error: openai.APIStatusError, sent: dict[str, Any]) -> bool:
        """Note what the endpoint has refused, and say whether the request may succeed without it.

        Reasoning models refuse `temperature`, `max_tokens` and a forced call. What the user asked for is never dropped.
        """
        own = sent.keys() - self._fields
        if error.param in own & {"temperature", "max_tokens"} and "unsupported" in str(error.code):
            self._refused.add(str(error.param))
            return True
        if "tool_choice" in own and sent["tool_choice"] == "required" and errors.names(error, "tool_choice"):
            self._refused.add("tool_choice")
            return True
        rejected = {name for name in own_fields(sent["messages"]) if errors.rejects(error, name)}
        for name in sorted(rejected - self._not_taken_back):
            log.warning("%s doesn't take back the `%s` of its own turns, so it gets them without.", self.name, name)
        self._not_taken_back |= rejected
        return bool(rejected)

    def _reason_to_stop(self, error: openai.APIStatusError, sent: dict[str, Any]) -> str | None:
        """The message for an error that every request would meet."""
        status = error.status_code
        if errors.is_out_of_quota(status, error.response.text):
            self._out_of_quota = (
                f"{self.name} has no quota or credit left. Add some or wait, and run the same command again. "
                f"It said: {error.response.text:.300}"
            )
            return self._out_of_quota
        if status in (401, 403):
            return f"{self.name} refused the request (HTTP {status}). {key_advice(self.url, self._settings)}"
        if status == 404:
            return f"{self.name}: no such model or route (HTTP 404). Base URLs often end in /v1."
        if status >= 500 and "tools" in sent and not self._export and _UNPARSED.search(str(error)):
            return (
                f"{self.name} cannot read its model's calls. If that is an export of Etude, "
                "name its folder as the model: openai:FOLDER@BASE_URL."
            )
        for field in (*(self._fields.keys() & sent), "reasoning_effort"):
            if errors.is_bad_request(error) and errors.names(error, field):
                return (
                    f"{self.name} needs another `{field}`. Give it after the model's name, as in "
                    f"openai:{self.model}?reasoning_effort=none. It said: {error.response.text:.300}"
                )
        return None


def _read_by(export: Export, reply: Reply, tools: Sequence[dict[str, Any]]) -> Reply:
    """Take out of a reply's text the reasoning and the calls that the server has left there."""
    if export.reasoning and not reply.reasoning:
        is_open = export.reasoning.closing in reply.text or reply.finish == "length"
        reasoning, text = export.reasoning.split(reply.text, is_open)
        reply = replace(reply, text=text, reasoning=reasoning)
    if tools and not reply.calls:
        text, calls = export.syntax.read(reply.text, tools)
        reply = replace(reply, text=text, calls=calls)
    return reply


def client_options(url: str | None, settings: Settings) -> dict[str, Any]:
    """The arguments of an OpenAI client for `url`. Nothing of the user's OpenAI account goes to another host."""
    variable = key_variable(url, settings.api_key_env)
    key = os.environ.get(variable, "") if variable else ""
    remember_secrets({"api_key": key, "url": url})  # a server may quote them in an error
    key = key or "unset"  # local servers need none, and the client needs one
    options = {"api_key": key, "max_retries": settings.retries, "timeout": settings.request_timeout}
    if url:
        require_usable(url)
        address, _, query = url.partition("?")
        options |= {"base_url": address, "default_query": dict(parse_qsl(query))}
    if not is_openai(url):
        custom = (line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines())
        withheld = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project", *filter(None, custom)], openai.Omit())
        options["default_headers"] = withheld | {"Authorization": f"Bearer {key}"}
    return options


def key_advice(url: str | None, settings: Settings) -> str:
    """What to do when an endpoint refuses its key."""
    if variable := key_variable(url, settings.api_key_env):
        return f"Set {variable}."
    return "It was sent no key. Name the variable that holds its key with --set api_key_env=NAME."


def _model_identity(entry: dict[str, Any]) -> dict[str, Any]:
    identity = {name: entry.get(name) for name in ("id", "root", "meta")}
    # vLLM and llama.cpp give the present time as `created`, and Ollama that of the model's last change.
    if entry.get("owned_by") not in ("vllm", "llamacpp"):
        identity["created"] = entry.get("created")
    return identity


def _form_options(opening: Opening) -> dict[str, Any]:
    """The options of a request that say what form the turn may take."""
    form = opening.form
    options: dict[str, Any] = {}
    if form.stop:
        options["stop"] = list(form.stop)
    if form.schema is not None:
        options["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": form.schema}}
    if opening.tools:
        options["tools"] = opening.tools
        options["tool_choice"] = "auto" if opening.allows_text else "required"
        if form.one_call:
            options["parallel_tool_calls"] = False
        callable_tools = [tool for tool in opening.tools if form.tools is None or _name(tool) in form.tools]
        if not callable_tools:
            options["tool_choice"] = "none"
        elif len(callable_tools) == 1 < len(opening.tools) and not opening.allows_text:
            options["tool_choice"] = {"type": "function", "function": {"name": _name(callable_tools[0])}}
        else:
            options["tools"] = callable_tools
    return options


def _name(tool: dict[str, Any]) -> str:
    return str(tool["function"]["name"])


class _RemoteChat(Chat):
    """Keeps each turn as the endpoint wrote it, to send it back so. Signatures are never stored in an episode."""

    def __init__(self, policy: RemotePolicy, opening: Opening) -> None:
        self._policy = policy
        self._opening = opening
        self._by_place: dict[int, Message] = {}
        # A user's own agent opens a new chat whenever it changes its tools or trims its history. The turns with
        # calls, which are the signed ones, are therefore also kept for the whole episode, on its environment.
        by_policy = vars(opening.env).setdefault("etude_received_turns", {})
        self._by_calls: dict[str, Message] = by_policy.setdefault(policy.name, {})

    async def reply(self, messages: list[Message], max_tokens: int) -> Reply:
        history = [sendable(message, self._received(place, message)) for place, message in enumerate(messages)]
        completion = await self._policy.reply(self._opening, history, max_tokens)
        if completion.message:
            self._by_place[len(messages)] = completion.message
            if completion.reply.calls:
                self._by_calls[_key(completion.reply.calls)] = completion.message
        return completion.reply

    def _received(self, place: int, message: Message) -> Message | None:
        if message["role"] != "assistant":
            return None
        calls = calls_of(message)
        unnamed = [replace(call, id=None) for call in calls]  # Etude makes up the ids that an endpoint leaves out
        received = self._by_place.get(place) or self._by_calls.get(_key(calls)) or self._by_calls.get(_key(unnamed))
        return received if received and len(received.get("tool_calls") or ()) == len(calls) else None


def _key(calls: Sequence[Call]) -> str:
    """Ids alone don't tell turns apart, since some endpoints number each turn's calls anew."""
    return json.dumps([(call.id, call.name, call.arguments) for call in calls], sort_keys=True)
