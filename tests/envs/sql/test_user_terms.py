"""A user's notes and real questions: how they reach the generated questions, the prompts and the run."""

import json
import re

import pytest

import etude
from etude.envs.sql import SqlEnv
from tests.envs.sql.bookshop import bookshop, with_options

NOTES = """\
# Our terms
- takings = Invoice.Total
patron means customer
VIP: Tier = 'gold' OR Tier = 'silver'
bulk = Book.Pages * 2
whodunit means Crime
churned: no invoice in the last year

Prices are in euros, and include
tax. Authors are paid twice a year.
"""
REAL = {
    "question": "how many folks have we got down in brazil",
    "sql": "SELECT COUNT(*) FROM Customer WHERE Country = 'Brazil'",
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return bookshop(tmp_path_factory.mktemp("bookshop") / "books.sqlite")


@pytest.fixture(scope="module")
def noted(tmp_path_factory):
    notes = tmp_path_factory.mktemp("notes") / "notes.txt"
    notes.write_text(NOTES, encoding="utf-16")
    return with_options(notes=notes)


@pytest.fixture(scope="module")
def train(noted, data):
    return noted.tasks(data, "train", 500)


@pytest.mark.parametrize(
    ("term", "sql"),
    [
        ("takings", r"\bTotal\b"),
        ("patron", r"Customer"),
        ("vip", r"\(Tier = 'gold' OR Tier = 'silver'\)"),
        ("bulk", r"Pages \* 2"),
        ("whodunit", r"'Crime'"),
    ],
)
def test_questions_use_the_terms_that_notes_define(train, term, sql):
    using = [task["sql"] for task in train if term in task["question"].lower()]
    assert using
    assert all(re.search(sql, each) for each in using)


@pytest.mark.parametrize(
    ("question", "notes"),
    [
        ("How many VIPs are there?", ["VIP: Tier = 'gold' OR Tier = 'silver'"]),
        ("Which patrons churned?", ["patron means customer", "churned: no invoice in the last year"]),
        ("What is the highest price?", ["Prices are in euros, and include tax."]),
        ("How many books are there?", []),
    ],
)
def test_only_the_notes_that_bear_on_a_question_are_given(noted, question, notes):
    assert noted.notes_for(question) == notes
    assert SqlEnv.notes_for(question) == []


def test_a_definition_that_fits_no_table_is_reported(data, tmp_path, caplog):
    (tmp_path / "notes.txt").write_text("revenue = Invoice.Totl\nsecret = Customer.PasswordHash\n")
    with_options(notes=tmp_path / "notes.txt").tasks(data, "train", 1)
    assert "Invoice.Totl" in caplog.text
    assert "PasswordHash" in caplog.text


def test_a_run_keeps_its_notes_when_the_file_moves(data, tmp_path, model, no_curve):
    notes = tmp_path / "notes.txt"
    notes.write_text("patron means customer\n")
    tasks = SqlEnv.tasks(data, "train", 4)
    settings = {"options": {"notes": str(notes)}, "warm_start_steps": 0, "steps": 0, "max_tokens": 4, "max_turns": 1}
    run = etude.train("sql", tasks[:3], eval_tasks=tasks[3:], data=data, model=model, run=tmp_path / "run", **settings)
    notes.unlink()
    assert with_options(**run.settings.options).notes_for("Any patrons?") == ["patron means customer"]
    assert etude.evaluate("sql", policy=run.path, latency_tasks=1).policies[0].n == 1


@pytest.mark.parametrize("option", ["notes", "examples"])
def test_a_missing_file_is_named(command, data, option):
    status, _, errors = command("tasks", "sql", "--data", data, "--out", "out", "--set", f"options.{option}=gone.txt")
    assert status == 2
    assert "gone.txt" in errors


def test_a_real_question_weighs_more_seeds_variants_and_is_never_tested(data, tmp_path, monkeypatch):
    monkeypatch.setattr("etude.envs.sql.questions.generate.COUNTS", {"train": 20, "test": 20})
    (tmp_path / "real.jsonl").write_text(json.dumps(REAL))
    env = with_options(examples=tmp_path / "real.jsonl")
    own = [task for task in env.tasks(data, "train") if task["question"].startswith("how many folks")]
    assert sum(task["question"] == REAL["question"] and "generated" not in task for task in own) == 4
    assert len({task["sql"] for task in own}) >= 4
    for task in own:
        assert task["sql"] == REAL["sql"].replace("Brazil", task["question"].split()[-1].title())
    assert not {task["sql"] for task in own} & {task["sql"] for task in env.tasks(data, "test")}


def test_real_questions_without_sql_lend_their_words(data, tmp_path):
    (tmp_path / "real.txt").write_text("gimme the clients in Norway\nWhich clients have no email?\n")
    plain, styled = (
        [task["question"].lower() for task in env.tasks(data, "train", 200)]
        for env in (SqlEnv, with_options(examples=tmp_path / "real.txt"))
    )
    assert any(question.startswith("gimme the ") for question in styled)
    assert sum("client" in question for question in styled) > 1.5 * sum("client" in question for question in plain)
