"""The embedded shop: a generated database, and questions about it. Both are the same on every machine."""

import atexit
import contextlib
import functools
import hashlib
import random
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from etude.envs.sql.backends.sqlite import open_sqlite
from etude.envs.sql.database import Rows
from etude.envs.sql.questions.collect import Candidate, collect

_SCHEMA = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, city TEXT, age INTEGER);
CREATE TABLE products (id INTEGER PRIMARY KEY, title TEXT, category TEXT, brand TEXT, price INTEGER, stock INTEGER);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY, customer_id INTEGER REFERENCES customers(id), product_id INTEGER REFERENCES products(id),
    quantity INTEGER, year INTEGER
);
CREATE INDEX orders_by_customer ON orders (customer_id);
CREATE INDEX orders_by_product ON orders (product_id);
"""
_FIRST = """
    Ada Ben Carla Dev Elena Femi Grace Hugo Iris Jonas Kim Leo Maya Noor Omar Paula Ravi Sara Tom Yuki
""".split()
_LAST = """
    Adams Baker Chen Diaz Evans Fischer Garcia Hill Ito Jones Khan Lopez Miller Novak Patel Rossi
""".split()
_CITIES = """
    Austin Berlin Boston Cairo Chicago Delhi Denver Dublin Lagos Lima London Madrid Oslo Paris Rome Tokyo
""".split()
_STYLES = ["Red", "Blue", "Green", "Black", "White", "Large", "Small", "Classic", "Modern", "Deluxe"]
_GOODS = {
    "kitchen": "Kettle Pan Knife",
    "garden": "Hose Rake Shovel",
    "office": "Desk Chair Lamp",
    "sports": "Ball Helmet Racket",
    "clothing": "Jacket Scarf Hat",
    "music": "Guitar Drum Piano",
    "travel": "Tent Bag Map",
    "toy": "Puzzle Doll Kite",
}
# Questions give only a brand's first word, so the stored name has to be looked up.
_BRANDS = """
    Acorn Apex Atlas Aurora Beacon Birch Cedar Comet Coral Delta Eagle Ember Falcon Forest Granite Harbor Iron Jade
    Lotus Maple Meadow Nova Ocean Orbit Pine Prime River Sierra Summit Tiger Union Valley Willow Zenith
