"""Brings logged tools into OpenAI's form, and takes a columnar store's padding out of schemas and arguments.

Such a store has one type for a whole column. So each schema gets every other schema's properties as nulls, each call
gets every other call's arguments, and an integer becomes a float where another row has one under the same name.
"""

from collections.abc import Mapping
from typing import Any

from etude.core.policy import Call
from etude.core.tools import as_text
from etude.logs.values import fields_of, first_of, is_null, items_of, mapping, parsed, unquoted

Tool = dict[str, Any]

_SCHEMAS = ("parameters", "input_schema", "inputSchema")
_MAY_BE_NULL = ("default", "const", "example", "examples")
_OF_SCHEMAS = ("items", "prefixItems", "anyOf", "oneOf", "allOf", "not", "additionalProperties")
_OF_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_NONE = ("", "null", "none", "nan")


def tidy_tools(logged: Any, faults: list[str]) -> list[Tool]:
    """The logged tools that are functions. If they cannot be read, `faults` says so."""
    listed = items_of(logged) or ([parsed(logged)] if fields_of(logged) else [])
    if isinstance(parsed(logged), str) and logged.strip().lower() not in _NONE:
        faults.append(f"its tools are text that is not JSON: {logged!r:.40}")
    tools = []
    for place, given in enumerate(listed, 1):
        function = fields_of(fields_of(given).get("function")) or fields_of(given)
        schema = first_of(function, *_SCHEMAS)
        if schema is None and fields_of(given).get("type", "function") not in ("function", "custom", "tool"):
            continue  # one of the provider's own, whose schema the request doesn't hold
        if not isinstance(function.get("name"), str):
            faults.append(f"tool {place} has no name")
            continue
        parameters = Call.parse("", as_text({} if schema is None else _decoded(schema))).arguments
        if not isinstance(parameters, dict):
            faults.append(f"the schema of the tool {function['name']!r:.40} is not a JSON object")
            continue
        if _has_padding(parameters):
            parameters = _without_nulls(parameters)
        described = {"name": as_text(function["name"]), "description": as_text(function.get("description") or "")}
        parameters = {"type": "object", "properties": {}, **parameters}
        tools.append({"type": "function", "function": described | {"parameters": parameters}})
    return tools


def schemas_by_name(tools: list[Tool]) -> dict[str, dict[str, Any]]:
    return {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}


def unpadded(value: Any, schema: Any, root: Mapping[str, Any]) -> Any:
    """An argument without the nulls that its schema doesn't require, and with an integer where that asks for one."""
    choices = _choices(schema, root)
    if isinstance(value, dict):
        required = [name for choice in choices for name in items_of(choice.get("required"))]
        properties = {name: item for choice in choices for name, item in mapping(choice.get("properties")).items()}
        kept = (name for name, item in value.items() if not is_null(item) or name in required)
        return {name: unpadded(value[name], properties.get(name), root) for name in kept}
    if isinstance(value, list):
        items = next((choice["items"] for choice in choices if "items" in choice), None)
        return [unpadded(item, items, root) for item in value]
    is_whole = isinstance(value, float) and value.is_integer()
    return int(value) if is_whole and any("integer" in str(choice.get("type")) for choice in choices) else value


def _choices(schema: Any, root: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The schema, its direct alternatives, and the definitions that those refer to."""
    choices = [mapping(schema)]
    for keyword in "anyOf", "oneOf", "allOf":
        choices += map(mapping, items_of(choices[0].get(keyword)))
    definitions = mapping(first_of(root, "$defs", "definitions"))
    names = [str(choice["$ref"]).rpartition("/")[2] for choice in choices if "$ref" in choice]
    return choices + [mapping(definitions.get(name)) for name in names]


def _decoded(schema: Any) -> Any:
    """The schema with its inner parts parsed. A store keeps as JSON text whichever of them differ from row to row."""
    schema = parsed(schema)
    if isinstance(schema, list):
        return list(map(_decoded, schema))
    if not isinstance(schema, dict):
        return schema
    decoded = dict(schema)
    for keyword, value in schema.items():
        if keyword in _OF_SCHEMAS:
            decoded[keyword] = _decoded(value)
        elif keyword in _OF_NAMED_SCHEMAS and isinstance(parsed(value), dict):
            decoded[keyword] = {name: _decoded(item) for name, item in parsed(value).items()}
        elif keyword in ("type", "required", "enum"):
            decoded[keyword] = parsed(unquoted(value))
    return decoded


def _has_padding(schema: Any) -> bool:
    """Whether it has a null where no valid schema does."""
    if isinstance(schema, dict):
        return any(item is None or _has_padding(item) for name, item in schema.items() if name not in _MAY_BE_NULL)
    return isinstance(schema, list) and any(map(_has_padding, schema))


def _without_nulls(schema: Any) -> Any:
    if isinstance(schema, dict):
        return {name: _without_nulls(item) for name, item in schema.items() if item is not None}
    return list(map(_without_nulls, schema)) if isinstance(schema, list) else schema
