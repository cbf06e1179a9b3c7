"""A request for a trip, with the fields of TravelPlanner's query files."""

import ast
import contextlib
import datetime
import json
import re
from collections.abc import Mapping
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

import etude

CUISINES = ("Chinese", "American", "Italian", "Mexican", "Indian", "Mediterranean", "French")
HouseRule = Literal["parties", "smoking", "children under 10", "visitors", "pets"]
HOUSE_RULES: tuple[HouseRule, ...] = get_args(HouseRule)
ROOM_TYPES = {"shared room": "Shared room", "private room": "Private room", "entire room": "Entire home/apt"}

MAX_DAYS = 7
_LONGEST_LITERAL = 100_000
_TOO_LARGE = 1e100  # sums and products of smaller amounts stay finite
_BULKY = ("reference_information", "annotated_plan")


class Wishes(BaseModel):
    """What a query asks for beside its budget. The benchmark calls these its local constraints."""

    model_config = ConfigDict(frozen=True, extra="forbid", serialize_by_alias=True)

    house_rule: HouseRule | None = Field(None, alias="house rule")
    cuisine: tuple[str, ...] | None = None
    room_type: Literal["shared room", "not shared room", "private room", "entire room"] | None = Field(
        None, alias="room type"
    )
    transportation: Literal["no flight", "no self-driving"] | None = None

    def allows_rules(self, house_rules: str) -> bool:
        """Return whether a stay with these house rules permits what is wished."""
        return self.house_rule is None or f"No {self.house_rule}" not in house_rules

    def allows_room(self, room_type: str) -> bool:
        """Return whether a stay of this room type is as wished."""
        if self.room_type == "not shared room":
            return room_type != ROOM_TYPES["shared room"]
        return self.room_type is None or room_type == ROOM_TYPES[self.room_type]


class Query(BaseModel):
    """A request for a trip.

    `dest` is a city for a trip of up to 3 days, and otherwise a state. The test split states no `budget`.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, str_strip_whitespace=True)

    org: str
    dest: str
    days: int = Field(ge=2, le=MAX_DAYS)
    date: tuple[datetime.date, ...]
    visiting_city_number: int = Field(0, ge=0, le=3)
    people_number: int = Field(1, ge=1, le=1000)
    local_constraint: Wishes = Wishes.model_validate({})
    budget: float | None = Field(None, ge=0)
    query: str = ""
    choices: int | None = Field(None, ge=1)
    """In a generated task, the most rows that a search has."""
    made_up_flights: bool = False
    """In a generated task, whether made-up flights take the place of the sandbox's."""

    @classmethod
    def of(cls, task: Mapping[str, Any]) -> "Query":
        """Read a task's fields. Raises an `EtudeError` that names the first bad one."""
        try:
            return cls.model_validate({name: value for name, value in task.items() if value not in (None, "")})
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"])) or "the query"
            raise etude.EtudeError(f"{place}: {fault['msg'].removeprefix('Value error, ')}.") from None

    @field_validator("date", "local_constraint", mode="before")
    @classmethod
    def _from_cell(cls, value: Any) -> Any:
        value = decoded(value)
        if isinstance(value, str):
            raise ValueError("it is neither JSON nor a Python literal")
        return value

    @field_validator("budget", mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return amount(value, "value") if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_date_a_day(self) -> "Query":
        if len(self.date) != self.days:
            raise ValueError(f"it has {self.days} days, and {len(self.date)} dates")
        return self

    def require_in(self, states: Mapping[str, str], hint: str = "") -> None:
        """Raise `EtudeError` unless the trip lies in a sandbox, whose `states` give the state of each city."""
        if self.org not in states or not (self.dest in states or self.dest in states.values()):
            raise etude.EtudeError(f"the sandbox has no trip from {self.org} to {self.dest}.{hint}")
        destinations = states.values() if self.to_state else states.keys()
        if self.dest not in destinations:
            raise etude.EtudeError("dest must be a city for a trip of up to 3 days, and a state for a longer one.")

    @property
    def cities(self) -> int:
        """How many cities the trip must visit."""
        return self.visiting_city_number or self.days // 2

    @property
    def to_state(self) -> bool:
        """Whether `dest` is a state, and not a city."""
        return self.days > 3

    @property
    def seed(self) -> str:
        """The seed that picks the rows of the task's searches."""
        return f"{self.org} {self.dest} {self.date[0]}"


def tidy(task: Mapping[str, Any]) -> dict[str, Any]:
    """Return the task with its fields checked, its `idx` as its id, and without the benchmark's bulky columns."""
    query = Query.of(task)
    own = query.model_dump(mode="json", exclude_unset=True)
    fields = {name: value for name, value in task.items() if name not in (*_BULKY, *Query.model_fields)} | own
    if fields.get("idx") not in (None, ""):
        fields["idx"] = index_of(fields["idx"])
        fields.setdefault("id", str(fields["idx"]))
    if "level" in fields:
        fields.setdefault("slice", fields["level"])
    return {"difficulty": 3 + query.days // 2} | fields


def decoded(cell: Any) -> Any:
    """Parse a cell that holds JSON, or a Python literal as in the official files. Other values stay as they are."""
    if isinstance(cell, str):
        for parse in json.loads, lambda text: ast.literal_eval(text[:_LONGEST_LITERAL]):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, OverflowError, MemoryError, RecursionError):
                return parse(cell)
    return cell


def amount(cell: str, column: str) -> float:
    """Parse a number of 0 or more, which a spreadsheet may have saved as $1,200 or 1.2E+03."""
    text = cell.strip().removeprefix("$")
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
        raise ValueError(
            f"in the {column} {cell!r}, the point could mark thousands. Write {text.replace('.', '')} or {text}0"
        )
    if not re.fullmatch(r"(\d{1,3}(,\d{3})+|\d+)(\.\d*)?([eE][+-]?\d\d?)?", text):
        raise ValueError(f"the {column} {cell!r} is not a number of 0 or more with a decimal point")
    number = float(text.replace(",", ""))
    if number >= _TOO_LARGE:
        raise ValueError(f"the {column} {cell!r:.40} is too large")
    return number


def index_of(value: Any) -> int:
    """Parse an `idx`, which a spreadsheet may have saved as 7, "7" or 7.0."""
    text = str(value).strip().removesuffix(".0")
    if not (text.isdecimal() and len(text) < 10):
        raise etude.EtudeError(f"idx must be a whole number, not {value!r:.40}.")
    return int(text)
