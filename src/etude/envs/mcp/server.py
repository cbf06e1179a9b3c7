"""What an MCP server offers an agent: the tools that it may call, and their results as text."""

import asyncio
import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import jsonschema
import referencing
from mcp import types

import etude
from etude.envs.mcp.connection import Connection, Lost, shared

log = logging.getLogger("etude")

_SAMPLED_TOOLS, _SAMPLE_CHARS, _SAMPLE_SECONDS = 4, 400, 30


@dataclass(frozen=True)
class Offer:
    server: str
    instructions: str
    tools: Mapping[str, types.Tool]

    @property
    def schemas(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "description": tool.description or "", "parameters": tool.input_schema}
            for name, tool in self.tools.items()
        ]

    async def call(self, connection: Connection | None, name: str, arguments: dict[str, Any]) -> str:
        """A lost server is never a result that the model learns from. Only a read-only call is safe to send again."""
        self._check(name, arguments)
        connection = connection or shared(self.server)
        try:
            result = await asyncio.wrap_future(connection.call(name, arguments))
        except Lost:
            if not _hints(self.tools[name]).read_only_hint:
                raise
            result = await asyncio.wrap_future(connection.call(name, arguments))
        if result.is_error:
            raise etude.ToolError(_text(result))
        return _text(result)

    def objection(self, name: str, arguments: dict[str, Any]) -> str | None:
        """To a call that a writer made up. It is tried only if the server marks its tool as read-only."""
        try:
            self._check(name, arguments)
            tried = _hints(self.tools[name]).read_only_hint and shared(self.server).call(name, arguments)
            failed = tried and tried.result(_SAMPLE_SECONDS).is_error
        except (etude.ToolError, TimeoutError):
            failed = True
        return "its call fails" if failed else None

    def _check(self, name: str, arguments: dict[str, Any]) -> None:
        schema = self.tools[name].input_schema
        # With a registry of its own, a `$ref` to a URL is never fetched.
        validator = jsonschema.validators.validator_for(schema)(schema, registry=referencing.Registry())
        if fault := jsonschema.exceptions.best_match(validator.iter_errors(arguments)):
            raise etude.ToolError(f"bad arguments for {name}: {fault.message:.200}")

    def samples(self) -> dict[str, str]:
        """The results of tools that take no argument, and that the server marks as read-only."""
        names = [
            name for name, t in self.tools.items() if _hints(t).read_only_hint and not t.input_schema.get("required")
        ]
        results = {name: shared(self.server).call(name, {}).result(_SAMPLE_SECONDS) for name in names[:_SAMPLED_TOOLS]}
        return {name: _text(result)[:_SAMPLE_CHARS] for name, result in results.items() if not result.is_error}


@cache
def offer(server: str, wanted: str) -> Offer:
    """`wanted` has names with commas between them. Without any, it is the tools that are marked as read-only.

    In MCP, a tool with no mark may be destructive, and one that only adds, such as sending a mail, still has effects.
    """
    instructions, listed = shared(server).describe()
    tools = {tool.name: tool for tool in listed}
    if not tools:
        raise etude.EtudeError("The MCP server has no tool to train with.")
    names = wanted.replace(",", " ").split() or [name for name in tools if _hints(tools[name]).read_only_hint]
    for name in set(names) - tools.keys():
        raise etude.EtudeError(f"options.tools: the server has no tool {name!r}. It has: {', '.join(tools)}.")
    if not names:
        raise etude.EtudeError(
            "The MCP server marks no tool as read-only, and a model's guesses would call the real ones. "
            f"Name those that it may call, as in --set options.tools={','.join(tools)}"
        )
    if not wanted and (left := [name for name in tools if name not in names]):
        log.warning(
            "Left out, since they may change things: %s. To use them, name each tool in options.tools.", ", ".join(left)
        )
    return Offer(server, instructions, {name: tools[name] for name in names})


def _hints(tool: types.Tool) -> types.ToolAnnotations:
    return tool.annotations or types.ToolAnnotations()


def _text(result: types.CallToolResult) -> str:
    if not result.content and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return "\n".join(getattr(getattr(part, "resource", part), "text", f"[{part.type}]") for part in result.content)
