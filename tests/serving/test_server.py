import asyncio
import json
import math
import re
import signal
import socket
import subprocess
import sys
import time
from typing import Literal

import httpx2
import openai
import pytest
import torch
from hypothesis import given, settings
from pydantic import BaseModel

import etude
from benchmarks.load import chats, load, responses
from etude.rollout.setup import Setup
from tests.serving.hosted import served
from tests.storage.damage import mutated, varied
from tests.tiny import FAMILIES, Colours, dictate, ids, make_model, perturb, text

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client's word on /v1/completions

HELLO = [{"role": "user", "content": "Go"}]
TOOLS = [tool.schema for tool in Setup.of(Colours).tools.values()]
SAY = {"type": "function", "function": {"name": "say"}}


def ask(client, messages=HELLO, stream=False, **options):
    """A stream is put together by the official client."""
    options = {"model": "any", "messages": messages, "max_tokens": 24} | options
    if not stream:
        return client.chat.completions.create(**options)
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    for chunk in client.chat.completions.create(**options, stream=True, stream_options={"include_usage": True}):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def essence(reply):
    def of(choice):
        calls = [(call.function.name, call.function.arguments) for call in choice.message.tool_calls or ()]
        tokens = [token.bytes for token in choice.logprobs.content] if choice.logprobs else None
        return choice.message.content or "", calls, choice.finish_reason, tokens

    return [of(choice) for choice in reply.choices], reply.usage.prompt_tokens, reply.usage.completion_tokens


def health(client):
    return httpx2.get(str(client.base_url.join("/health"))).json()


def until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_served_policy_plays_whole_tool_loops_as_the_local_one_does(models, family):
    policy = perturb(etude.LocalPolicy(models(family)))
    tasks, options = Colours.tasks(None, "test")[:3], {"max_turns": 3, "max_tokens": 48, "guide": False}
    [local] = etude.evaluate(Colours, tasks, policy, **options).policies
    with served(policy) as client:
        [remote] = etude.evaluate(Colours, tasks, f"openai:any@{client.base_url}", **options).policies
    assert [episode.steps[0].arguments for episode in remote.played] == [e.steps[0].arguments for e in local.played]
    assert not remote.unscored
    for episode in local.played:  # a history comes as text, so its ids may be split otherwise than they were sampled
        [trace], history = episode.traces, episode.messages[: 2 * episode.turns]
        assert text(policy, policy.renderer.template.opening(history, TOOLS)) == text(
            policy, trace.tokens[: trace.spans[-1].start]
        )


