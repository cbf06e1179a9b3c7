"""The Responses API in the recorder and in logs: replies, streams, and histories that the server held."""

import asyncio
import itertools
import json

import openai
import pytest

import etude
from tests.logs.test_recorder import episodes

TOOL = {"type": "function", "name": "search", "description": "Finds.", "parameters": {"type": "object"}}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "search", "arguments": '{"words": "fox"}'}
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "A secret thought."}]}
RESULT = {"type": "function_call_output", "call_id": "c1", "output": "found"}
QUESTION = {"role": "user", "content": "Which?"}
COMMON = {"model": "big", "instructions": "Be brief.", "tools": [TOOL]}
FIRST = COMMON | {"input": "Which?"}
RESENT = COMMON | {"input": [QUESTION, THOUGHT, CALL, RESULT]}
CHAINED = COMMON | {"input": [RESULT], "previous_response_id": "resp_1"}


def says(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}


def response(id, *output):
    usage = {"input_tokens": 10, "output_tokens": 2}
    return {"id": id, "object": "response", "status": "completed", "output": list(output), "usage": usage}


def events(whole):
    started = {"type": "response.created", "response": whole | {"status": "in_progress", "output": []}}
    items = [
        {"type": f"response.output_item.{stage}", "output_index": index, "item": item}
        for index, item in enumerate(whole["output"])
        for stage in ("added", "done")
    ]
    return [started, *items, {"type": "response.completed", "response": whole}]


def as_stream(whole):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events(whole))


REPLIES = [response("resp_1", THOUGHT, CALL), response("resp_2", says("That one."))]


@pytest.fixture
def url(server):
    def answer(request):
        whole = REPLIES[0] if request["input"] == "Which?" else REPLIES[1]
        return 200, as_stream(whole).encode() if request.get("stream") else whole

    server.answer = answer
    return server.policy.partition("@")[2]


def require_whole(found):
    [episode] = found
    assert [message["content"] for message in episode.messages] == ["Be brief.", "Which?", "", "found", "That one."]
    assert ([step.arguments for step in episode.steps], episode.turns) == ([{"words": "fox"}], 2)
    assert ([tool["function"]["name"] for tool in episode.tools], episode.prompt_tokens) == (["search"], 20)
    assert episode.policy == "big"


def through_the_helper(client, request):
    with client.responses.stream(**request) as stream:
        return stream.get_final_response()


def with_streaming_response(client, request):
    with client.responses.with_streaming_response.create(**request, stream=True) as raw:
        return list(raw.parse())[-1].response


WAYS = {
    "plain": lambda client, request: client.responses.create(**request),
    "parse": lambda client, request: client.with_options(timeout=9).responses.parse(**request),
    "raw": lambda client, request: client.responses.with_raw_response.create(**request).parse(),
    "stream": lambda client, request: list(client.responses.create(**request, stream=True))[-1].response,
    "helper": through_the_helper,
    "streaming response": with_streaming_response,
}


@pytest.mark.parametrize(("way", "second"), [*((way, CHAINED) for way in WAYS), ("plain", RESENT)])
def test_recorded_responses_become_one_episode(tmp_path, url, way, second):
    recorder = etude.Recorder(tmp_path / "log.jsonl")
    client = recorder.wrap(openai.OpenAI(base_url=url))
    assert [WAYS[way](client, request).output_text for request in (FIRST, second)] == ["", "That one."]
    recorder.feedback("resp_1", reward=1)
    require_whole(episodes(tmp_path))
    assert (episodes(tmp_path)[0].reward, "secret" in (tmp_path / "log.jsonl").read_text()) == (1, False)


def test_an_async_stream_is_logged_even_if_the_agent_never_reads_past_its_end(tmp_path, url):
    async def agent():
        async with etude.Recorder(tmp_path / "log.jsonl").wrap(openai.AsyncOpenAI(base_url=url)) as client:
            for request in FIRST, CHAINED:
                async with client.responses.with_streaming_response.create(**request, stream=True) as raw:
                    async for event in await raw.parse():
                        if event.type == "response.completed":
                            break
            require_whole(episodes(tmp_path))

    asyncio.run(agent())


def test_a_hook_that_redacts_messages_sees_all_of_a_response(tmp_path, url):
    def redact(record):
        return record | {"messages": [message | {"content": "gone"} for message in record["messages"]]}

    client = etude.Recorder(tmp_path / "log.jsonl", redact=redact).wrap(openai.OpenAI(base_url=url))
    for request in FIRST, RESENT:
        client.responses.create(**request)
    written = (tmp_path / "log.jsonl").read_text()
    assert [text in written for text in ("Be brief", "Which", "found", "That one", "gone")] == [False] * 4 + [True]


@pytest.mark.parametrize("stored", [dict, json.dumps, events, as_stream])
@pytest.mark.parametrize("second", [RESENT, CHAINED], ids=["resent", "chained"])
def test_logged_requests_with_their_replies_or_streams(episodes_of, stored, second):
    records = [{"request": second, "response": stored(REPLIES[1])}, {"request": FIRST, "response": stored(REPLIES[0])}]
    counts, found = episodes_of(records)
    require_whole(found)
    assert (counts.skipped, counts.missing) == (0, {})


def test_a_request_beside_its_output_and_a_whole_list_of_items(episodes_of):
    require_whole(episodes_of([FIRST | REPLIES[0], CHAINED | REPLIES[1]])[1])
    items = [*RESENT["input"], says("That one.")]
    _, found = episodes_of([{"input": items}, items])
    assert [(episode.steps[0].result, episode.answer) for episode in found] == [("found", "That one.")] * 2


