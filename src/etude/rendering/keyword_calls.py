"""Templates' own call formats whose arguments are not one JSON object: those of Qwen3.5, LFM2 and Gemma 4."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from etude.core.allowed import ArgumentMask, ToolMask
from etude.core.policy import Call
from etude.rendering.calls import (
    QUOTED_KEY,
    Syntax,
    dumps,
    keywords_rule,
    literally,
    read_key,
    read_keywords,
    signature_named,
    write_key,
)
from etude.rendering.dialects import Dialect, Lark, array, either
from etude.rendering.patterns import Quoting, escaped
from etude.rendering.schemas import Schema, any_of, json_type, other_properties, single_types
from etude.rendering.signature import Signature

_JSON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}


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

    def _argument(self, schema: Schema, root: Schema, mask: ArgumentMask | None, lark: Dialect) -> str:
        assert isinstance(lark, Lark)
        if mask is None:
            return self._value(schema, root, lark)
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

    def _value(self, schema: Schema, root: Schema, lark: Lark) -> str:
        ways = []
        for each in single_types(schema, root):
            if "enum" in each:
                ways.append(self._choice(ArgumentMask(tuple(each["enum"])), lark))
            elif each["type"] == "string":
                ways.append(lark.quoted(self.quoting, None))
            elif each["type"] in ("boolean", "null"):
                values = (True, False) if each["type"] == "boolean" else (None,)
                ways += [lark.fixed(self._written(value)) for value in values]
            elif each["type"] in ("array", "object"):
                ways.append(self._container(each, root, lark))
            else:
                ways.append(self._json(each, root, lark))
        return either(ways)

    def _container(self, schema: Schema, root: Schema, lark: Lark) -> str:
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
    _BARE_KEY = re.compile(r'(?!")[^<>\n]*')
    _PARAMETER = re.compile(rf"(?s)\s*<parameter=({QUOTED_KEY}|[^<>\n]*)>\n?(.*?)\n?</parameter>")
    _TAIL = re.compile(r"\s*</function>")

    def write(self, call: Call, tools: Sequence[Schema]) -> str:
        if isinstance(call.arguments, dict):
            body = "".join(f"{self._opener(name)}{self._written(value)}\n" for name, value in call.arguments.items())
        else:
            body = f"{call.arguments}\n"
        return f"<tool_call>\n<function={call.name}>\n{body}</function>\n</tool_call>"

    def read(self, text: str, tools: Sequence[Schema]) -> tuple[str, list[Call]]:
        at = text.find(self.tag)
        plain = text if at < 0 else text[:at].strip()
        calls: list[Call] = []
        while at >= 0:
            head = self._HEAD.match(text, at)
            if not head:
                return plain, [*calls, Call("", text[at + len(self.tag) :])]
            whole = signature_named(head[1], tools).whole
            pairs = []
            at = head.end()
            while found := self._PARAMETER.match(text, at):
                key = read_key(found[1])
                pairs.append(f"{key}: {_as_json(found[2], json.loads(key, strict=False), whole)}")
                at = found.end()
            if not self._TAIL.match(text, at):
                return plain, [*calls, Call(head[1], text[head.end() :])]
            calls.append(Call.parse(head[1], "{" + ", ".join(pairs) + "}"))
            at = text.find(self.tag, at)
        return plain, calls

    def _written(self, value: Any) -> str:
        return super()._written(value) + ("" if isinstance(value, str) else self.quoting.closing)

    def _opener(self, name: str) -> str:
        return f"<parameter={write_key(name, self._BARE_KEY)}>\n"

    def _argument(self, schema: Schema, root: Schema, mask: ArgumentMask | None, lark: Dialect) -> str:
        if mask and mask.pattern and mask.kind != "string" and not mask.each_item:
            return f"{lark.argument(schema, root, mask)} {lark.fixed(self.quoting.closing)}"
        return super()._argument(schema, root, mask, lark)

    def _masked_items(self, mask: ArgumentMask, lark: Lark) -> str:
        return f"{super()._masked_items(mask, lark)} {lark.fixed(self.quoting.closing)}"

    def _json(self, schema: Schema, root: Schema, lark: Lark) -> str:
        return f"{lark.json(schema, root)} {lark.fixed(self.quoting.closing)}"

    def _rule(self, name: str, signature: Signature, dialect: Dialect, mask: ToolMask) -> str:
        ways = []
        for variant in signature.variants:
            pieces = []
            for key, part in variant.get("properties", {}).items():
                value = self._argument(part, signature.whole, mask.get(key), dialect)
                argument = f'{dialect.fixed(self._opener(key))} {value} "\\n"'
                pieces.append(argument if key in variant.get("required", ()) else f"({argument})?")
            if (others := other_properties(variant)) is not None:
                value = self._argument(others, signature.whole, None, dialect)
                pieces.append(f'("<parameter=" {dialect.any_key()} ">\\n" {value} "\\n")*')
            ways.append(" ".join([*pieces, dialect.fixed("</function>\n</tool_call>")]))
        head = dialect.fixed(f"<tool_call>\n<function={name}>\n")
        return f"{head} {either(ways)}"


def _as_json(text: str, name: str, whole: Schema) -> str:
    """A bare value is a text, unless it reads as JSON of another type that its parameter may have."""
    schemas = single_types(whole.get("properties", {}).get(name, other_properties(whole) or {}), whole)
    choices = [value for schema in schemas for value in schema.get("enum", ())]
    kinds = {schema.get("type") for schema in schemas} | set(map(json_type, choices))
    in_json = _JSON_CONSTANTS.get(text.strip(), text)
    try:
        value = json.loads(in_json)
        kind = "text" if isinstance(value, str) else json_type(value)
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
        keywords = [f"{write_key(name)}={self._written(value)}" for name, value in call.arguments.items()]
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

    def _rule(self, name: str, signature: Signature, dialect: Dialect, mask: ToolMask) -> str:
        def value(schema: Schema, key: str | None) -> str:
            return self._argument(schema, signature.whole, None if key is None else mask.get(key), dialect)

        return f"{dialect.fixed(name + '(')} {keywords_rule(signature, list(signature.parameters), value, dialect)}"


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
    _BARE_KEY = re.compile(r'(?!\s)[^:{}\[\],<"]+')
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
            pairs = (self._key(name) + self._written(value[name]) for name in sorted(value, key=str.lower))
            return "{" + ",".join(pairs) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(self._written, value)) + "]"
        return super()._written(value)

    def _key(self, name: str) -> str:
        return f"{name if self._BARE_KEY.fullmatch(name) else self._written(name)}:"

    def _argument(self, schema: Schema, root: Schema, mask: ArgumentMask | None, lark: Dialect) -> str:
        """A pattern of objects describes JSON text, which this model doesn't write. The schema takes its place."""
        is_json = mask is not None and mask.pattern is not None and mask.kind == "object"
        return super()._argument(schema, root, None if is_json else mask, lark)

    def _masked_items(self, mask: ArgumentMask, lark: Lark) -> str:
        return array(self._choice(mask, lark), mask.min_items, mask.max_items, ",")

    def _container(self, schema: Schema, root: Schema, lark: Lark) -> str:
        if schema["type"] == "object":
            values = {key: self._nested(part, root, lark) for key, part in schema.get("properties", {}).items()}
            return self._object(values, schema, root, lark)
        first = schema.get("prefixItems", [])
        is_tuple = first and schema.get("maxItems", math.inf) <= len(first)
        item = any_of(first if is_tuple else [*first, schema.get("items", {})])
        return array(self._nested(item, root, lark), schema.get("minItems", 0), schema.get("maxItems"), ",")

    def _nested(self, schema: Schema, root: Schema, lark: Lark) -> str:
        """A value inside another. Its rule has a name, so that it can contain itself."""
        return lark.recursive(json.dumps([schema, root.get("$defs")]), lambda: self._value(schema, root, lark))

    def _object(self, values: dict[str, str], schema: Schema, root: Schema, lark: Dialect) -> str:
        assert isinstance(lark, Lark)
        pairs = {name: f"{lark.fixed(self._key(name))} {values[name]}" for name in sorted(values, key=str.lower)}
        other = None
        if (others := other_properties(schema)) is not None:
            key = either([r'/[^:{}\[\],<"\s][^:{}\[\],<"\n]*/', lark.quoted(self.quoting, None)])
            other = f'{key} ":" {self._nested(others, root, lark)}'
        return f'"{{" {lark.listing(pairs, schema.get("required", ()), other, ",")} "}}"'

    def _rule(self, name: str, signature: Signature, dialect: Dialect, mask: ToolMask) -> str:
        root = signature.whole
        ways = []
        for variant in signature.variants:
            parts = variant.get("properties", {})
            values = {key: self._argument(part, root, mask.get(key), dialect) for key, part in parts.items()}
            ways.append(self._object(values, variant, root, dialect))
        return f"{dialect.fixed(f'{self.tag}call:{name}')} {either(ways)} {dialect.fixed('<tool_call|>')}"


def keyword_syntaxes() -> list[KeywordSyntax]:
    """Each variant that a maker's template has."""
    spellings = [("True", "False", "None"), ("true", "false", "null"), ("true", "false", "None")]
    return [
        *(kind(constants) for kind in (XmlCalls, GemmaCalls) for constants in spellings),
        *(PythonCalls(Quoting(quote, quote, quote)) for quote in "\"'"),
    ]