@pytest.mark.parametrize("stream", [False, True])
def test_the_official_client_goes_through_a_tool_loop(client, stream):
    peek = {"type": "function", "function": {"name": "peek"}}
    first = ask(client, stream=stream, tools=TOOLS, tool_choice=peek).choices[0]
    [call] = first.message.tool_calls
    assert (first.finish_reason, call.function.name, call.function.arguments) == ("tool_calls", "peek", "{}")
    history = [*HELLO, first.message.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": "red"}]
    [call] = ask(client, history, stream, tools=TOOLS, tool_choice=SAY).choices[0].message.tool_calls
    assert json.loads(call.function.arguments)["colour"] in ("red", "blue", "green")
    assert not ask(client, history, stream, tools=TOOLS, tool_choice="none").choices[0].message.tool_calls


def test_streamed_and_plain_replies_agree_wherever_a_call_is_cut(client):
    whole = ask(client, tools=TOOLS, tool_choice=SAY).usage.completion_tokens
    for limit in range(1, whole + 1):
        plain, streamed = (ask(client, stream=s, tools=TOOLS, tool_choice=SAY, max_tokens=limit) for s in (False, True))
        assert essence(plain) == essence(streamed)
        assert plain.choices[0].finish_reason == ("length" if limit < whole else "tool_calls")


@pytest.mark.parametrize("seed", range(4))
def test_sampled_choices_differ_repeat_by_seed_and_stream_alike(client, seed):
    options = {"n": 3, "temperature": 1, "seed": seed, "tools": TOOLS, "logprobs": True, "stop": ["ab", "e"]}
    plain = ask(client, **options)
    assert [choice.index for choice in plain.choices] == [0, 1, 2]
    assert len({str(choice) for choice in essence(plain)[0]}) == 3
    assert essence(plain) == essence(ask(client, stream=True, **options))


@pytest.mark.parametrize(
    ("written", "stop", "content", "calls"),
    [
        ("é sure \npeek()", None, "é sure", ["peek"]),
        ("a\npeeking 你", None, "a\npeeking 你", []),
        ("red STOP blue", "STOP", "red ", []),
        ("red STO", "STOP", "red STO", []),
    ],
)
def test_a_stream_never_sends_what_becomes_a_call_a_stop_or_another_character(
    client, policy, monkeypatch, written, stop, content, calls
):
    dictate(monkeypatch, ids(policy, written, "<|im_end|>"))
    message = ask(client, stream=True, tools=TOOLS, stop=stop, max_tokens=64).choices[0].message
    assert (message.content, [call.function.name for call in message.tool_calls or ()]) == (content, calls)


def test_log_probs_are_those_of_the_plain_model_and_top_p_cuts_the_tail(client, policy):
    prompt = policy.renderer.template.opening(HELLO, ())
    with policy.engine.model.plain() as network, torch.no_grad():
        expected = network(input_ids=torch.tensor([prompt]), use_cache=False).logits[0, -1].log_softmax(-1).topk(3)
    [token] = ask(client, max_tokens=1, logprobs=True, top_logprobs=3).choices[0].logprobs.content
    assert [top.logprob for top in token.top_logprobs] == pytest.approx(expected.values.tolist(), abs=1e-4)
    raw = client.completions.create(model="any", prompt=prompt, max_tokens=1, logprobs=1).choices[0].logprobs
    assert (raw.tokens, raw.token_logprobs) == ([token.token], [pytest.approx(token.logprob)])
    mass = math.exp(expected.values[0]) * 1.01
    drawn = ask(client, max_tokens=1, n=64, temperature=1, top_p=mass, seed=0, logprobs=True).choices
    assert {tuple(c.logprobs.content[0].bytes) for c in drawn} == {tuple(top.bytes) for top in token.top_logprobs[:2]}


def test_text_completions_take_several_prompts_and_stream(client):
    request = {"model": "any", "prompt": ["red", "blue green"], "n": 2, "max_tokens": 6, "temperature": 1, "seed": 1}
    plain, texts = client.completions.create(**request), [""] * 4
    for chunk in client.completions.create(**request, stream=True):
        texts[chunk.choices[0].index] += chunk.choices[0].text
    assert [choice.text for choice in plain.choices] == texts and len(set(texts)) == 4


def test_a_response_format_holds_the_reply_to_its_schema(client):
    class Choice(BaseModel):
        colour: Literal["red", "blue"]
        sure: bool

    reply = client.chat.completions.parse(model="any", messages=HELLO, response_format=Choice, temperature=1)
    assert isinstance(reply.choices[0].message.parsed, Choice)
    assert ask(client, response_format={"type": "json_object"}).choices[0].message.content.startswith("{")


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"guided_json": {"const": [7]}}, r"\[7\]"),
        ({"guided_json": '{"const": [7]}'}, r"\[7\]"),
        ({"guided_choice": ["yes", 'say "no"']}, 'yes|say "no"'),
        ({"guided_regex": r"\d{3}/[a-c]"}, r"\d{3}/[a-c]"),
        ({"structured_outputs": {"json": {"const": [7]}}}, r"\[7\]"),
        ({"structured_outputs": {"json_object": True}}, r"(?s)\{.*"),
        ({"structured_outputs": {"choice": ["yes", "no"], "regex": None}}, "yes|no"),
        ({"structured_outputs": {"regex": "[xy]{2}"}}, "[xy]{2}"),
    ],
)
def test_vllms_fields_for_structured_output_are_honoured(client, fields, pattern):
    assert re.fullmatch(pattern, ask(client, extra_body=fields).choices[0].message.content)


def test_fields_that_ask_for_nothing_leave_the_reply_as_it_is(client):
    idle = {"user": "u", "metadata": {"a": "b"}, "store": False, "prompt_cache_key": "k", "presence_penalty": 0.0}
    idle |= {"logit_bias": {}, "made_up": None, "verbosity": "low", "reasoning_effort": "none"}
    idle |= {"chat_template_kwargs": {"enable_thinking": False}}
    assert essence(ask(client, extra_body=idle)) == essence(ask(client))


