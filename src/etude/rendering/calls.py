"""The text of tool calls. A syntax writes calls, reads them back, and gives the grammar of the valid ones."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from etude.core.allowed import ToolMask, TurnMask, is_callable
from etude.core.policy import Call, Form
from etude.rendering.dialects import Dialect, Schema, listing, resolve

_DECODER = json.JSONDecoder(strict=False)
_KEYWORD = re.compile(r'\s*(?:,\s*)?([^\s=,()"]+)\s*=\s*')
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
    def _rule(self, function: Schema, dialect: Dialect, mask: ToolMask) -> str:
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
            f"tool{number}": self._rule(function, dialect, mask.get(function["name"], {}))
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
                reply = dialect.json(form.schema, form.schema)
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


def read_keywords(name: str, text: str, start: int) -> tuple[Call, int]:
    """The call whose `key=JSON` pairs begin at `start`, and where its bracket closes. A broken one takes the rest."""
    pairs = []
    at = start
    while (keyword := _KEYWORD.match(text, at)) and (end := _value_end(text, keyword.end())):
        pairs.append(f"{dumps(keyword[1])}: {text[keyword.end() : end]}")
        at = end
    if close := _CLOSE.match(text, at):
        return Call.parse(name, "{" + ", ".join(pairs) + "}"), close.end()
    return Call(name, text[start:]), len(text)


def keywords_rule(function: Schema, values: dict[str, str], dialect: Dialect) -> str:
    """The grammar of `name(key=VALUE, ...)`, given that of each of the `values`."""
    pairs = {name: f"{dialect.fixed(name + '=')} {value}" for name, value in values.items()}
    required = function["parameters"].get("required", ())
    return f'{dialect.fixed(function["name"] + "(")} {listing(pairs, required)} ")"'


def _ordered(parameters: Schema) -> list[str]:
    """The names of the parameters, with the required ones first."""
    required = parameters.get("required", [])
    return sorted(parameters.get("properties", {}), key=lambda name: name not in required)


class Terse(Syntax):
    """The built-in syntax: `search(words="red fox", limit=3)`, with JSON values."""

    separator = "\n"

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
        functions = [tool["function"] for tool in tools if tool["function"]["name"] == call.name]
        order = _ordered(functions[0]["parameters"]) if functions else []
        names = sorted(call.arguments, key=lambda name: order.index(name) if name in order else len(order))
        keywords = [f"{name}={dumps(call.arguments[name])}" for name in names]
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

    def _rule(self, function: Schema, dialect: Dialect, mask: ToolMask) -> str:
        parameters = function["parameters"]
        values = {name: dialect.argument(name, parameters, mask.get(name)) for name in _ordered(parameters)}
        return keywords_rule(function, values, dialect)


def _parameter(name: str, parameters: Schema) -> str:
    """One parameter as the system prompt shows it, such as `limit?: int (How many.)`."""
    schema = parameters["properties"][name]
    if not isinstance(schema, dict):
        schema = {}
    shown = name if name in parameters.get("required", []) else f"{name}?"
    kind = _kind(schema, parameters, 0)
    if kind != "str":
        shown += f": {kind}"
    if "description" in schema:
        shown += f" ({schema['description']})"
    return shown


def _kind(schema: Any, root: Schema, depth: int) -> str:
    """A schema as a short type, such as `[int]` or `"air"|"rail"`."""
    if depth > 6:  # a type may contain itself
        return "..."
    if not isinstance(schema, dict):  # a log's schema may be `true`
        return "any"
    if "$ref" in schema:
        return _kind(resolve(schema["$ref"], root), root, depth + 1)
    if "enum" in schema or "const" in schema:
        return "|".join(map(dumps, schema.get("enum") or [schema.get("const")]))
    if "anyOf" in schema:
        return "|".join(_kind(s, root, depth + 1) for s in schema["anyOf"] if not _is_null(s))
    if isinstance(kinds := schema.get("type"), list):
        return "|".join(_kind(schema | {"type": kind}, root, depth + 1) for kind in kinds if kind != "null")
    if schema.get("type") == "array":
        return f"[{_kind(schema.get('items', {}), root, depth + 1)}]"
    if "properties" in schema:
        marks = {name: "" if name in schema.get("required", ()) else "?" for name in schema["properties"]}
        fields = (f"{name}{marks[name]}: {_kind(s, root, depth + 1)}" for name, s in schema["properties"].items())
        return f"{{{', '.join(fields)}}}"
    kind = str(schema.get("type", "any"))
    return {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}.get(kind, kind)


def _is_null(schema: Any) -> bool:
    return isinstance(schema, dict) and schema.get("type") == "null"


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

    def _rule(self, function: Schema, dialect: Dialect, mask: ToolMask) -> str:
        parameters = function["parameters"]
        head = dialect.fixed(self.before + function["name"] + self.between)
        if not mask:
            return f"{head} {dialect.json(parameters, parameters)} {dialect.fixed(self.after)}"
        pairs = {
            name: f"{dialect.fixed(dumps(name) + ': ')} {dialect.argument(name, parameters, mask.get(name))}"
            for name in parameters["properties"]
        }
        return f'{head} "{{" {listing(pairs, parameters.get("required", ()))} "}}" {dialect.fixed(self.after)}'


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
