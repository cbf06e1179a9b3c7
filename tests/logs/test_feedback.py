"""Feedback reaches the chat that it was given for, or else none, when chats open with the same greeting."""

import itertools
import json

import openai
import pytest

import etude
from tests.logs.test_examples import dialogue, request, span

FEEDBACK = [{"episode_id": "a1", "reward": 1}, {"episode_id": "b1", "reward": 0}]
CHATS = {
    "a1": dialogue("Hi", "Hello"),
    "b1": dialogue("Hi", "Hello"),
    "a2": dialogue("Hi", "Hello", "a?", "a!"),
    "b2": dialogue("Hi", "Hello", "b?", "b!"),
}


def rewards(episodes):
    return {episode.answer: episode.reward for episode in episodes}


def test_where_a_log_cannot_tell_the_chats_apart_the_feedback_is_named_and_left_out(episodes_of):
    for order in itertools.permutations(CHATS):
        counts, episodes = episodes_of([*(request(CHATS[id]) | {"id": id} for id in order), *FEEDBACK])
        assert (rewards(episodes), counts.tasks) == ({"a!": None, "b!": None}, 2)
        assert ["chats that open alike" in fault for fault in counts.faults] == [True, True]


@pytest.mark.parametrize(
    "evidence",
    [
        lambda id: {"time": {"a1": 1, "a2": 2, "b1": 3, "b2": 4}[id]},
        lambda id: {"user_id": id[0]},
        lambda id: {"trace_id": id[0]},
    ],
    ids=["time", "user", "trace"],
)
def test_times_users_and_traces_tell_them_apart(episodes_of, evidence):
    records = [request(CHATS[id]) | {"id": id} | evidence(id) for id in ("a1", "b1", "b2", "a2")]
    assert rewards(episodes_of([*records, *FEEDBACK])[1]) == {"a!": 1, "b!": 0}


def test_spans_stay_with_their_trace(episodes_of):
    spans = [span(CHATS["a1"], "a1"), span(CHATS["b1"], "b1"), span(CHATS["b2"], "b1")]
    assert rewards(episodes_of([*spans, *FEEDBACK])[1]) == {"Hello": 1, "b!": 0}


def test_a_whole_chat_never_takes_the_reward_of_one_that_ended_at_the_greeting(episodes_of):
    counts, episodes = episodes_of([{"messages": CHATS["a1"], "reward": 0}, {"messages": CHATS["b2"]}])
    assert (rewards(episodes)["b!"], "chats that open alike" in counts.faults[0]) == (None, True)


@pytest.mark.parametrize("shares_greeting", [False, True])
def test_the_recorder_follows_each_chat(tmp_path, server, episodes_of, shares_greeting):
    def answer(asked):
        reply = asked["messages"][-1]["content"].replace("Hi", "Hello").replace("?", "!")
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": reply}}
        return 200, {"id": f"c{len(server.seen)}", "model": "big", "created": 0, "choices": [choice]}

    def ask(messages):
        completion = client.chat.completions.create(model="big", messages=messages)
        message = completion.choices[0].message
        messages.append(message if shares_greeting else {"role": "assistant", "content": message.content})
        return completion.id

    server.answer = answer
    recorder = etude.Recorder(tmp_path / "log.jsonl")
    client = recorder.wrap(openai.OpenAI(base_url=server.policy.partition("@")[2]))
    greeting = {"role": "user", "content": "Hi"}
    chats = {name: [greeting if shares_greeting else dict(greeting)] for name in "abc"}
    for reward, messages in enumerate(chats.values()):
        recorder.feedback(ask(messages), reward=reward)
    for name in "ba":
        chats[name].append({"role": "user", "content": f"{name}?"})
        ask(chats[name])
    _, episodes = episodes_of(map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines()))
    assert rewards(episodes) == {"a!": 0, "b!": 1, "Hello": 2}
