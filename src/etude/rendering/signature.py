"""A tool's parameters in the form that prompts, grammars and masks need, whatever schema they were given in.

Every schema has a signature, and llguidance can compile each. One that is too much for it is cut off at some depth.
"""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from etude.rendering.patterns import can_begin
from etude.rendering.schemas import DEEPEST, Schema, Simplifier, any_of, json_rule, other_properties

_KEPT_SIGNATURES = 1024
_DEPTHS = (DEEPEST, 3, 1, 0)
_MOST_VARIANTS = 32


@dataclass(frozen=True)
class Signature:
    """Simple schemas of a tool's arguments. Signatures are shared, so nothing in one may be changed."""

    variants: list[Schema]
    """An object for each way to call the tool. There is one, unless the schema's root is a choice."""
    whole: Schema
    """One object with every parameter. It holds the `$defs` that all of these refer to."""
    unsaid: frozenset[str] = frozenset()
    """The keywords of the schema that a grammar doesn't keep to."""
    is_possible: bool = True
    """If no arguments fit the schema, the signature allows any, and each call then gets its error."""

    @property
    def parameters(self) -> dict[str, Schema]:
        """The schema of each parameter that has a name."""
        return dict(self.whole.get("properties", {}))

    @property
    def required(self) -> list[str]:
        """The parameters that every call has."""
        return list(self.whole.get("required", ()))

    @property
    def required_first(self) -> list[str]:
        """The names of the parameters, with the required ones first."""
        required = set(self.required)
        return sorted(self.parameters, key=lambda name: name not in required)


def signature_of(parameters: Any) -> Signature:
    """The signature of a tool whose `parameters` are this JSON Schema."""
    return _signature(json.dumps(parameters if isinstance(parameters, dict) else {}))


@lru_cache(_KEPT_SIGNATURES)
def _signature(text: str) -> Signature:
    anything = {"type": "object"}
    for deepest in _DEPTHS:
        try:
            simplifier = Simplifier(json.loads(text), deepest)
            variants = simplifier.objects()
            definitions = {"$defs": simplifier.definitions()}
        except RecursionError:
            continue
        if not variants:
            return Signature([anything], anything, is_possible=False)
        whole = _joined(variants)
        if len(variants) > _MOST_VARIANTS:
            simplifier.dropped.add("anyOf")
            variants = [whole]
        variants = _completed(variants, whole)
        if can_begin(f"start: {json_rule(any_of(variants) | definitions)}"):
            return Signature(variants, whole | definitions, frozenset(simplifier.dropped))
    return Signature([anything], anything, frozenset({"properties"}))


def _joined(variants: list[Schema]) -> Schema:
    if len(variants) == 1:
        return variants[0]
    ways: dict[str, list[Schema]] = {}
    for variant in variants:
        for name, part in variant.get("properties", {}).items():
            ways.setdefault(name, []).append(part)
    others = [other for other in map(other_properties, variants) if other is not None]
    return {
        "type": "object",
        "properties": {name: any_of(parts) for name, parts in ways.items()},
        "required": [name for name in ways if all(name in variant.get("required", ()) for variant in variants)],
        "additionalProperties": any_of(others) if others else False,
    }


def _completed(variants: list[Schema], whole: Schema) -> list[Schema]:
    """The variants, with their properties in one order.

    A call may fit several at once, so each that isn't closed also takes the others' properties. That is not so if
    one property tells them apart, as `action` does where each variant has a constant for it.
    """
    if len(variants) == 1:
        return variants
    is_tagged = any(
        all(len(variant["properties"][name].get("enum", ())) == 1 for variant in variants) for name in whole["required"]
    )
    completed = []
    for variant in variants:
        own = variant.get("properties", {})
        takes_others = not is_tagged and "additionalProperties" not in variant
        parts = {name: own.get(name, part) for name, part in whole["properties"].items() if takes_others or name in own}
        completed.append(variant | {"properties": parts} if own else variant)
    return completed
