"""Templates' own call formats whose arguments are not one JSON object: those of Qwen3.5, LFM2 and Gemma 4."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from etude.core.allowed import ArgumentMask, ToolMask
from etude.core.policy import Call
from etude.rendering.calls import Syntax, dumps, keywords_rule, literally, read_keywords
from etude.rendering.dialects import Dialect, Lark, Schema, array, either, listing, resolve
from etude.rendering.patterns import Quoting, escaped

_JSON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", type(None): "null", list: "array", dict: "object"}
_DEEPEST_SCHEMA = 4
"""Gemma's grammar spells out nested values to this depth. Below it, a container is empty."""


def _alternatives(schema: Any, root: Schema, depth: int = 0) -> list[Schema]:
    """Schemas that each have one `type` or an `enum`, and that together allow all that `schema` does."""
    if not isinstance(schema, dict) or depth > _DEEPEST_SCHEMA:
        schema = {}
    if "$ref" in schema:
        return _alternatives(resolve(schema["$ref"], root), root, depth + 1)
    if "enum" in schema or "const" in schema:
        return [{"enum": schema.get("enum") or [schema.get("const")]}]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return [each for choice in choices for each in _alternatives(choice, root, depth + 1)]
    kinds = schema.get("type") or ["string", "number", "boolean", "null", "array", "object"]
    return [schema | {"type": kind} for kind in ([kinds] if isinstance(kinds, str) else kinds)]


class KeywordSyntax(Syntax):
    """A syntax with its own way to write a value. Its grammars are in Lark alone.

    They keep a text to its choices and its mask. Its length, pattern and format are checked when the call is run.
    """

    tag: str
    """The token that a call starts with."""
    quoting: Quoting
    constants = ("True", "False", "None")

    def _openers(self, tools: Sequence[Schema]) -> list[str]:
        return [self.tag]

    def _opening(self, tools: Sequence[Schema]) -> re.Pattern[str]:
        return re.compile(literally(self.tag))

    def _written(self, value: Any) -> str:
        if isinstance(value, str):
            return self.quoting.opening + escaped(value, self.quoting.escaped_quote) + self.quoting.closing
        if isinstance(value, bool) or value is None:
            return self.constants[[True, False, None].index(value)]
        return dumps(value)

    def _arguments(self, parameters: Schema, mask: ToolMask, lark: Dialect) -> dict[str, str]:
        """The grammar of each parameter's value."""
        names = parameters.get("properties", {})
        return {name: self._argument(name, parameters, mask.get(name), lark) for name in names}

    def _argument(self, name: str, parameters: Schema, mask: ArgumentMask | None, lark: Dialect) -> str:
        assert isinstance(lark, Lark)
        if mask is None:
            return self._value(parameters["properties"][name], parameters, lark, 0)
        value = self._masked_items(mask, lark) if mask.each_item else self._choice(mask, lark)
        return either([value, lark.fixed(self._written(None))]) if mask.allows_null else value

    def _masked_items(self, mask: ArgumentMask, lark: Lark) -> str:
        return array(lark.choice(mask), mask.min_items, mask.max_items)

    def _choice(self, mask: ArgumentMask, lark: Lark) -> str:
        if mask.pattern is not None:
            return lark.quoted(self.quoting, mask) if mask.kind == "string" else lark.choice(mask)
        texts = ArgumentMask(tuple(value for value in mask.values if isinstance(value, str)))
        others = [lark.fixed(self._written(value)) for value in mask.values if not isinstance(value, str)]
        return either([lark.quoted(self.quoting, texts), *others] if texts.values else others)

    def _value(self, schema: Any, root: Schema, lark: Lark, depth: int) -> str:
        ways = []
        for each in _alternatives(schema, root):
            if "enum" in each:
                ways.append(self._choice(ArgumentMask(tuple(each["enum"])), lark))
            elif each["type"] == "string":
                ways.append(lark.quoted(self.quoting, None))
            elif each["type"] in ("boolean", "null"):
                values = (True, False) if each["type"] == "boolean" else (None,)
                ways += [lark.fixed(self._written(value)) for value in values]
            elif each["type"] in ("array", "object"):
                ways.append(self._container(each, root, lark, depth))
            else:
                ways.append(self._json(each, root, lark))
        return either(ways)

    def _container(self, schema: Schema, root: Schema, lark: Lark, depth: int) -> str:
        return self._json(schema, root, lark)

    def _json(self, schema: Schema, root: Schema, lark: Lark) -> str:
        return lark.json(schema, root)


