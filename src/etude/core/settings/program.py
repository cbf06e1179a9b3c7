"""A reward program as data, which is the value of the setting `program`.

A program here has a valid shape, and its expressions are only text. `rewards.programs` parses and evaluates them.
"""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from etude.core.errors import EtudeError

PROGRAM_FORMAT = 1
MAX_COMPONENTS = 32
MAX_NUMBER = 1e6
"""The largest size of a weight, and of a number in an expression."""


class Component(BaseModel):
    """One term of a reward: `weight` times `expression`, with the `reason` for it in words.

    With the scope `team`, all agents get the expression's mean over them. With `agent`, each gets its own value.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str = Field(pattern=r"^\w[\w -]*$", max_length=64)
    expression: str
    weight: float = Field(1.0, ge=-MAX_NUMBER, le=MAX_NUMBER)
    scope: Literal["team", "agent"] = "team"
    reason: str = Field("", max_length=2000)

    def __str__(self) -> str:
        reason = f"  # {' '.join(self.reason.split())}" if self.reason else ""
        return f"{self.name} ({self.scope}) = {self.weight:+g} * ({self.expression}){reason}"


class Program(BaseModel):
    """A reward that a person can read and edit. It pays the sum of each component's weight times its expression.

    `components` holds 1 to 32 terms. Each has a `name` of its own, an `expression` over signals, a `weight`, a `scope`
    (`team` or `agent`) and a `reason`. Build a program with `Program.of`, or read one with `etude.read_program`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: int = Field(PROGRAM_FORMAT, ge=1)
    components: tuple[Component, ...] = Field(min_length=1, max_length=MAX_COMPONENTS)

    @field_validator("format")
    @classmethod
    def _is_readable(cls, format: int) -> int:
        """A field's own check, so that it comes before any complaint about a newer format's fields."""
        if format > PROGRAM_FORMAT:
            raise ValueError(f"{format} is newer than this release reads. Upgrade Etude")
        return format

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = [component.name for component in self.components]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two components are named {twice[0]!r}")
        return self

    @classmethod
    def of(cls, *components: Mapping[str, Any], fields: Mapping[str, Any] | None = None) -> "Program":
        """Return the program with these components, such as `{"name": "right", "expression": "correct"}`.

        Or give `fields`, the whole program as a file holds it. A mistake raises an `EtudeError` that names its place.
        """
        if fields is None:
            fields = {"components": components}
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            fault = error.errors()[0]
            cause = fault["msg"].removeprefix("Value error, ")
            if fault["loc"]:
                place = " ".join(str(part + 1 if isinstance(part, int) else part) for part in fault["loc"])
                cause = f"{place}: {cause}"
            raise EtudeError(f"Not a reward program: {cause}.") from None

    def __str__(self) -> str:
        return "\n".join(map(str, self.components))
