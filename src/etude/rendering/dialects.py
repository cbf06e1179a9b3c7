"""Two ways to write down a call grammar: llguidance's Lark, which Etude samples under, and llama.cpp's GBNF."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from etude.core.allowed import ArgumentMask
from etude.core.errors import EtudeError
from etude.rendering.patterns import Quoting, pattern_rule, quoted_text, values_rule

Schema = dict[str, Any]

_MOST_CHARACTERS = 2**22
_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}


class Dialect(ABC):
    """A notation for grammars. Both share their operators: `|`, `( )`, `?` and `{m,n}`."""

    @abstractmethod
    def fixed(self, text: str) -> str:
        """Exactly this text."""

    @abstractmethod
    def json(self, schema: Any, root: Schema) -> str:
        """A value on one line. `root` holds the definitions that `schema` refers to."""

    @abstractmethod
    def text(self, openers: Sequence[str], pattern: str) -> str:
        """Any text that starts with none of the `openers`, which the regular expression `pattern` matches."""

    @abstractmethod
    def grammar(self, start: str, rules: Mapping[str, str]) -> str:
        """The whole grammar, from its `start` rule and the named `rules` that it refers to."""

    @abstractmethod
    def choice(self, mask: ArgumentMask) -> str | None:
        """One of the mask's values, or a match of its pattern. It is None if this notation cannot say that."""

    def between(self, before: str, rule: str, after: str) -> str:
        """A rule between two fixed texts, either of which may be empty."""
        return " ".join(filter(None, [before and self.fixed(before), rule, after and self.fixed(after)]))

    def argument(self, name: str, parameters: Schema, mask: ArgumentMask | None) -> str:
        """The value of one of the `parameters`. A `mask` takes the place of its schema."""
        value = self.choice(mask) if mask else None
        if mask is None or value is None:
            return self.json(parameters["properties"][name], parameters)
        if mask.each_item:
            value = array(value, mask.min_items, mask.max_items)
        return either([value, '"null"']) if mask.allows_null else value


class Lark(Dialect):
    """llguidance's notation. `write_fixed` writes fixed text with the tokenizer's special tokens by id.

    `controls` finds the texts of those tokens, if there are any. In an argument they must stay text.
    """

    def __init__(self, write_fixed: Callable[[str], str], controls: re.Pattern[str] | None) -> None:
        self._write_fixed = write_fixed
        self._controls = controls
        self._named: dict[str, str] = {}

    def fixed(self, text: str) -> str:
        return self._write_fixed(text)

    def json(self, schema: Any, root: Schema) -> str:
        schema = _as_mapping(schema)
        if schema is not root and '"$ref"' in json.dumps(schema):
            schema = _rerooted(schema | {"$defs": {"root": root}})
        return "%json " + json.dumps({**schema, "x-guidance": _JSON_STYLE})

    def text(self, openers: Sequence[str], pattern: str) -> str:
        self._named["TEXT"] = rf"/(?s:.+)/ & ~/(?s:{pattern}.*)/"
        return "TEXT"

    def choice(self, mask: ArgumentMask) -> str:
        if mask.pattern is None:
            body = values_rule(mask.values, self._controls)
        else:
            body = pattern_rule(mask.pattern, mask.kind, self._controls)
        return self.rule(body, is_terminal=mask.pattern is None or mask.pattern.grammar is None)

    def quoted(self, quoting: Quoting, mask: ArgumentMask | None) -> str:
        """A text between delimiters that are not JSON's: any text, or one that the mask allows."""
        body = quoted_text(quoting, mask, self._controls)
        is_grammar = body.startswith("%lark")
        if is_grammar or (self._controls and self._controls.fullmatch(quoting.closing)):
            return self.between(quoting.opening, self.rule(body, is_terminal=not is_grammar), quoting.closing)
        # One terminal, or the lexer would read the start of the closing delimiter as more of the text.
        return self.rule(self.between(quoting.opening, f"({body})", quoting.closing), is_terminal=True)

    def rule(self, body: str, is_terminal: bool = False) -> str:
        """A name for `body`. It comes from the content, so that tools and turns which share it store it once."""
        name = f"allowed_{hashlib.sha256(body.encode()).hexdigest()[:12]}"
        if is_terminal:  # which llguidance matches much faster than a rule
            name = name.upper()
        self._named[name] = body
        return name

    def grammar(self, start: str, rules: Mapping[str, str]) -> str:
        return "\n".join(f"{name}: {rule}" for name, rule in {"start": start, **rules, **self._named}.items())


_PRIMITIVES = {
    "string": r""" "\"" ([^"\\\x7F\x00-\x1F] | "\\" (["\\bfnrt] | "u" [0-9a-fA-F]{4}))* "\"" """,
    "integer": """ "-"? ("0" | [1-9] [0-9]*) """,
    "number": """ integer ("." [0-9]+)? ([eE] [-+]? [0-9]+)? """,
    "boolean": """ "true" | "false" """,
    "null": """ "null" """,
    "array": """ "[" (value (", " value)*)? "]" """,
    "object": """ "{" (string ": " value (", " string ": " value)*)? "}" """,
    "value": "string | number | boolean | null | array | object",
}


