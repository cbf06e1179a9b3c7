"""A small made-up sandbox, so that `travel` needs no download. Only the names of its cities and states are real."""

import functools
import itertools
import random
from collections.abc import Iterator

from etude.envs.travel.data.flights import Flight, Timetable
from etude.envs.travel.data.sandbox import Place, Restaurant, Road, Sandbox, Stay
from etude.envs.travel.query import CUISINES, HOUSE_RULES

_CITIES = {
    "California": ("Oakland", "Fresno", "Sacramento"),
    "Colorado": ("Denver", "Aspen", "Boulder"),
    "Florida": ("Miami", "Tampa", "Orlando"),
    "New York": ("Albany", "Buffalo", "Rochester"),
    "Ohio": ("Columbus", "Cleveland", "Toledo"),
    "Texas": ("Austin", "Dallas", "Houston"),
}
_WORDS = (
    "Maple Oak Pine Cedar Elm Willow Rose Lily River Lake Hill Park Stone Bridge Harbor Garden Golden Silver Blue "
    "Green Red White Sun Moon Star North South Royal Grand Old Little Happy Fox Bear Eagle Swan Bell Crown Mill Spring"
).split()
_ROOM_TYPES = ("Entire home/apt",) * 3 + ("Private room",) * 3 + ("Shared room",) * 2


@functools.cache
def sandbox() -> Sandbox:
    """Generate the sandbox, which is the same on every machine."""
    stream = random.Random("embedded sandbox")
    states = {city: state for state, cities in _CITIES.items() for city in cities}

    def names(count: int, *kinds: str) -> list[str]:
        return [f"{word} {stream.choice(kinds)}" for word in stream.sample(_WORDS, count)]

    def stay(name: str, city: str) -> Stay:
        rules = " & ".join(f"No {rule}" for rule in stream.sample(HOUSE_RULES, stream.choice((1, 2, 2))))
        nights = stream.choice((1, 1, 1, 1, 1, 2, 2, 3))
        sleeps = stream.randint(1, 6)
        return Stay(name, city, stream.randrange(100, 600, 5), stream.choice(_ROOM_TYPES), rules, nights, sleeps)

    def restaurant(name: str, city: str) -> Restaurant:
        return Restaurant(name, city, stream.randint(10, 99), ", ".join(stream.sample(CUISINES, 2)))

    roads = {}
    for one, other in itertools.combinations(states, 2):
        km = stream.randint(100, 400) if states[one] == states[other] else stream.randint(900, 2800)
        if km < 2400:
            road = Road(f"{km // 100} hours {km % 60} mins", km)
            roads[one, other] = road
            roads[other, one] = road
    return Sandbox(
        states,
        Timetable.in_memory(_flights(list(states), stream)),
        roads,
        {city: [stay(name, city) for name in names(16, "Inn", "House", "Lodge", "Hotel")] for city in states},
        {city: [restaurant(name, city) for name in names(16, "Cafe", "Kitchen", "Table")] for city in states},
        {city: [Place(name, city) for name in names(8, "Museum", "Gallery", "Tower", "Market")] for city in states},
    )


def _flights(cities: list[str], stream: random.Random) -> Iterator[Flight]:
    """Yield flights that keep their number and price through March 2022, and fly on most days."""
    numbers = stream.sample(range(1000), 1000)
    for origin, destination in itertools.permutations(cities, 2):
        for _ in range(3):
            number = f"F{numbers.pop():03d}"
            price = stream.randrange(100, 600, 5)
            hour = stream.randint(6, 19)
            for day in range(1, 32):
                if stream.random() < 0.8:
                    times = f"{hour:02d}:00", f"{hour + 2:02d}:30"
                    yield Flight(number, price, *times, f"2022-03-{day:02d}", origin, destination)
