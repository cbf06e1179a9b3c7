"""What hosted models really send and demand, against a server on loopback."""

import asyncio
import json
from dataclasses import replace

import pytest

import etude
from etude.core.policy import Form, Opening, call_message
from etude.policies.remote_name import EndpointName
from tests.tiny import Colours

TASKS = [{"id": str(number), "question": f"Where is book {number}?"} for number in range(20)]
CALL = {"id": "c", "type": "function", "function": {"name": "search", "arguments": '{"words": "atlas"}'}}


class Shelf(etude.Env):
    def prompt(self) -> str:
        return self.task["question"]

    @etude.tool
    def search(self, words: str) -> str:
        return "B7"

    def success(self, episode) -> bool:
        return episode.answer == "B7"


def completion(finish="stop", **message):
    return 200, {"choices": [{"finish_reason": finish, "message": {"role": "assistant", **message}}]}


def failure(status, message, **fields):
    return status, {"error": {"message": message, **fields}}


def turns(request):
    return [message for message in request["messages"] if message["role"] == "assistant"]


def play(policy, count=1, **settings):
    return [episode for (episode,) in etude.roll_out(Shelf, TASKS[:count], policy, group_size=1, **settings)]


def with_fields(server, fields):
    return server.policy.replace("@", f"?{fields}@")


@pytest.mark.parametrize(
    "written",
    [
        lambda mark: {"content": None, "tool_calls": [CALL | {"extra_content": {"google": {"signature": mark}}}]},
        lambda mark: {"content": "", "reasoning_content": mark, "tool_calls": [CALL]},
        lambda mark: {"content": None, "reasoning_details": [{"type": "x", "data": mark}], "tool_calls": [CALL]},
        lambda mark: {"content": [{"type": "thinking", "thinking": "Hm.", "signature": mark}], "tool_calls": [CALL]},
        lambda mark: {"content": f"<think>{mark}</think>", "tool_calls": [CALL]},
    ],
)
def test_each_turn_goes_back_whole_and_to_its_own_episode_alone(server, written):
    def mark(request, turn):
        return f"{request['messages'][0]['content']} {turn}"

    def answer(request):
        done = len(turns(request))
        padded = written(mark(request, done)) | {"refusal": None, "annotations": []}
        return completion(content="B7") if done == 2 else completion(**padded)

    server.answer = answer
    assert all(episode.success for episode in play(server.policy, 3))
    last = [request for request in server.seen if len(turns(request)) == 2]
    assert len(last) == 3
    for request in last:
        assert turns(request) == [{"role": "assistant"} | written(mark(request, turn)) for turn in range(2)]


def test_a_signature_follows_its_call_into_another_chat_of_the_episode(server):
    server.answer = lambda request: completion(tool_calls=[CALL | {"signature": "mine"}])
    policy = etude.load_policy(server.policy)
    opening = Opening(Shelf(), [], True, 0, 0)
    question = {"role": "user", "content": "Where?"}

    async def converse():
        async with policy.playing(False):
            [call] = (await policy.chat(opening).reply([question, question], 9)).calls
            trimmed = [question, {"role": "assistant", "content": "", "tool_calls": [call_message(call.id, call)]}]
            await policy.chat(replace(opening, form=Form(one_call=True))).reply(trimmed, 9)
            await policy.chat(replace(opening, env=Shelf())).reply(trimmed, 9)

    asyncio.run(converse())
    assert ["mine" in json.dumps(request) for request in server.seen] == [False, True, False]


@pytest.mark.parametrize("id", ["call_0", ""])
def test_turns_keep_their_own_signatures_in_another_chat_though_their_ids_repeat_or_are_empty(server, id):
    def answer(request):
        mark = str(len(server.seen))
        function = {"name": "search", "arguments": json.dumps({"words": mark})}
        return completion(content=mark, tool_calls=[{"id": id, "function": function, "signature": mark}])

    server.answer = answer
    policy = etude.load_policy(server.policy)
    opening = Opening(Shelf(), [], True, 0, 0)
    messages = [{"role": "user", "content": "Where?"}]

    async def converse():
        async with policy.playing(False):
            for turn in range(3):
                reply = await policy.chat(opening).reply(messages, 9)
                calls = [call_message(call.id or f"made{turn}", call) for call in reply.calls]
                messages.append({"role": "assistant", "content": reply.text, "tool_calls": calls})

    asyncio.run(converse())
    sent = [(turn["content"], turn["tool_calls"][0].get("signature")) for turn in turns(server.seen[-1])]
    assert sent == [("1", "1"), ("2", "2")]


