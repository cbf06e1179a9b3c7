"""Traces that the frameworks' own instrumentation writes import with every call, argument and tool, and train."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import etude
from tests.logs import traced_agents
from tests.logs.traced_agents import ANSWER, INSTRUCTIONS, LONG, SHORT, TURNS

pytestmark = pytest.mark.slow

WHOLE = [
    "agents_sdk",
    "agents_sdk_chained",
    "pydantic_ai",
    "langgraph_openinference",
    "langgraph_runs",
    "langgraph_otel",
]


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traces")
    program = [sys.executable, "-m", "tests.logs.traced_agents", folder]
    done = subprocess.run(program, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


def imported(file, folder):
    counts = etude.import_logs(file, folder / "out.jsonl")
    episodes = sorted(etude.read_episodes(folder / "out.jsonl"), key=lambda episode: len(episode.steps))
    assert (counts.skipped, [[m["content"] for m in e.messages[:2]] for e in episodes]) == (
        0,
        [[INSTRUCTIONS, SHORT], [INSTRUCTIONS, LONG]],
    )
    for episode, turns in zip(episodes, TURNS.values(), strict=True):
        assert [(step.turn, step.tool, step.arguments, step.result) for step in episode.steps] == [
            (number, name, arguments, getattr(traced_agents, name)(**arguments))
            for number, turn in enumerate(turns)
            for name, arguments in turn
        ]
    return counts, episodes


def tools_of(episode):
    functions = [tool["function"] for tool in episode.tools]
    return {tool["name"]: (tool["description"], list(tool["parameters"]["properties"])) for tool in functions}


@pytest.mark.parametrize("name", WHOLE)
def test_a_frameworks_trace_has_every_call_argument_and_tool(traces, tmp_path, name):
    counts, episodes = imported(traces / f"{name}.json", tmp_path)
    assert (counts.missing, [episode.answer for episode in episodes]) == ({}, [ANSWER] * 2)
    assert (episodes[0].prompt_tokens, episodes[0].completion_tokens) == (30, 9)
    for episode in episodes:
        assert tools_of(episode) == {
            "weather": ("Forecasts the weather.", ["city", "days"]),
            "clock": ("Tells the time.", []),
            "book": ("Books a room.", ["hotel"]),
        }


def test_what_the_tracer_never_wrote_is_counted(traces, tmp_path):
    """Over Chat Completions, the Agents SDK traces no list of tools, and a span at its limit loses the reply."""
    counts, (short, long) = imported(traces / "agents_sdk_chat.json", tmp_path)
    assert (counts.missing, short.answer, long.answer) == ({"tools": 2, "turns": 1}, ANSWER, None)
    assert tools_of(short) == {
        "weather": ("Forecasts the weather.", ["city", "days"]),
        "clock": ("Tells the time.", []),
    }


def test_langsmiths_runs_read_the_same_from_parquet(traces, tmp_path):
    import pyarrow.parquet

    runs = [json.loads(line) for line in (traces / "langgraph_runs.json").read_text().splitlines()]
    texts = ("id", "trace_id", "parent_run_id", "name", "run_type", "start_time", "end_time")
    columns = {name: [run.get(name) for run in runs] for name in texts}
    columns |= {name: [json.dumps(run.get(name)) for run in runs] for name in ("inputs", "outputs", "extra")}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "runs.parquet")
    assert imported(tmp_path / "runs.parquet", tmp_path)[0].missing == {}


@pytest.mark.parametrize("name", ["agents_sdk", "pydantic_ai", "langgraph_openinference"])
def test_a_frameworks_trace_trains(traces, tmp_path, model, no_curve, name):
    settings = {"steps": 0, "warm_start_steps": 3, "warm_start_learning_rate": 0.01, "max_context": 512}
    run = etude.train(from_logs=traces / f"{name}.json", run=tmp_path / "run", model=model, **settings)
    losses = [row["loss"] for row in run.metrics()]
    assert len(losses) == 3 and losses[-1] < losses[0]
