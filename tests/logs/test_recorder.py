import asyncio
import gc
import json

import openai
import pytest

import etude

CALL = {"id": "c1", "type": "function", "function": {"name": "search", "arguments": '{"words": "fox"}'}}


def answer(request):
    """It calls a tool, and then says "Two words"."""
    calls = request["messages"][-1]["role"] == "user"
    head = {"id": f"chat-{len(request['messages'])}", "model": "big", "created": 0}
    finish = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    if not request.get("stream"):
        message = {
            "role": "assistant",
            **({"content": None, "tool_calls": [CALL]} if calls else {"content": "Two words"}),
        }
        logprobs = {"content": [{"token": "secret", "logprob": -0.5, "top_logprobs": []}] * 2}
        return 200, head | {
            "object": "chat.completion",
            "choices": [finish | {"message": message, "logprobs": logprobs}],
        }
    deltas = [{"tool_calls": [CALL | {"index": 0}]}] if calls else [{"content": "Two"}, {"content": " words"}]
    choices = [*({"index": 0, "delta": delta} for delta in [{"role": "assistant"}, *deltas]), finish | {"delta": {}}]
    chunks = (json.dumps(head | {"object": "chat.completion.chunk", "choices": [choice]}) for choice in choices)
    return 200, "".join(f"data: {chunk}\n\n" for chunk in [*chunks, "[DONE]"]).encode()


@pytest.fixture
def url(server):
    server.answer = answer
    return server.policy.partition("@")[2]


def requests(question="Which?"):
    asked = [{"role": "user", "content": question}]
    later = [
        *asked,
        {"role": "assistant", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "a"},
    ]
    return [{"model": "big", "messages": messages} for messages in (asked, later)]


def episodes(folder):
    assert not etude.import_logs(folder / "log.jsonl", folder / "out.jsonl").skipped
    return list(etude.read_episodes(folder / "out.jsonl"))


def through_the_helper(client, request):
    with client.chat.completions.stream(**request) as stream:
        return stream.get_final_completion().choices[0].message.content


WAYS = [
    lambda client, request: client.chat.completions.create(**request).choices[0].message.content,
    lambda client, request: client.with_options(timeout=9).chat.completions.parse(**request).choices[0].message.content,
    lambda client, request: (
        client.chat.completions.with_raw_response.create(**request).parse().choices[0].message.content
    ),
    lambda client, request: "".join(
        c.choices[0].delta.content or "" for c in client.chat.completions.create(**request, stream=True)
    ),
    through_the_helper,
]


@pytest.mark.parametrize("ask", WAYS, ids=["plain", "options", "raw", "stream", "helper"])
def test_a_tool_loop_becomes_one_episode_and_feedback_finds_it(tmp_path, url, ask):
    plain = openai.OpenAI(base_url=url)
    client = etude.Recorder(tmp_path / "log.jsonl").wrap(plain)
    assert [ask(client, request) for request in requests()][1] == "Two words"
    ask(plain, requests("Not logged?")[0])
    etude.Recorder(tmp_path / "log.jsonl").feedback("chat-1", reward=0.5, success=True)
    [episode] = episodes(tmp_path)
    assert (episode.steps[0].arguments, episode.answer) == ({"words": "fox"}, "Two words")
    assert (episode.reward, episode.success, episode.policy) == (0.5, True, "big")


@pytest.mark.parametrize("stream", [False, True])
def test_async_episodes_at_once_keep_their_own_ids(tmp_path, url, stream):
    recorder = etude.Recorder(tmp_path / "log.jsonl")

    async def agent(client, number):
        with recorder.episode(task_id="t") as id:
            for request in requests():
                response = await client.chat.completions.create(**request, stream=stream)
                assert not stream or [chunk async for chunk in response]
        recorder.feedback(id, reward=number)
        return id, number

    async def run():
        async with recorder.wrap(openai.AsyncOpenAI(base_url=url)) as client:
            return await asyncio.gather(*(agent(client, number) for number in range(4)))

    given = asyncio.run(run())
    assert sorted((e.id, e.reward, e.turns) for e in episodes(tmp_path)) == sorted((*pair, 2) for pair in given)


