"""The typed plan that an agent submits, and its form in the benchmark's submission files."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidatorFunctionWrapHandler, WrapValidator, model_validator

from etude.envs.travel.data.sandbox import DRIVING, TAXI, Place, Sandbox, plain
from etude.envs.travel.query import MAX_DAYS

MEALS = ("breakfast", "lunch", "dinner")
FLIGHT_NUMBER = "[A-Z]{1,3}[0-9]{1,8}"

Entry = dict[str, Any]
"""One day in the submission format."""


# One day of a plan. A docstring would become part of the tool's schema, and so change the agent's prompt.
class Day(BaseModel):
    model_config = ConfigDict(extra="forbid", serialize_by_alias=True)

    origin: str = Field("", alias="from")
    city: str
    transport: str = Field("", pattern=rf"^({FLIGHT_NUMBER}|{DRIVING}|{TAXI})$")
    breakfast: str = ""
    lunch: str = ""
    dinner: str = ""
    attractions: list[str] = []
    notes: str = ""  # a place to weigh the stays before naming one; nothing reads it
    stay: str = ""

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, day: Any) -> Any:
        if type(day) is not dict:
            return day
        return {key: value for key, value in day.items() if value not in (None, "", "-")}


def _either_form(value: Any, typed: ValidatorFunctionWrapHandler) -> Any:
    """Days in the submission format pass as they are, so that a submitted plan can be played by hand."""
    is_submitted = isinstance(value, list) and value and isinstance(value[0], dict) and "current_city" in value[0]
    return value if is_submitted else typed(value)


Plan = Annotated[list[Day], Field(min_length=1, max_length=MAX_DAYS), WrapValidator(_either_form)]


def as_entries(plan: Sequence[Day | Entry], sandbox: Sandbox) -> list[Entry]:
    """Convert a plan to the submission format. That adds each place's city and flight's times, and mends no mistake."""
    return [
        _entry(number, day, sandbox, number == len(plan)) if isinstance(day, Day) else day
        for number, day in enumerate(plan, 1)
    ]


def _entry(number: int, day: Day, sandbox: Sandbox, is_last: bool) -> Entry:
    def located(name: str, search: Callable[[str], Sequence[Place]], before_leaving: bool = is_last) -> str:
        cities = (day.origin, day.city) if before_leaving else (day.city, day.origin)
        near = (place for city in cities for place in search(city))
        if place := next((place for place in near if plain(place.name) == plain(name)), None):
            return f"{place.name}, {place.city}"
        if name.strip() in ("", "-"):
            return "-"
        has_city = "," in name and name.rpartition(",")[2].strip() in sandbox.states
        return name if has_city else f"{name}, {day.city}"

    sights = [located(name, sandbox.attractions) for name in day.attractions]
    return {
        "days": number,
        "current_city": f"from {day.origin} to {day.city}" if day.origin else day.city,
        "transportation": _transportation(day, sandbox),
        **{meal: located(getattr(day, meal), sandbox.restaurants, is_last or meal == "breakfast") for meal in MEALS},
        "attraction": "".join(f"{sight};" for sight in sights if sight != "-") or "-",
        "accommodation": located(day.stay, sandbox.stays, False),
    }


def _transportation(day: Day, sandbox: Sandbox) -> str:
    route = f"from {day.origin or day.city} to {day.city}"
    if day.transport in ("", DRIVING, TAXI):
        return f"{day.transport.capitalize()}, {route}" if day.transport else "-"
    flights = sandbox.timetable.numbered(day.transport)
    times = f", Departure Time: {flights[0].departs}, Arrival Time: {flights[0].arrives}" if flights else ""
    return f"Flight Number: {day.transport}, {route}{times}"
