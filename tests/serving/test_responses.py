"""The Responses API of `etude serve`, held to the types and the stream accumulator of the `openai` package."""

import json
from typing import Literal

import httpx2
import openai
import pytest
from hypothesis import given, settings
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

import etude
from etude.policies.openai_api.bodies import Refusal
from etude.policies.openai_api.items import StreamedResponse
from etude.policies.openai_api.replies import Piece
from etude.policies.openai_api.response_requests import ResponsesRequest
from etude.policies.openai_api.response_store import ResponseStore
from etude.rollout.setup import Setup
from tests.serving.hosted import served
from tests.storage.damage import mutated, varied
from tests.tiny import Colours, dictate, ids

CHAT_TOOLS = [tool.schema for tool in Setup.of(Colours).tools.values()]
TOOLS = [{"type": "function", **tool["function"]} for tool in CHAT_TOOLS]
PEEK = {"type": "function", "name": "peek"}
GO = {"role": "user", "content": "Go"}
EVENT = TypeAdapter(ResponseStreamEvent)


@pytest.fixture
def prompts(policy, monkeypatch):
    """The ids of each prompt that the model is given."""
    seen, new_turn = [], policy.new_turn
    monkeypatch.setattr(policy, "new_turn", lambda prompt, *more: seen.append(prompt) or new_turn(prompt, *more))
    return seen


def respond(client, stream=False, **fields):
    """The client itself checks no types, so each event and response is validated here."""
    body = {"model": "any", "input": "Go", "max_output_tokens": 24} | fields
    if not stream:
        return Response.model_validate(client.post("/responses", body=body, cast_to=object))
    text = client.post("/responses", body=body | {"stream": True}, cast_to=httpx2.Response).text
    names, data = zip(*(block.split("\n") for block in text.strip().split("\n\n")), strict=True)
    events = [json.loads(line.removeprefix("data: ")) for line in data]
    assert list(names) == [f"event: {event['type']}" for event in events]
    assert [EVENT.validate_python(event).sequence_number for event in events] == list(range(len(events)))
    from_deltas = StreamedResponse()
    for event in events[:-1]:
        if not event["type"].endswith(".done"):
            from_deltas.add(event)
    assert said(from_deltas.response["output"]) == said(events[-1]["response"]["output"])
    return Response.model_validate(events[-1]["response"])


def said(output):
    def of(item):
        parts = item.get("content") or item.get("summary") or []
        return item["type"], item.get("name"), item.get("arguments") or "".join(part["text"] for part in parts)

    return [of(item) for item in output]


def essence(response):
    return said(response.to_dict()["output"]), response.status, response.usage


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_gives_the_model_the_prompt_of_a_chat_however_the_history_is_sent(client, prompts, stream):
    options = {"instructions": "Be brief.", "tools": TOOLS}
    first = respond(client, stream, tool_choice=PEEK, **options)
    [call] = first.output
    assert (first.status, call.name, call.arguments) == ("completed", "peek", "{}")
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "red"}
    respond(client, stream, input=[GO, call.to_dict(), result], **options)
    respond(client, stream, input=[result], previous_response_id=first.id, **options)
    respond(client, stream, input=[GO, {"type": "item_reference", "id": call.id}, result], **options)
    made = {"id": call.call_id, "type": "function", "function": {"name": "peek", "arguments": "{}"}}
    messages = [{"role": "system", "content": "Be brief."}, GO, {"role": "assistant", "tool_calls": [made]}]
    messages.append({"role": "tool", "tool_call_id": call.call_id, "content": "red"})
    client.chat.completions.create(model="any", messages=messages, tools=CHAT_TOOLS, max_tokens=1)
    assert prompts[1:] == [prompts[-1]] * 4 and len(prompts[-1]) > len(prompts[0])


def test_a_chain_keeps_its_turns_and_drops_earlier_instructions(client, policy, prompts):
    response = respond(client, instructions="ONCE", input="first")
    for words in "second", "third":
        response = respond(client, input=words, previous_response_id=response.id)
    shown = [policy.renderer.template.text(prompt) for prompt in prompts]
    assert "ONCE" in shown[0] and "ONCE" not in shown[2]
    assert shown[2].index("first") < shown[2].index("second") < shown[2].index("third")


@pytest.mark.parametrize("options", [{"tools": TOOLS, "tool_choice": PEEK}, {"temperature": 1, "seed": 1}])
def test_streamed_and_plain_responses_agree_wherever_the_limit_cuts(client, options):
    whole = respond(client, **options).usage.output_tokens
    for limit in 1, whole - 1, 24:
        plain, streamed = (respond(client, stream, max_output_tokens=limit, **options) for stream in (False, True))
        assert essence(plain) == essence(streamed)
        if limit < whole:
            assert (plain.incomplete_details.reason, plain.output[-1].status) == ("max_output_tokens", "incomplete")


