"""How tool calls are spelt. A syntax writes calls, reads them back, and gives the grammar of the valid ones."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from etude.core.policy import Call

Schema = dict[str, Any]
Spell = Callable[[str], str]
"""Turns fixed text into a piece of grammar, with the tokenizer's special tokens by id."""

_DECODER = json.JSONDecoder(strict=False)
_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}


class Syntax(ABC):
    separator: str | None
    """What stands between two calls, or None if a turn holds only one."""

    @abstractmethod
    def write(self, call: Call, tools: Sequence[Schema]) -> str: ...

    @abstractmethod
    def read(self, text: str, tools: Sequence[Schema]) -> tuple[str, list[Call]]:
        """The plain text and the calls of a turn. A broken call is returned too, with its raw text as arguments."""

    @abstractmethod
    def _rule(self, function: Schema, spell: Spell) -> str: ...

    @abstractmethod
    def _opening(self, tools: Sequence[Schema]) -> str:
        """A regular expression for the start of a call."""

    def grammar(self, tools: Sequence[Schema], allows_text: bool, most_calls: int, spell: Spell) -> str:
        more = f" ({spell(self.separator)} call){{0,{most_calls - 1}}}" if most_calls > 1 and self.separator else ""
        lines = [
            f"start: call{more}{' | TEXT' if allows_text else ''}",
            "call: " + " | ".join(f"tool_{number}" for number in range(len(tools))),
            *(f"tool_{number}: {self._rule(tool['function'], spell)}" for number, tool in enumerate(tools)),
        ]
        if allows_text:
            lines.append(rf"TEXT: /(?s:.+)/ & ~/(?s:{self._opening(tools)}.*)/")
        return "\n".join(lines)


def _json_rule(schema: Schema, root: Schema) -> str:
    definitions = {"$defs": root["$defs"]} if "$defs" in root else {}
    return "%json " + json.dumps({**schema, **definitions, "x-guidance": _JSON_STYLE})


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _value_end(text: str, start: int) -> int | None:
    try:
        return _DECODER.raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        return None


def _ordered(parameters: Schema) -> list[str]:
    required = parameters.get("required", [])
    return sorted(parameters.get("properties", {}), key=lambda name: name not in required)


class Terse(Syntax):
    """The built-in syntax: `search(words="red fox", limit=3)`, with JSON values."""

    separator = "\n"
    _KEYWORD = re.compile(r"\s*,?\s*(\w+)\s*=\s*")
    _CLOSE = re.compile(r"\s*\)")

    def describe(self, tools: Sequence[Schema]) -> str:
        """The tools, for the system prompt."""
        lines = ["Tools:"]
        for tool in tools:
            function = tool["function"]
            parameters = function["parameters"]
            listed = ", ".join(_parameter(name, parameters) for name in _ordered(parameters))
            lines.append(f"{function['name']}({listed}) {' '.join(function['description'].split())}".rstrip())
        return "\n".join(lines)

    def write(self, call: Call, tools: Sequence[Schema]) -> str:
        if not isinstance(call.arguments, dict):
            return f"{call.name}({call.arguments})"
        order = next((_ordered(t["function"]["parameters"]) for t in tools if t["function"]["name"] == call.name), [])
        names = sorted(call.arguments, key=lambda name: order.index(name) if name in order else len(order))
        return f"{call.name}({', '.join(f'{name}={_dumps(call.arguments[name])}' for name in names)})"

    def read(self, text: str, tools: Sequence[Schema]) -> tuple[str, list[Call]]:
        opening = re.compile(rf"^{self._opening(tools)}", re.MULTILINE)
        calls: list[Call] = []
        found = opening.search(text) if tools else None
        plain = text[: found.start()].strip() if found else text
        while found:
            pairs, at = [], found.end()
            while (keyword := self._KEYWORD.match(text, at)) and (end := _value_end(text, keyword.end())):
                pairs.append(f'"{keyword[1]}": {text[keyword.end() : end]}')
                at = end
            if not (close := self._CLOSE.match(text, at)):
                return plain, [*calls, Call(found[1], text[found.end() :])]
            calls.append(Call.parse(found[1], f"{{{', '.join(pairs)}}}"))
            found = opening.search(text, close.end())
        return plain, calls

    def _opening(self, tools: Sequence[Schema]) -> str:
        return rf"({'|'.join(re.escape(tool['function']['name']) for tool in tools)})\("

    def _rule(self, function: Schema, spell: Spell) -> str:
        parameters = function["parameters"]
        names, required = _ordered(parameters), len(parameters.get("required", []))
        pairs = [f"{spell(name + '=')} {_json_rule(parameters['properties'][name], parameters)}" for name in names]

        def starting_at(first: int) -> str:
            rest = (f'(", " {pair}){"" if n < required else "?"}' for n, pair in enumerate(pairs) if n > first)
            return " ".join([pairs[first], *rest])

        listed = starting_at(0) if required else f"({' | '.join(map(starting_at, range(len(pairs))))})?"
        return f'{spell(function["name"] + "(")} {listed if pairs else ""} ")"'


