"""Few-shot examples and system prompts are context, and only what the model wrote is trained."""

import json

import pytest

import etude
from etude.core.episode import is_turn
from etude.rewards.groups import by_task
from tests.logs.test_import import as_lines, chat

SYSTEM = {"role": "system", "content": "Be brief."}


def dialogue(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def asked(number):
    examples = [*chat("First example", "EXAMPLE", id=f"new-{number}"), *dialogue("Second example", "EXAMPLE")]
    return [SYSTEM, *examples, *chat(f"Question {number}", f"Answer {number}")]


def span(messages, trace):
    sides = {"gen_ai.input.messages": messages[:-1], "gen_ai.output.messages": messages[-1:]}
    return {"traceId": trace, "attributes": {name: json.dumps(side) for name, side in sides.items()}}


def request(messages, _=None):
    return {"request": {"messages": messages[:-1]}, "response": {"choices": [{"message": messages[-1]}]}}


FORMATS = {
    "whole": lambda messages, n: [{"messages": messages}],
    "whole, with task ids": lambda messages, n: [{"messages": messages, "task_id": n}],
    "snapshots": lambda messages, n: [{"messages": messages[:-2]}, {"messages": messages}],
    "requests": lambda messages, n: [request(messages[:-2]), request(messages)],
    "last request": lambda messages, n: [request(messages)],
    "recorder": lambda messages, n: [{"log_format": 1, "messages": m} for m in (messages[:-2], messages)],
    "spans": lambda messages, n: [span(messages[:-2], f"t{n}"), span(messages, f"t{n}")],
}


def said(episode):
    return [message["content"] for message in episode.messages if is_turn(message)]


@pytest.mark.parametrize("format", FORMATS)
def test_examples_are_context_and_each_question_is_a_task(episodes_of, format):
    counts, episodes = episodes_of([record for n in range(20) for record in FORMATS[format](asked(n), n)])
    assert sorted(map(said, episodes)) == sorted(["", f"Answer {n}"] for n in range(20))
    assert (counts.tasks, len(by_task(episodes)), counts.tool_calls, counts.skipped) == (20, 20, 20, 0)
    assert counts.given == 60


def test_two_questions_are_enough_and_tries_of_one_stay_together(episodes_of):
    tries = [("a", "1"), ("b", "2"), ("a", "3")]
    _, episodes = episodes_of([{"messages": dialogue("Example", "EXAMPLE", *own)} for own in tries])
    assert [list(map(said, task)) for task in by_task(episodes)] == [[["1"], ["3"]], [["2"]]]


def test_prompts_with_fewer_and_more_examples_may_share_a_log(episodes_of):
    shots = [["One", "EXAMPLE"], ["One", "EXAMPLE", "Two", "EXAMPLE"]]
    counts, episodes = episodes_of([{"messages": dialogue(*s, f"Q{n}", "A")} for s in shots for n in range(5)])
    assert (counts.tasks, list(map(said, episodes))) == (10, [["A"]] * 10)


@pytest.mark.parametrize("mark", [{"weight": 0}, {"given": True}, {"name": "example_assistant"}])
def test_a_log_may_mark_an_example_itself(episodes_of, mark):
    messages = dialogue("Example", "EXAMPLE", "Question", "Answer")
    messages[1] |= mark
    assert list(map(said, episodes_of([{"messages": messages}])[1])) == [["Answer"]]


def test_the_models_earlier_turns_stay_its_own(episodes_of):
    talk = dialogue("Book a table", "For when?", "Friday", "Done")
    other = dialogue("Book a table", "For when?", "Monday", "Full")
    for records in (
        [{"messages": talk}],
        [request(talk[:2]), request(talk)],
        [{"messages": m, "task_id": "table"} for m in (talk, other)],
        [{"messages": [m | {"weight": 1} for m in messages]} for messages in (talk, other)],
    ):
        assert said(episodes_of(records)[1][0]) == ["For when?", "Done"]


def test_a_prefill_is_no_turn_and_a_request_that_failed_is_no_episode(episodes_of):
    prefilled = request([*dialogue("Question", "{"), {"role": "assistant", "content": "1}"}])
    failed = {"request": {"messages": dialogue("Example", "EXAMPLE", "Question")}, "response": {"error": "busy"}}
    counts, episodes = episodes_of([prefilled, failed])
    assert (list(map(said, episodes)), counts.skipped) == ([["1}"]], 1)


def test_log_probs_stay_with_their_turn(episodes_of):
    messages = dialogue("Example", "EXAMPLE", "Question", "Answer")
    messages[-1]["logprobs"] = [-1, -2]
    assert episodes_of([{"log_format": 1, "messages": messages}])[1][0].turn_logprobs == [-3]


def test_stored_episodes_with_one_id_are_grouped_by_the_question_after_the_examples():
    def episode(question):
        messages = dialogue("Example", "EXAMPLE", question, "Answer")
        messages[1]["given"] = True
        return etude.Episode(task_id="0", messages=messages)

    assert list(map(len, by_task(map(episode, "aba")))) == [2, 1]


def test_training_from_logs_puts_no_loss_on_an_example(tmp_path, model):
    records = [{"messages": dialogue("Example", "EXAMPLE", f"Question {n}", "yes")} for n in range(2)]
    (tmp_path / "log.jsonl").write_text(as_lines(records))
    etude.import_logs(tmp_path / "log.jsonl", tmp_path / "out.jsonl")
    examples = etude.imitation(etude.read_episodes(tmp_path / "out.jsonl"), etude.LocalPolicy(model))
    [plain] = etude.imitation([etude.Episode(task_id="0", messages=dialogue("?", "yes"))], etude.LocalPolicy(model))
    trained = [[example.trace.tokens[n] for n in example.targets] for example in (*examples, plain)]
    assert trained == [trained[-1]] * 3


REPLY = {"role": "assistant", "content": [{"type": "text", "text": "Answer"}]}


@pytest.mark.parametrize(
    "record",
    [
        {"system": "Be brief.", "messages": dialogue("Question", "Answer")},
        {"system_prompt": "Be brief.", "messages": dialogue("Question", "Answer")},
        {"system": [{"type": "text", "text": "Be brief."}], "messages": dialogue("Question"), "response": "Answer"},
        {"request": {"system": "Be brief.", "messages": dialogue("Question")}, "response": REPLY},
        {"system": "Be brief.", "messages": [SYSTEM, *dialogue("Question", "Answer")]},
        {"metadata": {"system": "billing"}, "messages": [SYSTEM, *dialogue("Question", "Answer")]},
    ],
)
def test_a_system_prompt_beside_the_messages_is_kept_once(episodes_of, record):
    assert episodes_of([record])[1][0].messages == [SYSTEM, *dialogue("Question", "Answer")]