def test_a_request_switches_reasoning_as_the_setting_does(models):
    replies = {}
    for setting in False, True:
        with served(etude.LocalPolicy(models("qwen3"), thinking=setting)) as client:
            replies[setting] = [
                essence(ask(client, tools=TOOLS, max_tokens=6, extra_body=fields))
                for fields in ({}, {"chat_template_kwargs": {"enable_thinking": not setting}})
            ]
    assert replies[False] == replies[True][::-1] and replies[False][0] != replies[False][1]


def test_a_switch_of_reasoning_that_the_model_lacks_is_refused(model, tmp_path, monkeypatch):
    opened = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    opened += "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
    with served(etude.LocalPolicy(make_model(tmp_path, template=opened))) as client:
        assert ask(client, reasoning_effort="none").choices[0].message.reasoning_content
        with pytest.raises(openai.BadRequestError, match="always reasons"):
            ask(client, extra_body={"chat_template_kwargs": {"enable_thinking": False}})
    monkeypatch.setattr("etude.rendering.probing.MARKS", ())  # every tiny tokenizer has <think>
    with served(etude.LocalPolicy(model)) as client:
        with pytest.raises(openai.BadRequestError, match="reasoning_effort is not supported"):
            ask(client, reasoning_effort="high")
        with pytest.raises(openai.BadRequestError, match=r"reasoning\.effort is not supported"):
            client.responses.create(model="any", input="Go", reasoning={"effort": "high"})


@pytest.mark.parametrize("role", ["system", "developer", "user", "assistant", "tool"])
def test_text_parts_are_read_in_order_for_every_role(client, role):
    parts = [{"type": "text", "text": "red"}, {"type": "text", "text": "blue"}]
    one, other = ([*HELLO, {"role": role, "content": content}, *HELLO] for content in (parts, "red\nblue"))
    assert essence(ask(client, one)) == essence(ask(client, other))


def test_a_shared_prefix_is_computed_once(client):
    long = [{"role": "system", "content": "table " * 200}, *HELLO]
    first, before = ask(client, long, max_tokens=1), health(client)["computed_tokens"]
    ask(client, [long[0], {"role": "user", "content": "red"}], max_tokens=1)
    assert health(client)["computed_tokens"] - before < 20 < 200 < first.usage.prompt_tokens


def tool(**function):
    return {"tools": [{"type": "function", "function": {"name": "f"} | function}]}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}, "text parts alone"),
        ({"messages": [{"role": "robot"}]}, "messages.0.role"),
        ({"messages": [{"role": "user", "content": "x " * 3000}]}, "maximum context length is 2048"),
        ({"temperature": -1}, "temperature"),
        ({"n": 0}, "n:"),
        ({"presence_penalty": 1}, "not supported"),
        ({"repetition_penalty": 1, "top_k": 5}, "top_k is not supported"),
        ({"repetition_penalty": 1.1, "top_k": -1, "min_p": 0}, "repetition_penalty is not supported"),
        ({"tool_choice": "required"}, "not among the tools"),
        ({"top_logprobs": 2}, "needs logprobs"),
        ({"grammar": 'root ::= "a"'}, "not supported"),
        ({"made_up": 0}, "made_up is not supported"),
        ({"store": True}, "store is not supported"),
        ({"chat_template_kwargs": {"persona": "x"}}, "chat_template_kwargs.persona is not supported"),
        ({"structured_outputs": {"grammar": "a"}}, "structured_outputs.grammar is not supported"),
        ({"guided_json": {}, "response_format": {"type": "json_object"}}, "Send one of them"),
        ({"guided_choice": ["a"], "tools": TOOLS}, "no room for a call"),
        ({"guided_regex": "("}, "regex"),
        ({"messages": [{"role": "assistant", "function_call": {"name": "f"}}]}, "messages.0.function_call"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "nope"}}}}, "grammar"),
        (tool(name="a b"), "tools.0.function.name"),
        (tool(parameters={"properties": {f"p{n}": {} for n in range(2000)}}), "maximum context length"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_bad_request_gets_an_error_in_openais_shape(client, change, words, stream):
    with pytest.raises(openai.BadRequestError, match=words) as caught:
        ask(client, stream=stream, extra_body=change)
    assert set(caught.value.body) == {"message", "type", "param", "code"}


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("chat/completions", b"{", 400),
        ("chat/completions", b"[]", 400),
        ("chat/completions", b"[" * 100_000, 400),
        ("chat/completions", b" " * (2**20 + 1), 413),
        ("completions", b'{"prompt": [99999999]}', 400),
        ("responses", b'{"input": "Go", "tools": [{"type": "function", "name": "f", "strict": 1e999}]}', 400),
        ("embeddings", b"{}", 404),
        ("models", b"{}", 405),
    ],
    ids=range(8),
)
def test_a_bad_body_or_route_does_too(client, path, body, status):
    response = httpx2.post(f"{client.base_url}{path}", content=body)
    assert (response.status_code, response.json()["error"]["type"]) == (status, "invalid_request_error")


