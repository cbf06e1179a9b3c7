"""A small database with what a business has: names, money, categories, dates, nulls, a link table and a hierarchy."""

import contextlib
import random
import re
import sqlite3

from etude.envs.sql import SqlEnv

SCHEMA = """
CREATE TABLE Author (AuthorId INTEGER PRIMARY KEY, Name TEXT, Country TEXT, BirthDate DATE);
CREATE TABLE Book (
    BookId INTEGER PRIMARY KEY, Title TEXT, AuthorId INTEGER REFERENCES Author, Genre TEXT, Price REAL, Pages INTEGER
);
CREATE TABLE Employee (
    EmployeeId INTEGER PRIMARY KEY, FirstName TEXT, LastName TEXT, Salary INTEGER, ReportsTo INTEGER REFERENCES Employee
);
CREATE TABLE Customer (
    CustomerId INTEGER PRIMARY KEY, FirstName TEXT, LastName TEXT, Country TEXT, Tier TEXT, Email TEXT, Fax TEXT,
    PasswordHash TEXT, api_token TEXT
);
CREATE TABLE Invoice (
    InvoiceId INTEGER PRIMARY KEY, CustomerId INTEGER REFERENCES Customer, InvoiceDate DATE, Total REAL
);
CREATE TABLE InvoiceLine (
    InvoiceId INTEGER REFERENCES Invoice, BookId INTEGER REFERENCES Book, UnitPrice REAL, Quantity INTEGER
);
"""
FIRST = "Ada Ben Carla Dev Elena Femi Grace Hugo Iris Jonas".split()
LAST = "Adler Baker Chen Diaz Evans Fischer Garcia Hill Ito Jones".split()
COUNTRIES = "Brazil Brazil Brazil Canada Canada France Japan Norway".split()
WORDS = "Silent Golden Winter River Stone Garden Shadow Harbor Crimson Meadow".split()


def create(path, schema=SCHEMA, **tables):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(schema)
        for table, rows in tables.items():
            connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
    return path


def bookshop(path, *, declares_keys=True):
    stream = random.Random(0)
    people = stream.sample([(first, last) for first in FIRST for last in LAST], 60)
    titles = stream.sample([f"{a} {b}" for a in WORDS for b in WORDS if a != b], 60)
    prices = stream.sample(range(300, 9000), 60)

    def day(first, last):
        return f"{stream.randint(first, last)}-{stream.randint(1, 12):02}-{stream.randint(1, 28):02}"

    def customer(n):
        email = None if n % 6 == 0 else f"c{n}@example.com"
        tier = stream.choice(["gold", "silver", "basic"])
        return n, *people[20 + n], stream.choice(COUNTRIES), tier, email, f"555-01{n}", f"hunter{n}", f"sesame{n}"

    def book(n):
        genre = stream.choice(["Poetry", "Crime", "Crime", "History", "Fantasy"])
        price = None if n % 20 == 0 else prices[n] / 100
        return n, titles[n], min(stream.randint(1, 11), stream.randint(1, 11)), genre, price, stream.randint(60, 900)

    return create(
        path,
        SCHEMA if declares_keys else re.sub(r" PRIMARY KEY| REFERENCES \w+", "", SCHEMA),
        Author=[(n, " ".join(people[n]), stream.choice(COUNTRIES), day(1930, 1990)) for n in range(1, 13)],
        Book=[book(n) for n in range(1, 60)],
        Employee=[(n, *people[12 + n], 30_000 + 4100 * n, n // 2 or None) for n in range(1, 8)],
        Customer=[customer(n) for n in range(1, 36)],
        Invoice=[(n, stream.randint(1, 30), day(2020, 2023), stream.randint(500, 30_000) / 100) for n in range(1, 121)],
        InvoiceLine=[
            (stream.randint(1, 120), stream.randint(1, 50), stream.randint(3, 90), stream.randint(1, 5))
            for _ in range(300)
        ],
    )


def with_options(**options):
    return type("SqlEnv", (SqlEnv,), {name: str(value) for name, value in options.items()})
