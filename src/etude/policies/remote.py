"""An OpenAI-compatible endpoint as a policy.

A passing failure is retried with back-off, and then costs only its own episode. A failure that every request would
meet, such as a wrong key, stops the job.

If the model's name is the folder of an export, the server only fills in the template. Calls are then held to the
export's grammar and read here, since a server may not know how that model spells them.
"""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import openai

from etude.core.episode import REASONING, Message
from etude.core.errors import EtudeError
from etude.core.policy import Call, Chat, Opening, Policy, Reply
from etude.core.redaction import redacted, remember_secrets
from etude.core.settings import Settings
from etude.core.settings.api_keys import is_openai, key_variable, require_usable
from etude.core.tools import as_text
from etude.policies.exported import Export

_SPEC = re.compile(r"openai:(?P<model>.+?)(?:@(?P<url>https?://\S+))?")
_CONTEXT_FULL = re.compile(r"context[ _](length|size|window)|maximum context", re.IGNORECASE)
_UNPARSED = re.compile(r"Failed to parse input at pos \d+: [\w.-]+\(")  # llama.cpp, on a terse call


class RemotePolicy(Policy):
    """The endpoint that `spec` names, as `openai:MODEL@BASE_URL`. With no URL, it is OpenAI's."""

    def __init__(self, spec: str, settings: Settings) -> None:
        require_usable(spec)
        self.name = redacted(spec)
        parts = _SPEC.fullmatch(spec)
        if not parts or (not parts["url"] and "@" in spec):
            raise EtudeError(f"{spec!r}: write an endpoint as openai:MODEL@BASE_URL, with a URL that starts with http.")
        try:
            urlsplit(parts["url"] or "").port  # noqa: B018 - reading it checks it
        except ValueError as error:
            raise EtudeError(f"{spec!r}: not a valid URL: {error}.") from None
        self.model = parts["model"]
        self.url = parts["url"]
        self.concurrency = settings.requests
        self._settings = settings
        self._refused: set[str] = set()
        export = Export.read(self.model) if Export.exists(self.model) else None
        self._export = None if export and export.parsed_by_server else export

    @asynccontextmanager
    async def playing(self, deterministic: bool) -> AsyncIterator[None]:
        async with openai.AsyncOpenAI(**client_options(self.url, self._settings)) as self._client:
            yield

    def chat(self, opening: Opening) -> Chat:
        return _RemoteChat(self, opening)

    async def reply(self, opening: Opening, messages: list[Message], max_tokens: int) -> Reply:
        """Ask the endpoint for the next turn of a chat."""
        export = self._export
        request = {
            "messages": list(map(_sendable, messages)),
            "max_tokens": max_tokens,
            "temperature": opening.temperature,
            **_form_options(opening),
        }
        if export and opening.tools:
            is_constrained = export.grammar and self._settings.grammar
            grammar = ""
            if is_constrained:
                grammar = export.gbnf(opening.tools, opening.allows_text, opening.form, opening.allowed)
            request |= {"tool_choice": "none", "extra_body": {"grammar": grammar}}
            request.pop("response_format", None)
        try:
            response = await self.complete(request)
        except openai.BadRequestError as error:
            if overflows(error):
                return Reply(finish="context_full")
            if export and error.param == "grammar":  # Etude's own server, which knows the format
                self._export = None
                return await self.reply(opening, messages, max_tokens)
            raise
        if not getattr(response, "choices", None):
            raise ValueError("the endpoint's reply is not a chat completion")
        choice = response.choices[0]
        made = choice.message.tool_calls or ()  # the client checks none of these types
        calls = [Call.parse(call.function.name or "", as_text(call.function.arguments), call.id) for call in made]
        text = as_text(choice.message.content or "")
        reasoning = as_text(getattr(choice.message, REASONING, None) or "")
        if export and export.reasoning and not reasoning:  # the server has left it in the text
            is_open = export.reasoning.closing in text or choice.finish_reason == "length"
            reasoning, text = export.reasoning.split(text, is_open)
        if export and opening.tools and not calls:
            text, calls = export.syntax.read(text, opening.tools)
        return Reply(
            text,
            calls,
            "length" if choice.finish_reason == "length" else "stop",
            reported_tokens(response.usage, "prompt_tokens"),
            reported_tokens(response.usage, "completion_tokens"),
            reasoning,
        )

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

    async def complete(self, request: dict[str, Any]) -> Any:
        """Send one chat completion request.

        Reasoning models refuse `temperature` and `max_tokens`. Such a refusal is remembered, and the request resent.
        """
        sent = {name: value for name, value in request.items() if name not in self._refused}
        if "max_tokens" in self._refused:
            sent["max_completion_tokens"] = request["max_tokens"]
        try:
            return await self._client.chat.completions.create(model=self.model, **sent)
        except openai.BadRequestError as error:
            is_unsupported = "unsupported" in str(error.code)
            if is_unsupported and error.param in ("temperature", "max_tokens") and error.param in sent:
                self._refused.add(error.param)
                return await self.complete(request)
            raise
        except openai.InternalServerError as error:
            if "tools" in sent and not self._export and _UNPARSED.search(str(error)):
                raise EtudeError(
                    f"{self.name} cannot read its model's calls. If that is an export of Etude, "
                    "name its folder as the model: openai:FOLDER@BASE_URL."
                ) from None
            raise
        except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
            advice = key_advice(self.url, self._settings)
            raise EtudeError(f"{self.name} refused the request (HTTP {error.status_code}). {advice}") from None
        except openai.NotFoundError:
            raise EtudeError(f"{self.name}: no such model or route (HTTP 404). Base URLs often end in /v1.") from None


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


def overflows(error: Exception) -> bool:
    """Whether the endpoint refused a request as too long for its context."""
    return bool(_CONTEXT_FULL.search(str(error)))


def reported_tokens(usage: object, name: str) -> int:
    """The count `name` of a reply's usage, or 0 where the endpoint gave no sound one."""
    count = getattr(usage, name, None)
    return int(count) if isinstance(count, int | float) and 0 < count < 2**31 else 0


def _model_identity(entry: dict[str, Any]) -> dict[str, Any]:
    identity = {name: entry.get(name) for name in ("id", "root", "meta")}
    # vLLM and llama.cpp give the present time as `created`, and Ollama that of the model's last change.
    if entry.get("owned_by") not in ("vllm", "llamacpp"):
        identity["created"] = entry.get("created")
    return identity


def _sendable(message: Message) -> Message:
    """Some servers refuse a whole history that holds a call whose arguments aren't a JSON object."""
    if "tool_calls" not in message:
        return message
    calls = []
    for call in message["tool_calls"]:
        if not isinstance(Call.parse("", call["function"]["arguments"]).arguments, dict):
            call = call | {"function": call["function"] | {"arguments": "{}"}}
        calls.append(call)
    return message | {"content": message["content"] or None, "tool_calls": calls}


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
        if form.tools is not None and len(form.tools) < len(opening.tools):
            options["tool_choice"] = {"type": "function", "function": {"name": form.tools[0]}} if form.tools else "none"
    return options


class _RemoteChat(Chat):
    def __init__(self, policy: RemotePolicy, opening: Opening) -> None:
        self._policy = policy
        self._opening = opening

    async def reply(self, messages: list[Message], max_tokens: int) -> Reply:
        return await self._policy.reply(self._opening, messages, max_tokens)
