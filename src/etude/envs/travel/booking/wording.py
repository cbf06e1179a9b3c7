"""Words a generated query as people do, in the manner of the benchmark's training queries.

Each fact has many phrasings and no fixed place, so that a model learns to read requests and not one template. Take no
phrase from the validation queries, on which the agent is tested.
"""

import datetime
import random
from collections.abc import Sequence

from etude.envs.travel.query import Query

_NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight")
_ASKS = (
    "Could you {verb} a {plan}",
    "Can you {verb} a {plan}",
    "Please {verb} a {plan}",
    "Could you help me {verb} a {plan}",
    "Can you help us to {verb} a {plan}",
    "We need a {plan}",
    "I am looking for a {plan}",
)
_VERBS = ("create", "arrange", "devise", "design", "prepare", "put together", "draw up", "organize")
_PLANS = ("travel plan", "trip", "travel itinerary", "itinerary", "journey")
_ROUTES = (
    "from {org} to {dest}",
    "departing from {org} and heading to {dest}",
    "starting in {org} and visiting {dest}",
    "leaving {org} for {dest}",
    "that begins in {org} and takes in {dest}",
)
_DATES = ("from {} to {}, 2022", "between {} and {}, 2022", "spanning {} through {}, 2022")
_DATE_SENTENCES = ("We travel {}.", "The trip runs {}.", "The dates are {}.")
_ALONE = ("1 person", "one person", "a single traveler", "a solo traveler")
_PAIRS = ("two", "a pair", "a couple", "2 people", "two people", "2 people")
_GROUPS = ("{} people", "a group of {}", "a party of {}", "{} travelers", "a group of {} people", "{} individuals")
_PARTY_SENTENCES = ("The trip is for {}.", "It should suit {}.", "This is a booking for {}.")
_BUDGETS = (
    "Our budget is {}.",
    "We have a budget of {}.",
    "The budget for the trip is set at {}.",
    "We can spend up to {}.",
    "Please keep the total within {}.",
)
_STAYS = ("accommodations", "accommodations", "lodgings", "places to stay")
_ANY_RULE = (
    "We require {stays} that allow {rule}.",
    "Our {stays} must permit {rule}.",
    "It is important that the {stays} allow {rule}.",
    "Please find {stays} with house rules that accept {rule}.",
)
_OWN_RULE = {
    "pets": (
        "Our pets are coming along, so we need pet-friendly {stays}.",
        "We require {stays} that are pet-friendly.",
    ),
    "smoking": (
        "We are smokers, so smoking must be permissible in the {stays}.",
        "We want {stays} where we may smoke.",
    ),
    "parties": ("We plan to host parties at our {stays}.", "We need {stays} where parties are allowed."),
    "visitors": ("We expect visitors, and the {stays} must welcome them.", "We need {stays} that take visitors."),
    "children under 10": (
        "We are traveling with young kids, so the {stays} must be suitable for children under 10.",
        "The {stays} must accommodate children under the age of 10.",
    ),
}
_ROOMS = {
    "entire room": ("entire rooms", "entire rooms", "an entire room", "entire rooms to ourselves", "a whole home"),
    "private room": ("private rooms", "private rooms", "a private room"),
    "shared room": ("shared rooms", "a shared room"),
    "not shared room": ("a not shared room", "anything but a shared room", "rooms with no strangers in them"),
}
_ROOM_SENTENCES = (
    "We would prefer {room}.",
    "For our {stays}, we would like {room}.",
    "We want to stay in {room}.",
    "The {stays} should ideally be {room}.",
)
_ROOM_AND_RULE = (
    "We require {stays} that allow {rule}, ideally {room}.",
    "We are looking for {room} that permit {rule}.",
    "Our {stays} should be {room}, and must allow {rule}.",
)
_FOODS = (
    "We would love to try {} cuisines.",
    "As for meals, we enjoy {} food.",
    "Our dining should include {} cuisine.",
    "We hope to taste {} dishes during the trip.",
)
_TRANSPORT = {
    "no flight": (
        "We do not want to take any flights.",
        "We do not plan to travel by flight.",
        "Our transportation should not involve flying.",
        "We intend to avoid any flights.",
        "Please note we prefer not to take any flights.",
    ),
    "no self-driving": (
        "We do not plan on self-driving.",
        "We do not want to drive ourselves.",
        "Our transportation should not involve self-driving.",
        "None of us can take the wheel.",
        "We prefer non-self-driving transportation.",
    ),
}
_NO_WISH = {
    "cuisine": "We have no particular wishes for food.",
    "house_rule": "House rules don't matter to us.",
    "room_type": "Any type of room will do.",
    "transportation": "We are open to any kind of transportation.",
}
_SAYS_NO_WISH = 0.04


