"""`etude.Agent` and `etude ask`: they vote where that is safe, show the data as text, and say when they don't know."""

import io
import json
import shutil
from decimal import Decimal

import pytest

import etude
from tests.serving.agents import EVERYONE, NAMES, Till, payer, sql_writer


@pytest.fixture
def agent(people_run):
    return etude.Agent(people_run, policy=sql_writer())


@pytest.fixture
def ask(command, people_run, monkeypatch):
    """Runs `etude ask` with a scripted model. `ask.loads` counts how often that is loaded."""

    def run(*arguments, piped=b"", terminal=False):
        stdin = io.TextIOWrapper(io.BufferedReader(io.BytesIO(piped)))
        stdin.isatty = lambda: terminal
        monkeypatch.setattr("sys.stdin", stdin)
        return command("ask", people_run.path, *arguments)

    def load(*_, **__):
        run.loads += 1
        return sql_writer()

    run.loads = 0
    monkeypatch.setattr(etude, "load_policy", load)
    return run


def test_an_answer_has_its_agreement_its_query_and_its_whole_table(agent):
    answer = agent.ask(EVERYONE)
    assert (answer.agreement, answer.votes, answer.reason, answer.shown["query"]) == (1, 8, None, EVERYONE)
    table = answer.shown["table"]
    assert (list(table.columns), [name for name, _ in table.rows]) == (["name", "spend"], NAMES)
    assert answer.answer == answer.episode.answer and len(answer.episode.vote.ballots) == 8


def test_it_says_that_it_does_not_know_when_its_votes_disagree(agent, people_run):
    answer = agent.ask("Who is best?")
    assert (answer.answer, answer.agreement, answer.shown) == (None, 1 / 8, {})
    assert "doesn't know" in str(answer) and "needs 5" in str(answer)
    assert etude.Agent(people_run, policy=sql_writer(), min_agreement=0).ask("Who is best?").answer == "1"


def test_a_query_that_fails_or_writes_is_no_answer_and_changes_nothing(agent):
    assert "no such column" in agent.ask("SELECT absent FROM people").reason
    assert agent.ask("DELETE FROM people").answer is None
    assert len(agent.ask(EVERYONE).shown["table"].rows) == 4


def test_a_tool_that_may_write_runs_once_unless_votes_are_asked_for(people_run, caplog):
    payments = []
    assert etude.Agent(people_run, env=Till, data=payments, policy=payer()).ask("Pay").answer == "paid"
    assert payments == ["Pay"]
    etude.Agent(people_run, env=Till, data=payments, policy=payer(), votes=3).ask("Again")
    assert payments.count("Again") == 3 and "will run in 3 episodes" in caplog.text


def test_cells_stay_text_in_a_terminal_in_markdown_and_in_json(agent):
    answer = agent.ask(EVERYONE)
    lines = str(answer).splitlines()
    assert lines[0] == EVERYONE and lines[-3:] == ["(4 rows)", "", "8 of 8 attempts agree."]
    assert lines[6].split() == [r"\x1b[2J\u202eline\nbreak", "NULL"] and lines[5].endswith(" 0.3")
    assert len(lines[7]) == len(lines[4]) - 2  # two of its characters are twice as wide
    assert answer.as_markdown().count("\n````") == 2
    assert json.loads(json.dumps(answer.as_dict()))["shown"]["table"]["rows"][2] == [NAMES[2], None]


def showing(people_run, shown):
    class Showing(Till):
        def show_answer(self, episode):
            return shown

    return etude.Agent(people_run, env=Showing, data=[], policy=payer()).ask("Pay")


def test_a_long_table_says_how_much_of_it_is_shown(people_run):
    odd = [2**63, float("nan"), b"abc", Decimal("1.10"), "\ud800"]
    answer = showing(people_run, {"rows": etude.Table(list("abcde"), [odd] * 1200, capped=True)})
    assert str(answer).endswith("(the first 50 of more than 1,200 rows)")
    table = answer.as_dict()["shown"]["rows"]
    assert (len(table["rows"]), table["row_count"]) == (1000, 1200)
    assert table["rows"][0] == ["9223372036854775808", "nan", "<3 bytes>", "1.10", "?"]