def test_odd_but_sound_requests_are_answered(client):
    odd = tool(
        parameters={"properties": {"a-b": {"const": 1}, "c": {"type": ["null", "boolean"]}}, "required": ["a-b", "z"]}
    )
    [call] = ask(client, **odd, tool_choice="required", max_tokens=64).choices[0].message.tool_calls
    assert json.loads(call.function.arguments)["a-b"] == 1
    linked = tool(parameters={"properties": {"a": {"const": 7}, "b": {"$ref": "#/properties/a"}}, "required": ["b"]})
    [call] = ask(client, **linked, tool_choice="required").choices[0].message.tool_calls
    assert json.loads(call.function.arguments)["b"] == 7
    for unreadable in {"properties": 3}, {"properties": {"a": {"$ref": 1}}}:  # these get a looser grammar
        assert ask(client, **tool(parameters=unreadable)).choices
    body = b'{"messages": [{"role": "system", "content": "\\ud800"}], "max_tokens": 1, "tools": null, "user": "u"}'
    assert httpx2.post(f"{client.base_url}chat/completions", content=body).status_code == 200
    assert [card.id for card in client.models.list()] == [client.models.retrieve("tiny").id] == ["tiny"]


def test_without_a_key_other_sites_are_refused_and_with_one_it_is_required(client, model):
    for header in {"Host": "example.com"}, {"Origin": "https://example.com"}:
        with pytest.raises(openai.PermissionDeniedError):
            ask(client, extra_headers=header)
    with served(etude.LocalPolicy(model), key="secret") as keyed:
        assert ask(keyed, extra_headers={"Host": "example.com"}).choices
        for call in ask, lambda wrong: wrong.models.list():
            with pytest.raises(openai.AuthenticationError):
                call(keyed.with_options(api_key="wrong"))


@pytest.mark.parametrize("stream", [False, True])
def test_the_queue_is_bounded_and_a_client_that_leaves_frees_its_place(model, stream):
    long = {"type": "json_schema", "json_schema": {"schema": {"type": "string", "pattern": "^[a-z]{2000}$"}}}
    endless = {"messages": HELLO, "n": 2, "stream": stream, "response_format": long, "temperature": 1}
    body = json.dumps(endless).encode()
    policy = etude.LocalPolicy(model)
    with served(policy, queue=2) as client:
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as leaving:
            head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
            leaving.sendall(head.encode() + body)
            until(lambda: health(client)["active"] == 2)
            with pytest.raises(openai.RateLimitError):
                ask(client)
            turns = list(policy.engine.sampler.turns)
        until(lambda: health(client)["active"] == 0 == len(policy.engine.sampler.turns))
        assert turns and not any(turn.done for turn in turns)
        assert ask(client).choices


@pytest.mark.parametrize("api", [chats, responses])
def test_many_clients_each_get_their_own_reply(client, policy, api):
    assert asyncio.run(load(client.base_url, api, range(64))) == 64
    assert health(client)["active"] == 0 and policy.renderer.grammars.kept <= 32


@pytest.mark.slow
def test_the_command_serves_until_it_is_told_to_stop(model):
    command = [sys.executable, "-m", "etude", "serve", model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stderr if line.startswith("Serving")).split()[-1]
            assert url.startswith("http://127.0.0.1:")
            assert ask(openai.OpenAI(base_url=url, api_key="unset")).model == model
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0


