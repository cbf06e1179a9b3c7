"""Scripted agents for the run `people_run`, and an environment with a tool that writes."""

import itertools

import etude
from tests.serving.browser import MARKUP

NAMES = ["Zoë", MARKUP, "\x1b[2J\u202eline\nbreak", "``` 東京"]
EVERYONE = "SELECT name, spend FROM people"


def sql_writer():
    """It submits a question that is a query as it stands. To any other, each episode gives another answer."""
    numbers = itertools.count(1)

    def script(env):
        question = env.task["question"]
        is_query = question.split()[0].isupper()
        yield "submit", {"sql": question if is_query else f"SELECT {next(numbers)}"}

    return etude.ScriptedPolicy(script)


class Till(etude.Env):
    """Each payment is noted in the list that is its data."""

    def prompt(self):
        return self.task["question"]

    @etude.tool(final=True)
    def pay(self) -> str:
        self.data.append(self.task["question"])
        return "paid"


def payer():
    return etude.ScriptedPolicy([("pay", {})])
