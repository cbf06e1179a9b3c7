"""Two ways to write down a call grammar: llguidance's Lark, which Etude samples under, and llama.cpp's GBNF."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from etude.core.allowed import ArgumentMask
from etude.rendering.patterns import Quoting, pattern_rule, quoted_text, values_rule
from etude.rendering.schemas import Schema as Schema
from etude.rendering.schemas import json_rule, other_properties, resolve, simplified

_MOST_IN_ORDER = 40
"""The grammar of optional pieces in a fixed order grows with the square of their number."""


class Dialect(ABC):
    """A notation for grammars. Both share their operators: `|`, `( )`, `?` and `{m,n}`."""

    @abstractmethod
    def fixed(self, text: str) -> str:
        """Exactly this text."""

    @abstractmethod
    def json(self, schema: Schema, root: Schema) -> str:
        """A value of a simple schema, on one line. `root` holds the definitions that `schema` refers to."""

    @abstractmethod
    def reply(self, schema: Schema) -> str:
        """A JSON reply of the schema that a client asked for."""

    @abstractmethod
    def any_key(self) -> str:
        """The name of an argument that its tool doesn't declare."""

    @abstractmethod
    def rule(self, body: str) -> str:
        """A name for `body`."""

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

    def argument(self, schema: Schema, root: Schema, mask: ArgumentMask | None) -> str:
        """The value of an argument. A `mask` takes the place of its schema."""
        value = self.choice(mask) if mask else None
        if mask is None or value is None:
            return self.json(schema, root)
        if mask.each_item:
            value = array(value, mask.min_items, mask.max_items)
        return either([value, '"null"']) if mask.allows_null else value

    def listing(self, pairs: Mapping[str, str], required: Collection[str], other: str | None, comma: str = ", ") -> str:
        """The pieces in their order, joined by commas. Those that aren't `required` may be left out.

        `other` is a further piece, which may come any number of times. With it, or with very many pieces, the optional
        ones may come anywhere.
        """
        if other is None and len(pairs) <= _MOST_IN_ORDER:
            return _in_order(pairs, required, comma)
        comma = self.fixed(comma)
        needed = [piece for name, piece in pairs.items() if name in required]
        optional = [piece for name, piece in pairs.items() if name not in required] + ([other] if other else [])
        if not optional:
            return f" {comma} ".join(needed)
        any_one = self.rule(either(optional))
        more = f"({comma} {any_one})*"
        if not needed:
            return f"({any_one} {more})?"
        return f"({any_one} {comma})* " + f" {comma} ".join(f"{piece} {more}" for piece in needed)

    def json_object(self, values: Mapping[str, str], schema: Schema, root: Schema) -> str:
        """An object of a simple schema, given the grammar of each declared property's value."""
        pairs = {name: f"{self.fixed(json.dumps(name, ensure_ascii=False) + ': ')} {values[name]}" for name in values}
        others = other_properties(schema)
        other = None if others is None else f'{self.json({"type": "string"}, root)} ": " {self.json(others, root)}'
        return f'"{{" {self.listing(pairs, schema.get("required", ()), other)} "}}"'


class Lark(Dialect):
    """llguidance's notation. `write_fixed` writes fixed text with the tokenizer's special tokens by id.

    `controls` finds the texts of those tokens, if there are any. In an argument they must stay text.
    """

    def __init__(self, write_fixed: Callable[[str], str], controls: re.Pattern[str] | None) -> None:
        self._write_fixed = write_fixed
        self._controls = controls
        self._named: dict[str, str] = {}
        self._unwritten: list[tuple[str, Callable[[], str]]] = []

    def fixed(self, text: str) -> str:
        return self._write_fixed(text)

    def json(self, schema: Schema, root: Schema) -> str:
        definitions: dict[str, Schema] = {}
        waiting = list(_references(schema))
        while waiting:
            reference = waiting.pop()
            name = reference.rpartition("/")[2]
            if name not in definitions:
                definitions[name] = resolve(reference, root)
                waiting += _references(definitions[name])
        return json_rule(schema | {"$defs": definitions} if definitions else schema)

    def reply(self, schema: Schema) -> str:
        return json_rule(schema)  # it is not loosened, since nothing validates a reply afterwards

    def any_key(self) -> str:
        return self.rule(r"""/[^\s\x00-\x1F=:,"'()<>{}\[\]\\]+/""", is_terminal=True)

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
        name = _name_for(body)
        if is_terminal:  # which llguidance matches much faster than a rule
            name = name.upper()
        self._named[name] = body
        return name

    def recursive(self, key: str, body: Callable[[], str]) -> str:
        """A name for a rule that may contain itself. `body` is called once for each `key`, when the grammar is made."""
        name = _name_for(key)
        if name not in self._named:
            self._named[name] = ""
            self._unwritten.append((name, body))
        return name

    def grammar(self, start: str, rules: Mapping[str, str]) -> str:
        while self._unwritten:
            name, body = self._unwritten.pop()
            self._named[name] = body()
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

    def json(self, schema: Schema, root: Schema) -> str:
        if "$ref" in schema:
            return self._referred(resolve(schema["$ref"], root), root)
        if "enum" in schema:
            return either([self.fixed(json.dumps(value, ensure_ascii=False)) for value in schema["enum"]])
        if "anyOf" in schema:
            return either([self.json(choice, root) for choice in schema["anyOf"]])
        if "items" in schema and "prefixItems" not in schema:
            return array(self._referred(schema["items"], root), 0, None)
        if "properties" in schema:
            values = {name: self.json(part, root) for name, part in schema["properties"].items()}
            return self.json_object(values, schema, root)
        return str(schema.get("type", "value"))

    def reply(self, schema: Schema) -> str:
        root = simplified(schema)
        return self.json(root, root)

    def any_key(self) -> str:
        return "[a-zA-Z0-9_.$-]+"

    def rule(self, body: str) -> str:
        name = f"piece{len(self._named)}"
        self._named[name] = body
        return name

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

    def _referred(self, schema: Schema, root: Schema) -> str:
        """A rule of its own, which may contain itself."""
        key = json.dumps([schema, root])
        if key not in self._names:
            name = f"part{len(self._names)}"
            self._names[key] = name
            self._named[name] = self.json(schema, root)
        return self._names[key]


def _in_order(pairs: Mapping[str, str], required: Collection[str], comma: str) -> str:
    names = list(pairs)
    ways = []
    for number, first in enumerate(names):
        rest = (f'("{comma}" {pairs[name]}){"" if name in required else "?"}' for name in names[number + 1 :])
        ways.append(" ".join([pairs[first], *rest]))
        if first in required:
            return either(ways)
    return f"{either(ways)}?" if ways else ""


def _name_for(content: str) -> str:
    return f"allowed_{hashlib.sha256(content.encode()).hexdigest()[:12]}"


def _references(schema: Any) -> Iterator[str]:
    """Each `$ref` in a simple schema. Its choices and defaults are values, and are not searched."""
    if not isinstance(schema, dict):
        return
    if "$ref" in schema:
        yield schema["$ref"]
    parts = [*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *schema.get("prefixItems", ())]
    for part in (*parts, schema.get("items"), schema.get("additionalProperties")):
        yield from _references(part)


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
