"""Agents of three frameworks, each with a module-level client, are trained and then served at one address."""

import asyncio
import importlib
import json
import os
import socket
from pathlib import Path

import pytest

import etude
from etude.policies.openai_api.addresses import bind, is_loopback, url_of
from tests.serving.hosted import served

pytestmark = pytest.mark.slow

TASKS = [{"question": f"Box {n}?", "colour": ["red", "blue"][n // 2 % 2], "streamed": bool(n % 2)} for n in range(6)]
EXAMPLE = Path(__file__).parents[2] / "examples" / "order_agent.py"


@pytest.fixture(autouse=True)
def on_this_machine_alone(monkeypatch):
    """Turns the frameworks' tracing off. A look-up of any other host, or a connection to one, is stopped and fails."""
    import agents

    agents.set_tracing_disabled(True)
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("OPENAI_", "LANGSMITH_", "LANGCHAIN_", "OTEL_")):
            monkeypatch.delenv(name)
    others = []
    look_up, connect = socket.getaddrinfo, socket.socket.connect

    def require_loopback(host):
        if not is_loopback(os.fsdecode(host)):
            others.append(host)
            raise OSError(f"{host} is not this machine")

    def guarded_look_up(host, *more, **named):
        require_loopback(host)
        return look_up(host, *more, **named)

    def guarded_connect(self, address):
        if self.family in (socket.AF_INET, socket.AF_INET6):
            require_loopback(address[0])
        return connect(self, address)

    monkeypatch.setattr(socket, "getaddrinfo", guarded_look_up)
    monkeypatch.setattr(socket.socket, "connect", guarded_connect)
    yield
    assert others == []


@pytest.mark.parametrize("name", ["openai_agents_sdk", "pydantic_ai_agent", "langgraph_agent"])
def test_an_agent_on_its_defaults_trains_for_two_steps_and_is_then_served(name, model, tmp_path, monkeypatch, no_curve):
    bound = bind("127.0.0.1", 0)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{url_of(bound)}/policy/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.setattr("agents.models._openai_shared._default_openai_client", None)  # restored after the test
    module = importlib.import_module(f"tests.rollout.frameworks.{name}")
    settings = {"steps": 2, "groups": 2, "group_size": 6, "temperature": 5, "max_turns": 3, "test_base": False}
    run = etude.train(module.agent, TASKS[:4], eval_tasks=TASKS[4:], model=model, run=tmp_path, **settings)
    episodes = list(run.episodes())
    rows = run.metrics()
    assert [row["unscored"] for row in rows] == [0, 0], {episode.error for episode in episodes}
    assert any(row["trained_tokens"] and row["ratio_gap"] < 1e-3 for row in rows)
    for episode in episodes:
        asked = [message["content"] for message in episode.messages if message["role"] == "user"]
        assert (asked, episode.agents) == ([episode.task["question"]], {})  # one conversation, and its own
    assert any(step.result.endswith("is dark.") for episode in episodes for step in episode.steps)

    async def both_ways():
        return {await module.ask("Box?"), await module.ask_streamed("Box?")}

    policy = etude.LocalPolicy(run.path)
    with served(policy, bound=bound, temperature=5):
        assert asyncio.run(both_ways()) <= {"red", "blue"}
    assert policy.engine.decoded_tokens


def test_the_pydantic_ai_example_passes_its_check_and_trains_from_the_command_line(command, model, tmp_path, no_curve):
    tasks = [{"message": f"Order {n}.", "action": ["cancel", "track", "return"][n % 3]} for n in range(6)]
    (tmp_path / "t.json").write_text(json.dumps(tasks))
    flags = [f"{EXAMPLE}:handle", "--tasks", "t.json", "--model", model, "--json"]
    assert command("check", *flags)[0] == 0
    status, summary, _ = command("train", *flags, "--steps", 1, "--set=groups=3", "--set=temperature=5")
    [row] = etude.Run(summary["run"]).metrics()
    assert (status, row["unscored"], list(row["ends"])) == (0, 0, ["final"]) and row["trained_tokens"]
