"""The booking agent's reference solver. It decides from the request and the rows alone, so a model can imitate it.

It takes the cheapest rows that meet the wishes, and the first listed city that has such rows. It never looks ahead, so
it can miss a plan that exists.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from etude.envs.travel.booking.offers import Fare, Offers
from etude.envs.travel.booking.trip import ANY, Trip
from etude.envs.travel.data.sandbox import DRIVING, FLIGHT, TAXI
from etude.envs.travel.query import Wishes

Move = tuple[str, dict[str, Any]]

_USUAL_NIGHTS = 2


def moves(trip: Trip, people: int, wishes: Wishes) -> Iterator[Move]:
    """Yield the calls for a trip. Each must be made on `trip` before the next is asked for."""
    modes = {DRIVING, FLIGHT, TAXI} - {(wishes.transportation or "").removeprefix("no ")}
    filters = {
        "room": (wishes.room_type or ANY).removesuffix(" room"),
        "allows": wishes.house_rule or ANY,
        "cuisines": list(wishes.cuisine or ()),
    }
    while trip.open_cities() and trip.possible_nights():
        nights = min(trip.possible_nights(), key=lambda count: abs(count - _USUAL_NIGHTS))
        yield "search", {"city": trip.open_cities()[0], "nights": nights, "people": people} | filters
        if trip.offers is None:  # the call failed
            return
        booking = _booking(trip.offers, modes)
        if booking and trip.is_at_last_city:
            yield "finish", booking
            return
        if booking:
            yield "book", booking
            modes = _after(booking["way"], modes)


def _booking(offers: Offers, modes: set[str]) -> dict[str, str] | None:
    """Return the arguments that book the cheapest rows which will do, or None if something has none."""
    search = offers.search
    ways = _ways(offers.ways, offers.ways_home, modes)
    stays = [letter for letter, stay in offers.stays.items() if stay.minimum_nights <= search.nights]
    if not (ways and stays and offers.meal_sets() and offers.sight_sets()):
        return None
    # The restaurants for the wished cuisines are listed first.
    letters = list(offers.meals)
    lacking = set(search.filters.cuisine or ())
    count = search.meals_needed
    for number, meal in enumerate(offers.meals.values(), 1):
        if served := lacking.intersection(offers.cuisines_of(meal)):
            lacking -= served
            count = max(count, number)
    return ways | {"stay": stays[0], "meals": " ".join(letters[:count]), "sights": offers.sight_sets()[0]}


def _ways(there: Mapping[str, Fare], home: Mapping[str, Fare] | None, modes: set[str]) -> dict[str, str]:
    usable = [mode for mode in there if mode in modes]
    if home is None:
        return {"way": usable[0]} if usable else {}
    pairs = [{"way": way, "home": back} for way in usable for back in home if back in _after(way, modes)]
    return min(pairs, key=lambda pair: there[pair["way"]].price + home[pair["home"]].price, default={})


def _after(way: str, modes: set[str]) -> set[str]:
    """Return the modes that later legs may have. A car is used for the whole trip, or not at all."""
    return {DRIVING} if way == DRIVING else modes - {DRIVING}
