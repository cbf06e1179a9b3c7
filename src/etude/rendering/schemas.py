"""Any JSON Schema as a simple one, which every call format can make a grammar of.

A simple schema is one of these, and may have a `description` and a `default`:

- `{}`, for any value;
- a `$ref` into the root's `$defs`;
- an `anyOf` of simple schemas, or an `enum`;
- one `type`, with those of its keywords that llguidance can keep to.

What cannot be said in this way is dropped, so a simple schema may allow too much. A call is validated against the
tool's own schema afterwards. It allows less in one way: keywords of one type, with no `type`, are taken to mean it.
"""

import json
from collections import deque
from collections.abc import Iterable
from typing import Any

from referencing import Registry, Resource
from referencing.jsonschema import DRAFT202012

from etude.rendering.patterns import can_begin

Schema = dict[str, Any]

DEEPEST = 32

_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}
"""llguidance's options for JSON on one line. With `lenient`, a format that it doesn't know allows any text."""

_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")
_OF_NUMBERS = ("multipleOf", "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")
_KEYWORDS = {
    "object": ("properties", "required", "additionalProperties"),
    "array": ("items", "prefixItems", "minItems", "maxItems"),
    "string": ("pattern", "format", "maxLength", "minLength"),
    "number": _OF_NUMBERS,
    "integer": _OF_NUMBERS,
    "boolean": (),
    "null": (),
}
_SHAPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("properties", "patternProperties", "dependentSchemas", "dependencies"), dict),
    **dict.fromkeys(("required", "enum", "prefixItems", "allOf", "anyOf", "oneOf"), list),
    **dict.fromkeys(("pattern", "format", "$ref", "$dynamicRef", "$recursiveRef"), str),
    **dict.fromkeys((*_LOWER_BOUNDS, *_UPPER_BOUNDS, "multipleOf", "minProperties"), (int, float)),
}
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_NOTES = ("description", "default")
_UNSAID = (
    *("not", "if", "contains", "uniqueItems", "propertyNames", "patternProperties", "minProperties", "maxProperties"),
    *("dependentRequired", "dependentSchemas", "dependencies"),
)
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}

_CONDITIONAL = "conditional properties"
"""A key of an alternative, for properties that only some condition declares. They become optional ones."""

_LARGEST_COUNT = 10_000  # a larger `maxLength` or `maxItems` only costs time
_LARGEST_NUMBER = 2**53
_MOST_COMBINATIONS = 64
_MOST_PARTS = 20_000
_LONGEST_CHAIN = 32


