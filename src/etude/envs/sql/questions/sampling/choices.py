"""Weighted choices of attributes and paths, which favour what people ask about."""

import random
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from typing import TypeVar

from etude.envs.sql.questions.schema.entities import Attribute, Entity, Path, is_sideways, is_to_many

T = TypeVar("T")

MOST_JOINS = 3


class NoFit(Exception):
    """The schema has nothing for the plan that was begun, so another is drawn."""


def choose(stream: random.Random, items: Iterable[T], weight: Callable[[T], float] = lambda item: 1) -> T:
    """Return one of the items. Weights that add up to under 1 leave a chance of `NoFit`.

    So an unlikely item doesn't become likely by being the only one.
    """
    listed = list(items)
    weights = list(map(weight, listed))
    if stream.random() >= sum(weights):
        raise NoFit
    return stream.choices(listed, weights)[0]


def by_share(stream: random.Random, shares: Mapping[T, float]) -> T:
    """Return a key, with a chance in proportion to its value."""
    return stream.choices(list(shares), list(shares.values()))[0]


def choose_attribute(stream: random.Random, entity: Entity, fits: Callable[[Attribute], object]) -> Attribute:
    """Return one of the entity's attributes that fit."""
    return choose(stream, filter(fits, entity.attributes), lambda attribute: attribute.weight)


def choose_path(stream: random.Random, entity: Entity, fits: Callable[[Path], object]) -> Path:
    """Return one of the paths from the entity that fit. Short ones that end at something with a name are likeliest."""
    return choose(stream, (path for path in entity.paths if fits(path)), _path_weight)


def _path_weight(path: Path) -> float:
    end = path[-1].end
    weight = 1.0 if end.label else 0.7
    for hop, following in pairwise(path):
        if hop.end.is_junction or hop.end.is_line:
            continue
        # A track has a genre and a media type, but people seldom ask for the genres of a media type.
        joins_two_parents = hop.is_to_many and following.is_up and hop.end.label
        weight *= 0.08 if joins_two_parents else 0.45
    if len(path) == 1 and path[0].is_up and end.label:
        weight *= 2
    if len(path) > MOST_JOINS:
        weight *= 0.3  # it fits only if a table at its end need not be joined
    if end.is_junction:
        weight *= 0.25
    if is_sideways(path):
        weight *= 0.15
    return weight * (0.7 if is_to_many(path) else 1)


def is_measure(attribute: Attribute) -> bool:
    """Return whether an attribute is a number that can be summed or averaged."""
    return attribute.kind == "number" and (attribute.position is None or bool(attribute.values))


def is_rankable(attribute: Attribute) -> bool:
    """Return whether rows differ in an attribute that has an order."""
    return attribute.is_ordered and len(attribute.values) > 1


def is_plain_key(attribute: Attribute) -> bool:
    """Return whether an attribute is a foreign key."""
    return any(hop.is_up and hop.here is attribute for hop in attribute.entity.hops)
