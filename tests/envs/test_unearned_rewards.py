"""In each built-in environment, a made-up or constant answer earns no more than honest work that failed."""

import pytest

import etude
from tests.envs.email.mails import play, raw, store


def episode(env, task, moves):
    return etude.roll_out(env, [task], etude.ScriptedPolicy(moves), group_size=1)[0][0]


def test_sql_pays_nothing_for_a_query_that_only_runs():
    task = {"question": "How many customers are there?", "sql": "SELECT COUNT(*) FROM customers"}
    attempts = "SELECT 1", "SELECT COUNT(*) FROM orders", "SELECT COUNT(name FROM customers"
    constant, unrelated, honest = (episode("sql", task, [("submit", {"sql": sql})]).reward for sql in attempts)
    assert constant == unrelated == 0 < honest


def test_email_pays_for_giving_up_or_reading_only_after_a_search(tmp_path):
    data = store(tmp_path, raw("Orion demo", "It is on May 3."))
    search, read, give_up = ("search", {"query": "orion"}), ("read", {"id": "1"}), ("give_up", {})
    at_once, searched = (play(data, *moves, give_up, task={"answer": None}, hints=False) for moves in ([], [search]))
    assert at_once.success and at_once.reward < searched.reward
    assert [play(data, *moves, give_up).reward for moves in ([read], [search, read])] == [0, pytest.approx(0.1)]


@pytest.mark.parametrize(
    ("text", "credit"), [("The ring?", 0.5), ("ring lamp key", 0), ("ring or hat", 0), ("Bring it", 0)]
)
def test_lockers_credits_the_seeker_for_naming_the_thing_and_no_other(text, credit):
    task = {"wanted": "ring", "lockers": {"ring": 1, "lamp": 2, "key": 3}}

    def script(env):
        yield "message", {"text": text}

    assert episode("lockers", task, script).credit["seeker"] == credit