class Simplifier:
    """Simplifies the parts of one schema, `root`. Below the depth `deepest`, any value is allowed.

    An *alternative* is a schema with no reference and no combinator at its top. Its parts are still as they were given.
    """

    def __init__(self, root: Schema, deepest: int) -> None:
        self._root = root
        self._deepest = deepest
        self._names: dict[str, str] = {}
        self._waiting: deque[tuple[str, list[Schema], int]] = deque()
        self._parts = 0
        self.dropped: set[str] = set()
        """The keywords that the simple schema doesn't keep to."""

    def objects(self) -> list[Schema]:
        """The simple schemas of the objects that the root allows."""
        alternatives = self._alternatives({"allOf": [{"type": "object"}, self._root]}, ())
        typed = (self._typed(each, "object", 0) for each in map(_object_for_enum, alternatives))
        return [schema for schema in typed if schema is not None]

    def definitions(self) -> dict[str, Schema]:
        """The `$defs` that those refer to. They are made one after another, since they may refer to themselves."""
        definitions = {}
        while self._waiting:
            name, alternatives, depth = self._waiting.popleft()
            definitions[name] = self._union(alternatives, depth) or {}
        return definitions

    def simple(self, schema: Any, depth: int) -> Schema | None:
        """A part of the root, at this depth. It is None if no value fits."""
        notes = _notes(schema)
        if depth > self._deepest and schema is not False:
            self.dropped.add("nested schemas")
            return notes
        if not _refers(schema):
            union = self._union(self._alternatives(schema, ()), depth)
            return None if union is None else union | notes
        key = json.dumps({name: value for name, value in schema.items() if name not in notes})
        if key not in self._names:
            if not (alternatives := self._alternatives(schema, ())):
                return None
            self._names[key] = f"part{len(self._names)}"
            self._waiting.append((self._names[key], alternatives, depth))
        return {"$ref": f"#/$defs/{self._names[key]}"} | notes

    def _alternatives(self, schema: Any, open_references: tuple[str, ...]) -> list[Schema]:
        self._parts += 1
        if not isinstance(schema, dict):
            return [] if schema is False else [{}]
        if self._parts > _MOST_PARTS or len(open_references) > _LONGEST_CHAIN:
            self.dropped.add("nested schemas")
            return [{}]
        schema = {name: value for name, value in schema.items() if isinstance(value, _SHAPES.get(name, object))}
        self.dropped.update(name for name in _UNSAID if schema.get(name))

        def of_any(parts: Iterable[Any]) -> list[Schema]:
            return [each for part in parts for each in self._alternatives(part, open_references)]

        factors = []
        for reference in (schema[name] for name in _REFERENCES if name in schema):
            is_circular = reference in open_references  # with no property or item between, it adds no value
            target = False if is_circular else self._resolve(reference)
            factors.append(self._alternatives(target, (*open_references, reference)))
        factors += [of_any([part]) for part in schema.get("allOf", ())]
        factors += [of_any(schema[name]) for name in ("anyOf", "oneOf") if name in schema]
        dependents = [*schema.get("dependentSchemas", {}).values(), *schema.get("dependencies", {}).values()]
        if conditional := [*dependents, *(schema[name] for name in ("then", "else") if name in schema)]:
            factors.append([_conditional(of_any(conditional))])
        alternatives = [_own_keywords(schema)]
        for factor in factors:
            if len(alternatives) > 1 and len(alternatives) * len(factor) > max(_MOST_COMBINATIONS, len(alternatives)):
                self.dropped.add("anyOf")
                factor = [_conditional(factor)]
            combined = (_both(one, other) for one in alternatives for other in factor)
            alternatives = [each for each in combined if each.get("type") != [] and each.get("enum") != []]
        return alternatives

    def _resolve(self, reference: str) -> Any:
        """Nothing is fetched. A reference that leads outside the schema, or nowhere, allows any value."""
        try:
            root = Resource.from_contents(self._root, default_specification=DRAFT202012)
            return Registry().resolver_with_root(root).lookup(reference).contents
        except Exception:  # the library takes the schema for valid, and fails in many ways on one that isn't
            self.dropped.add("$ref")
            return True

    def _union(self, alternatives: list[Schema], depth: int) -> Schema | None:
        ways: list[Schema | None] = []
        for each in alternatives:
            if "enum" in each:
                ways.append(_choices(each))
            else:
                ways += [self._typed(each, kind, depth) for kind in _types(each)] or [{}]
        possible = [way for way in ways if way is not None]
        return any_of(possible) if possible else None

    def _typed(self, alternative: Schema, kind: str, depth: int) -> Schema | None:
        if kind == "object":
            return self._object(alternative, depth)
        if kind == "array":
            return self._array(alternative, depth)
        schema = {"type": kind} | {name: alternative[name] for name in _KEYWORDS[kind] if name in alternative}
        keywords = list(schema)[1:]
        if not keywords or _can_be_written(schema):
            return schema
        for refused in (*([name] for name in keywords), keywords):
            rest = {name: value for name, value in schema.items() if name not in refused}
            if _can_be_written(rest):
                self.dropped.update(refused)
                return rest
        return None

    def _object(self, alternative: Schema, depth: int) -> Schema | None:
        others = alternative.get("additionalProperties", alternative.get("unevaluatedProperties"))
        required = alternative.get("required", [])
        declared = dict(alternative.get("properties", {}))
        for name, part in (dict.fromkeys(required, others) | alternative.get(_CONDITIONAL, {})).items():
            declared.setdefault(name, part)
        parts = {name: self.simple(part, depth + 1) for name, part in declared.items()}
        if any(parts[name] is None for name in required):
            return None
        schema: Schema = {"type": "object"}
        if parts or "properties" in alternative:
            schema["properties"] = {name: part for name, part in parts.items() if part is not None}
        if required:
            schema["required"] = required
        if others is None and alternative.get("minProperties", 0) > len(parts):
            others = True
        if others is not None:
            other = self.simple(others, depth + 1)
            schema["additionalProperties"] = False if other is None else other
        return schema

    def _array(self, alternative: Schema, depth: int) -> Schema | None:
        schema = {"type": "array"} | {
            name: alternative[name] for name in ("minItems", "maxItems") if name in alternative
        }
        parts = [
            self.simple(part, depth + 1) for part in (*alternative.get("prefixItems", ()), alternative.get("items"))
        ]
        if None in parts:  # the list must end before that place
            parts = [*parts[: parts.index(None)], {}]
            schema["maxItems"] = min(len(parts) - 1, alternative.get("maxItems", len(parts)))
        *first, rest = parts
        schema |= {name: value for name, value in (("prefixItems", first), ("items", rest)) if value}
        is_possible = "maxItems" not in schema or alternative.get("minItems", 0) <= schema["maxItems"]
        return schema if is_possible else None