def test_a_field_that_its_own_endpoint_refuses_is_left_out_from_then_on(server, caplog):
    def answer(request):
        if any("reasoning" in turn for turn in turns(request)):
            return 422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "messages", 1, "reasoning"]}]}
        return completion(content="B7") if turns(request) else completion(reasoning="Hm.", seal="s", tool_calls=[CALL])

    server.answer = answer
    assert all(episode.success for episode in play(server.policy, 2, requests=1))
    assert (len(server.seen), turns(server.seen[-1])[0]["seal"], "`reasoning`" in caplog.text) == (5, "s", True)


@pytest.mark.parametrize(
    ("message", "reasoning"),
    [
        ({"content": [{"type": "text", "text": "B"}, {"type": "image_url", "image_url": {}}, "7"]}, None),
        ({"content": {"type": "output_text", "text": {"value": "B7"}}}, None),
        ({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}, {"text": "B7"}]}, "Hm"),
        ({"content": [{"type": "reasoning", "summary": [{"text": "Hm"}]}, {"type": "text", "text": "B7"}]}, "Hm"),
        ({"content": "<think>\nHm\n</think>\n\nB7"}, "Hm"),
        ({"content": "B7", "reasoning": "Hm", "reasoning_details": [{"text": "Hm"}, {"data": "sealed"}]}, "Hm"),
    ],
)
def test_content_of_any_shape_is_text_and_reasoning_is_never_the_answer(server, message, reasoning):
    server.answer = lambda request: completion(**message)
    [episode] = play(server.policy)
    assert (episode.answer, episode.messages[-1].get("reasoning_content")) == ("B7", reasoning)


@pytest.mark.parametrize("content", [{"type": "shelf", "text": "B7"}, 7, 0, False])
def test_content_that_is_a_json_value_is_read_as_its_json(server, content):
    server.answer = lambda request: completion(content=content)
    assert json.loads(play(server.policy)[0].answer) == content


@pytest.mark.parametrize(
    ("response", "end"),
    [
        (completion(content=None, refusal="No."), "refused"),
        (completion(content=[{"type": "refusal", "refusal": "No."}]), "refused"),
        (completion("content_filter", content="B7"), "filtered"),
        (completion("content_filter", tool_calls=[CALL]), "filtered"),
        ((200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}), "filtered"),
        (failure(400, "The response was filtered.", code="content_filter"), "filtered"),
        (failure(403, "The model requires moderation. Your input was flagged."), "filtered"),
    ],
)
def test_a_refusal_or_a_filtered_reply_is_named_and_is_no_answer(server, caplog, response, end):
    server.answer = lambda request: response
    [score] = etude.evaluate(Shelf, TASKS[:1], server.policy).policies
    [episode] = score.played
    assert (score.ends, episode.answer, episode.steps, episode.success, len(server.seen)) == (
        {end: 1},
        None,
        [],
        False,
        1,
    )
    assert "in 1 of 1 episodes, which have no answer" in caplog.text


@pytest.mark.parametrize(
    "response",
    [
        failure(429, "You exceeded your current quota.", code="insufficient_quota"),
        failure(402, "Insufficient Balance"),
        failure(400, "Your credit balance is too low to access the API."),
        (429, [{"error": {"status": "RESOURCE_EXHAUSTED", "details": [{"quotaId": "RequestsPerDayPerProject"}]}}]),
    ],
)
def test_an_exhausted_quota_stops_the_job_without_a_retry(server, response):
    server.answer = lambda request: response
    with pytest.raises(etude.EtudeError, match="no quota or credit left"):
        etude.evaluate(Shelf, TASKS, server.policy, requests=1)
    assert len(server.seen) == 1


def test_a_limit_for_each_minute_is_waited_out(server):
    responses = iter([failure(429, "You exceeded your current quota.", details=[{"quotaId": "RequestsPerMinute"}])])
    server.answer = lambda request: next(responses, None) or completion(content="B7")
    assert play(server.policy)[0].success