def turn(id, text, **links):
    return {
        "request": {"input": f"{text}?", **links},
        "response": response(id, says(f"{text}!")) | {"created_at": int(id)},
    }


def test_chains_join_in_any_order_and_may_branch(episodes_of):
    chain = [turn("1", "a"), turn("2", "b", previous_response_id="1"), turn("3", "c", previous_response_id="2")]
    for records in itertools.permutations(chain):
        counts, found = episodes_of([*records, turn("4", "d", previous_response_id="1")])
        said = sorted("".join(message["content"] for message in episode.messages) for episode in found)
        assert (said, counts.skipped) == (["a?a!b?b!c?c!", "a?a!d?d!"], 0)
        assert sum(episode.turns for episode in found) == 4


def test_a_servers_conversation_joins_by_time(episodes_of):
    _, [episode] = episodes_of([turn("2", "b", conversation={"id": "conv"}), turn("1", "a", conversation="conv")])
    assert [message["content"] for message in episode.messages] == ["a?", "a!", "b?", "b!"]


def without_id(record):
    return record | {"response": record["response"] | {"id": None}}


TURNS = [turn("1", "a", conversation="conv"), turn("2", "b", conversation="conv")]
LIMITED = {
    "request": {"input": [QUESTION], "conversation": "conv"},
    "response": {"error": {"code": "rate_limit_exceeded"}},
    "time": 1.5,
}


@pytest.mark.parametrize(
    ("records", "copies", "skipped"),
    [([TURNS[0], LIMITED, TURNS[1]], 1, 1), (TURNS * 2, 2, 0), (list(map(without_id, TURNS)), 1, 0)],
    ids=["failed request", "logged twice", "no ids"],
)
def test_a_servers_conversation_has_each_turn_once_and_loses_none(episodes_of, records, copies, skipped):
    counts, found = episodes_of(records)
    said = ["".join(message["content"] for message in episode.messages) for episode in found]
    assert (said, counts.skipped) == (["a?a!b?b!"] * copies, skipped)


def test_a_traced_conversation_that_ends_in_a_tools_result_has_its_turn_once(episodes_of):
    bodies = {"input.value": json.dumps(FIRST | {"conversation": "conv"}), "output.value": json.dumps(REPLIES[0])}
    model = {"openinference.span.kind": "LLM", "llm.model_name": "big", **bodies}
    tool = {"openinference.span.kind": "TOOL", "tool.name": "search", "output.value": "found"}
    spans = [
        {"trace_id": "t", "spanId": str(time), "start_time": time, "end_time": time + 1, "attributes": attributes}
        for time, attributes in [(1, model), (3, tool)]
    ]
    _, [episode] = episodes_of(spans)
    assert [message["content"] for message in episode.messages] == ["Be brief.", "Which?", "", "found"]


DATA = ['[{"name": "Ann", "role": "user"}]', '[{"type": "sales_call"}]', '{"x": [1, 2], "y": [3, 4]}']


@pytest.mark.parametrize("text", DATA)
def test_an_input_that_is_the_users_own_json_stays_the_users_message(episodes_of, text):
    counts, [episode] = episodes_of([{"request": {"input": text}, "response": REPLIES[1]}])
    assert ([message["content"] for message in episode.messages], counts.missing) == ([text, "That one."], {})


def test_an_input_that_a_store_wrote_as_json_is_read_as_its_items(episodes_of):
    stored = CHAINED | {"input": json.dumps(CHAINED["input"])}
    require_whole(episodes_of([FIRST | {"input": json.dumps([QUESTION])} | REPLIES[0], stored | REPLIES[1]])[1])


@pytest.mark.parametrize("text", [DATA[0], json.dumps([QUESTION])])
def test_the_recorder_keeps_any_text_as_the_users_message(tmp_path, url, text):
    etude.Recorder(tmp_path / "log.jsonl").wrap(openai.OpenAI(base_url=url)).responses.create(model="big", input=text)
    [episode] = episodes(tmp_path)
    assert [message["content"] for message in episode.messages] == [text, "That one."]


def test_instructions_are_not_inherited(episodes_of):
    _, found = episodes_of(
        [turn("1", "a", instructions="Old."), turn("2", "b", previous_response_id="1", instructions="New.")]
    )
    assert [message["content"] for message in found[-1].messages] == ["New.", "a?", "a!", "b?", "b!"]


def test_a_request_whose_history_is_not_in_the_log_is_named_and_left_out(episodes_of):
    orphans = [turn("2", "b", previous_response_id="gone"), turn("3", "c", previous_response_id="2")]
    counts, _ = episodes_of([turn("1", "a"), *orphans, turn("4", "d", previous_response_id="4")])
    assert (counts.imported, ["history is not in the log" in fault for fault in counts.faults]) == (1, [True] * 3)


def test_a_hosted_tools_work_is_counted_and_a_cut_reply_is_not_trained(episodes_of):
    searched = response("1", {"type": "web_search_call", "id": "ws"}, says("Rain."))
    cut = response("2", says("It")) | {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    counts, (first, second) = episodes_of([{"request": FIRST, "response": each} for each in (searched, cut)])
    assert (counts.missing, first.answer, second.messages[-1]["weight"]) == ({"parts": 1}, "Rain.", 0)
