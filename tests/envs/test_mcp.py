import json
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

import etude
from etude.envs.mcp import McpEnv
from etude.envs.mcp.likely import likely_arguments
from etude.rollout.batch import play_groups
from etude.rollout.gather import usable
from etude.rollout.setup import Setup

SERVER = str(Path(__file__).parents[2] / "examples" / "stock_server.py")
TASKS = [{"question": f"How many of the {item} are there?"} for item in ("bolt", "hinge", "valve", "fuse")]


def results(moves, data=SERVER, env=McpEnv, **settings):
    [group] = etude.roll_out(env, TASKS[:1], etude.ScriptedPolicy(moves), data=data, **{"group_size": 1} | settings)
    return [step.result for episode in group for step in episode.steps]


@pytest.mark.slow
def test_a_servers_tools_are_called_and_a_bad_call_is_an_observation():
    moves = [("stock", {"item": "hinge"}), ("stock", {"item": 1}), ("stock", {"item": "x"}), ("write_off", {})]
    found, bad, missing, destructive = results(moves)
    assert found == "42 in stock" and "bad arguments for stock" in bad and "no such item: x" in missing
    assert destructive.endswith("Tools: items, stock, price")


@pytest.mark.slow
def test_isolated_episodes_do_not_see_each_others_changes():
    moves = [("stock", {"item": "hinge"}), ("write_off", {"item": "hinge"}), ("stock", {"item": "hinge"})]
    options = {"tools": "stock,write_off", "isolated": True}
    assert results(moves, options=options, group_size=2, concurrency=1) == ["42 in stock", "done", "0 in stock"] * 2


def test_a_server_over_http_works_and_its_loss_stops_the_job():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, move = f"http://127.0.0.1:{port}/mcp", ("price", {"item": "hinge"})
    with subprocess.Popen([sys.executable, SERVER, str(port)]) as process:
        try:
            while process.poll() is None and socket.socket().connect_ex(("127.0.0.1", port)):
                time.sleep(0.05)
            assert results([move], url) == ["9 euros"]
        finally:
            process.kill()
    with pytest.raises(etude.EtudeError, match="cannot be reached"):
        results([move] * 3, url)


FRAGILE = """
import os
from dataclasses import replace
from pathlib import Path
from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("fragile")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def success() -> str:
    crashed = Path(__file__).with_name("crashed")
    if not crashed.exists():
        crashed.touch()
        os._exit(1)
    return "fine"


@server.tool()
def close() -> None:
    os._exit(1)


@server.tool(annotations=ToolAnnotations(destructive_hint=False))
def send() -> str:
    return "sent"


server.run()
"""


def test_only_read_only_tools_are_offered_unasked_and_a_lost_call_is_never_an_observation(tmp_path):
    server = tmp_path / "my server.py"
    server.write_text(FRAGILE)
    sent_again, unmarked, adding = results([("success", {}), ("close", {}), ("send", {})], server)
    assert sent_again == "fine"
    assert unmarked.endswith("Tools: success") and adding.endswith("Tools: success")
    with pytest.raises(etude.EtudeError, match="lost during a call of close"):
        results([("close", {})], server, options={"tools": "close"})


def test_a_server_that_marks_no_tool_needs_them_named(tmp_path):
    lines = ["from mcp.server import MCPServer", "s = MCPServer('s')", "s.tool('pay')(lambda: 'paid')", "s.run()"]
    (tmp_path / "server.py").write_text("\n".join(lines))
    with pytest.raises(etude.EtudeError, match=r"options\.tools=pay"):
        results([("pay", {})], tmp_path / "server.py")


def test_a_commands_arguments_are_not_shown(command):
    status, _, errors = command("train", "mcp", "--data", "no-such-program --auth sesame")
    assert (status, "no-such-program" in errors, "sesame" in errors) == (2, True, False)


