"""An MCP server for a small warehouse. It speaks over stdio, or over HTTP if it is given a port."""

import sys

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

NAMES = [
    "bolt",
    "hinge",
    "valve",
    "spring",
    "washer",
    "clamp",
    "pulley",
    "gasket",
    "bracket",
    "nozzle",
    "fuse",
    "cable",
]
ITEMS = {name: {"count": n * 37 % 90 + 5, "price": n * 7 % 23 + 2} for n, name in enumerate(NAMES)}
READS = ToolAnnotations(read_only_hint=True)

server = MCPServer("stock", log_level="CRITICAL")


def find(item: str) -> dict[str, int]:
    name = item.lower().removesuffix("s")
    if name not in ITEMS:
        raise ToolError(f"no such item: {item}")
    return ITEMS[name]


@server.tool(annotations=READS)
def items() -> str:
    """List the items that the warehouse keeps."""
    return ", ".join(ITEMS)


@server.tool(annotations=READS)
def stock(item: str) -> str:
    """How many of an item are in stock."""
    return f"{find(item)['count']} in stock"


@server.tool(annotations=READS)
def price(item: str) -> str:
    """What one of an item costs."""
    return f"{find(item)['price']} euros"


@server.tool(annotations=ToolAnnotations(destructive_hint=True))
def write_off(item: str) -> str:
    """Set an item's stock to zero."""
    find(item)["count"] = 0
    return "done"


@server.tool(annotations=ToolAnnotations(destructive_hint=False))
def receive(item: str, count: int) -> str:
    """Add delivered units to an item's stock."""
    find(item)["count"] += count
    return "done"


@server.tool(annotations=ToolAnnotations(destructive_hint=True))
def ship(item: str, count: int) -> str:
    """Take units that are sold or sent out of an item's stock."""
    find(item)["count"] -= count
    return "done"


@server.tool(annotations=ToolAnnotations(destructive_hint=True))
def set_price(item: str, euros: int) -> str:
    """Change what one of an item costs."""
    find(item)["price"] = euros
    return "done"


if __name__ == "__main__":
    if len(sys.argv) > 1:
        server.run("streamable-http", port=int(sys.argv[1]))
    else:
        server.run()
