"""Checks a call of an outside tool against the tool's own JSON Schema, of which a grammar may keep only a part."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from typing import Any

import jsonschema
import referencing
import referencing.exceptions
import regex

from etude.core.errors import ToolError
from etude.core.tools import Tool

_KEPT_VALIDATORS = 1024
_PATTERN_SECONDS = 1
# A schema that names no draft may be of any, and the older ones spell tuples and exclusive bounds differently.
_DRAFTS = (jsonschema.Draft202012Validator, jsonschema.Draft7Validator, jsonschema.Draft4Validator)


def require_fitting(tool: Tool, arguments: dict[str, Any]) -> None:
    """Raise a `ToolError` that tells the model what is wrong. What the schema fails to say, the tool must check."""
    if fault := misfit(tool.parameters, arguments):
        raise ToolError(f"bad arguments for {tool.name}: {fault}")


def misfit(parameters: dict[str, Any], arguments: Any) -> str | None:
    """How a call's arguments break their schema, if they do."""
    if not isinstance(arguments, dict):
        return "the arguments are not a JSON object"
    validator, _ = _validator(json.dumps(parameters))
    faults: list[jsonschema.ValidationError] = []
    with suppress(referencing.exceptions.Unresolvable, RecursionError, re.error):
        faults.extend(validator.iter_errors(arguments))  # those before a failure are kept
    if fault := jsonschema.exceptions.best_match(faults):
        place = ".".join(map(str, fault.absolute_path))
        return f"{f'{place}: ' if place else ''}{fault.message:.200}"
    return None


def schema_fault(parameters: Any) -> str | None:
    """Why this is no valid JSON Schema, if it is none. Calls are then not checked against it."""
    _, fault = _validator(json.dumps(parameters))
    return fault


@lru_cache(_KEPT_VALIDATORS)
def _validator(text: str) -> tuple[Any, str | None]:
    schema = json.loads(text)
    named = schema.pop("$schema", None)  # or a reference to the root would bring back the draft's own `pattern`
    first = jsonschema.validators.validator_for({"$schema": str(named)}, default=_DRAFTS[0])
    faults = []
    for draft in (first, *_DRAFTS):
        try:
            draft.check_schema(schema, format_checker=None)
        except jsonschema.SchemaError as error:
            faults.append(f"at {error.json_path}, {error.message:.200}")
        except RecursionError:
            faults.append("it is nested too deeply")
        else:
            # With a registry of its own, a `$ref` to a URL is never fetched.
            extended = jsonschema.validators.extend(draft, {"pattern": _pattern, "multipleOf": _multiple_of})
            return extended(schema, registry=referencing.Registry()), None
    return first({}), faults[0]


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[jsonschema.ValidationError]:
    """Schemas have JavaScript's patterns. Python's `re` lacks their `\\p{L}` and `(?<name>)`, and has no time limit."""
    with suppress(regex.error, TimeoutError):
        if isinstance(value, str) and not regex.search(pattern, value, timeout=_PATTERN_SECONDS):
            yield jsonschema.ValidationError(f"{value!r:.80} does not match {pattern!r}")


def _multiple_of(validator: Any, step: float, value: Any, schema: Any) -> Iterator[jsonschema.ValidationError]:
    """In decimals, as they were written. In binary, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")