def test_redaction_comes_first_and_changes_nothing_that_is_sent(tmp_path, url, server):
    def redact(record):
        return json.loads(json.dumps(record).replace("secret", "[gone]"))

    recorder = etude.Recorder(tmp_path / "log.jsonl", redact=redact)
    client = recorder.wrap(openai.OpenAI(base_url=url))
    messages = [{"role": "user", "content": "secret"}]
    with recorder.episode("secret"):
        messages.append(client.chat.completions.create(model="big", messages=messages).choices[0].message)
        messages.append({"role": "tool", "tool_call_id": "c1", "content": "a"})
        client.chat.completions.create(model="big", messages=messages)
    recorder.feedback("secret", reward=1)
    assert "secret" not in (tmp_path / "log.jsonl").read_text()
    assert server.seen[1]["messages"][0]["content"] == "secret"
    assert [(e.turn_logprobs, e.reward) for e in episodes(tmp_path)] == [([-1, -1], 1)]


@pytest.mark.parametrize("ask", [WAYS[0], WAYS[3]], ids=["plain", "stream"])
@pytest.mark.parametrize(("file", "redact"), [(".", None), ("log.jsonl", lambda record: 1 / 0)])
def test_a_failure_to_log_never_reaches_the_agent(tmp_path, url, caplog, ask, file, redact):
    client = etude.Recorder(tmp_path / file, redact=redact).wrap(openai.OpenAI(base_url=url))
    assert [ask(client, request) for request in requests()][1] == "Two words"
    assert (caplog.text.count("was not written"), list(tmp_path.iterdir())) == (1, [])


def piece(index=None, id=None, name=None, arguments=""):
    fields = {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}
    return {name: value for name, value in fields.items() if value is not None}


OSLO = '{"at": {"city": "Oslo"}}'
LIMA = '{"at": {"city": "Lima"}}'
STREAMS = {
    "no index": [piece(None, "a", "f", OSLO), piece(None, "b", "f", LIMA[:7]), piece(arguments=LIMA[7:])],
    "0 for all": [piece(0, "a", "f"), piece(0, arguments=OSLO), piece(0, "b", "f"), piece(0, arguments=LIMA)],
    "no ids either": [piece(0, "", "f", OSLO), piece(0, "", "f", LIMA)],
    "one id for all": [piece(0, "a", "f", OSLO), piece(1, "a", "f", LIMA)],
    "from 1, with a gap": [piece(1, "a", "f", OSLO), piece(3, "b", "f", LIMA)],
    "interleaved": [piece(0, "a", "f"), piece(1, "b", "f"), piece(0, arguments=OSLO), piece(1, arguments=LIMA)],
    "interleaved by id": [piece(0, "a", "f"), piece(0, "b", "f"), piece(0, "a", None, OSLO), piece(0, "b", None, LIMA)],
    "an index a piece": [piece(0, "a", "f"), piece(1, arguments=OSLO), piece(2, "b", "f"), piece(3, arguments=LIMA)],
    "an id a piece": [piece(0, "a", "f"), piece(0, "x", None, OSLO), piece(1, "b", "f"), piece(1, "y", None, LIMA)],
    "repeated heads": [piece(0, "a", "f", OSLO[:7]), piece(0, "a", "f", OSLO[7:]), piece(1, "b", "f", LIMA)],
    "all so far": [piece(0, "a", "f", OSLO[:12]), piece(0, "a", "f", OSLO), piece(1, "b", "f", LIMA)],
    "all again": [
        piece(0, "a", "f", "{}"),
        piece(0, arguments=OSLO),
        piece(0, "a", "f", OSLO),
        piece(1, "b", "f", LIMA),
    ],
}


@pytest.mark.parametrize("name", STREAMS)
def test_a_streams_calls_are_told_apart_however_it_numbers_them(tmp_path, server, url, name):
    choices = [{"delta": {"tool_calls": [each]}} for each in STREAMS[name]] + [{"delta": {}, "finish_reason": "stop"}]
    chunks = [*({"id": "1", "choices": [choice]} for choice in choices), {"choices": [], "usage": {"prompt_tokens": 9}}]
    server.answer = lambda _: (200, "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks).encode())
    client = etude.Recorder(tmp_path / "log.jsonl").wrap(openai.OpenAI(base_url=url))
    assert len(list(client.chat.completions.create(**requests()[0], stream=True))) == len(chunks)
    [episode] = episodes(tmp_path)
    assert [(step.tool, json.dumps(step.arguments)) for step in episode.steps] == [("f", OSLO), ("f", LIMA)]
    assert episode.prompt_tokens == 9


def test_a_stream_that_is_left_before_its_end_is_not_logged(tmp_path, url):
    client = etude.Recorder(tmp_path / "log.jsonl").wrap(openai.OpenAI(base_url=url))
    with client.chat.completions.create(**requests()[1], stream=True) as stream:
        next(stream)
    del stream
    gc.collect()
    assert list(tmp_path.iterdir()) == []