def test_fields_in_the_name_go_into_each_request_and_keep_the_models_price(server):
    server.answer = lambda request: (200, completion(content="B7")[1] | {"usage": {"prompt_tokens": 1000}})
    name = with_fields(
        server, "reasoning_effort=none&thinking.budget_tokens=2000&temperature=null&max_completion_tokens=9000"
    )
    [score] = etude.evaluate(Shelf, TASKS[:1], name, prices={"big": (2, 8)}).policies
    [request] = server.seen
    assert {field: value for field, value in request.items() if field not in ("messages", "tools", "tool_choice")} == {
        "model": "big",
        "reasoning_effort": "none",
        "thinking": {"budget_tokens": 2000},
        "max_completion_tokens": 9000,
    }
    assert (score.policy, score.cost_per_1k) == (name, pytest.approx(2))


def test_a_urls_own_query_holds_no_fields():
    assert EndpointName.parse("openai:m@http://host/v1?api-version=1") == ("m", {}, "http://host/v1?api-version=1")
    assert EndpointName.parse("openai:m?top_p=0.5") == ("m", {"top_p": 0.5}, None)


@pytest.mark.parametrize("fields", ["stream=true", "effort", "a=1&a=2", "a=1&a.b.c=2", "=1"])
def test_a_bad_field_is_refused_before_any_request(server, fields):
    with pytest.raises(etude.EtudeError, match="Write fields as in"):
        etude.load_policy(with_fields(server, fields))


@pytest.mark.parametrize(("fields", "named"), [("", "reasoning_effort"), ("temperature=2", "temperature")])
def test_a_field_that_the_model_cannot_work_with_stops_the_job_and_is_named(server, fields, named):
    server.answer = lambda request: failure(400, f"Not with this {named}.", param=named, code="unsupported_value")
    with pytest.raises(etude.EtudeError, match=f"needs another `{named}`"):
        play(with_fields(server, fields), 5, requests=1)
    assert len(server.seen) == 1


def test_a_model_that_cannot_be_made_to_call_is_left_to_choose(server):
    say = CALL | {"function": {"name": "say", "arguments": '{"colour": "red"}'}}
    refused = failure(400, "Thinking may not be enabled when tool_choice forces tool use.")
    server.answer = lambda request: refused if request["tool_choice"] == "required" else completion(tool_calls=[say])
    [[episode]] = etude.roll_out(Colours, Colours.tasks(None, "test")[:1], server.policy, group_size=1)
    assert episode.answer == "red"


def test_a_small_context_gives_the_reply_what_it_has_left(server):
    refused = failure(
        400, "The maximum context length is 2048. You requested 30 in the messages, 4096 in the completion."
    )
    server.answer = lambda request: refused if "max_tokens" in request else completion(content="B7")
    assert play(server.policy)[0].success


def test_a_teacher_has_an_endpoints_room_whatever_its_student_has(server, model, tmp_path, no_curve, caplog):
    server.answer = lambda request: completion(content="B7") if turns(request) else completion(tool_calls=[CALL])
    limits = {"max_tokens": 4, "max_episode_tokens": 4, "max_turns": 2, "val_limit": 0, "eval_limit": 1}
    run = etude.train(
        Shelf, TASKS, run=tmp_path, model=model, teacher=server.policy, warm_start_steps=1, steps=0, **limits
    )
    assert {request["max_tokens"] for request in server.seen} == {4096}
    assert run.metrics()[0]["trained_tokens"] > 0
    assert "its student may write 4" in caplog.text


@pytest.mark.parametrize(
    ("response", "requests", "message"),
    [
        (completion(refusal="No."), 1, "refused to score"),
        (completion("content_filter"), 1, "content filter"),
        (completion("length", content=""), 3, "cut off"),
    ],
)
def test_a_judge_that_gives_no_verdict_says_why(server, response, requests, message):
    group = [play(etude.ScriptedPolicy([text]))[0] for text in ("B7", "C2")]
    server.answer = lambda request: response
    etude.load_judge(server.policy).score([group])
    assert (len(server.seen), [message in episode.error for episode in group]) == (requests, [True, True])


def test_a_judge_reads_parts_and_sends_the_fields_of_its_name(server):
    group = [play(etude.ScriptedPolicy([text]))[0] for text in ("B7", "C2")]
    scores = json.dumps({"scores": [{"id": "1", "score": 1}, {"id": "2", "score": 0}]})
    parts = [{"type": "thinking", "thinking": "{Hm}"}, {"type": "text", "text": scores}]
    server.answer = lambda request: completion(content=parts)
    etude.load_judge(with_fields(server, "reasoning_effort=low")).score([group])
    assert ({episode.verdict.score for episode in group}, server.seen[0]["reasoning_effort"]) == ({0, 1}, "low")
