"""The text of tool calls. A syntax writes calls, reads them back, and gives the grammar of the valid ones."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from etude.core.allowed import ToolMask, TurnMask, is_callable
from etude.core.policy import Call, Form
from etude.rendering.dialects import Dialect, either
from etude.rendering.schemas import Schema, any_of, other_properties, resolve
from etude.rendering.signature import Signature, signature_of

_DECODER = json.JSONDecoder(strict=False)
QUOTED_KEY = r'"(?:\\["\\bfnrt]|\\u[0-9a-f]{4}|[^"\\])*"'
"""An argument's name as a JSON string, which is how it is written where a format cannot hold it bare."""
_BARE_KEYWORD = re.compile(r"""[^\s=,()"']+""")
_KEYWORD = re.compile(rf'\s*(?:,\s*)?({QUOTED_KEY}|[^\s=,()"]+)\s*=\s*')
_CLOSE = re.compile(r"\s*\)")


class Frame(NamedTuple):
    """What a template has the model write around a turn's text. An end is given where the grammar must write it."""

    before_reply: str = ""
    reply_end: str = ""
    before_calls: str = ""
    calls_end: str = ""


class Syntax(ABC):
    """One way to write tool calls in a turn."""

    separator: str | None
    """What stands between two calls, or None if a turn holds only one."""
    around: ClassVar[tuple[str, str]] = ("", "")
    """What stands before a turn's first call, and after its last."""

    def write_all(self, calls: Sequence[Call], tools: Sequence[Schema]) -> str:
        """The text of a turn's calls."""
        separator = "\n" if self.separator is None else self.separator
        return self.around[0] + separator.join(self.write(call, tools) for call in calls) + self.around[1]

    @abstractmethod
    def write(self, call: Call, tools: Sequence[Schema]) -> str:
        """The text of one call."""

    @abstractmethod
    def read(self, text: str, tools: Sequence[Schema]) -> tuple[str, list[Call]]:
        """The plain text and the calls of a turn. A broken call is returned too, with its raw text as arguments."""

    @abstractmethod
    def _rule(self, name: str, signature: Signature, dialect: Dialect, mask: ToolMask) -> str:
        """The grammar rule for a call of one tool."""

    @abstractmethod
    def _openers(self, tools: Sequence[Schema]) -> list[str]:
        """The texts that a call starts with."""

    @abstractmethod
    def _opening(self, tools: Sequence[Schema]) -> re.Pattern[str]:
        """Finds the start of a call."""

    def grammar(
        self,
        tools: Sequence[Schema],
        allows_text: bool,
        most_calls: int,
        form: Form,
        dialect: Dialect,
        mask: TurnMask,
        frame: Frame | None = None,
    ) -> str:
        """The grammar of one turn, which holds up to `most_calls` calls, or text if that is allowed."""
        functions = [t["function"] for t in tools if form.tools is None or t["function"]["name"] in form.tools]
        rules = {
            f"tool{number}": self._rule(
                function["name"], signature_of(function["parameters"]), dialect, mask.get(function["name"], {})
            )
            for number, function in enumerate(functions)
            if is_callable(function["name"], mask)
        }
        frame = frame or Frame()
        ways = []
        if rules:
            rules = {"call": " | ".join(rules)} | rules
            calls = "call"
            if self.separator is not None and most_calls > 1 and not form.one_call:
                calls += f" ({dialect.between(self.separator, 'call', '')}){{0,{most_calls - 1}}}"
            ways.append(dialect.between(frame.before_calls + self.around[0], calls, self.around[1] + frame.calls_end))
        if allows_text:
            if form.schema is not None:
                reply = dialect.reply(form.schema)
            else:
                reply = dialect.text(self._openers(tools), self._opening(tools).pattern.removeprefix("^"))
            ways.append(dialect.between(frame.before_reply, reply, frame.reply_end))
        return dialect.grammar(" | ".join(ways), rules)

    def words(self, text: str, tools: Sequence[Schema], finished: bool) -> str:
        """What a turn says before its calls. Of an unfinished turn, the part that no later text can make a call."""
        if found := self._opening(tools).search(text):
            return text[: found.start()].rstrip()
        if finished:
            return text
        openers = ["".join(opener.split()) for opener in self._openers(tools)]
        places = [place for place, character in enumerate(text) if not character.isspace()]
        for place in places[-max(map(len, openers)) :]:
            if any(opener.startswith("".join(text[place:].split())) for opener in openers):
                return text[:place].rstrip()
        return text.rstrip()


