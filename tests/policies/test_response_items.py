"""The Responses API's items and events read as Chat Completions messages, whoever wrote them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from etude.policies.openai_api.items import (
    StreamedResponse,
    chat_usage,
    reply_message,
    request_messages,
    request_tools,
)


def call(id, arguments="", **more):
    return {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": "find", "arguments": arguments} | more


def made(id, arguments):
    return {"id": id, "type": "function", "function": {"name": "find", "arguments": arguments}}


def words(text):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}


def gathered(events):
    stream = StreamedResponse()
    for event in events:
        stream.add(event)
    return stream


def test_reasoning_words_and_calls_that_follow_each_other_are_one_turn():
    image = {"type": "input_image", "image_url": "data:,"}
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "Look"}, image], "new_field": 1},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}], "encrypted_content": "x"},
        {"type": "web_search_call", "id": "ws_1"},
        words("I will."),
        call("a", '{"q": 1}'),
        call("b", "{}"),
        {"type": "function_call_output", "call_id": "a", "output": "one"},
        {"type": "function_call_output", "call_id": "b", "output": [{"type": "input_text", "text": "two"}]},
        {"id": "msg_1"},
    ]
    left_out = []
    calls = [made("a", '{"q": 1}'), made("b", "{}")]
    assert request_messages({"instructions": "Be brief.", "input": items}, left_out) == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Look"}, image]},
        {"role": "assistant", "content": "I will.", "reasoning_content": "Hm.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "a", "content": "one"},
        {"role": "tool", "tool_call_id": "b", "content": "two"},
    ]
    assert left_out == ["web_search_call", "item_reference"]
    assert request_messages({"input": "Hi"}, []) == [{"role": "user", "content": "Hi"}]


def test_tools_are_found_in_namespaces_and_items_and_hosted_ones_are_named():
    find = {"type": "function", "name": "find", "parameters": {"type": "object"}, "strict": True}
    request = {
        "tools": [{"type": "namespace", "name": "shop", "tools": [find]}, {"type": "web_search"}],
        "input": [{"type": "additional_tools", "role": "developer", "tools": [{"type": "custom", "name": "run"}]}],
    }
    left_out = []
    first, second = (tool["function"] for tool in request_tools(request, left_out))
    assert first == {"name": "find", "parameters": {"type": "object"}, "strict": True}
    assert (second["name"], second["parameters"]["required"]) == ("run", ["input"])
    assert left_out == ["web_search"]
    assert request_messages(request, left_out) == []


@pytest.mark.parametrize(
    ("response", "finish"),
    [
        ({"output": [words("Hi")]}, "stop"),
        ({"status": "completed", "output": [call("a")]}, "tool_calls"),
        ({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}, "length"),
        ({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}, "content_filter"),
        ({"status": "failed"}, "error"),
    ],
)
def test_a_reply_says_why_it_ended(response, finish):
    assert reply_message(response, [])["finish_reason"] == finish


@pytest.mark.parametrize("indexes", [(0, 1), (0, 0)])
def test_a_stream_keeps_interleaved_calls_apart_though_its_last_event_has_no_output(indexes):
    def delta(number, text):
        place = {"output_index": indexes[number], "item_id": f"fc_{'ab'[number]}"}
        return {"type": "response.function_call_arguments.delta", "delta": text} | place

    events = [
        {"type": "response.output_item.added", "output_index": indexes[0], "item": call("a")},
        {"type": "response.output_item.added", "output_index": indexes[1], "item": call("b")},
        *(delta(0, '{"q":'), delta(1, '{"q":'), delta(0, "1}"), delta(1, "2}")),
        {"type": "response.completed", "response": {"output": [], "usage": {"input_tokens": 3, "output_tokens": 4}}},
    ]
    response = gathered(events).response
    assert reply_message(response, [])["tool_calls"] == [made("a", '{"q":1}'), made("b", '{"q":2}')]
    assert chat_usage(response) == {"prompt_tokens": 3, "completion_tokens": 4}


def test_a_stream_that_breaks_off_keeps_its_words_and_is_no_finished_reply():
    delta = {"type": "response.output_text.delta", "output_index": 0, "content_index": 0, "item_id": "m"}
    stream = gathered([delta | {"delta": "Hel"}, delta | {"delta": "lo"}])
    assert not stream.has_ended
    assert reply_message(stream.response, []) == {"role": "assistant", "content": "Hello", "finish_reason": "error"}


NAMES = ["type", "role", "content", "id", "item", "output", "input", "tools", "response", "delta", "output_index"]
TYPES = ["message", "assistant", "reasoning", "function_call", "function_call_output", "namespace", "output_text"]
EVENTS = ["response.output_item.added", "response.output_item.done", "response.output_text.delta", "response.completed"]
VALUES = st.recursive(
    st.sampled_from([None, 0, "", *TYPES, *EVENTS]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(NAMES), inner, max_size=4),
    max_leaves=8,
)


@given(st.lists(st.dictionaries(st.sampled_from(NAMES), VALUES), max_size=3))
def test_any_json_is_read_without_an_error(objects):
    request = {"input": [*objects, {"role": "user", "content": "Hi"}], "tools": objects}
    assert request_messages(request, [])[-1] == {"role": "user", "content": "Hi"}
    assert all(tool["type"] == "function" for tool in request_tools(request, []))
    assert reply_message({"output": objects}, [])["role"] == "assistant"
    assert reply_message(gathered(objects).response, [])["role"] == "assistant"
