"""The schema that a chat template is given for a tool.

Some templates print a schema as JSON. Others walk its `properties`, so they fail on a schema of another shape, or
show a tool whose root is a `$ref` or an `allOf` as having no parameters. Those get a plainer schema.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

from etude.rendering.schemas import Schema, json_type, single_types
from etude.rendering.signature import signature_of

_DEEPEST = 3


def shown_tool(tool: Schema, render: Callable[[Schema], str]) -> Schema:
    """The tool as it is, if `render` shows its parameters, or else the fullest form of it that `render` takes.

    `render` gives the template's text for one tool, or nothing if the template fails.
    """
    given = tool["function"].get("parameters")
    signature = signature_of(given)
    declared = given.get("properties") if isinstance(given, dict) else None
    text = render(tool)
    has_all_at_top = signature.parameters.keys() <= set(declared if isinstance(declared, dict) else ())
    if text and (has_all_at_top or json.dumps(given, ensure_ascii=False) in text):
        return tool
    return next((plainer for plainer in _plainer(tool, signature.whole) if render(plainer)), tool)


def _plainer(tool: Schema, whole: Schema) -> Iterator[Schema]:
    for depth in range(_DEEPEST, 0, -1):
        function = {"description": "", **tool["function"], "parameters": _spelt_out(whole, whole, depth)}
        yield tool | {"function": function}


def _spelt_out(schema: Schema, root: Schema, depth: int) -> Schema:
    """A schema with one `type` at each level, which is the first that it allows, and with no references."""
    ways = single_types(schema, root)
    way = next((each for each in ways if each.get("type") != "null"), ways[0])
    shown: dict[str, Any] = {"type": way.get("type") or json_type(way["enum"][0])}
    shown["description"] = str(schema.get("description", ""))
    if "enum" in way:
        shown["enum"] = way["enum"]
    if shown["type"] == "array":
        shown["items"] = _spelt_out(way.get("items", {}) if depth else {}, root, max(depth - 1, 0))
    if shown["type"] == "object":
        parts = way.get("properties", {}) if depth else {}
        shown["properties"] = {name: _spelt_out(part, root, depth - 1) for name, part in parts.items()}
        shown["required"] = [name for name in way.get("required", ()) if name in parts]
    return shown
