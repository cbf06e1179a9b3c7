"""A reward as data: named components that a person can read, compare and edit."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from etude.core.errors import EtudeError
from etude.rewards.programs.expression import MAX_NUMBER, parse
from etude.rewards.programs.signals import Array, Readings, Signal

PROGRAM_FORMAT = 1
MAX_COMPONENTS = 32


class Component(BaseModel):
    """With the scope `team`, all agents get the expression's mean over them. With `agent`, each gets its own value."""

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
    """A reward: at each step, the sum of each component's weight times its expression."""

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
        """From each component's fields, or from the `fields` of the whole. A mistake is an `EtudeError`."""
        try:
            return cls.model_validate({"components": components} if fields is None else fields)
        except ValidationError as error:
            fault = error.errors()[0]
            place = " ".join(str(part + 1 if isinstance(part, int) else part) for part in fault["loc"])
            cause = fault["msg"].removeprefix("Value error, ")
            raise EtudeError(f"Not a reward program: {f'{place}: ' if place else ''}{cause}.") from None

    def __str__(self) -> str:
        return "\n".join(map(str, self.components))


class Reward:
    """A program that is bound to signals. Building one refuses any expression that they cannot give."""

    def __init__(self, program: Program, signals: Mapping[str, Signal]) -> None:
        self.program, self.expressions = program, {}
        for component in program.components:
            try:
                self.expressions[component.name] = parse(component.expression, signals)
            except EtudeError as error:
                raise EtudeError(f"Component {component.name!r}: {error}") from None

    def pay(self, now: Readings, before: Readings, agents: int) -> Array:
        """What each component pays each agent. The axes are components, those that lead the readings, and agents."""
        shape = (*next(iter(now.values())).shape[:-2], agents, 1)
        paid = []
        with np.errstate(all="ignore"):
            for component in self.program.components:
                value = self.expressions[component.name](now, before)
                if component.scope == "team" and value.ndim:
                    value = value.mean(-2, keepdims=True)
                paid.append(np.broadcast_to(component.weight * value, shape)[..., 0])
        return np.stack(paid)