def _parameter(name: str, parameters: Schema) -> str:
    schema = found if isinstance(found := parameters["properties"][name], dict) else {}
    note = f" ({schema['description']})" if "description" in schema else ""
    kind = _kind(schema, parameters.get("$defs", {}), 0)
    return f"{name}{'' if name in parameters.get('required', []) else '?'}{'' if kind == 'str' else ': ' + kind}{note}"


def _kind(schema: Any, definitions: Schema, depth: int) -> str:
    if depth > 6:  # a type may contain itself
        return "..."
    if not isinstance(schema, dict):  # a log's schema may be `true`
        return "any"
    if "$ref" in schema:
        return _kind(definitions.get(schema["$ref"].rpartition("/")[2], {}), definitions, depth + 1)
    if "enum" in schema or "const" in schema:
        return "|".join(map(_dumps, schema.get("enum") or [schema["const"]]))
    if "anyOf" in schema:
        return "|".join(_kind(s, definitions, depth + 1) for s in schema["anyOf"] if s.get("type") != "null")
    if schema.get("type") == "array":
        return f"[{_kind(schema.get('items', {}), definitions, depth + 1)}]"
    if "properties" in schema:
        marks = {name: "" if name in schema.get("required", ()) else "?" for name in schema["properties"]}
        fields = (
            f"{name}{marks[name]}: {_kind(s, definitions, depth + 1)}" for name, s in schema["properties"].items()
        )
        return f"{{{', '.join(fields)}}}"
    kind = str(schema.get("type", "any"))
    return {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}.get(kind, kind)


@dataclass
class Native(Syntax):
    """A template's own syntax: `before` NAME `between` JSON `after`."""

    before: str
    between: str
    after: str
    separator: str | None

    def write(self, call: Call, tools: Sequence[Schema]) -> str:
        arguments = call.arguments if isinstance(call.arguments, str) else _dumps(call.arguments)
        return f"{self.before}{call.name}{self.between}{arguments}{self.after}"

    def read(self, text: str, tools: Sequence[Schema]) -> tuple[str, list[Call]]:
        opening = re.compile(self._opening(tools))
        head = re.compile(rf"{_loosely(self.before)}([\w.-]*){_loosely(self.between)}\s*")
        calls: list[Call] = []
        found = opening.search(text)
        plain = text[: found.start()].strip() if found else text
        while found:
            named = head.match(text, found.start())
            # The JSON decoder finds the end, so a closing tag inside a string stays in the string.
            end = _value_end(text, named.end()) if named else None
            if not named or not end:
                return plain, [*calls, Call(named[1] if named else "", text[(named or found).end() :])]
            calls.append(Call.parse(named[1], text[named.end() : end]))
            found = opening.search(text, end)
        return plain, calls

    def _opening(self, tools: Sequence[Schema]) -> str:
        tag = re.match(r"<[^<>]+>|\[[A-Z_]+\]", self.before)
        return _loosely(tag[0] if tag else self.before)

    def _rule(self, function: Schema, spell: Spell) -> str:
        parameters = function["parameters"]
        head = spell(self.before + function["name"] + self.between)
        return f"{head} {_json_rule(parameters, parameters)} {spell(self.after)}"


def _loosely(text: str) -> str:
    """A regular expression for `text` with any spacing."""
    return r"\s*".join(re.escape(piece).replace("/", r"\/") for piece in text.split())