def simplified(schema: Schema) -> Schema:
    """The simple schema of a whole one, with its `$defs`."""
    simplifier = Simplifier(schema, DEEPEST)
    return (simplifier.simple(schema, 0) or {}) | {"$defs": simplifier.definitions()}


def any_of(schemas: Iterable[Schema]) -> Schema:
    """A simple schema for the values of any of these, of which there must be one."""
    ways = list({json.dumps(schema): schema for schema in schemas}.values())
    if len(ways) == 1:
        return ways[0]
    notes = {name: value for way in reversed(ways) for name, value in _notes(way).items()}
    if any(way.keys() <= set(_NOTES) for way in ways):
        return notes
    if all("enum" in way for way in ways):
        values = {json.dumps(value): value for way in ways for value in way["enum"]}
        return {"enum": list(values.values())} | notes
    return {"anyOf": ways} | notes


def resolve(reference: str, root: Schema) -> Schema:
    """What a `$ref` of a simple schema stands for."""
    definition: Schema = root["$defs"][reference.rpartition("/")[2]]
    return definition


def single_types(schema: Schema, root: Schema) -> list[Schema]:
    """A simple schema as several, each with an `enum` or one `type`."""
    if "$ref" in schema:
        return single_types(resolve(schema["$ref"], root), root)
    if "anyOf" in schema:
        return [each for way in schema["anyOf"] for each in single_types(way, root)]
    if "enum" in schema or "type" in schema:
        return [schema]
    return [{"type": kind} for kind in ("string", "number", "boolean", "null", "array", "object")]


def other_properties(schema: Schema) -> Schema | None:
    """The simple schema of an object's undeclared properties, if it is meant to have any.

    That is so where it says what they are, or lists no `properties` at all. An empty list is a tool of no arguments.
    """
    others = schema.get("additionalProperties", False if "properties" in schema else {})
    return None if others is False else dict(others)


def json_type(value: Any) -> str:
    """The name of a value's type in a schema."""
    return _JSON_TYPES.get(type(value), "null")


def json_rule(schema: Schema) -> str:
    """Lark for a JSON value of this schema, on one line."""
    return "%json " + json.dumps(schema | {"x-guidance": _JSON_STYLE})


def _can_be_written(schema: Schema) -> bool:
    return can_begin(f"start: {json_rule(schema)}", '"' if schema["type"] == "string" else "")


def _notes(schema: Any) -> Schema:
    return {name: schema[name] for name in _NOTES if isinstance(schema, dict) and name in schema}


def _refers(schema: Any) -> bool:
    """Whether it has a reference at its top, through which it might contain itself."""
    if not isinstance(schema, dict):
        return False
    lists = (schema[name] for name in ("allOf", "anyOf", "oneOf") if isinstance(schema.get(name), list))
    return any(name in schema for name in _REFERENCES) or any(_refers(part) for parts in lists for part in parts)


