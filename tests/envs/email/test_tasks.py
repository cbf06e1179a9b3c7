import json
from pathlib import Path

import pytest

import etude
from etude.envs.email import EmailEnv, material, small_models
from etude.envs.email.mail.store import MailStore
from etude.envs.email.small_models import Reading
from etude.envs.email.vetting import Vetting
from tests.envs.email.mails import ANN, raw, reply, store

NAMES = [a + b for a in "Ka Lo Mi Nu Pe Ro Su Ta".split() for b in "bex dor fin gul hap jom".split()]


@pytest.fixture
def data(tmp_path):
    bodies = [
        f"We went through the plan for {name} at length, and the total comes to ${n}50."
        for n, name in enumerate(NAMES, 1)
    ]
    first = [
        raw(f"{name} budget", body, day=9, Message_ID=f"<{name}@x>") for name, body in zip(NAMES, bodies, strict=True)
    ]
    replies = [raw(f"RE: {name} budget", "Fine.", sender=ANN, day=10) for name in NAMES]
    renamed = [raw(f"Other {n}", "Fine.", In_Reply_To=f"<{name}@x>") for n, name in enumerate(NAMES)]
    return store(tmp_path, *first, *replies, *renamed)


def rows(file):
    return [json.loads(line) for line in Path(file).read_text().splitlines()]


def test_a_thread_is_in_one_split(data):
    train, test = ({source.id for source in material.sources(MailStore(data), split)} for split in ("train", "test"))
    assert (len(train | test), train & test) == (3 * len(NAMES), set())
    assert test and all((id in test) == (id + 48 in test) == (id + 96 in test) for id in range(1, 49))


def test_templates_write_sound_tasks_and_some_without_an_answer(command, data, model):
    for split in "train", "test", "train":
        status, written, _ = command("tasks", "email", "--data", data, "--out", split, "--split", split, "--json")
        assert (status, written["written"]) == (0, len(rows(split)))
    assert any(task["answer"] is None for task in rows("train"))
    amounts = [task for task in rows("train") if "amount" in task["question"] and task["answer"]]
    assert len(amounts) > 25
    assert all(task["answer"] == f"${NAMES.index(task['message_ids'][0][1:-3]) + 1}50" for task in amounts)
    assert etude.check("email", "train", data=data, eval_tasks="test", model=model).findings == []


def test_a_sender_without_a_name_and_a_thread_of_many_senders_give_no_task(tmp_path):
    senders = ["<>", "Al <al@x.y>", "Cy <cy@x.y>"]
    data = store(tmp_path, *(raw("Orion plan", "Fine.", sender=sender) for sender in senders))
    train, test = (EmailEnv.tasks(data, split) for split in ("train", "test"))
    assert (train + test, [reason[:9] for reason in train.rejected + test.rejected]) == ([], ["ambiguous"])


def test_a_question_is_not_kept_as_unanswerable_if_a_short_mail_answers_it(tmp_path):
    data = store(tmp_path, raw("Plan", "The Orion budget is $5,000."))
    drafts = [
        ({"question": f"What is the {name} budget?", "answer": None, "inbox_address": ANN}, [])
        for name in ("Orion", "Vega")
    ]
    assert ["rejected" in record for record in Vetting(EmailEnv, data).vet(drafts)] == [True, False]


@pytest.mark.parametrize(
    ("question", "answer", "fits"),
    [
        ("When is the Orion review?", "June 3", True),
        ("When is the Orion review?", "Friday", True),
        ("When is the Orion review?", "Linden Hotel", False),
        ("How many come to the Orion review?", "twelve", True),
        ("How many come to the Orion review?", "June 3", False),
        ("Where is the Orion review?", "Linden Hotel", True),
        ("Who leads the Orion review?", "June 3", False),
    ],
)
def test_an_answer_must_be_the_kind_of_fact_that_is_asked_for(tmp_path, question, answer, fits):
    data = store(tmp_path, raw("Orion review", "Twelve come to the Linden Hotel on Friday, June 3."))
    [source] = (source for split in ("train", "test") for source in material.sources(MailStore(data), split))
    [record] = Vetting(EmailEnv, data).vet([(source.task(question, answer), [source])])
    assert ("kind of fact" not in record.get("rejected", "")) == fits


def shown(request):
    return json.loads(request["messages"][-1]["content"])["mails"]


def item(mail, **changes):
    question, answer = f"How big is the {mail['subject']}?", mail["text"].split()[-1].strip(".")
    return {"question": question, "answer": answer, "email_ids": [mail["id"]], "how_realistic": 0.9} | changes


def test_each_rejection_has_its_reason(command, data, server):
    def answer(request):
        mail = shown(request)[0]
        faults = [{"answer": "$1"}, {"email_ids": [999]}, {"how_realistic": 0.1}, {"answer": mail["subject"]}]
        faults += [
            {"question": "What does this email say?"},
            {"question": "Which zebra ate lunch?"},
            {"email_ids": "x"},
            {"question": f"How big is the {mail['subject']}, and who set it?"},
        ]
        return reply(write={"questions": [item(mail), item(mail), *(item(mail, **fault) for fault in faults)]})

    server.answer = answer
    status, written, _ = command("tasks", "email", "--data", data, "--out", "t", "--writer", server.policy, "--json")
    calls = len(server.seen)
    answered = [task for task in rows("t") if task["answer"]]
    assert (status, len(answered), max(len(shown(request)) for request in server.seen)) == (0, calls, 20)
    assert list(written["reasons"].values()) == [calls] * 9
    assert {"question", "answer", "message_ids", "inbox_address", "query_date"} <= set(rows("t")[0])
    assert "2024-04-10" <= rows("t")[0]["query_date"] <= "2024-05-09"