def worded(query: Query, stream: random.Random) -> str:
    """Return a request that states each of the query's facts and wishes."""
    cities = f"{_count(query.cities, stream)} cities in {query.dest}" if query.to_state else query.dest
    dates = stream.choice(_DATES).format(_day(query.date[0]), _day(query.date[-1]))
    party = _party(query.people_number, stream)
    phrases = [stream.choice(_ROUTES).format(org=query.org, dest=cities)]
    facts = [stream.choice(_BUDGETS).format(f"${query.budget:,.0f}")]
    for phrase, sentence in (
        (f"for {party}", stream.choice(_PARTY_SENTENCES).format(party)),
        (dates, stream.choice(_DATE_SENTENCES).format(dates)),
    ):
        if stream.random() < 0.7:
            phrases.insert(stream.randint(0, 1) if phrase != dates else len(phrases), phrase)
        else:
            facts.insert(0, sentence)
    plan = f"{_count(query.days, stream)}-day {stream.choice(_PLANS)}"
    ask = stream.choice(_ASKS).format(verb=stream.choice(_VERBS), plan=plan)
    opening = f"{ask} {', '.join(phrases)}{'?' if ask.startswith('C') else '.'}"
    wishes = _wishes(query, stream)
    stream.shuffle(wishes)
    later = [*facts, *wishes] if stream.random() < 0.8 else [*wishes, *facts]
    return " ".join([opening, *later])


def _wishes(query: Query, stream: random.Random) -> list[str]:
    wishes = query.local_constraint
    templates = []
    if wishes.house_rule and wishes.room_type and stream.random() < 0.4:
        templates.append(stream.choice(_ROOM_AND_RULE))
    else:
        if wishes.house_rule:
            templates.append(stream.choice(_ANY_RULE + _OWN_RULE[wishes.house_rule]))
        if wishes.room_type:
            templates.append(stream.choice(_ROOM_SENTENCES))
    room = stream.choice(_ROOMS[wishes.room_type]) if wishes.room_type else ""
    sentences = [each.format(stays=stream.choice(_STAYS), rule=wishes.house_rule, room=room) for each in templates]
    if wishes.cuisine:
        sentences.append(stream.choice(_FOODS).format(_series(wishes.cuisine)))
    if wishes.transportation:
        sentences.append(stream.choice(_TRANSPORT[wishes.transportation]))
    unmade = [sentence for name, sentence in _NO_WISH.items() if not getattr(wishes, name)]
    return sentences + [sentence for sentence in unmade if stream.random() < _SAYS_NO_WISH]


def _party(people: int, stream: random.Random) -> str:
    if people <= 2:
        return stream.choice(_ALONE if people == 1 else _PAIRS)
    return stream.choice(_GROUPS).format(_count(people, stream))


def _count(number: int, stream: random.Random) -> str:
    return _NUMBERS[number - 1] if stream.random() < 0.2 else str(number)


def _day(date: datetime.date) -> str:
    ending = "th" if 11 <= date.day <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(date.day % 10, "th")
    return f"March {date.day}{ending}"


def _series(names: Sequence[str]) -> str:
    return " and ".join(names) if len(names) < 3 else f"{', '.join(names[:-1])}, and {names[-1]}"
