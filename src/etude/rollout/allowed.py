"""Reads the answers of `Env.allowed`, and refuses a call that lies outside them, whichever policy made it."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

from pydantic_core import to_jsonable_python

from etude.core.allowed import ArgumentMask, Pattern, PatternKind, TurnMask, is_callable
from etude.core.episode import ToolCall
from etude.core.errors import EtudeError, ToolError
from etude.core.redaction import scrub_content
from etude.core.tools import Tool, as_text
from etude.rendering.patterns import check_pattern, matches
from etude.rendering.schemas import Schema, json_type, resolve
from etude.rendering.signature import signature_of

_NOT_ALLOWED = "not allowed in this turn: "
_MOST_SHOWN = 10
_LONGEST_SHOWN = 200
_MOST_DECIMALS = 17
_REGEX_KINDS: tuple[PatternKind, ...] = ("string", "number", "integer")
_GRAMMAR_KINDS: tuple[PatternKind, ...] = ("string", "object")


class BadMask(EtudeError):
    """`Env.allowed` gave an answer that cannot be used. The message names the tool and the argument."""


def argument_mask(answer: object, tool: Tool, argument: str) -> ArgumentMask:
    """What an answer other than None means for this argument. A `ValueError` says why it cannot be used."""
    signature = signature_of(tool.parameters)
    schema = signature.parameters[argument]
    types = _types(schema, signature.whole)
    is_optional = argument not in signature.required
    allows_null = is_optional and "null" in types and schema.get("default") is None
    mask = ArgumentMask(allows_null=allows_null)
    if not isinstance(answer, Pattern):
        mask = replace(mask, values=_json_values(answer))
    are_whole_lists = any(isinstance(value, list) for value in mask.values) or mask.values == (None,)
    if types.keys() - {"null"} == {"array"} and not are_whole_lists:
        array = types["array"]
        mask = replace(mask, each_item=True, min_items=array.get("minItems", 0), max_items=array.get("maxItems"))
        types = _types(array.get("items", {}), signature.whole)
    if isinstance(answer, Pattern):
        pattern = Pattern(_scrubbed(answer.regex), _scrubbed(answer.grammar))
        return replace(mask, pattern=pattern, kind=_checked_kind(pattern, types))
    return mask


def closing_mask(answer: object) -> ArgumentMask | None:
    """What an answer other than None means for a tool with no arguments. An empty list rules its call out."""
    return None if _json_values(answer) else ArgumentMask()


def reply_mask(answer: object) -> ArgumentMask:
    """What an answer other than None means for a plain reply. An empty list asks for a call, if one can be made."""
    if isinstance(answer, Pattern):
        if answer.regex is None:
            raise ValueError("a plain reply takes a list of texts, or a Pattern with a `regex`")
        return ArgumentMask(pattern=answer, kind=_checked_kind(answer, {"string": {}}))
    texts = _json_values(answer)
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("each plain reply must be a text")
    return ArgumentMask(values=texts)


def require_allowed(tool: str, written: Mapping[str, Any], bound: Mapping[str, Any], mask: TurnMask) -> None:
    """Raise a `ToolError` unless each limited argument is allowed as it was `written`, or as the tool would get it."""
    if not is_callable(tool, mask):
        raise ToolError(f"{_NOT_ALLOWED}{tool} cannot be called")
    for name, argument in mask.get(tool, {}).items():
        if name not in written or _allows(argument, written[name]):
            continue
        if not _allows(argument, to_jsonable_python(bound[name], fallback=str, bytes_mode="hex")):
            raise ToolError(
                f"{_NOT_ALLOWED}{tool}({name}={_dumps(written[name]):.{_LONGEST_SHOWN}}){_advice(argument)}"
            )


def was_refused(step: ToolCall) -> bool:
    """Whether the call lay outside what `Env.allowed` said."""
    return step.error and step.result.startswith(f"Error: {_NOT_ALLOWED}")


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _types(schema: Schema, root: Schema) -> dict[str, Schema]:
    """By JSON type, the part of a simple schema that allows it. One that names no type counts as one for text."""
    if "$ref" in schema:
        return _types(resolve(schema["$ref"], root), root)
    if "anyOf" in schema:
        return {kind: part for choice in schema["anyOf"] for kind, part in _types(choice, root).items()}
    return dict.fromkeys(map(json_type, schema["enum"]) if "enum" in schema else [schema.get("type", "string")], schema)


def _json_values(answer: object) -> tuple[Any, ...]:
    """The distinct values in a fixed order, so that a set gives the same grammar in every process."""
    if not isinstance(answer, Iterable) or isinstance(answer, str | bytes | Mapping):
        raise ValueError(f"it returned {answer!r:.80}. Return None, a list of values, or an `etude.Pattern`")
    values = to_jsonable_python(list(answer), fallback=_from_array)
    # Secrets are left out, as they are in a tool's result, since the model writes these values and episodes store them.
    texts = {as_text(json.dumps(_scrubbed(value), ensure_ascii=False, allow_nan=False)) for value in values}
    return tuple(json.loads(f"[{','.join(sorted(texts))}]"))


def _from_array(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise ValueError(f"the value {value!r:.80} has no JSON form")
    return value.tolist()


def _scrubbed(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _scrubbed(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_scrubbed, value))
    return scrub_content(value) if isinstance(value, str) else value


def _checked_kind(pattern: Pattern, types: Mapping[str, Schema]) -> PatternKind:
    sources = [source for source in (pattern.regex, pattern.grammar) if source is not None]
    if len(sources) != 1 or not isinstance(sources[0], str):
        raise ValueError("a Pattern takes one text, as its `regex` or as its `grammar`")
    kind = next((kind for kind in (_REGEX_KINDS if pattern.grammar is None else _GRAMMAR_KINDS) if kind in types), None)
    if kind is None:
        raise ValueError(
            f"the type is {' or '.join(types)}. A regular expression limits a text or a number, and a grammar a text "
            "or an object. Return a list of values"
        )
    try:
        check_pattern(pattern, kind)
    except ValueError as error:
        raise ValueError(f"the pattern {sources[0]!r:.80} cannot be used: {error}") from None
    return kind


def _allows(mask: ArgumentMask, value: Any) -> bool:
    if value is None and mask.allows_null:
        return True
    if mask.each_item:
        return isinstance(value, list) and all(_allows_one(mask, item) for item in value)
    return _allows_one(mask, value)


def _allows_one(mask: ArgumentMask, value: Any) -> bool:
    if mask.pattern is not None:
        return any(matches(mask.pattern, mask.kind, text) for text in _spellings(value))
    return any(value == each and isinstance(value, bool) == isinstance(each, bool) for each in mask.values)


def _spellings(value: Any) -> list[str]:
    """The JSON texts that read as this value. A call that said 1.50 arrives as 1.5."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return [_dumps(value)]
    number = Decimal(repr(value))
    padded = (f"{number:.{decimals}f}" for decimals in range(_MOST_DECIMALS + 1))
    return [f"{number:f}", *(text for text in padded if Decimal(text) == number)]


def _advice(mask: ArgumentMask) -> str:
    """What the model may write instead, where that is short enough to say."""
    subject = "Each item" if mask.each_item else "It"
    if mask.pattern is None:
        shown = [f"{_dumps(value):.{_LONGEST_SHOWN}}" for value in mask.values[:_MOST_SHOWN]]
        if len(mask.values) > _MOST_SHOWN:
            shown.append(f"and {len(mask.values) - _MOST_SHOWN} more")
        return f". {subject} must be one of: {', '.join(shown)}"
    if mask.pattern.regex is not None and len(mask.pattern.regex) <= _LONGEST_SHOWN:
        return f". {subject} must match: {mask.pattern.regex}"
    return ""
