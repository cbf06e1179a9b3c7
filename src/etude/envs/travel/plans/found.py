"""The names that an episode's searches have shown, and the grammar of a plan's day that names only those."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field

from etude.envs.travel.data.sandbox import DRIVING, TAXI

_NOTES = r'/"([^"\\\x00-\x1F]|\\["\\n]){0,2000}"/'


@dataclass
class FoundPlaces:
    """Each set is spelled as a plan must spell it."""

    cities: set[str] = field(default_factory=set)
    flights: set[str] = field(default_factory=set)
    has_road: bool = False
    stays: set[str] = field(default_factory=set)
    restaurants: set[str] = field(default_factory=set)
    attractions: set[str] = field(default_factory=set)

    def day_grammar(self) -> str:
        """Return the JSON of one day in llguidance's Lark. A field for which nothing was found is left out."""
        transports = self.flights | {DRIVING, TAXI} if self.has_road else self.flights
        choices = {
            "CITY": self.cities,
            "TRANSPORT": transports,
            "RESTAURANT": self.restaurants,
            "ATTRACTION": self.attractions,
            "STAY": self.stays,
        }
        fields = [
            ("transport", "TRANSPORT", "TRANSPORT"),
            *((meal, "RESTAURANT", "RESTAURANT") for meal in ("breakfast", "lunch", "dinner")),
            ("attractions", "ATTRACTION", '"[" ATTRACTION (", " ATTRACTION)* "]"'),
            ("notes", "CITY", _NOTES),
            ("stay", "STAY", "STAY"),
        ]
        optional = (f'(", " {_key(name)} {value})?' for name, needed, value in fields if choices[needed])
        start = f'start: "{{" ({_key("from")} CITY ", ")? {_key("city")} CITY {" ".join(optional)} "}}"'
        return "\n".join([start, *(f"{name}: {_any_of(texts)}" for name, texts in choices.items() if texts)])


def _key(name: str) -> str:
    return json.dumps(f'"{name}": ')


def _any_of(texts: Iterable[str]) -> str:
    return " | ".join(json.dumps(json.dumps(text, ensure_ascii=False)) for text in sorted(texts))
