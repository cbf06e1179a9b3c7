"""The tutorial runs as printed, on a tiny model. What needs no model prints what the page shows."""

import runpy
import shutil
import sys
from pathlib import Path

import pytest

import etude
from etude.rollout.setup import Setup
from tests.release.test_manual import blocks, commands
from tests.serving.hosted import served

PAGE = "docs/tutorial.md"
ORDERS, CLIENT = blocks(PAGE, "python")
COMMANDS = {words[0]: words for words in commands(PAGE)}


@pytest.fixture
def folder(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(model, "HuggingFaceTB/SmolLM2-135M-Instruct")
    Path("orders.py").write_text(ORDERS)
    runpy.run_path("orders.py", run_name="__main__")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("orders", None)


def is_shown(output):
    return f"\n{output.strip()}\n```" in (Path(__file__).parents[2] / PAGE).read_text()


def test_the_tasks_and_the_played_episode_are_those_shown(folder, command):
    assert is_shown(Path("questions.jsonl").read_text().splitlines()[0])
    status, output, _ = command(*COMMANDS["play"])
    assert status == 0 and is_shown(output)


@pytest.mark.slow
def test_the_agent_is_checked_trained_asked_and_served(folder, command, monkeypatch, capfd):
    status, output, _ = command(*COMMANDS["check"])
    assert status == 0 and is_shown(output)

    def with_few_held_out_tasks(env, data=None, *layers, of=Setup.of):
        return of(env, data, *layers, {"eval_limit": 4, "val_limit": 4})

    monkeypatch.setattr(Setup, "of", with_few_held_out_tasks)
    assert command(*COMMANDS["train"])[0] == 0
    run = etude.Run(COMMANDS["serve"][1])
    assert (run.summary["warm_start_steps"], run.summary["steps"]) == (2, 8)
    status, output, _ = command(*COMMANDS["ask"])
    assert status == (1 if "gave no answer" in output else 0) and "Has my parcel 7311 left yet?" in output

    with served(etude.LocalPolicy(run)) as client:
        exec(compile(CLIENT.replace("http://127.0.0.1:8000/v1", str(client.base_url)), "client.py", "exec"), {})
    assert capfd.readouterr().out.startswith(('track {"order": ', 'answer {"city": '))
