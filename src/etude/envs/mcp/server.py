"""What an MCP server offers an agent: the tools that it may call, and their results as text."""

import asyncio
import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from mcp import types

import etude
from etude.envs.mcp.connection import Connection, SessionLost, shared

log = logging.getLogger("etude")

_SAMPLED_TOOLS = 4
_SAMPLE_CHARS = 400
_SAMPLE_SECONDS = 30


@dataclass(frozen=True)
class Offer:
    """A server's instructions, and those of its tools that the agent may call."""

    server: str
    instructions: str
    tools: Mapping[str, types.Tool]

    @property
    def schemas(self) -> list[dict[str, Any]]:
        """The tools in the form that `Env.outside_tools` returns."""
        return [
            {"name": name, "description": tool.description or "", "parameters": tool.input_schema}
            for name, tool in self.tools.items()
        ]

    async def call(self, connection: Connection | None, name: str, arguments: dict[str, Any]) -> str:
        """Call a tool and return its result as text. Without a `connection`, the shared one is used.

        A lost server is never a result that the model learns from. Only a read-only call is safe to send again.
        """
        connection = connection or shared(self.server)
        try:
            result = await asyncio.wrap_future(connection.call(name, arguments))
        except SessionLost:
            if not _hints(self.tools[name]).read_only_hint:
                raise
            result = await asyncio.wrap_future(connection.call(name, arguments))
        if result.is_error:
            raise etude.ToolError(_text(result))
        return _text(result)

    def objection(self, name: str, arguments: dict[str, Any]) -> str | None:
        """Return why a call that a writer made up is of no use, or None. Only a read-only tool is really called."""
        if _hints(self.tools[name]).read_only_hint and self._tried(name, arguments) is None:
            return "its call fails"
        return None

    def samples(self) -> dict[str, str]:
        """Return the results of a few read-only tools that need no argument."""
        names = [
            name for name, t in self.tools.items() if _hints(t).read_only_hint and not t.input_schema.get("required")
        ]
        results = {name: self._tried(name, {}) for name in names[:_SAMPLED_TOOLS]}
        return {name: text[:_SAMPLE_CHARS] for name, text in results.items() if text is not None}

    def _tried(self, name: str, arguments: dict[str, Any]) -> str | None:
        """Return a call's result, or None if the server turns it down or takes too long."""
        try:
            result = shared(self.server).call(name, arguments).result(_SAMPLE_SECONDS)
        except (etude.ToolError, TimeoutError):
            return None
        return None if result.is_error else _text(result)


@cache
def offer(server: str, wanted: str) -> Offer:
    """Return the `wanted` tools, whose names have commas between them, or else those that are marked as read-only.

    In MCP, a tool with no mark may be destructive, and one that only adds, such as sending a mail, still has effects.
    """
    instructions, listed = shared(server).describe()
    tools = {tool.name: tool for tool in listed}
    if not tools:
        raise etude.EtudeError("The MCP server has no tool to train with.")
    names = wanted.replace(",", " ").split() or [name for name in tools if _hints(tools[name]).read_only_hint]
    for name in names:
        if name not in tools:
            raise etude.EtudeError(f"options.tools: the server has no tool {name!r}. It has: {', '.join(tools)}.")
    if not names:
        raise etude.EtudeError(
            "The MCP server marks no tool as read-only, and a model's guesses would call the real ones. "
            f"Name those that it may call, as in --set options.tools={','.join(tools)}"
        )
    left = [name for name in tools if name not in names]
    if left and not wanted:
        log.warning(
            "Left out, since they may change things: %s. To use them, name each tool in options.tools.", ", ".join(left)
        )
    return Offer(server, instructions, {name: tools[name] for name in names})


def _hints(tool: types.Tool) -> types.ToolAnnotations:
    return tool.annotations or types.ToolAnnotations()


def _text(result: types.CallToolResult) -> str:
    """Each part on its own line, and then the structured content, unless the text already is that."""
    lines = list(map(_part_text, result.content))
    structured = result.structured_content
    if structured is not None and not _repeats(structured, lines):
        lines.append(json.dumps(structured, ensure_ascii=False))
    return "\n".join(lines)


def _part_text(part: types.ContentBlock) -> str:
    if isinstance(part, types.TextContent):
        return part.text
    if isinstance(part, types.ResourceLink):
        about = ", ".join(filter(None, [part.title or part.name, part.mime_type, part.description]))
        return f"[link: {part.uri}] {about}".rstrip()
    if isinstance(part, types.EmbeddedResource):
        return (
            f"[resource: {part.resource.uri}] {getattr(part.resource, 'text', part.resource.mime_type or '')}".rstrip()
        )
    return f"[{part.type}]"


def _repeats(structured: Any, lines: list[str]) -> bool:
    """Servers should give it as text too. The SDK puts a plain value under `result`, and gives a list by item."""
    if isinstance(structured, dict) and structured.keys() == {"result"} and not _is_among(structured, lines):
        value = structured["result"]
        is_by_item = isinstance(value, list) and len(value) == len(lines) > 0 and all(map(_is_text_of, value, lines))
        return is_by_item or _is_among(value, lines)
    return _is_among(structured, lines)


def _is_among(value: Any, lines: list[str]) -> bool:
    return any(_is_text_of(value, line) for line in lines)


def _is_text_of(value: Any, line: str) -> bool:
    try:
        return bool(line == value or json.loads(line) == value)
    except (ValueError, RecursionError):
        return False
