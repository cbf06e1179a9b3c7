import contextlib
import sqlite3

import pytest

import etude
from tests.serving.agents import NAMES
from tests.serving.hosted import served
from tests.tiny import perturb


@pytest.fixture(scope="module")
def policy(model):
    return perturb(etude.LocalPolicy(model))


@pytest.fixture(scope="module")
def client(policy):
    with served(policy) as client:
        yield client


@pytest.fixture(scope="session")
def people_run(model, tmp_path_factory):
    """An untrained run of `sql` on one small table, whose names are hard to show."""
    folder = tmp_path_factory.mktemp("people")
    with contextlib.closing(sqlite3.connect(folder / "people.sqlite")) as database, database:
        database.execute("CREATE TABLE people (name TEXT, spend REAL)")
        database.executemany("INSERT INTO people VALUES (?, ?)", zip(NAMES, [12.5, 0.1 + 0.2, None, 7], strict=True))
    train, test = ([{"question": question, "sql": "SELECT COUNT(*) FROM people"}] for question in ("Count?", "Many?"))
    settings = {"steps": 0, "warm_start_steps": 0, "test_base": False, "max_turns": 1, "max_tokens": 8}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("etude.training.reporting.curve.draw_curve", lambda *_: None)
        data = str(folder / "people.sqlite")
        return etude.train("sql", train, eval_tasks=test, data=data, model=model, run=folder / "run", **settings)