""".split()
_BRAND_ENDINGS = ["Works", "Goods", "Supply", "Trading", "Company", "Group", "Labs", "Industries", "Design", "Makers"]

_MOST_ANSWER_ROWS = 100


class Shape:
    """A query and its wordings, as format strings over the same slots."""

    def __init__(self, kind: str, sql: str, *wordings: str) -> None:
        self.kind = kind
        self.sql = sql
        self.wordings = wordings


_BY_CUSTOMER = "FROM orders JOIN customers ON customer_id = customers.id"
_BY_PRODUCT = "FROM orders JOIN products ON product_id = products.id"
_SHAPES: Sequence[Shape] = (
    Shape(
        "filter",
        "SELECT {detail} FROM products WHERE title = '{title}'",
        "What is the {detail} of the {title}?",
        "Tell me the {title}'s {detail}.",
        "Show the {detail} for the product {title}.",
        "I need the {detail} of our {title}.",
    ),
    Shape(
        "filter",
        "SELECT name FROM customers WHERE city = '{city}' AND age {age_op} {age}",
        "Which customers in {city} are {age_word} than {age}?",
        "List the customers {age_word} than {age} who live in {city}.",
        "Who is {age_word} than {age} and from {city}?",
        "Name our {city} customers {age_word} than {age}.",
    ),
    Shape(
        "count",
        "SELECT COUNT(*) FROM products WHERE category = '{category}' AND price {price_op} {price}",
        "How many {category} products cost {price_word} {price}?",
        "Count the products priced {price_word} {price} in the {category} category.",
        "What is the number of {category} items with a price {price_word} {price}?",
    ),
    Shape(
        "aggregate",
        "SELECT {function}({measure}) FROM products WHERE category = '{category}'",
        "What is the {function_word} {measure} of {category} products?",
        "For the {category} category, give the {function_word} {measure}.",
        "Find the {function_word} {measure} among our {category} items.",
    ),
    Shape(
        "aggregate",
        "SELECT {function}(quantity) FROM orders WHERE year = {year}",
        "What was the {function_word} order quantity in {year}?",
        "Give the {function_word} quantity of the orders from {year}.",
        "In {year}, what was the {function_word} quantity ordered?",
    ),
    Shape(
        "top",
        "SELECT title FROM products WHERE category = '{category}' ORDER BY price{direction} LIMIT {count}",
        "What are the {count} {rank_word} {category} products?",
        "List the {count} {rank_word} items in the {category} category.",
        "Among {category} products, show the {count} {rank_word}.",
    ),
    Shape(
        "group",
        "SELECT city, COUNT(*) FROM customers WHERE age {age_op} {age} GROUP BY city",
        "For each city, how many customers are {age_word} than {age}?",
        "Count the customers {age_word} than {age} by city.",
        "Show every city with its number of customers {age_word} than {age}.",
    ),
    Shape(
        "join",
        f"SELECT COUNT(*) {_BY_CUSTOMER} WHERE name = '{{name}}'",
        "How many orders has {name} placed?",
        "Count the orders of {name}.",
        "What is the number of orders from the customer {name}?",
        "How often did {name} order from us?",
    ),
    Shape(
        "join",
        f"SELECT SUM(quantity) {_BY_PRODUCT} WHERE title = '{{title}}' AND year = {{year}}",
        "How many units of the {title} were sold in {year}?",
        "What total quantity of the {title} was ordered in {year}?",
        "In {year}, how many {title} units did we sell?",
    ),
    Shape(
        "join",
        f"SELECT DISTINCT name {_BY_CUSTOMER} WHERE city = '{{city}}' AND year = {{year}}",
        "Which customers from {city} ordered in {year}?",
        "Who in {city} placed an order during {year}?",
        "List the {city} customers with an order in {year}.",
    ),
    Shape(
        "lookup",
        "SELECT title FROM products WHERE brand = '{brand}'",
        "Which products does the brand {short_brand} make?",
        "List everything made by {short_brand}.",
        "What do we sell from the {short_brand} brand?",
    ),
    Shape(
        "lookup",
        "SELECT {function}({measure}) FROM products WHERE brand = '{brand}'",
        "What is the {function_word} {measure} of products made by {short_brand}?",
        "For the brand {short_brand}, give the {function_word} {measure}.",
        "Find the {function_word} {measure} among items of the {short_brand} brand.",
    ),
)


@functools.cache
def _rows() -> dict[str, list[tuple[Any, ...]]]:
    stream = random.Random(0)
    names = stream.sample([f"{first} {last}" for first in _FIRST for last in _LAST], 240)
    brands = [f"{word} {stream.choice(_BRAND_ENDINGS)}" for word in _BRANDS]
    goods = []
    for kind, things in _GOODS.items():
        goods += [(f"{style} {thing}", kind) for thing in things.split() for style in _STYLES]
    prices = stream.sample(range(5, 500), len(goods))
    shuffled = stream.sample(goods, len(goods))
    products = [
        (number, title, kind, stream.choice(brands), price, stream.randrange(200))
        for number, ((title, kind), price) in enumerate(zip(shuffled, prices, strict=True), 1)
    ]
    customers = [(n, name, stream.choice(_CITIES), stream.randint(18, 80)) for n, name in enumerate(names, 1)]
    orders = [
        (n, stream.choice(customers)[0], stream.choice(products)[0], stream.randint(1, 60), stream.randint(2018, 2025))
        for n in range(1, 4001)
    ]
    return {"customers": customers, "products": products, "orders": orders}


@functools.cache
def path() -> Path:
    """Return the shop's database file, which is temporary and lasts as long as the process."""
    folder = Path(tempfile.mkdtemp(prefix="etude-shop-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with contextlib.closing(sqlite3.connect(folder / "shop.sqlite")) as connection, connection:
        connection.executescript(_SCHEMA)
        for table, rows in _rows().items():
            connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
    return folder / "shop.sqlite"


def _draw(stream: random.Random) -> tuple[Shape, dict[str, Any]]:
    _, title, category, brand, _, _ = stream.choice(_rows()["products"])
    _, name, city, _ = stream.choice(_rows()["customers"])
    slots = {"title": title, "category": category, "brand": brand, "short_brand": brand.split()[0], "name": name}
    slots |= {"city": city, "age": stream.randint(25, 70), "price": stream.randrange(50, 450, 10)}
    slots |= {"year": stream.randint(2018, 2025), "count": stream.randint(2, 6)}
    slots |= {"detail": stream.choice(["price", "stock", "brand"]), "measure": stream.choice(["price", "stock"])}
    for names, options in _CHOICES.items():
        slots |= dict(zip(names, stream.choice(options), strict=True))
    return stream.choice(_SHAPES), slots


_CHOICES = {
    ("age_op", "age_word"): [(">", "older"), ("<", "younger")],
    ("price_op", "price_word"): [(">", "over"), (">", "above"), ("<", "under"), ("<", "below")],
    ("direction", "rank_word"): [
        ("", "cheapest"),
        ("", "least expensive"),
        (" DESC", "most expensive"),
        (" DESC", "priciest"),
    ],
    ("function", "function_word"): [
        ("AVG", "average"),
        ("AVG", "mean"),
        ("SUM", "total"),
        ("SUM", "combined"),
        ("MAX", "highest"),
        ("MAX", "maximum"),
        ("MIN", "lowest"),
        ("MIN", "minimum"),
    ],
}


def tasks(split: str, limit: int | None = None) -> list[dict[str, Any]]:
    """Return the verified tasks of a split, or only the first `limit` of them."""
    return collect(_candidates(split, 100 if split == "test" else 1500), limit)


def _candidates(split: str, count: int) -> Iterator[Candidate]:
    """Yield `count` tasks with distinct questions, and the reason for each query that is rejected.

    A fifth of all possible queries belongs to the split "test".
    """
    database = open_sqlite(path())
    stream = random.Random(split)
    asked: set[str] = set()
    faults: dict[str, str | None] = {}
    for _ in range(count * 40):
        shape, slots = _draw(stream)
        sql = shape.sql.format_map(slots)
        question = stream.choice(shape.wordings).format_map(slots)
        is_test = hashlib.sha256(sql.encode()).digest()[0] % 5 == 0
        if is_test != (split == "test") or question in asked:
            continue
        if sql not in faults:
            faults[sql] = _answer_fault(database.query(sql, 5, _MOST_ANSWER_ROWS))
            if fault := faults[sql]:
                yield fault
        if not faults[sql]:
            yield {"id": f"{split}-{len(asked)}", "question": question, "sql": sql, "shape": shape.kind}
            asked.add(question)
        if len(asked) == count:
            return


def _answer_fault(result: Rows) -> str | None:
    if result.capped:
        return f"the answer has over {_MOST_ANSWER_ROWS} rows"
    # Such an answer is too easy to reach with a wrong query.
    return None if any(cell for row in result.rows for cell in row) else "the answer is nothing or zero"
