"""A sandbox of a few rows in the official files, a query, and a plan that passes."""

import copy
import csv

TABLES = {
    "flights/clean_Flights_2022.csv": [
        "Flight Number|Price|DepTime|ArrTime|ActualElapsedTime|FlightDate|OriginCityName|DestCityName|Distance",
        "F0000001|100|08:00|10:00|2 hours|2022-03-01|Boston|Austin|1700",
        "F0000002|120|18:00|20:00|2 hours|2022-03-03|Austin|Boston|1700",
        "F0000003|10|09:00|11:00|2 hours|2022-03-20|Boston|Austin|1700",
    ],
    "accommodations/clean_accommodations_2022.csv": [
        "NAME|price|room type|house_rules|minimum nights|maximum occupancy|review rate number|city",
        "Oak Loft, near the lake|100|Private room|No smoking|2|2|4|Austin",
        "Elm Hut|50|Shared room|No pets & No parties|1|1|3|Austin",
        "Long Villa|10|Private room|No smoking|3|2|5|Austin",
        "Long Villa Two|10|Private room|No smoking|30|2|5|Austin",
        "Blank Inn|1|Private room||1|2|5|Austin",
        "Ash House|80|Private room|No smoking|1|2|5|Dallas",
        "Fir House|5|Private room|No smoking|1|2|5|Houston",
    ],
    "restaurants/clean_restaurant_2022.csv": [
        "Name|Average Cost|Cuisines|Aggregate Rating|City",
        "Red Pot|10|Chinese, Tea|4|Austin",
        "Blue Pan|20|Tea|4|Austin",
        "Green Cup|30|Tea|4|Austin",
        "Gold Fork|40|French|4|Austin",
        "Grey Bowl|10|Tea|4|Dallas",
        "Pink Dish|10|Tea|4|Dallas",
        "Tan Mug|10|Tea|4|Dallas",
        "Red Pot|99|French|4|Austin",
        "Gold Fork|1|Tea|4|Boston",
        "Home Diner|5|Italian|4|Boston",
    ],
    "attractions/attractions.csv": [
        "Name|Latitude|Longitude|Address|Phone|Website|City",
        "Old Mill|1|1|a|1|w|Austin",
        "New Zoo|1|1|a|1|w|Austin",
        "Big Tower|1|1|a|1|w|Dallas",
    ],
    "googleDistanceMatrix/distance.csv": [
        "origin|destination|cost|duration|distance",
        *(f"{a}|{b}||20 hours|2,000 km" for c in ("Austin", "Dallas") for a, b in (("Boston", c), (c, "Boston"))),
        "Austin|Dallas||3 hours|300 km",
        "Dallas|Austin||3 hours|300 km",
        "Boston|Houston||1 day 2 hours|3,000 km",
    ],
}
QUERY = {
    "idx": 1,
    "org": "Boston",
    "dest": "Austin",
    "days": 3,
    "visiting_city_number": 1,
    "date": ["2022-03-01", "2022-03-02", "2022-03-03"],
    "people_number": 2,
    "local_constraint": {"house rule": "pets", "cuisine": ["Chinese"], "room type": "private room"},
    "budget": 5000,
    "query": "Three days in Austin.",
}
LOFT = "Oak Loft, near the lake, Austin"
OUT = "Flight Number: F0000001, from Boston to Austin, Departure Time: 08:00, Arrival Time: 10:00"
BACK = "Flight Number: F0000002, from Austin to Boston, Departure Time: 18:00, Arrival Time: 20:00"
EMPTY = dict.fromkeys(("transportation", "breakfast", "attraction", "lunch", "dinner", "accommodation"), "-")
PLAN = [
    {"days": 1, "current_city": "from Boston to Austin", **EMPTY, "transportation": OUT, "accommodation": LOFT},
    {"days": 2, "current_city": "Austin", **EMPTY, "attraction": "Old Mill, Austin;", "accommodation": LOFT}
    | {"breakfast": "Red Pot, Austin", "lunch": "Blue Pan, Austin", "dinner": "Green Cup, Austin"},
    {"days": 3, "current_city": "from Austin to Boston", **EMPTY, "transportation": BACK},
]


def write_database(folder):
    for name, rows in TABLES.items():
        (folder / name).parent.mkdir(parents=True)
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows(row.split("|") for row in rows)
    (folder / "background").mkdir()
    states = "Boston\tMassachusetts\nAustin\tTexas\nDallas\tTexas\nHouston\tTexas"
    (folder / "background/citySet_with_states.txt").write_text(states)
    return folder


def changed(**fields):
    """The plan, with fields such as `lunch_2` replaced."""
    plan = copy.deepcopy(PLAN)
    for name, value in fields.items():
        key, _, day = name.rpartition("_")
        plan[int(day) - 1][key] = value
    return plan