def _own_keywords(schema: Schema) -> Schema:
    """The alternative that a schema's own keywords make, in the spelling of draft 2020-12."""
    names = {"enum", "minProperties", "unevaluatedProperties", *(name for own in _KEYWORDS.values() for name in own)}
    own = {name: value for name, value in schema.items() if name in names}
    kinds = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
    if kinds and all(isinstance(kind, str) and kind in _KEYWORDS for kind in kinds):
        own["type"] = kinds
    if "const" in schema:
        own["enum"] = [schema["const"]]
    if "required" in own:
        own["required"] = list(dict.fromkeys(name for name in own["required"] if isinstance(name, str)))
    if isinstance(own.get("items"), list):  # a tuple, before draft 2020-12
        own |= {"prefixItems": own["items"], "items": schema.get("additionalItems")}
    for exclusive, inclusive in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
        if isinstance(own.get(exclusive), bool) and own.pop(exclusive) and inclusive in own:  # draft 4
            own[exclusive] = own.pop(inclusive)
    if patterned := schema.get("patternProperties"):
        own["additionalProperties"] = {"anyOf": [*patterned.values(), own.get("additionalProperties", True)]}
    for name in own.keys() & {*_LOWER_BOUNDS, *_UPPER_BOUNDS}:
        is_count = name not in _OF_NUMBERS
        if not abs(own[name]) <= (_LARGEST_COUNT if is_count else _LARGEST_NUMBER):
            del own[name]
        elif is_count:
            own[name] = max(int(own[name]), 0)
    return own


def _both(one: Schema, other: Schema) -> Schema:
    """The alternative for the values that fit both. Of two patterns, formats or multiples, it keeps one."""
    both = one | other
    for name in one.keys() & other:
        if name in _LOWER_BOUNDS or name in _UPPER_BOUNDS:
            both[name] = (max if name in _LOWER_BOUNDS else min)(one[name], other[name])
        elif name == "type":
            kinds = dict.fromkeys([*one[name], *other[name]])
            both[name] = [kind for kind in kinds if _is_among(kind, one[name]) and _is_among(kind, other[name])]
        elif name == "enum":
            both[name] = [value for value in one[name] if value in other[name]]
        elif name == "required":
            both[name] = list(dict.fromkeys([*one[name], *other[name]]))
        elif name == _CONDITIONAL:
            both[name] = _conditional([one, other])[name]
        elif name in ("items", "additionalProperties"):
            both[name] = _all_of(one[name], other[name])
    if "properties" in both:
        both["properties"] = {
            name: _all_of(
                *(each.get("properties", {}).get(name, each.get("additionalProperties")) for each in (one, other))
            )
            for name in one.get("properties", {}) | other.get("properties", {})
        }
    return both


def _all_of(one: Any, other: Any) -> Any:
    if one is None or one is True or one == other:
        return other
    if other is None or other is True:
        return one
    return {"allOf": [one, other]} | _notes(other) | _notes(one)


def _is_among(kind: str, kinds: list[str]) -> bool:
    return kind in kinds or (kind == "integer" and "number" in kinds)


def _conditional(alternatives: list[Schema]) -> Schema:
    """An alternative that limits nothing, but names the properties that any of these declares."""
    ways: dict[str, list[Any]] = {}
    for each in alternatives:
        for name, part in (each.get(_CONDITIONAL, {}) | each.get("properties", {})).items():
            ways.setdefault(name, []).append(part)
    return {_CONDITIONAL: {name: {"anyOf": parts} | _notes(parts[0]) for name, parts in ways.items()}}


def _types(alternative: Schema) -> list[str]:
    """The types that it names, or else those that its keywords are for."""
    if "type" in alternative:
        return list(alternative["type"])
    return [kind for kind, own in _KEYWORDS.items() if kind != "integer" and alternative.keys() & own]


def _choices(alternative: Schema) -> Schema | None:
    kinds = alternative.get("type")
    values = [value for value in alternative["enum"] if not kinds or _has_type(value, kinds)]
    return {"enum": values} if values else None


def _has_type(value: Any, kinds: list[str]) -> bool:
    is_whole = isinstance(value, float) and value.is_integer()
    return _is_among("integer" if is_whole else json_type(value), kinds)


def _object_for_enum(alternative: Schema) -> Schema:
    """A root that lists whole objects gets their properties, since calls are written by property."""
    objects = [value for value in alternative.get("enum", ()) if isinstance(value, dict)]
    listed = [{"properties": {name: {"const": item} for name, item in value.items()}} for value in objects]
    return _both(alternative, _conditional(listed)) if listed else alternative