@pytest.mark.parametrize("shown", ["text", {"count": 3}, {"rows": etude.Table(["a"], [[1, 2]])}])
def test_what_cannot_be_shown_is_named(people_run, shown):
    with pytest.raises(etude.EtudeError, match=r"Showing\.show_answer"):
        showing(people_run, shown)


def test_bad_input_is_named(agent, people_run):
    with pytest.raises(etude.EtudeError, match="not empty"):
        agent.ask(" ")
    with pytest.raises(etude.EtudeError, match="doesn't take steps"):
        etude.Agent(people_run, steps=1)


def test_no_field_takes_the_place_of_the_question(agent, ask):
    with pytest.raises(etude.EtudeError, match="is the question itself"):
        agent.check(question="SELECT 1")
    status, _, errors = ask("--field", "question", "SELECT 1", EVERYONE)
    assert (status, ask.loads, "is the question itself" in errors) == (2, 0, True)


def test_fields_are_advised_only_where_one_is_missing(people_run):
    class Owned(Till):
        def prompt(self):
            return self.task["owner"]

    with pytest.raises(etude.EtudeError, match=r"owner.*--field"):
        etude.Agent(people_run, env=Owned, data=[], policy=payer()).ask("Pay")
    with pytest.raises(etude.EtudeError, match=r"gone\.sqlite") as caught:
        etude.Agent(people_run, data="gone.sqlite", policy=sql_writer()).ask(EVERYONE)
    assert "--field" not in str(caught.value)


def test_the_runs_own_model_answers_alike_each_time_and_keeps_what_it_has_computed(people_run, monkeypatch):
    policies = []
    load = etude.load_policy
    monkeypatch.setattr(etude, "load_policy", lambda *a, **k: policies.append(load(*a, **k)) or policies[0])
    agent = etude.Agent(people_run, votes=3)
    first = agent.ask("How many?")
    engine = policies[0].engine
    computed = engine.decoded_tokens
    assert agent.ask("How many?").episode.messages == first.episode.messages
    assert len(policies) == 1 and engine.decoded_tokens < 1.5 * computed


def test_the_command_shows_the_query_and_the_table_and_exits_1_without_an_answer(ask):
    status, output, _ = ask(EVERYONE)
    assert status == 0 and output.startswith(f"{EVERYONE}\n\nname") and "Zoë" in output and "\x1b" not in output
    status, output, _ = ask("Who is best?")
    assert status == 1 and "doesn't know" in output and "SELECT" not in output
    status, output, _ = ask("SELECT absent")
    assert status == 1 and 'submit(sql="SELECT absent")' in output
    status, asked, _ = ask("--json", "--set", "votes=2", EVERYONE)
    assert status == 0 and {"answer", "sources", "end", "steps", "seconds"} <= set(asked) and asked["votes"] == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_without_a_question_it_answers_each_line_with_one_model(ask, encoding):
    piped = f"SELECT 'é'\r\n\r\nWho is best?\r\n{EVERYONE}".encode(encoding)
    status, asked, _ = ask("--json", "--set", "votes=2", piped=piped)
    assert (status, ask.loads) == (1, 1)
    assert [(each["question"], each["answer"]) for each in asked["answers"]][:2] == [
        ("SELECT 'é'", "é"),
        ("Who is best?", None),
    ]
    assert len(asked["answers"]) == 3


def test_a_session_shows_each_answer_and_a_terminal_ends_well_without_one(ask):
    piped = b"Who is best?\nSELECT 7\n"
    status, output, _ = ask("--set", "votes=2", piped=piped)
    assert status == 1 and output.index("doesn't know") < output.index("> SELECT 7") < output.index("(1 row)")
    status, output, prompts = ask("--set", "votes=2", piped=piped, terminal=True)
    assert status == 0 and "(1 row)" in output and prompts.count("> ") == 3


def test_a_session_names_missing_data_before_any_question(ask, people_run):
    status, _, errors = ask("--data", "gone.sqlite", piped=b"SELECT 1\n")
    assert status == 2 and "gone.sqlite" in errors
    shutil.copy(people_run.data, "moved.sqlite")
    assert ask("--data", "moved.sqlite", "--set", "votes=1", piped=b"SELECT 1\n")[0] == 0
