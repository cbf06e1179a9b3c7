"""An environment whose tools are an MCP server's. By default it offers only those that are marked as read-only."""

import asyncio
import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import etude
from etude.envs.mcp import scenarios
from etude.envs.mcp.likely import likely_arguments

if TYPE_CHECKING:
    from etude.envs.mcp.connection import Connection
    from etude.envs.mcp.server import Offer

_REPLY_CHARS = 200


class McpEnv(etude.Env):
    """Use the tools to do what the user asks. Then answer in one short sentence."""

    defaults: ClassVar[Mapping[str, Any]] = {"max_turns": 6, "max_result_chars": 1000, "group_size": 4}

    server: str = ""
    """A URL, a Python file or a command, for where `data` gives none."""
    tools: str = ""
    """The names of the tools to use, with commas between them. By default, those that are marked as read-only."""
    isolated: bool = False
    """Give each episode a session of its own, and so its own process if the server is a command."""
    scenarios: int = 256
    """How many requests `etude tasks` asks its writer for."""

    _connection: "Connection | None" = None
    _last_result: str | None = None

    def system(self) -> str:
        return "\n\n".join(filter(None, [super().system(), self._offer(self.data).instructions]))

    def prompt(self) -> str:
        return str(self.task["question"])

    @classmethod
    def outside_tools(cls, data: Any) -> Iterable[Mapping[str, Any]]:
        return cls._offer(data).schemas

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> str:
        """Call one of the server's tools. A subclass's `success` may use this too, to look at what the agent did."""
        from etude.envs.mcp.connection import Connection

        offer = self._offer(self.data)
        if self.isolated and not self._connection:
            self._connection = Connection(offer.server)
        self._last_result = "That failed."
        self._last_result = await offer.call(self._connection, name, arguments)
        return self._last_result

    def likely_values(self, tool: str | None, argument: str | None) -> list[Any] | None:
        """Make one call with values from the request, and reply with its result. A small model never tries that."""
        if tool is None:
            if self._last_result is None:
                return []
            return [self._last_result.strip()[:_REPLY_CHARS] or "Done."]
        listed = self._offer(self.data).tools.get(tool)
        schema = listed.input_schema.get("properties", {}).get(argument) if listed else None
        return likely_arguments(schema, str(self.task.get("question", "")))

    def reference(self) -> Generator[Any, str, None]:
        """Make the call that the task's writer made up, and reply with its result.

        This shows a small model how to start.
        """
        if "tool" in self.task:
            result = yield self.task["tool"], self.task.get("arguments", {})
            yield result[:_REPLY_CHARS]

    async def close(self) -> None:  # type: ignore[override]
        if self._connection:
            await asyncio.wrap_future(self._connection.close())

    @classmethod
    def prepare(cls, task: Any, data: Any) -> Any:
        if not str(task.get("question") or "").strip():
            raise etude.EtudeError("a task needs a `question`.")
        return task

    @classmethod
    def identity(cls, task: Any, data: Any) -> Any:
        return task["question"]

    @classmethod
    def tasks(cls, data: Any, split: str) -> Iterable[Any]:
        raise etude.EtudeError(
            "A model writes an MCP server's tasks: run `etude tasks` with --writer, and give its file as --tasks."
        )

    @classmethod
    def write_tasks(
        cls, data: Any, split: str, writer: etude.Policy, earlier: Sequence[Mapping[str, Any]]
    ) -> Iterator[list[dict[str, Any]]]:
        return scenarios.write(cls._offer(data), split, writer, cls.scenarios, earlier)

    @classmethod
    def _offer(cls, data: Any) -> "Offer":
        server = os.fspath(data or cls.server).strip()
        if not server:
            raise etude.EtudeError("Name the MCP server with --data: its URL, its Python file or its command.")
        try:
            from etude.envs.mcp.server import offer
        except ImportError:
            raise etude.EtudeError(
                "MCP needs an extra. Where Etude is installed, run: pip install 'etude[mcp]'"
            ) from None
        return offer(server, cls.tools)