def test_a_writer_resumes_and_a_batch_is_halved_until_it_fits(command, data, server):
    def answer(request):
        if len(server.seen) > limit:
            return 401, {}
        if len(shown(request)) > 1:
            return 400, {"error": {"message": "maximum context length exceeded"}}
        return reply(f"```json\n{json.dumps([item(mail) for mail in shown(request)])}\n```")

    server.answer, limit = answer, 24
    write = ["tasks", "email", "--data", data, "--out", "t", "--writer", server.policy, "--set", "options.batch=2"]
    assert command(*write)[0] == 2
    first, limit = rows("t"), 1000
    with Path("t.journal").open("a") as journal:
        journal.write('[{"cut": ')
    server.seen.clear()
    assert command(*write, "--json")[1]["rejected"] == 0
    assert sum(bool(task["answer"]) for task in first) == 16 < len(first) < len(rows("t"))
    assert rows("t")[: len(first)] == first
    assert not {mail["id"] for request in server.seen for mail in shown(request)} & {task["shown"][0] for task in first}
    assert "split was 'train'" in command(*write, "--split", "test")[2]


def test_a_span_is_asked_about_and_kept_if_a_reader_finds_it_again(command, data, server, monkeypatch):
    def answer(request):
        topic = request["messages"][-1]["content"].partition(", on ")[2].partition(":")[0]
        return reply(f"How big is the {topic}?")

    def read(name, questions, texts):
        amounts = [text.split()[-1].strip(".") for text in texts]
        return [
            Reading("the plan" if "Ka" in text else amount, 0.9) for text, amount in zip(texts, amounts, strict=True)
        ]

    server.answer = answer
    monkeypatch.setattr(small_models, "read", read)
    options = ["--set", "options.batch=1", "--set", f"options.writer={server.policy}", "--set", "options.questions=30"]
    status, written, _ = command("tasks", "email", "--data", data, "--out", "t", *options, "--json")
    assert (status, written["written"], [reason[:14] for reason in written["reasons"]]) == (0, 30, ["not answerable"])
    for task in rows("t"):
        number = NAMES.index(task["message_ids"][0][1:-3]) + 1
        assert "Ka" not in task["question"]
        assert task["answer"] == (None if "withheld" in task else f"${number}50")
    assert 5 <= sum("withheld" in task for task in rows("t")) <= 15


def test_a_spreadsheets_tasks_read_like_json(command, data):
    Path("t.csv").write_text(
        f"Question;Answer;Message IDs;Query Date\nHow big?;150;<{NAMES[0]}@x>, <b@x>;2024/04/09\nWhy?;;;\n"
    )
    cite = ["--call", "answer", '{"text": "$150", "sources": [1]}']
    play = ["play", "email", "--data", data, "--tasks", "t.csv", "--json", "--task"]
    assert command(*play, 0, *cite)[1]["reward"] == pytest.approx(1.49)
    assert command(*play, 1, "--call", "give_up", "{}")[1]["success"]
    Path("t.csv").write_text("question,answer,query_date\nWhen?,x,someday\n")
    assert "t.csv, line 2: the query_date 'someday'" in command(*play, 0)[2]


@pytest.mark.slow
def test_train_eval_and_ask(command, model, server, monkeypatch):
    small = [
        f"--set={name}" for name in ("warm_start_steps=1", "eval_limit=3", "val_limit=0", "groups=1", "max_tokens=9")
    ]
    status, summary, _ = command("train", "email", "--run", "r", "--model", model, "--steps", 1, *small, "--json")
    assert (status, set(summary["rates"]["final"])) == (0, {"hallucination_rate", "give_up_rate"})

    server.answer = lambda request: reply(answer={"text": "never", "sources": []})
    compare = ["eval", "email", "--policy", "r", "--policy", server.policy, "--out", "e"]
    trained, prompted = command(*compare, "--json")[1]["policies"]
    assert (prompted["hallucination_rate"], prompted["give_up_rate"]) == (1, 0)
    assert "Zephyr" in server.seen[0]["messages"][0]["content"]
    assert "Zephyr" not in Path(trained["episodes"]).read_text()
    assert Path("e/report.png").read_bytes().startswith(b"\x89PNG")
    assert "hallucination rate" in command(*compare)[1]

    def script(env):
        [hit] = env.mailbox.search("", 1)
        yield "answer", {"text": hit.mail.subject, "sources": [str(hit.id), "0"]}

    monkeypatch.setattr(etude, "load_policy", lambda *_, **__: etude.ScriptedPolicy(script))
    real, invented = command("ask", "r", "When?", "--json")[1]["sources"]
    assert invented == {"id": "0", "error": "no mail has this id"}
    assert all(part in command("ask", "r", "When?")[1] for part in (f"Answer: {real['subject']}", real["date"]))
