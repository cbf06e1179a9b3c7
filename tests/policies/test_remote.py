"""Endpoints, against an OpenAI-style server on loopback."""

import json
import time

import pytest
from hypothesis import HealthCheck, given, settings

import etude
from etude.cli.output import transcript
from tests.storage.damage import mutated
from tests.tiny import Colours

TASKS = Colours.tasks(None, "test")[:6]


def solve(request):
    last = request["messages"][-1]
    name, arguments = ("say", {"colour": last["content"]}) if last["role"] == "tool" else ("peek", {})
    call = {"id": "abc", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    choice = {"index": 0, "finish_reason": "tool_calls", "message": {"role": "assistant", "tool_calls": [call]}}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}


@pytest.fixture(autouse=True)
def solving(server):
    server.answer = solve


def test_endpoints_and_local_models_share_one_table(server, model, tmp_path):
    settings = {"prices": {"big": (2, 8)}, "price_per_hour": 1, "max_turns": 2}
    report = etude.evaluate(Colours, TASKS, [model, server.policy], out=tmp_path, **settings)
    local, remote = report.policies
    assert (remote.success, remote.turns, remote.prompt_tokens) == (1, 2, 200)
    assert remote.cost_per_1k == pytest.approx(1000 * (200 * 2 + 20 * 8) / 1e6)
    assert remote.delta == pytest.approx(1 - local.success)
    assert min(local.cost_per_1k, local.latency_p50_s, remote.latency_p50_s) > 0
    assert [episode.task_id for episode in etude.read_episodes(remote.episodes)] == list("012345")
    assert [tool["function"]["name"] for tool in server.seen[-1]["tools"]] == ["peek", "say"]
    assert server.seen[-1]["messages"][-1]["tool_call_id"] == "abc"
    assert "100.0% (61 to 100)" in str(report)


def test_passing_failures_are_retried(server):
    failures = iter([429, 500, 503])
    server.answer = lambda request: (status, {}) if (status := next(failures, None)) else solve(request)
    assert etude.evaluate(Colours, TASKS, server.policy, requests=1).success == 1
    assert len(server.seen) == 12 + 3


def test_one_lasting_failure_costs_its_episode_and_an_outage_gives_no_result(server):
    server.answer = lambda request: (500, {}) if request["messages"][-1]["content"] == "red" else solve(request)
    [score] = etude.evaluate(Colours, TASKS[:3], server.policy, retries=1).policies
    assert (score.n, score.unscored, score.success) == (3, 1, pytest.approx(2 / 3))
    with pytest.raises(etude.EtudeError, match="no reply in 2 of 6 episodes"):
        etude.evaluate(Colours, TASKS, server.policy, retries=1)


def test_concurrency_is_bounded(server):
    active, seen = [], []

    def answer(request):
        active.append(1)
        time.sleep(0.02)
        seen.append(len(active))
        active.pop()
        return solve(request)

    server.answer = answer
    etude.evaluate(Colours, TASKS, server.policy, requests=2)
    assert max(seen) <= 2


@pytest.mark.parametrize(
    ("status", "message"), [(401, "set api_key_env=NAME"), (404, "no such model"), (200, "not a chat completion")]
)
def test_a_failure_of_every_request_stops_the_job_without_the_key(server, status, message):
    server.answer = lambda request: (status, {"error": {"message": "bad key secret-key"}})
    with pytest.raises(etude.EtudeError, match=message) as caught:
        etude.evaluate(Colours, TASKS, server.policy)
    assert "secret-key" not in str(caught.value)


def test_a_full_context_is_an_ending_and_a_refused_parameter_is_replaced(server):
    def answer(request):
        if "max_tokens" in request:
            return 400, {"error": {"message": "No.", "param": "max_tokens", "code": "unsupported_parameter"}}
        if len(request["messages"]) > 2:
            return 400, {"error": {"message": "This model's maximum context length is 9 tokens."}}
        return solve(request)

    server.answer = answer
    [score] = etude.evaluate(Colours, TASKS, server.policy).policies
    assert (score.ends, score.unscored) == ({"context_full": 6}, 0)
    assert server.seen[-1]["max_completion_tokens"] == 4096


def test_an_endpoint_can_teach_the_warm_start(server, model, tmp_path):
    run = etude.train(
        Colours, run=tmp_path, model=model, teacher=server.policy, warm_start_steps=2, steps=0, max_turns=2
    )
    assert {episode.policy for episode in run.episodes()} == {server.policy}
    assert all(row["trained_tokens"] for row in run.metrics())


def test_an_endpoint_has_room_to_reason_unless_the_user_says_otherwise(server):
    etude.evaluate(Colours, TASKS[:1], server.policy)
    etude.evaluate(Colours, TASKS[:1], server.policy, max_tokens=50)
    assert [request["max_tokens"] for request in server.seen] == [4096, 4096, 50, 50]


@pytest.mark.parametrize("wrong", ["./no-such-model", "openai:m@http://127.0.0.1:abc/v1"])
def test_a_wrong_name_is_refused_before_any_policy_is_paid_for(server, wrong):
    with pytest.raises(etude.EtudeError, match=r"no such folder|not a valid URL"):
        etude.evaluate(Colours, TASKS, [server.policy, wrong])
    assert not server.seen


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(damaged=mutated([solve({"messages": [{"role": "tool", "content": "red"}]})[1] | {"id": "1"}]))
@pytest.mark.slow
def test_a_damaged_reply_costs_at_most_its_episode(server, tmp_path, damaged):
    replies = iter([(200, damaged[0])])
    server.answer = lambda request: next(replies, None) or solve(request)
    limits = {"requests": 1, "retries": 0, "prices": {"big": (2, 8)}}
    [score] = etude.evaluate(Colours, TASKS[:2], server.policy, out=tmp_path, **limits).policies
    assert score.played[1].success and 0 < score.cost_per_1k < 1e8
    assert list(etude.read_episodes(score.episodes)) == list(score.played)
    assert all(map(transcript, score.played))


@pytest.mark.parametrize("flag", ["--judge=openai:m@", "--set=teacher=openai:m@", "--vllm=", "--policy=openai:m@"])
def test_a_password_in_an_endpoints_url_is_refused_before_it_can_be_stored(command, server, tmp_path, flag):
    url = f"http://me:sesame@127.0.0.1:{server.server_port}/v1"
    status, _, errors = command("eval" if "policy" in flag else "train", "lockers", flag + url)
    assert (status, "sesame" in errors, "api_key_env" in errors) == (2, False, True)
    assert not any(tmp_path.iterdir())