def test_the_official_accumulator_and_parser_read_structured_output_and_calls(client):
    class Choice(BaseModel):
        colour: Literal["red", "blue"]

    with client.responses.stream(model="any", input="Go", text_format=Choice) as stream:
        snapshots = [event.snapshot for event in stream if event.type == "response.output_text.delta"]
        final = stream.get_final_response()
    assert snapshots[-1] == final.output_text
    assert final.output_parsed == client.responses.parse(model="any", input="Go", text_format=Choice).output_parsed
    tools = [openai.pydantic_function_tool(Choice)]
    with client.responses.stream(model="any", input="Go", tools=tools, tool_choice="required") as stream:
        assert isinstance(stream.get_final_response().output[0].parsed_arguments, Choice)


def pair(**marks):
    """A tool whose grammar cannot say `uniqueItems`, and so allows only a call that breaks the schema."""
    twice = {"type": "array", "items": {"const": 7}, "minItems": 2, "maxItems": 2, "uniqueItems": True}
    return {"name": "pair", "parameters": {"type": "object", "properties": {"a": twice}, "required": ["a"]}, **marks}


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_that_breaks_a_strict_schema_never_reaches_the_client(client, prompts, stream):
    def through_responses(tool, limit=64):
        tools = [{"type": "function", **tool}]
        return respond(client, stream, tools=tools, tool_choice="required", max_output_tokens=limit)

    def through_a_chat(tool):
        options = {"tools": [{"type": "function", "function": tool}], "tool_choice": "required", "stream": stream}
        return client.chat.completions.create(model="any", messages=[GO], max_tokens=64, **options)

    for ask in through_responses, through_a_chat:
        with pytest.raises(openai.UnprocessableEntityError, match="non-unique") as caught:
            ask(pair(strict=True))
        assert caught.value.code == "invalid_tool_call"
    loose = through_responses(pair(strict=False))
    assert json.loads(loose.output[0].arguments) == {"a": [7, 7]} and prompts == [prompts[0]] * 3
    assert through_responses(pair(strict=True), loose.usage.output_tokens - 3).status == "incomplete"
    assert through_responses(CHAT_TOOLS[0]["function"] | {"strict": True}).output[0].status == "completed"


def test_without_a_grammar_a_request_for_one_call_still_gets_one(models, monkeypatch):
    policy = etude.LocalPolicy(models("qwen3"), grammar=False)
    call = '<tool_call>\n{"name": "peek", "arguments": {}}\n</tool_call>'
    dictate(monkeypatch, [*ids(policy, f"{call}\n{call}"), policy.renderer.template.end] * 2)
    with served(policy) as client:
        replies = [respond(client, tools=TOOLS, parallel_tool_calls=on, max_output_tokens=200) for on in (True, False)]
    assert [[item.name for item in reply.output] for reply in replies] == [["peek", "peek"], ["peek"]]


def test_allowed_tools_limit_the_calls(client):
    choice = {"type": "allowed_tools", "mode": "required", "tools": [PEEK]}
    replies = [respond(client, tools=TOOLS, tool_choice=choice, temperature=2, seed=seed) for seed in range(6)]
    assert {reply.output[0].name for reply in replies} == {"peek"}


@pytest.mark.parametrize("stream", [False, True])
def test_log_probs_are_those_of_a_chat(client, stream):
    response = respond(client, stream, include=["message.output_text.logprobs"], top_logprobs=2, max_output_tokens=4)
    chat = client.chat.completions.create(model="any", messages=[GO], max_tokens=4, logprobs=True, top_logprobs=2)
    own, chats = response.output[0].content[0].logprobs, chat.choices[0].logprobs.content
    assert [token.logprob for token in own] == pytest.approx([token.logprob for token in chats], abs=1e-4)
    assert [len(token.top_logprobs) for token in own] == [2] * 4


@pytest.mark.parametrize(("stream", "summary"), [(False, None), (True, None), (True, "auto")])
def test_reasoning_is_an_item_and_goes_back_to_the_model(models, monkeypatch, stream, summary):
    policy = etude.LocalPolicy(models("qwen3"), grammar=False)
    thought = ids(policy, "<think>\nA table.\n</think>\n\n")
    dictate(monkeypatch, [*thought, *ids(policy, "Red."), policy.renderer.template.end] * 3)
    options = {"reasoning": {"effort": "high", "summary": summary}, "max_output_tokens": 99}
    with served(policy) as client:
        response = respond(client, stream, **options)
        output = response.to_dict()["output"]
        sizes = [
            respond(client, input=[GO, *items, GO], **options).usage.input_tokens for items in (output, output[1:])
        ]
    assert said(output) == [("reasoning", None, "A table."), ("message", None, "Red.")]
    assert bool(response.output[0].summary) == bool(summary)
    thinking = len(ids(policy, "<think>\nA table.\n</think>"))
    assert thinking <= response.usage.output_tokens_details.reasoning_tokens <= len(thought)
    assert sizes[0] - sizes[1] >= len(ids(policy, "<think>A table.</think>"))