@dataclass
class XmlCalls(KeywordSyntax):
    """Qwen3.5's: `<function=NAME>`, and each argument between `<parameter=KEY>` and `</parameter>`. Texts are bare."""

    constants: tuple[str, str, str]

    tag = "<tool_call>"
    separator = "\n"
    quoting = Quoting("", "\n</parameter>", None)
    _HEAD = re.compile(r"<tool_call>\s*<function=([^<>\n]*)>")
    _PARAMETER = re.compile(r"(?s)\s*<parameter=([^<>\n]*)>\n?(.*?)\n?</parameter>")
    _TAIL = re.compile(r"\s*</function>")

    def write(self, call: Call, tools: Sequence[Schema]) -> str:
        if isinstance(call.arguments, dict):
            body = "".join(f"<parameter={name}>\n{self._written(value)}\n" for name, value in call.arguments.items())
        else:
            body = f"{call.arguments}\n"
        return f"<tool_call>\n<function={call.name}>\n{body}</function>\n</tool_call>"

    def read(self, text: str, tools: Sequence[Schema]) -> tuple[str, list[Call]]:
        schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
        at = text.find(self.tag)
        plain = text if at < 0 else text[:at].strip()
        calls: list[Call] = []
        while at >= 0:
            head = self._HEAD.match(text, at)
            if not head:
                return plain, [*calls, Call("", text[at + len(self.tag) :])]
            parameters: Schema = schemas.get(head[1], {})
            pairs = []
            at = head.end()
            while found := self._PARAMETER.match(text, at):
                pairs.append(f"{dumps(found[1])}: {_as_json(found[2], found[1], parameters)}")
                at = found.end()
            if not self._TAIL.match(text, at):
                return plain, [*calls, Call(head[1], text[head.end() :])]
            calls.append(Call.parse(head[1], "{" + ", ".join(pairs) + "}"))
            at = text.find(self.tag, at)
        return plain, calls

    def _written(self, value: Any) -> str:
        return super()._written(value) + ("" if isinstance(value, str) else self.quoting.closing)

    def _argument(self, name: str, parameters: Schema, mask: ArgumentMask | None, lark: Dialect) -> str:
        if mask and mask.pattern and mask.kind != "string" and not mask.each_item:
            return f"{lark.argument(name, parameters, mask)} {lark.fixed(self.quoting.closing)}"
        return super()._argument(name, parameters, mask, lark)

    def _masked_items(self, mask: ArgumentMask, lark: Lark) -> str:
        return f"{super()._masked_items(mask, lark)} {lark.fixed(self.quoting.closing)}"

    def _json(self, schema: Schema, root: Schema, lark: Lark) -> str:
        return f"{lark.json(schema, root)} {lark.fixed(self.quoting.closing)}"

    def _rule(self, function: Schema, dialect: Dialect, mask: ToolMask) -> str:
        parameters = function["parameters"]
        pieces = [dialect.fixed(f"<tool_call>\n<function={function['name']}>\n")]
        for name, value in self._arguments(parameters, mask, dialect).items():
            opening = dialect.fixed(f"<parameter={name}>\n")
            argument = f'{opening} {value} "\\n"'
            pieces.append(argument if name in parameters.get("required", ()) else f"({argument})?")
        return " ".join([*pieces, dialect.fixed("</function>\n</tool_call>")])


def _as_json(text: str, name: str, parameters: Schema) -> str:
    """A bare value is a text, unless it reads as JSON of another type that its parameter may have."""
    schemas = _alternatives(parameters.get("properties", {}).get(name), parameters)
    choices = [value for schema in schemas for value in schema.get("enum", ())]
    kinds = {schema.get("type") for schema in schemas} | {_JSON_TYPES.get(type(choice)) for choice in choices}
    in_json = _JSON_CONSTANTS.get(text.strip(), text)
    try:
        kind = _JSON_TYPES.get(type(json.loads(in_json)), "text")
    except (ValueError, RecursionError):
        kind = "text"
    is_other_type = (
        kind in kinds or (kind == "integer" and "number" in kinds) or (kind != "text" and "string" not in kinds)
    )
    return in_json if is_other_type and text not in choices else dumps(text)


@dataclass
class PythonCalls(KeywordSyntax):
    """LFM2's: a Python list of calls, such as `[search(words='red fox')]`, between two tokens."""

    quoting: Quoting

    tag = "<|tool_call_start|>"
    separator = ", "
    around = (f"{tag}[", "]<|tool_call_end|>")
    _HEAD = re.compile(r"\s*[\[,]\s*([^\s(),\[\]]+)\(")
    _PYTHON_VALUE = re.compile(
        r"""(?s)"(?:\\.|[^"\\])*+"?|'(?P<text>(?:\\.|[^'\\])*+)'|\b(?P<constant>True|False|None)(?=\s*[,)\]}])"""
    )

    def write(self, call: Call, tools: Sequence[Schema]) -> str:
        if not isinstance(call.arguments, dict):
            return f"{call.name}({call.arguments})"
        keywords = [f"{name}={self._written(value)}" for name, value in call.arguments.items()]
        return f"{call.name}({', '.join(keywords)})"

    def read(self, text: str, tools: Sequence[Schema]) -> tuple[str, list[Call]]:
        plain, tag, rest = text.partition(self.tag)
        if not tag:
            return text, []
        listed = self._PYTHON_VALUE.sub(_in_json, rest)
        calls = []
        at = 0
        while head := self._HEAD.match(listed, at):
            call, at = read_keywords(head[1], listed, head.end())
            calls.append(call)
        return plain.strip(), calls or [Call("", rest)]

    def _rule(self, function: Schema, dialect: Dialect, mask: ToolMask) -> str:
        return keywords_rule(function, self._arguments(function["parameters"], mask, dialect), dialect)


