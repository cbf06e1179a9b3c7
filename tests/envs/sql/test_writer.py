"""`etude tasks sql --writer`: a reworded question is kept only if it still means its query."""

import json
import re

import pytest

import etude
from etude.envs.sql import SqlEnv
from etude.envs.sql.questions.user.meaning import change_of_meaning
from tests.envs.sql.bookshop import bookshop, with_options

FIRST = "Which 3 books not in Crime cost more than $1,500?"
SQL = "SELECT Title FROM Book WHERE Genre <> 'Crime' AND Price > 1500 LIMIT 3"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return bookshop(tmp_path_factory.mktemp("bookshop") / "books.sqlite")


@pytest.mark.parametrize(
    ("reworded", "fault"),
    [
        ("Name three books outside crime that are priced above 1.5k.", None),
        ("Three non-crime books over 1500 dollars, please", None),
        ("Which 3 books not in Poetry cost more than $1,500?", "it drops a value"),
        ("Which 3 books not in Crime cost more than $150?", "it changes a number"),
        ("Which 3 books not in Crime cost more than $1,500 in 2020?", "it changes a number"),
        ("Which 3 Crime books cost more than $1,500?", "it changes a negation"),
        ("Which 3 books not in Crime cost under $1,500?", "it changes a direction"),
        ("Which 3 books not in Crime cost no more than $1,500?", "it changes a direction"),
        (FIRST.lower(), "it is not reworded"),
        (SQL, "it is no question"),
        ("", "it is no question"),
    ],
)
def test_a_plain_change_of_meaning_needs_no_round_trip(reworded, fault):
    assert change_of_meaning(FIRST, reworded, SQL) == fault


@pytest.mark.slow
def test_a_question_is_kept_only_if_the_writer_gets_its_result_back(data):
    drafts = SqlEnv.tasks(data, "train", 16)

    def script(env):
        if not isinstance(env, SqlEnv):
            return [("write", {"question": f"Quick thing. {env.task['question']}"})]
        assert env.task["sql"] not in f"{env.system()} {env.prompt()}"
        return [("submit", {"sql": "SELECT 'other'" if env.task["id"] == "train-3" else env.task["sql"]})]

    records = next(SqlEnv.write_tasks(data, "train", etude.ScriptedPolicy(script), []))
    assert [record["sql"] for record in records] == [draft["sql"] for draft in drafts]
    assert all(record["question"].startswith("Quick thing.") and record["generated"] for record in records)
    rejected = {record["id"]: record["rejected"] for record in records if "rejected" in record}
    assert rejected == {"train-3": "the writer's own answer to it differs"}
    assert next(SqlEnv.write_tasks(data, "train", etude.ScriptedPolicy(script), records))[0]["id"] == "train-16"


def test_the_writer_is_shown_notes_and_real_questions_and_these_stay_as_they_are(data, tmp_path):
    (tmp_path / "notes.txt").write_text("Books are called tomes.\n")
    real = [{"question": "Any tomes going cheap?"}, {"question": "Count tomes", "sql": "SELECT COUNT(*) FROM Book"}]
    (tmp_path / "real.json").write_text(json.dumps(real))
    env = with_options(notes=tmp_path / "notes.txt", examples=tmp_path / "real.json")
    prompts = []
    writer = etude.ScriptedPolicy(lambda env: prompts.append(env.prompt()) or [])
    records = next(env.write_tasks(data, "train", writer, []))
    assert [record for record in records if "rejected" not in record] == [{"id": "example-0"} | real[1]]
    assert any("Note: Books are called tomes." in prompt for prompt in prompts)
    assert any("A colleague asked: Any tomes going cheap?" in prompt for prompt in prompts)


def test_a_hosted_model_rewords_and_answers(command, server, data):
    queries = {}

    def answer(request):
        asked = request["messages"][-1]["content"]
        if found := re.search(r"SQL: (.*)\nQuestion: (.*)", asked):
            question = f"Quick thing. {found[2]}"
            queries[question] = found[1]
            name, arguments = "write", {"question": question}
        else:
            name, arguments = "submit", {"sql": next(sql for question, sql in queries.items() if question in asked)}
        call = {"id": "1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
        return 200, {"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]}

    server.answer = answer
    arguments = ["--data", data, "--writer", server.policy, "--split", "test", "--limit", 5, "--out", "out.jsonl"]
    assert command("tasks", "sql", *arguments)[0] == 0
    tasks = etude.read_tasks("out.jsonl")
    assert [task["sql"] for task in tasks] == [queries[task["question"]] for task in tasks]
    assert [task["unseen"] for task in tasks] == ["query"] * 4 + ["shape"]


def test_a_writer_that_fails_stops_the_command(command, server, data):
    server.answer = lambda request: (400, {"error": {"message": "no such model"}})
    status, _, errors = command("tasks", "sql", "--data", data, "--writer", server.policy, "--out", "out.jsonl")
    assert status == 2
    assert "no such model" in errors
