"""What an environment allows the arguments of its tools to be in one turn. `Env.allowed` is the source of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

PatternKind = Literal["string", "integer", "number", "object"]


@dataclass(frozen=True)
class Pattern:
    """The values that `Env.allowed` lets an argument have, as a regular expression or as a grammar. Give one of them.

    It must match the whole value, as the tool receives it. Etude adds the quotes and escapes of a call.

    `regex` has the syntax of Rust's `regex` crate, which is close to Python's, and has no look-around, back-reference
    or word boundary. It may limit a text or a number. `grammar` is in llguidance's Lark notation, begins at the rule
    `start`, and may limit a text. For an object, or each object of a list, it describes the JSON text itself.
    """

    regex: str | None = None
    grammar: str | None = None


@dataclass(frozen=True)
class ArgumentMask:
    """One answer of `Env.allowed`, joined to the argument's type. It has a `pattern`, or else JSON `values`."""

    values: tuple[Any, ...] = ()
    pattern: Pattern | None = None
    kind: PatternKind = "string"
    """The JSON type of what the `pattern` matches."""
    each_item: bool = False
    """Whether the argument is a list, and each of its items is limited."""
    min_items: int = 0
    max_items: int | None = None
    allows_null: bool = False
    """Whether null stands for leaving the argument out, which an optional argument always may be."""


ToolMask = Mapping[str, ArgumentMask]
"""The limited arguments of one tool, by name."""

TurnMask = Mapping[str, ToolMask]
"""The limited tools of one turn, by name."""

REPLY = ""
"""In a turn's mask, stands for the tool and the argument of a plain reply. Only `Env.likely_values` limits one."""


def is_callable(tool: str, mask: TurnMask) -> bool:
    """Whether the tool can be called in this turn. It cannot if one of its arguments has no value to choose from."""
    return all(argument.pattern or argument.values for argument in mask.get(tool, {}).values())