def _in_json(python: re.Match[str]) -> str:
    """A constant, or a text between single quotes, as JSON writes it."""
    if python["constant"]:
        return _JSON_CONSTANTS[python["constant"]]
    if python["text"] is None:
        return python[0]
    return '"' + re.sub(r'(?s)\\.|"', lambda part: {"\\'": "'", '"': '\\"'}.get(part[0], part[0]), python["text"]) + '"'


@dataclass
class GemmaCalls(KeywordSyntax):
    """Gemma 4's: `call:NAME{key:VALUE}`, with its keys in order, and each text between two `<|"|>` tokens."""

    constants: tuple[str, str, str]

    tag = "<|tool_call>"
    separator = ""
    quoting = Quoting('<|"|>', '<|"|>', None)
    _CALL = re.compile(r'(?s)<\|tool_call>(?:call:)?([^{<]*)((?:<\|"\|>.*?<\|"\|>|(?!<tool_call\|>).)*+)')
    _NOT_JSON = re.compile(
        r'(?s)<\|"\|>(?P<text>.*?)<\|"\|>|(?<=[{,])\s*(?P<key>[^:{}\[\],<"]+)(?=:)|(?<=[:,\[])None(?=[,\]}])'
    )

    def write(self, call: Call, tools: Sequence[Schema]) -> str:
        arguments = self._written(call.arguments) if isinstance(call.arguments, dict) else call.arguments
        return f"{self.tag}call:{call.name}{arguments}<tool_call|>"

    def read(self, text: str, tools: Sequence[Schema]) -> tuple[str, list[Call]]:
        calls = [Call.parse(found[1], self._in_json(found[2])) for found in self._CALL.finditer(text)]
        return text.partition(self.tag)[0].strip() if calls else text, calls

    def _in_json(self, arguments: str) -> str:
        """Arguments that cannot be read stay as they are."""
        in_json = self._NOT_JSON.sub(lambda found: dumps(found["key"] or found["text"]), arguments)
        return in_json if isinstance(Call.parse("", in_json or "{").arguments, dict) else arguments or "{"

    def _written(self, value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ",".join(f"{name}:{self._written(value[name])}" for name in sorted(value, key=str.lower)) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(self._written, value)) + "]"
        return super()._written(value)

    def _argument(self, name: str, parameters: Schema, mask: ArgumentMask | None, lark: Dialect) -> str:
        """A pattern of objects describes JSON text, which this model doesn't write. The schema takes its place."""
        is_json = mask is not None and mask.pattern is not None and mask.kind == "object"
        return super()._argument(name, parameters, None if is_json else mask, lark)

    def _masked_items(self, mask: ArgumentMask, lark: Lark) -> str:
        return array(self._choice(mask, lark), mask.min_items, mask.max_items, ",")

    def _container(self, schema: Schema, root: Schema, lark: Lark, depth: int) -> str:
        if depth >= _DEEPEST_SCHEMA:
            return '"[" "]"' if schema["type"] == "array" else '"{" "}"'

        def value(part: Any) -> str:
            return lark.rule(self._value(part, root, lark, depth + 1))

        if schema["type"] == "array":
            return array(value(schema.get("items")), schema.get("minItems", 0), schema.get("maxItems"), ",")
        if "properties" in schema:
            return self._object({name: value(part) for name, part in schema["properties"].items()}, schema, lark)
        pair = rf'/[^:{{}}\[\],<"\s]+/ ":" {value(schema.get("additionalProperties"))}'
        return f'"{{" ({pair} ("," {pair})*)? "}}"'

    def _object(self, values: dict[str, str], schema: Schema, lark: Dialect) -> str:
        pairs = {name: f"{lark.fixed(name + ':')} {values[name]}" for name in sorted(values, key=str.lower)}
        return f'"{{" {listing(pairs, schema.get("required", ()), ",")} "}}"'

    def _rule(self, function: Schema, dialect: Dialect, mask: ToolMask) -> str:
        parameters = function["parameters"]
        values = self._arguments(parameters, mask, dialect)
        head = dialect.fixed(f"{self.tag}call:{function['name']}")
        return f"{head} {self._object(values, parameters, dialect)} {dialect.fixed('<tool_call|>')}"


def keyword_syntaxes() -> list[KeywordSyntax]:
    """Each variant that a maker's template has."""
    spellings = [("True", "False", "None"), ("true", "false", "null"), ("true", "false", "None")]
    return [
        *(kind(constants) for kind in (XmlCalls, GemmaCalls) for constants in spellings),
        *(PythonCalls(Quoting(quote, quote, quote)) for quote in "\"'"),
    ]