class Gbnf(Dialect):
    """llama.cpp's notation. It keeps a schema's types, choices and properties, and no bounds, patterns or formats."""

    def __init__(self) -> None:
        self._named: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def fixed(self, text: str) -> str:
        return '"' + "".join(c if c.isprintable() and c not in '"\\' else _escaped(c) for c in text) + '"'

    def json(self, schema: Any, root: Schema) -> str:
        schema = _as_mapping(schema)
        if "$ref" in schema:
            return self._referred(resolve(schema["$ref"], root), root)
        if "enum" in schema or "const" in schema:
            values = schema.get("enum") or [schema.get("const")]
            return either([self.fixed(json.dumps(value, ensure_ascii=False)) for value in values])
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return either([self.json(choice, root) for choice in choices])
        kind = schema.get("type", "object" if "properties" in schema else "value")
        if isinstance(kind, list):
            return either([self.json(schema | {"type": each}, root) for each in kind])
        if kind == "array" and "items" in schema:
            item = self._referred(schema["items"], root)
            return f'"[" ({item} (", " {item})*)? "]"'
        if kind == "object" and "properties" in schema:
            pairs = {
                name: f"{self.fixed(json.dumps(name, ensure_ascii=False) + ': ')} {self.json(value, root)}"
                for name, value in schema["properties"].items()
            }
            return f'"{{" {listing(pairs, schema.get("required", ()))} "}}"'
        return str(kind) if kind in _PRIMITIVES else "value"

    def text(self, openers: Sequence[str], pattern: str) -> str:
        firsts = sorted({opener[0] for opener in openers})
        ways = [f"[^{''.join(map(_escaped, firsts))}] [^\\x00]*"]
        for first in firsts:
            rests = [opener[1:] for opener in openers if opener[0] == first]
            if all(rests):
                ways.append(f"{self.fixed(first)} {self.text(rests, pattern)}?")
        return either(ways)

    def grammar(self, start: str, rules: Mapping[str, str]) -> str:
        whole = {"root": start, **rules, **self._named, **_PRIMITIVES}
        return "".join(f"{name} ::= {rule.strip()}\n" for name, rule in whole.items())

    def choice(self, mask: ArgumentMask) -> str | None:
        return self.json({"enum": mask.values}, {}) if mask.pattern is None else None

    def _referred(self, schema: Any, root: Schema) -> str:
        """A rule of its own, which may contain itself."""
        key = json.dumps([schema, root])
        if key not in self._names:
            name = f"part{len(self._names)}"
            self._names[key] = name
            self._named[name] = self.json(schema, root)
        return self._names[key]


def listing(pairs: Mapping[str, str], required: Sequence[str], comma: str = ", ") -> str:
    """The pieces in their order, joined by commas. Those that aren't `required` may be left out."""
    names = list(pairs)
    ways = []
    if len(names) * sum(map(len, pairs.values())) > _MOST_CHARACTERS:
        raise EtudeError("A schema is too large for a grammar. Give it fewer properties, or set grammar=false.")
    for number, first in enumerate(names):
        rest = (f'("{comma}" {pairs[name]}){"" if name in required else "?"}' for name in names[number + 1 :])
        ways.append(" ".join([pairs[first], *rest]))
        if first in required:
            return either(ways)
    return f"{either(ways)}?" if ways else ""


def resolve(reference: str, root: Schema) -> Any:
    """What a pointer such as `#/$defs/NAME` stands for. One that leads nowhere allows any value."""
    found: Any = root
    for name in reference.split("/")[1:]:
        found = _as_mapping(found).get(name, {})
    return found


def _rerooted(value: Any) -> Any:
    """Point each reference into `$defs/root`, where a part of a schema holds the whole one."""
    if isinstance(value, dict):
        moved = {name: _rerooted(item) for name, item in value.items()}
        reference = value.get("$ref")
        if isinstance(reference, str) and reference.startswith("#"):
            moved["$ref"] = f"#/$defs/root{reference[1:]}"
        return moved
    return list(map(_rerooted, value)) if isinstance(value, list) else value


def _as_mapping(schema: Any) -> Schema:
    """A schema may be `true`."""
    return schema if isinstance(schema, dict) else {}


def array(item: str, fewest: int, most: int | None, comma: str = ", ") -> str:
    """A list of the `item`, in square brackets."""
    if most == 0:
        return '"[" "]"'
    items = item
    if most != 1:
        upper = "" if most is None else most - 1
        items += f' ("{comma}" {item}){{{max(fewest - 1, 0)},{upper}}}'
    return f'"[" {items} "]"' if fewest else f'"[" ({items})? "]"'


def either(ways: Sequence[str]) -> str:
    """Any one of these."""
    return f"({' | '.join(ways)})"


def _escaped(character: str) -> str:
    code = ord(character)
    if code < 0x100:
        return f"\\x{code:02X}"
    return f"\\u{code:04X}" if code < 0x10000 else f"\\U{code:08X}"