def dumps(value: Any) -> str:
    """A value in JSON, as templates write it."""
    return json.dumps(value, ensure_ascii=False)


def _value_end(text: str, start: int) -> int | None:
    try:
        return _DECODER.raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        return None


def write_key(name: str, bare: re.Pattern[str] = _BARE_KEYWORD) -> str:
    """An argument's name, in quotes unless it may be `bare`."""
    return name if bare.fullmatch(name) else dumps(name)


def read_key(text: str) -> str:
    """A written name as a key of JSON."""
    return text if re.fullmatch(QUOTED_KEY, text) else dumps(text)


def read_keywords(name: str, text: str, start: int) -> tuple[Call, int]:
    """The call whose `key=JSON` pairs begin at `start`, and where its bracket closes. A broken one takes the rest."""
    pairs = []
    at = start
    while (keyword := _KEYWORD.match(text, at)) and (end := _value_end(text, keyword.end())):
        pairs.append(f"{read_key(keyword[1])}: {text[keyword.end() : end]}")
        at = end
    if close := _CLOSE.match(text, at):
        return Call.parse(name, "{" + ", ".join(pairs) + "}"), close.end()
    return Call(name, text[start:]), len(text)


def keywords_rule(
    signature: Signature, order: Sequence[str], value: Callable[[Schema, str | None], str], dialect: Dialect
) -> str:
    """The grammar of `key=VALUE, ...`. `value` gives that of an argument, from its schema and any declared name."""
    ways = []
    for variant in signature.variants:
        parts = variant.get("properties", {})
        pairs = {n: f"{dialect.fixed(write_key(n) + '=')} {value(parts[n], n)}" for n in order if n in parts}
        others = other_properties(variant)
        other = None if others is None else f'{dialect.any_key()} "=" {value(others, None)}'
        ways.append(f'{dialect.listing(pairs, variant.get("required", ()), other)} ")"')
    return ways[0] if len(ways) == 1 else either(ways)


def signature_named(name: str, tools: Sequence[Schema]) -> Signature:
    """The signature of one of the tools. A name that none has may have any arguments."""
    return signature_of(next((t["function"]["parameters"] for t in tools if t["function"]["name"] == name), {}))


class Terse(Syntax):
    """The built-in syntax: `search(words="red fox", limit=3)`, with JSON values."""

    separator = "\n"

    def describe(self, tools: Sequence[Schema]) -> str:
        """The tools, for the system prompt."""
        lines = ["Tools:"]
        for tool in tools:
            function = tool["function"]
            listed = listed_parameters(signature_of(function["parameters"]))
            lines.append(f"{function['name']}({listed}) {' '.join(function['description'].split())}".rstrip())
        return "\n".join(lines)

    def write(self, call: Call, tools: Sequence[Schema]) -> str:
        if not isinstance(call.arguments, dict):
            return f"{call.name}({call.arguments})"
        order = signature_named(call.name, tools).required_first
        names = sorted(call.arguments, key=lambda name: order.index(name) if name in order else len(order))
        keywords = [f"{write_key(name)}={dumps(call.arguments[name])}" for name in names]
        return f"{call.name}({', '.join(keywords)})"

    def read(self, text: str, tools: Sequence[Schema]) -> tuple[str, list[Call]]:
        opening = self._opening(tools)
        calls: list[Call] = []
        found = opening.search(text) if tools else None
        plain = text[: found.start()].strip() if found else text
        while found:
            call, end = read_keywords(found[1].removesuffix("("), text, found.end())
            calls.append(call)
            found = opening.search(text, end)
        return plain, calls

    def _openers(self, tools: Sequence[Schema]) -> list[str]:
        return [f"{tool['function']['name']}(" for tool in tools]

    def _opening(self, tools: Sequence[Schema]) -> re.Pattern[str]:
        return re.compile(f"^({'|'.join(map(literally, self._openers(tools)))})", re.MULTILINE)

    def _rule(self, name: str, signature: Signature, dialect: Dialect, mask: ToolMask) -> str:
        def value(schema: Schema, key: str | None) -> str:
            return dialect.argument(schema, signature.whole, None if key is None else mask.get(key))

        return f"{dialect.fixed(name + '(')} {keywords_rule(signature, signature.required_first, value, dialect)}"


def listed_parameters(signature: Signature) -> str:
    """A tool's parameters as the terse format lists them. Three dots stand for any that it doesn't declare."""
    named = [_parameter(name, signature) for name in signature.required_first]
    return ", ".join(named if other_properties(signature.whole) is None else [*named, "..."])