def test_a_run_and_its_export_are_served_with_the_context_of_their_training(command, model, monkeypatch):
    contexts = []

    async def note(server, bound):
        contexts.append(server.policy.engine.context)

    monkeypatch.setattr("etude.serving.server.Server.run", note)
    run = etude.train(Colours, model=model, run="run", steps=0, eval_limit=1, max_turns=1, max_context=700)
    etude.export(run, "export")
    assert [command("serve", name, "--port", 0)[0] for name in ("run", "export")] == [0, 0]
    assert contexts == [700, 700]


def test_the_command_refuses_an_open_address_without_a_key_and_a_taken_port(command, model, client, monkeypatch):
    monkeypatch.delenv("ETUDE_API_KEY", raising=False)
    status, _, errors = command("serve", model, "--host", "0.0.0.0")
    assert status == 2 and "needs an API key" in errors
    status, _, errors = command("serve", model, "--port", client.base_url.port)
    assert status == 2 and "another --port" in errors


def test_an_agent_of_the_agents_sdk_runs_its_tool_loop_unchanged(client):
    import agents

    agents.set_tracing_disabled(True)
    looked = []

    @agents.function_tool
    def look(colour: Literal["red", "blue"]) -> str:
        looked.append(colour)
        return "seen"

    async def both_ways():
        own = openai.AsyncOpenAI(base_url=client.base_url, api_key="unset")
        settings = agents.ModelSettings(tool_choice="required", max_tokens=24)
        agent = agents.Agent(
            "a", tools=[look], model=agents.OpenAIChatCompletionsModel("any", own), model_settings=settings
        )
        streamed = agents.Runner.run_streamed(agent, "Go")
        async for _ in streamed.stream_events():
            pass
        return streamed.final_output, (await agents.Runner.run(agent, "Go")).final_output

    streamed, plain = asyncio.run(both_ways())
    assert streamed == plain != "" and len(looked) == 2


_CALL = {"id": "1", "type": "function", "function": {"name": "say", "arguments": '{"colour": "red"}'}}
_CHAT = {
    "messages": [
        {"role": "system", "content": [{"type": "text", "text": "Be brief."}]},
        *HELLO,
        {"role": "assistant", "content": None, "tool_calls": [_CALL]},
        {"role": "tool", "tool_call_id": "1", "content": "no"},
    ],
    "tools": TOOLS,
    "response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "array", "items": {"$ref": "#"}}}},
}
_TEXT = {"prompt": [[1, 2], "Go"], "logprobs": 1}
_SAMPLING = {"temperature": 0.5, "top_p": 0.9, "seed": 1, "n": 2, "stop": ["x"], "stream": False}


@pytest.mark.parametrize(
    ("route", "sound"),
    [("chat/completions", _CHAT), ("chat/completions", _CHAT | {"tool_choice": SAY}), ("completions", _TEXT)],
)
def test_a_damaged_request_is_answered_or_refused_and_is_never_the_servers_failure(client, route, sound):
    statuses = []

    def check(requests):
        [request] = requests
        request = request | {"max_tokens": 3} if isinstance(request, dict) else request
        reply = http.post(f"{client.base_url}{route}", content=json.dumps(request))
        statuses.append(reply.status_code)
        assert reply.status_code in (200, 400), reply.text
        if reply.headers["content-type"].startswith("text/event-stream"):
            assert reply.text.endswith("data: [DONE]\n\n") and "server_error" not in reply.text
        else:
            assert ("choices" if reply.is_success else "error") in reply.json()

    with httpx2.Client(timeout=60) as http:
        for damage in varied, mutated:
            settings(max_examples=30)(given(damage([sound | _SAMPLING]))(check))()
    assert statuses.count(200) >= 8 and statuses.count(400) >= 5


@pytest.mark.parametrize("stream", [False, True])
def test_reasoning_comes_back_apart_and_a_call_that_it_drafts_is_not_made(models, monkeypatch, stream):
    policy = etude.LocalPolicy(models("qwen3"), thinking=True, grammar=False)
    draft = policy.renderer.template.syntax.write(etude.Call("peek", {}), TOOLS)
    dictate(monkeypatch, [*ids(policy, f"<think>\nNot {draft}.\n</think>\n\nRed."), policy.renderer.template.end])
    with served(policy) as client:
        [choice] = ask(client, stream=stream, tools=TOOLS, max_tokens=200).choices
    assert (choice.message.content, choice.message.reasoning_content) == ("Red.", f"Not {draft}.")
    assert not choice.message.tool_calls