def test_a_subclass_adds_its_own_tools_and_success():
    class Counting(McpEnv):
        server = SERVER

        @etude.tool(final=True)
        def answer(self, count: int) -> None:
            pass

        async def success(self, episode):
            return await self.call_tool("stock", {"item": "bolt"}) == f"{episode.answer} in stock"

    assert etude.evaluate(Counting, TASKS, etude.ScriptedPolicy([("items", {}), ("answer", {"count": 5})])).success == 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "Name the MCP server"),
        (["--data", "no-such-program --flag"], "cannot be reached"),
        (["--data", SERVER, "--set=options.tools=stok"], "has no tool 'stok'"),
        (["--data", SERVER], "or --judge"),
    ],
)
def test_mistakes_are_named(command, flags, words):
    status, _, errors = command("train", "mcp", *flags)
    assert status == 2 and words in errors


def test_written_scenarios_and_a_judge_train_an_agent_with_no_labels(command, server, model):
    requests = iter(["Hi", "Will it rain in Lisbon on Friday?", *(f"What do {n // 2} bolts cost?" for n in range(99))])

    def write(request):
        text, fields = next(requests), request["tools"][0]["function"]["parameters"]["properties"]
        item = {"item": "bolt" if len(server.seen) < 15 else "unicorn"} if "item" in fields else {}
        function = {"name": "write", "arguments": json.dumps({"user_request": text} | item)}
        message = {"tool_calls": [{"id": "1", "type": "function", "function": function}]}
        return 200, {"choices": [{"message": message, "finish_reason": "tool_calls"}]}

    server.answer = write
    flags = [
        "--data",
        SERVER,
        "--writer",
        server.policy,
        "--out",
        "t.jsonl",
        "--set=options.scenarios=21",
        "--set=requests=1",
        "--json",
    ]
    status, written, _ = command("tasks", "mcp", *flags)
    assert (status, written["written"] + written["rejected"]) == (0, 21)
    assert {"it is no request", "it copies the prompt", "it repeats another", "its call fails"} <= set(
        written["reasons"]
    )
    assert "unicorn" not in Path("t.jsonl").read_text()
    assert "bolt, hinge" in str(server.seen[0]) and "What one of an item costs." in str(server.seen)
    limits = [
        "--set=warm_start_steps=1",
        "--set=max_turns=2",
        "--set=max_tokens=16",
        "--set=temperature=3",
        "--set=group_size=8",
        "--steps",
        1,
    ]
    status, summary, _ = command(
        "train", "mcp", "--data", SERVER, "--tasks", "t.jsonl", "--model", model, "--judge", model, *limits, "--json"
    )
    episodes = [e for e in etude.Run(summary["run"]).episodes() if e.policy != "reference"]
    assert status == 0 and episodes and all(episode.verdict for episode in episodes)
    assert all(row["grad_norm"] for row in etude.Run(summary["run"]).metrics())
    assert [tool["function"]["name"] for tool in episodes[0].tools] == ["items", "stock", "price"]


@pytest.mark.parametrize(
    ("schema", "held", "not_held"),
    [
        ({"type": "integer"}, [12], [2.5, 7]),
        ({"type": "number"}, [12, 2.5], [7]),
        ({"type": "string"}, ["A7 bolts", "ann@example.com", "to be or not to be"], ["bolt"]),
    ],
)
def test_likely_arguments_come_from_the_request(schema, held, not_held):
    values = likely_arguments(schema, 'Send 12 A7 bolts at 2.5 euros to ann@example.com, as "to be or not to be".')
    assert all(value in values for value in held) and not any(value in values for value in not_held)
    assert likely_arguments(schema | {"enum": ["a"]}, "a 1") is None


@pytest.mark.slow
def test_a_search_makes_a_call_with_the_requests_words_and_replies_with_its_result(model):
    setup = replace(Setup.of(McpEnv, SERVER, {"options": {"tools": "stock"}}), is_narrowed=True)
    [group] = play_groups(setup, usable(setup, TASKS[:1], "train"), etude.LocalPolicy(model), 4, 1.0, 0)
    for episode in group:
        [step] = episode.steps
        assert step.arguments["item"] in TASKS[0]["question"]
        assert episode.answer == ("That failed." if step.error else step.result)
