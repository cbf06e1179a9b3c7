"""General English for tables and columns, read from `lexicon.toml`. It knows no particular database."""

import functools
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any


@dataclass(frozen=True)
class Thing:
    """What a table's rows are."""

    words: tuple[str, ...] = ()
    synonyms: tuple[str, ...] = ()
    role: str = ""
    """One of person, buyer, creator, maker, place, container, kind, event and sale. It decides the verbs."""
    beside: tuple[str, ...] = ()
    """If given, the entry holds only in a database with one of these tables: a track is a song beside albums."""


@dataclass(frozen=True)
class Relation:
    """The verbs between someone and a thing. They come from the thing's name, or that of a table between the two."""

    words: tuple[str, ...] = ()
    direct: str = ""
    """For a thing that refers to them itself: a customer *placed* an order."""
    direct_done: str = ""
    did: str = ""
    """For a thing beyond that table: a customer *bought* a product."""
    done: str = ""
    roles: tuple[str, ...] = ()
    nouns: tuple[str, ...] = ()
    """Who may do it, by role or by noun. With neither, any person may."""


@dataclass(frozen=True)
class Concept:
    """What a column holds. An empty field means that English has no such phrase for it."""

    words: tuple[str, ...] = ()
    synonyms: tuple[str, ...] = ()
    weight: float = 1
    """How much more often than about other columns people ask about it."""
    more: str = ""
    less: str = ""
    most: str = ""
    least: str = ""
    """The comparatives and superlatives: older, younger, oldest and youngest."""
    how: str = ""
    """The adjective of "How old is ...?"."""
    verb: str = ""
    """What a row does to an amount: it *costs* 5."""
    compared: str = ""
    """What a row is, given an `{amount}` such as "over 30"."""
    counted: str = ""
    """What the number counts."""
    is_money: bool = False
    adds_up: bool = False
    described: str = ""
    """What a row with a `{value}` is: "in Brazil"."""
    where: str = ""
    """A question for the column of a `{thing}` that doesn't name the column."""
    is_adjective: bool = False
    """Whether a value may stand before the noun: "shipped orders"."""
    is_category: bool = False
    is_country: bool = False
    is_contact: bool = False


@dataclass(frozen=True)
class Lexicon:
    """The content of `lexicon.toml`, whose comments explain its tables."""

    neutral_qualifiers: frozenset[str]
    table_affixes: frozenset[str]
    whole_words: frozenset[str]
    uncountable: frozenset[str]
    abbreviations: Mapping[str, str]
    units: Mapping[str, str]
    events: Mapping[str, str]
    acts: Mapping[str, str]
    country_names: Mapping[str, tuple[str, ...]]
    country_adjectives: Mapping[str, str]
    """Both are by each of a country's names, in small letters."""
    things: Mapping[str, Thing]
    measures: Mapping[str, Concept]
    texts: Mapping[str, Concept]
    relations: Sequence[Relation]


@functools.cache
def lexicon() -> Lexicon:
    """Return the lexicon, which is read once."""
    raw = tomllib.loads(files(__package__).joinpath("lexicon.toml").read_text(encoding="utf-8"))
    countries = {_listed(names): adjective for names, adjective in raw["countries"].items()}
    return Lexicon(
        neutral_qualifiers=frozenset(raw["neutral_qualifiers"].split()),
        table_affixes=frozenset(raw["table_affixes"].split()),
        whole_words=frozenset(raw["whole_words"].split()),
        uncountable=frozenset(raw["uncountable"].split()),
        abbreviations=raw["abbreviations"],
        units=raw["units"],
        events=raw["events"],
        acts=raw["acts"],
        country_names={name.lower(): names for names in countries for name in names},
        country_adjectives={name.lower(): adjective for names, adjective in countries.items() for name in names},
        things={word: Thing(**entry) for entry in _entries(raw["things"]) for word in entry["words"]},
        measures={word: Concept(**entry) for entry in _entries(raw["measures"]) for word in entry["words"]},
        texts={word: Concept(**entry) for entry in _entries(raw["texts"]) for word in entry["words"]},
        relations=[Relation(**entry) for entry in _entries(raw["relations"])],
    )


def _entries(tables: list[dict[str, Any]]) -> list[dict[str, Any]]:
    lists = ("words", "synonyms", "beside", "roles", "nouns")
    return [{key: _listed(value) if key in lists else value for key, value in table.items()} for table in tables]


def _listed(text: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in text.split(","))
