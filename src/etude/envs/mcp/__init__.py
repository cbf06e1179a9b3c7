"""The environment `mcp`: an agent for the tools of any MCP server."""

from etude.envs.mcp.env import McpEnv

__all__ = ["McpEnv"]
