"""An OpenAI-compatible endpoint as a policy.

A passing failure is retried with back-off, and then costs only its own episode. A failure that every request would
meet, such as a wrong key, stops the job.
"""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

import openai

from etude.core.episode import Message
from etude.core.errors import EtudeError
from etude.core.policy import Call, Chat, Opening, Policy, Reply
from etude.core.settings import Settings

_SPEC = re.compile(r"openai:(?P<model>.+?)(?:@(?P<url>https?://\S+))?")
_CONTEXT_FULL = re.compile(r"context[ _](length|size|window)|maximum context", re.IGNORECASE)


class RemotePolicy(Policy):
    def __init__(self, spec: str, settings: Settings) -> None:
        parts = _SPEC.fullmatch(spec)
        if not parts or (not parts["url"] and "@" in spec):
            raise EtudeError(f"{spec!r}: write an endpoint as openai:MODEL@BASE_URL, with a URL that starts with http.")
        try:
            urlsplit(parts["url"] or "").port  # noqa: B018 - reading it checks it
        except ValueError as error:
            raise EtudeError(f"{spec!r}: not a valid URL: {error}.") from None
        self.name, self.model, self._url = spec, parts["model"], parts["url"]
        self.concurrency = settings.requests
        self._settings = settings
        self._refused: set[str] = set()

    @asynccontextmanager
    async def playing(self, deterministic: bool) -> AsyncIterator[None]:
        settings = self._settings
        key = os.environ.get(settings.api_key_env) or "unset"  # local servers need none, and the client needs one
        client = openai.AsyncOpenAI(
            base_url=self._url, api_key=key, max_retries=settings.retries, timeout=settings.request_timeout
        )
        async with client as self._client:
            yield

    def chat(self, opening: Opening) -> Chat:
        return _RemoteChat(self, opening)

    async def complete(self, request: dict[str, Any]) -> Any:
        """Reasoning models refuse `temperature` and `max_tokens`. A refusal is remembered, and the request resent."""
        sent = {name: value for name, value in request.items() if name not in self._refused}
        if "max_tokens" in self._refused:
            sent["max_completion_tokens"] = request["max_tokens"]
        try:
            return await self._client.chat.completions.create(model=self.model, **sent)
        except openai.BadRequestError as error:
            if (
                error.param in ("temperature", "max_tokens")
                and error.param in sent
                and "unsupported" in str(error.code)
            ):
                self._refused.add(error.param)
                return await self.complete(request)
            raise
        except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
            variable = self._settings.api_key_env
            raise EtudeError(f"{self.name} refused the key (HTTP {error.status_code}). Set {variable}.") from None
        except openai.NotFoundError:
            raise EtudeError(f"{self.name}: no such model or route (HTTP 404). Base URLs often end in /v1.") from None


def overflows(error: Exception) -> bool:
    """Whether the endpoint refused a request as too long for its context."""
    return bool(_CONTEXT_FULL.search(str(error)))


def _sendable(message: Message) -> Message:
    """Some servers refuse a whole history that holds a call whose arguments aren't a JSON object."""
    if "tool_calls" not in message:
        return message
    calls = [
        call
        if isinstance(Call.parse("", call["function"]["arguments"]).arguments, dict)
        else call | {"function": call["function"] | {"arguments": "{}"}}
        for call in message["tool_calls"]
    ]
    return message | {"content": message["content"] or None, "tool_calls": calls}


class _RemoteChat(Chat):
    def __init__(self, policy: RemotePolicy, opening: Opening) -> None:
        self._policy, self._opening = policy, opening

    async def reply(self, messages: list[Message], max_tokens: int) -> Reply:
        opening = self._opening
        request = {
            "messages": list(map(_sendable, messages)),
            "max_tokens": max_tokens,
            "temperature": opening.temperature,
        }
        if opening.tools:
            request |= {"tools": opening.tools, "tool_choice": "auto" if opening.allows_text else "required"}
        try:
            response = await self._policy.complete(request)
        except openai.BadRequestError as error:
            if overflows(error):
                return Reply(finish="context_full")
            raise
        if not getattr(response, "choices", None):
            raise ValueError("the endpoint's reply is not a chat completion")
        choice, usage = response.choices[0], response.usage
        calls = [Call.parse(c.function.name or "", c.function.arguments, c.id) for c in choice.message.tool_calls or ()]
        return Reply(
            choice.message.content or "",
            calls,
            "length" if choice.finish_reason == "length" else "stop",
            getattr(usage, "prompt_tokens", None) or 0,
            getattr(usage, "completion_tokens", None) or 0,
        )