def test_a_stored_response_can_be_fetched_and_deleted_and_store_false_keeps_nothing(client):
    kept, unkept = respond(client, metadata={"a": "b"}), respond(client, store=False)
    assert essence(client.responses.retrieve(kept.id)) == essence(kept) and kept.metadata == {"a": "b"}
    client.responses.delete(kept.id)
    for gone in kept, unkept:
        with pytest.raises(openai.NotFoundError):
            client.responses.retrieve(gone.id)
        with pytest.raises(openai.BadRequestError, check=lambda error: error.code == "previous_response_not_found"):
            respond(client, previous_response_id=gone.id)


def test_stored_responses_need_the_key_too(model):
    with served(etude.LocalPolicy(model), key="secret") as keyed:
        wrong, id = keyed.with_options(api_key="wrong"), respond(keyed).id
        for call in lambda: respond(wrong), lambda: wrong.responses.retrieve(id), lambda: wrong.responses.delete(id):
            with pytest.raises(openai.AuthenticationError):
                call()


def test_the_store_drops_the_least_recently_used_and_a_chain_outlives_its_start():
    store = ResponseStore(megabytes=0.01)

    def turn(words, previous=None):
        chat, answer = store.begin(ResponsesRequest(input=words, previous_response_id=previous), "tiny")
        answer.add(Piece(0, "ok", finish="stop"))
        return answer.whole()["id"], [message["content"] for message in chat.history]

    first = last = turn("0")[0]
    for number in range(1, 8):
        turn("x" * 2000)
        last, history = turn(str(number), last)
    assert history[::2] == list("01234567")
    with pytest.raises(Refusal, match="is not stored"):
        turn("again", first)


def test_a_stream_that_breaks_off_ends_as_failed():
    _, answer = ResponseStore().begin(ResponsesRequest(input="Go", stream=True), "tiny")
    answer.add(Piece(0, "Half"))
    last = EVENT.validate_json(answer.ending(Refusal("It broke.", status=500))[-1].partition("data: ")[2])
    assert (last.type, last.response.error.message, last.response.output_text) == (
        "response.failed",
        "It broke.",
        "Half",
    )


@pytest.mark.parametrize(
    ("change", "param"),
    [
        ({"input": []}, "input"),
        ({"input": [{"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}]}, "input"),
        ({"input": [GO, {"type": "compaction", "encrypted_content": "x"}]}, "input.1"),
        ({"input": [GO, {"id": "msg_unknown"}]}, "input.1"),
        ({"tools": [{"type": "web_search"}]}, "tools.0"),
        ({"tools": [{"type": "custom", "name": "run"}]}, "tools.0"),
        ({"tools": [{"type": "function", "name": "a b"}]}, "tools.0.name"),
        ({"tool_choice": PEEK}, "tool_choice"),
        ({"text": {"format": {"type": "json_schema", "name": "a"}}}, "text.format"),
        ({"text": {"verbosity": "high"}}, "text.verbosity"),
        ({"reasoning": {"context": "current_turn"}}, "reasoning.context"),
        ({"temperature": 3}, "temperature"),
        ({"background": True}, "background"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt"),
        ({"context_management": [{"type": "compaction"}]}, "context_management"),
        ({"max_tokens": 5}, "max_tokens"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_its_name(client, change, param):
    for stream in False, True:
        with pytest.raises(openai.BadRequestError) as caught:
            respond(client, stream, **change)
        assert caught.value.param == param


def test_a_damaged_request_is_answered_or_refused_and_is_never_the_servers_failure(client):
    sound = {
        "instructions": "Be brief.",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Go"}]},
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
            {"type": "function_call", "call_id": "1", "name": "peek", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "1", "output": "red"},
        ],
        "tools": TOOLS,
        "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [PEEK]},
        "text": {"format": {"type": "json_schema", "name": "a", "schema": {"type": "array"}}},
    }
    statuses = []

    def check(requests):
        [request] = requests
        request = request | {"max_output_tokens": 2} if isinstance(request, dict) else request
        reply = http.post(f"{client.base_url}responses", content=json.dumps(request))
        statuses.append(reply.status_code)
        assert reply.status_code in (200, 400), reply.text

    with httpx2.Client(timeout=60) as http:
        for damage in varied, mutated:
            settings(max_examples=20)(given(damage([sound]))(check))()
    assert statuses.count(200) >= 5 and statuses.count(400) >= 5