def _parameter(name: str, signature: Signature) -> str:
    """One parameter as the system prompt shows it, such as `limit?: int (How many.)`."""
    schema = signature.whole["properties"][name]
    shown = write_key(name) if name in signature.required else f"{write_key(name)}?"
    kind = _kind(schema, signature.whole, 0)
    if kind != "str":
        shown += f": {kind}"
    if "description" in schema:
        shown += f" ({schema['description']})"
    return shown


def _kind(schema: Schema, root: Schema, depth: int) -> str:
    """A simple schema as a short type, such as `[int]` or `"air"|"rail"`."""
    if depth > 6:  # a type may contain itself
        return "..."
    if "$ref" in schema:
        return _kind(resolve(schema["$ref"], root), root, depth + 1)
    if "enum" in schema:
        return "|".join(map(dumps, schema["enum"]))
    if "anyOf" in schema:
        return "|".join(_kind(s, root, depth + 1) for s in schema["anyOf"] if s.get("type") != "null")
    if "prefixItems" in schema:
        return f"[{', '.join(_kind(s, root, depth + 1) for s in schema['prefixItems'])}]"
    if schema.get("type") == "array":
        return f"[{_kind(schema.get('items', {}), root, depth + 1)}]"
    if "properties" in schema:
        marks = {name: "" if name in schema.get("required", ()) else "?" for name in schema["properties"]}
        fields = (f"{name}{marks[name]}: {_kind(s, root, depth + 1)}" for name, s in schema["properties"].items())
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
        arguments = call.arguments if isinstance(call.arguments, str) else dumps(call.arguments)
        return f"{self.before}{call.name}{self.between}{arguments}{self.after}"

    def read(self, text: str, tools: Sequence[Schema]) -> tuple[str, list[Call]]:
        opening = self._opening(tools)
        head = self._head()
        calls: list[Call] = []
        found = opening.search(text)
        plain = text[: found.start()].strip() if found else text
        while found:
            named = head.match(text, found.start())
            if not named:
                return plain, [*calls, Call("", text[found.end() :])]
            # The JSON decoder finds the end, so a closing tag inside a string stays in the string.
            end = _value_end(text, named.end())
            if end is None:
                return plain, [*calls, Call(named[1], text[named.end() :])]
            calls.append(Call.parse(named[1], text[named.end() : end]))
            found = opening.search(text, end)
        return plain, calls

    def _head(self) -> re.Pattern[str]:
        """Matches a call up to its arguments, and captures its name."""
        return re.compile(rf"{_loosely(self.before)}([\w.-]*){_loosely(self.between)}\s*")

    def _openers(self, tools: Sequence[Schema]) -> list[str]:
        tag = re.match(r"<[^<>]+>|\[[A-Z_]+\]", self.before)
        return [tag[0] if tag else self.before]

    def _opening(self, tools: Sequence[Schema]) -> re.Pattern[str]:
        return re.compile(_loosely(self._openers(tools)[0]))

    def _rule(self, name: str, signature: Signature, dialect: Dialect, mask: ToolMask) -> str:
        root = signature.whole
        if mask:
            ways = []
            for variant in signature.variants:
                parts = variant.get("properties", {})
                values = {key: dialect.argument(part, root, mask.get(key)) for key, part in parts.items()}
                ways.append(dialect.json_object(values, variant, root))
            arguments = either(ways)
        else:
            arguments = dialect.json(any_of(signature.variants), root)
        return f"{dialect.fixed(self.before + name + self.between)} {arguments} {dialect.fixed(self.after)}"


class Harmony(Native):
    """That of gpt-oss. Its template names the tool before the channel, and the model left alone names it after."""

    RECIPIENT = " to=functions."
    END = "<|call|>"
    _CHANNEL = "<|channel|>commentary"

    def _head(self) -> re.Pattern[str]:
        return re.compile(rf"{self._opening(()).pattern}([\w.-]*)[^{{]*?<\|message\|>\s*")

    def _openers(self, tools: Sequence[Schema]) -> list[str]:
        return [self.RECIPIENT, self._CHANNEL + self.RECIPIENT]

    def _opening(self, tools: Sequence[Schema]) -> re.Pattern[str]:
        return re.compile(rf"(?:{literally(self._CHANNEL)})?\s*{_loosely(self.RECIPIENT)}")


def _loosely(text: str) -> str:
    """A regular expression for `text` with any spacing."""
    return r"\s*".join(map(literally, text.split()))


def literally(text: str) -> str:
    """A regular expression for `text`, which Lark can hold between slashes."""
    return re.escape(text).replace("/", r"\/")
