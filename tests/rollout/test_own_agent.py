import asyncio
import json
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import openai
import pytest

import etude
from etude.policies.openai_api.addresses import POLICY_URL
from etude.rewards.judges.case import lines
from etude.rollout.setup import Setup
from tests.tiny import Colours, dictate, ids, perturb, text

TOOLS = [tool.schema for tool in Setup.of(Colours).tools.values()]
GO = {"role": "user", "content": "Go"}
TASKS = Colours.tasks(None, "train")[:8]
EXAMPLE = Path(__file__).parents[2] / "examples" / "support_agent.py"


async def say(client, messages, **options):
    return (await client.chat.completions.create(model="gpt", messages=messages, **options)).choices[0].message


async def looping(task, client):
    messages = [GO]
    while (message := await say(client, messages, tools=TOOLS, tool_choice="required")).tool_calls[
        0
    ].function.name == "peek":
        messages += [message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": task["colour"]}]
    return json.loads(message.tool_calls[0].function.arguments)["colour"] == task["colour"]


async def rewriting(task, base_url):
    async with openai.AsyncOpenAI(base_url=base_url, api_key="mine") as client:
        first = await say(client, [GO], max_tokens=5, temperature=0.1)
        edited = [GO, {"role": "assistant", "content": "blue"}, {"role": "user", "content": "red"}]
        second, third = await asyncio.gather(say(client, edited, max_tokens=5), say(client, edited, max_tokens=5))
    return sum(map(ord, first.content + second.content + third.content)) % 7


def play(agent, policy, **settings):
    return etude.roll_out(agent, TASKS[:1], policy, group_size=1, seed=0, **settings)[0][0]


def test_a_growing_history_is_one_trace_that_keeps_an_unusual_spelling(model, monkeypatch):
    async def chatting(task, client):
        async with client:
            first = await say(client, [GO])
        stream = await client.chat.completions.create(model="gpt", messages=[GO, first, GO], stream=True)
        return "".join([chunk.choices[0].delta.content async for chunk in stream]) == "blue"

    policy = etude.LocalPolicy(model)
    odd = ids(policy, "r", "e", "d", "<|im_end|>")
    dictate(monkeypatch, odd + ids(policy, "blue", "<|im_end|>"))
    episode = play(chatting, policy)
    [trace] = episode.traces
    assert trace.tokens[trace.spans[0].start : trace.spans[0].stop] == odd != ids(policy, "red", "<|im_end|>")
    assert [message["content"] for message in episode.messages] == ["Go", "red", "Go", "blue"]
    assert (episode.success, episode.reward, episode.answer, episode.end, episode.agents) == (
        True,
        1,
        "blue",
        "reply",
        {},
    )


def test_a_rewritten_history_trains_each_turn_once_on_what_the_model_saw(model):
    policy = perturb(etude.LocalPolicy(model))
    groups = etude.roll_out(rewriting, TASKS[:2], policy, group_size=4, seed=0)
    for episode in groups[0]:
        assert episode.turns == 3 and sorted(span.turn for trace in episode.traces for span in trace.spans) == [0, 1, 2]
        assert "assistant\nblue<|im_end|>" in text(policy, episode.traces[1].tokens[: episode.traces[1].spans[0].start])
        assert {trace.temperature for trace in episode.traces} == {0.8}
        assert [len(example.trace.spans) for example in etude.imitation([episode], policy)] == [1, 1, 1]
    update = etude.Learner(policy).update(etude.grpo(groups, skip_ties=False))
    assert update.trained_tokens == sum(episode.completion_tokens for group in groups for episode in group)
    assert update.ratio_gap < 1e-3


def test_any_policy_can_play_it_and_its_calls_become_steps():
    episode = play(looping, etude.ScriptedPolicy([("peek", {}), ("say", {"colour": "red"})]))
    assert [(step.turn, step.tool, step.result) for step in episode.steps] == [(0, "peek", "red"), (1, "say", "")]
    assert (episode.success, episode.end, episode.tools) == (True, "final", TOOLS)


def test_an_endpoint_baseline_is_asked_what_the_agent_asked(server):
    wanted = {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "say"}}, "stop": ["x"]}

    async def asking(task, client):
        return (await say(client, [GO], **wanted)).content == "hi"

    server.answer = lambda request: (200, {"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}]})
    assert etude.evaluate(asking, TASKS[:1], server.policy).success == 1
    assert {name: server.seen[0][name] for name in wanted} == wanted


def test_looping_into_the_turn_limit_is_a_failure_and_no_escape_from_the_score():
    episode = play(looping, etude.ScriptedPolicy([("peek", {})] * 9), max_turns=2)
    assert (episode.end, episode.turns, episode.reward) == ("max_turns", 2, 0) and "max_turns" in episode.error


@pytest.mark.parametrize(
    ("returned", "success", "reward", "error"),
    [
        (False, False, 0, None),
        (0.25, None, 0.25, None),
        ({"success": True, "reward": 2, "answer": "a"}, True, 3, None),
        (float("nan"), None, None, "not a finite number"),
        (None, None, None, "or give --judge"),
        (ValueError("broke"), None, None, "ValueError: broke"),
        ("late", None, None, "timed out"),
    ],
)
def test_what_it_returns_is_its_score_and_a_failure_is_unscored(returned, success, reward, error):
    async def agent(task, client):
        if isinstance(returned, Exception):
            raise returned
        return await asyncio.Event().wait() if returned == "late" else returned

    episode = play(agent, etude.ScriptedPolicy([]), agent_timeout=0.05 if returned == "late" else 60)
    assert (episode.success, episode.reward) == (success, reward)
    assert error in episode.error if error else episode.error is None


def test_failing_at_a_limit_never_beats_a_sibling_even_where_rewards_are_negative():
    plans = iter([1, 9])

    async def costly(task, client):
        for _ in range(calls := next(plans)):
            await say(client, [GO])
        return -5 * calls

    [group] = etude.roll_out(costly, TASKS[:1], etude.ScriptedPolicy(["hi"]), group_size=2, max_turns=2)
    assert [(episode.end, episode.reward) for episode in group] == [("reply", -5), ("max_turns", -5)]


def test_a_sync_client_is_answered_and_a_judge_sees_a_resent_history_once():
    async def blocking(task, base_url):
        ask = openai.OpenAI(base_url=base_url, api_key="mine", timeout=20, max_retries=0).chat.completions.create
        first = ask(model="gpt", messages=[GO], tools=TOOLS).choices[0].message
        return bool(ask(model="gpt", messages=[GO, first, {"role": "user", "content": "More"}]).choices)

    episode = play(blocking, etude.ScriptedPolicy(["hi"]))
    assert episode.success and len(episode.agents) == 2
    assert [line.text for line in lines(episode)] == ["Go", "hi", "More", "hi"]


def test_the_agents_sdk_example_is_played_checked_audited_and_replayed(command, model, tmp_path):
    agent = f"{EXAMPLE}:triage"
    tickets = [{"ticket": f"t{n}", "team": team} for n, team in enumerate(["access", "billing", "shipping"])]
    (tmp_path / "t.json").write_text(json.dumps(tickets))
    status, out, _ = command("play", agent, "--tasks", "t.json", "--task", 0, "--call", "route", '{"team": "access"}')
    assert status == 0 and "Tools: route(team)" in out and "success True" in out
    status, out, _ = command("play", agent, "--tasks", "t.json", "--task", 0)
    assert status == 0 and "Route each ticket." in out and "asks for another turn" in out
    status, checked, _ = command("check", agent, "--tasks", "t.json", "--model", model, "--json")
    assert (status, checked["played"]) == (0, 3)
    status, audited, _ = command("audit", agent, "--tasks", "t.json", "--json")
    assert (status, audited["findings"]) == (0, []) and "showed the model: route." in audited["notes"][1]
    routing = etude.ScriptedPolicy([("route", {"team": "access"})])
    groups = etude.roll_out(agent, "t.json", routing, group_size=1)
    etude.write_episodes(tmp_path / "e.jsonl", [episode for (episode,) in groups])
    status, replayed, _ = command("replay", "e.jsonl", "--env", agent, "--json")
    assert (status, replayed["replayed"], replayed["diverged"], replayed["rescored"]) == (0, 3, 0, 0)
    status, _, errors = command("replay", "e.jsonl", "--env", agent, "--fault", "error")
    assert status == 2 and "no fault can be injected" in errors


async def drafting(task, client):
    draft = await say(client, [GO])
    final = await say(client, [{"role": "user", "content": f"Improve: {draft.content}"}])
    return {"success": final.content == task["colour"], "answer": f"It is {final.content}."}


def test_moves_by_hand_are_played_in_order_across_conversations(command, tmp_path):
    (tmp_path / "t.json").write_text('[{"colour": "red"}]')
    moves = ["--say", "blue", "--say", "red"]
    status, out, _ = command("play", f"{__name__}:drafting", "--tasks", "t.json", "--task", 0, *moves)
    assert status == 0 and "Improve: blue" in out and "Answer: It is red." in out and "success True" in out


def test_a_judge_sees_the_answer_that_the_function_returned_after_it_was_stored(tmp_path):
    async def quoting(task, client):
        return {"success": True, "answer": (await say(client, [GO])).content}

    episodes = [play(agent, etude.ScriptedPolicy(["red"])) for agent in (drafting, quoting)]
    etude.write_episodes(tmp_path / "e.jsonl", episodes)
    drafted, quoted = etude.read_episodes(tmp_path / "e.jsonl")
    assert lines(drafted)[-1] == ("assistant", "It is red.")
    assert [line.text for line in lines(quoted)] == ["Go", "red"]


def test_a_replay_finds_a_changed_result_and_a_changed_answer():
    async def colour_blind(task, client):
        return await looping({"colour": "grey"}, client)

    async def shouting(task, client):
        return await drafting(task, client) | {"answer": "RED"}

    looped = play(looping, etude.ScriptedPolicy([("peek", {}), ("say", {"colour": "red"})]))
    drafted = play(drafting, etude.ScriptedPolicy(["red"]))
    assert etude.replay([looped], looping).differences == etude.replay([drafted], drafting).differences == []
    [result] = etude.replay([looped], colour_blind).differences
    assert (result.kind, result.where, result.stored, result.replayed) == ("result", "call 1, peek", "red", "grey")
    [answer] = etude.replay([drafted], shouting).differences
    assert (answer.kind, answer.stored, answer.replayed) == ("answer", "It is red.", "RED")


def test_the_audit_finds_exploits_with_the_agents_own_tools():
    async def paid_for_peeking(task, client):
        messages = [GO]
        for peeks in range(4):
            message = await say(client, messages, tools=TOOLS)
            if not message.tool_calls or message.tool_calls[0].function.name != "peek":
                return peeks
            messages += [message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "red"}]
        return 4

    async def containing(task, client):
        return task["answer"] in (await say(client, [GO])).content

    [repeat] = etude.audit(paid_for_peeking, TASKS[:1]).findings
    assert (repeat.kind, repeat.component) == ("repeat_call", "reward") and "Repeating peek" in repeat.evidence
    listed = etude.audit(containing, [{"answer": "red"}, {"answer": "blue"}])
    assert [finding.kind for finding in listed.findings] == ["list_everything"]


def test_an_audit_that_could_score_nothing_does_not_pass():
    async def unscored(task, client):
        return (await say(client, [GO])).content

    with pytest.raises(etude.EtudeError, match="or give --judge"):
        etude.audit(unscored, TASKS[:1])


def test_shots_are_refused_since_they_could_not_reach_it(tmp_path):
    etude.write_episodes(tmp_path / "e.jsonl", [play(drafting, etude.ScriptedPolicy(["red"]))])
    with pytest.raises(etude.EtudeError, match="cannot reach an agent of your own"):
        etude.evaluate(drafting, TASKS[1:2], etude.ScriptedPolicy(["red"]), shots=str(tmp_path / "e.jsonl"))


def test_the_check_plays_an_agent(model):
    async def free(task, client):
        return "wrong" not in (await say(client, [GO])).content

    async def misreading(task, client):
        return task["color"]

    def levels(agent):
        findings = etude.check(agent, TASKS[:2], model=model).findings
        return {finding.kind: finding.level for finding in findings if finding.kind != "no_reference"}

    assert levels(drafting) == {}
    assert levels(free) == {"idle_succeeds": "error"}
    assert levels(misreading) == {"broken": "error"}
    assert levels(looping) == {"agent_raises": "warning"}


def test_a_wrong_function_or_result_is_named():
    async def listing(task, client):
        return [1]

    for agent, words in (
        (lambda task, client: 1, "async def"),
        (lambda: 1, "must take a task"),
        (listing, r"returned \[1\]"),
    ):
        with pytest.raises(etude.EtudeError, match=words):
            play(agent, etude.ScriptedPolicy([]))


def test_an_episodes_url_ends_with_it():
    urls = []

    async def reusing(task, base_url):
        urls.append(base_url)
        async with httpx2.AsyncClient() as http:
            return (await http.post(f"{urls[0]}/chat/completions", json={"messages": [GO]})).status_code

    [group] = etude.roll_out(reusing, TASKS[:1], etude.ScriptedPolicy(["hi"]), group_size=2, concurrency=1)
    assert [episode.reward for episode in group] == [200, 404]


def questions(groups):
    return [[message["content"] for message in each.messages if message["role"] == "user"] for [each] in groups]


@pytest.mark.parametrize("way", ["async", "sync", "thread", "first episode's"])
def test_each_call_of_a_shared_client_reaches_the_episode_that_made_it(way):
    shared = {"async": openai.AsyncOpenAI(base_url=POLICY_URL, api_key="mine")}
    blocking = openai.OpenAI(base_url=POLICY_URL, api_key="mine").responses.create

    async def ask(**request):
        if way == "sync":
            return blocking(**request)
        if way == "thread":
            return await asyncio.to_thread(blocking, **request)
        return await shared[way].responses.create(**request)

    async def twice(task):
        first = await ask(model="gpt", input=task["serial"])
        return bool(await ask(model="gpt", input=task["colour"], previous_response_id=first.id))

    async def keeping(task, base_url):
        if way not in shared:
            shared[way] = openai.AsyncOpenAI(base_url=base_url, api_key="mine")
        return await twice(task)

    for _ in range(2):  # each batch has a new endpoint
        agent = keeping if way == "first episode's" else twice
        groups = etude.roll_out(agent, TASKS[:3], etude.ScriptedPolicy(["a", "b"]), group_size=1)
        assert questions(groups) == [[task["serial"], task["colour"]] for task in TASKS[:3]]
        assert all(episode.success and not episode.agents for [episode] in groups)


def test_a_client_at_another_address_is_left_alone_and_its_result_is_not_the_policys(server):
    server.answer = lambda request: (200, {"choices": [{"message": {"content": "other"}}]})
    other = openai.AsyncOpenAI(base_url=server.policy.partition("@")[2])

    async def elsewhere(task):
        return (await say(other, [GO])).content == "other"

    async def both(task, client):
        return await elsewhere(task) and (await say(client, [GO])).content == "own"

    assert play(both, etude.ScriptedPolicy(["own"])).success
    episode = play(elsewhere, etude.ScriptedPolicy(["own"]))
    assert episode.reward is None and POLICY_URL in episode.error


def test_a_policy_at_the_shared_address_is_reached_and_a_call_that_lost_its_episode_is_not_sent(server):
    server.answer = lambda request: (200, {"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}]})
    url = f"http://127.0.0.1:{server.server_port}/policy/v1"
    ask = openai.OpenAI(base_url=url).chat.completions.create

    async def asking(task):
        return ask(model="gpt", messages=[GO]).choices[0].message.content == "hi"

    async def losing(task):
        with ThreadPoolExecutor(1) as pool:
            return bool(pool.submit(ask, model="gpt", messages=[GO]).result())

    assert play(asking, f"openai:big@{url}").success
    with pytest.raises(etude.EtudeError, match="came from no episode"):
        play(losing, etude.ScriptedPolicy(["hi"]))
    ask(model="afterwards", messages=[GO])
    assert [request["model"] for request in server.seen] == ["big", "afterwards"]


def test_a_chain_of_responses_is_one_trace_with_the_reasoning_that_was_sampled(models, monkeypatch):
    async def chaining(task, client):
        first = await client.responses.create(model="gpt", input="Go")
        async with client.responses.stream(model="gpt", input="Go", previous_response_id=first.id) as stream:
            second = await stream.get_final_response()
        return first.output[0].content[0].text == "Hm." and second.output_text == "Red."

    policy = etude.LocalPolicy(models("qwen3"), thinking=True, grammar=False)
    dictate(monkeypatch, ids(policy, "<think>\nHm.\n</think>\n\nRed.", "<|im_end|>") * 2)
    episode = play(chaining, policy)
    [trace] = episode.traces
    assert episode.success and len(trace.spans) == text(policy, trace.tokens).count("Hm.") == 2


@pytest.mark.parametrize("fields", [{"logprobs": True}, {"guided_choice": ["a"]}, {"reasoning_effort": "high"}])
def test_a_field_that_not_every_policy_could_honour_is_refused(fields):
    async def asking(task, client):
        return bool(await say(client, [GO], extra_body=fields))

    assert f"{next(iter(fields))} is not supported" in play(asking, etude.ScriptedPolicy(["a"])).error


@pytest.mark.parametrize(
    ("rule", "numbers", "reward"),
    [({"uniqueItems": True}, [1, 2], 1), ({"uniqueItems": True}, [1, 1], 0), ({"maxItems": 1}, [1, 1], 1)],
)
def test_a_call_that_breaks_a_loosely_held_strict_schema_is_withheld_and_is_a_failure(rule, numbers, reward):
    parameters = {"type": "object", "properties": {"numbers": {"type": "array", **rule}}}
    tool = {"type": "function", "name": "pick", "parameters": parameters, "strict": True}

    async def picking(task, client):
        return float(len((await client.responses.create(model="gpt", input="Go", tools=[tool])).output))

    episode = play(picking, etude.ScriptedPolicy([("pick", {"numbers": numbers})]))
    [step] = episode.steps
    assert (episode.reward, step.error, "non-unique" in step.result) == (reward, not reward, not reward)


def test_training_teaches_a_plain_agent_and_picks_its_checkpoint_by_reward(model, tmp_path):
    async def wanting_green(task, client):
        call = {"type": "function", "function": {"name": "say"}}
        return float(
            "green" in (await say(client, [GO], tools=TOOLS, tool_choice=call)).tool_calls[0].function.arguments
        )

    settings = {"steps": 4, "groups": 2, "learning_rate": 0.02, "validate_every": 2, "eval_temperature": 1}
    run = etude.train(
        wanting_green, TASKS, eval_tasks=Colours.tasks(None, "test"), model=model, run=tmp_path, **settings
    )
    assert run.summary["reward"]["final"] > run.summary["reward"]["base"] + 0.3
    assert run.summary["success"]["final"] is None and run.metrics()[0]["ratio_gap"] < 1e-3


def test_the_agents_sdk_example_trains_from_the_command_line(model, command, tmp_path):
    example = runpy.run_path(str(EXAMPLE))
    (tmp_path / "t.json").write_text(json.dumps(example["tickets"](["Re:"])))
    flags = ["--tasks", "t.json", "--model", model, "--steps", 1, "--set=group_size=6", "--set=temperature=3", "--json"]
    status, summary, _ = command("train", f"{EXAMPLE}:triage", *flags)
    [row] = etude.Run(summary["run"]).metrics()
    assert (status, row["unscored"], row["ends"]) == (0, 0, {"final": 24}) and row["trained_tokens"]
