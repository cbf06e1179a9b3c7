"""Pushing to the Hub and loading from it, against a stand-in.

The Hub's client reads its address when it is imported, so the commands run in one process of their own.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import etude
from tests.serving.hub_stand_in import TOKEN, Repository, hub
from tests.tiny import Colours

pytestmark = pytest.mark.slow

COMMANDS = """
import contextlib, io, json, os, shlex, sys
import openai
from etude.cli.main import main
from etude.policies.openai_api.addresses import url_of
from etude.serving.server import Server
results = {}

async def serve_one_request(self, bound):
    async with self.running(bound), openai.AsyncOpenAI(base_url=f"{url_of(bound)}/v1", api_key="-") as client:
        messages = [{"role": "user", "content": "Hi"}]
        reply = await client.chat.completions.create(model="", messages=messages, max_tokens=2)
    results["served"] = [reply.model, self.policy.engine.context, self.policy.adapter_sha256]

Server.run = serve_one_request
for name, line in json.loads(sys.argv[1]).items():
    os.environ["HF_TOKEN"] = "" if name == "no token" else sys.argv[2]
    with contextlib.redirect_stderr(io.StringIO()) as errors, contextlib.redirect_stdout(io.StringIO()) as out:
        status = main([*shlex.split(line), "--json"])
    results[name] = {"status": status, "errors": " ".join(errors.getvalue().split()), "out": out.getvalue()}
open("results.json", "w").write(json.dumps(results))
"""
EVAL = "eval tests.tiny:Colours --set latency_tasks=0"
LINES = {
    "no token": "export run --push me/none",
    "push": "export run --out out --push agent",
    "again": "export run --push me/agent",
    "to public": "export run --push me/open --force",
    "publish": "export run --push me/merged --format merged --public --force",
    "publish adapter": "export run --push me/adapter --public",
    "serve": "serve me/agent --port 0",
    "mistyped run": f"{EVAL} --policy runs/secret-plans",
    "mistyped beside a run": "serve kept/secret-plans --port 0",
    "load": f"{EVAL} --policy run --policy me/agent --policy me/merged --out played",
    "seen": f"{EVAL} --policy me/agent --tasks train.json",
    "go on": "train tests.tiny:Colours --model me/agent --run next --steps 0 --set val_limit=0 --set eval_limit=1",
    "dataset": f"{EVAL} --policy reference --tasks me/colours",
    "no dataset": f"{EVAL} --policy reference --tasks me/missing",
    "mistyped": f"{EVAL} --policy reference --tasks data/secret-plans.jsonl",
}


def rows(count):
    return "".join(json.dumps(task) + "\n" for task in Colours.tasks(None, "test")[:count]).encode()


@pytest.fixture(scope="module")
def done(models, tmp_path_factory):
    """What each command gave, the folder that they ran in, and the stand-in afterwards."""
    folder = tmp_path_factory.mktemp("hub")
    quick = {"steps": 0, "warm_start_steps": 3, "warm_start_learning_rate": 0.02, "eval_limit": 2, "val_limit": 0}
    own = {"tool_format": "terse", "max_turns": 2, "max_tokens": 24, "max_context": 333}
    run = etude.train(Colours, model=models("qwen3"), run=folder / "run", test_base=False, **quick, **own)
    (folder / "train.json").write_text(json.dumps([next(iter(run.episodes())).task]))
    etude.export(run, folder / "out")
    shutil.copytree(folder / "out", folder / "kept" / "first")
    (folder / "out" / "notes.txt").write_text("Mine.")
    with hub() as server:
        server.repositories |= {
            "me/open": Repository(False),
            "me/merged": Repository(False, {"adapter_config.json": b"{}", "LICENSE": b"Mine."}),
            "datasets/me/colours": Repository(True, {"train.jsonl": rows(5), "test.jsonl": rows(3)}),
        }
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
        variables |= {"HF_ENDPOINT": server.url, "HF_HOME": str(folder / "home"), "HF_HUB_DISABLE_XET": "1"}
        variables |= {"HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
        variables["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
        subprocess.run(
            [sys.executable, "-c", COMMANDS, json.dumps(LINES), TOKEN], cwd=folder, env=variables, check=True
        )
    return json.loads((folder / "results.json").read_text()), folder, server


def output(result):
    assert result["status"] == 0, result["errors"]
    return json.loads(result["out"])


def test_a_push_is_private_and_holds_the_export_alone(done):
    results, folder, server = done
    assert output(results["push"])["url"] == f"{server.url}/me/agent"
    written = {file.name: file.read_bytes() for file in (folder / "out").iterdir() if file.name != "notes.txt"}
    assert server.repositories["me/agent"] == Repository(True, written)


def test_nothing_is_published_or_replaced_unasked(done):
    results, _, server = done
    for name, words in {"no token": "hf auth login", "again": "--force", "to public": "is a public repo"}.items():
        assert (results[name]["status"], words in results[name]["errors"]) == (2, True)
    assert (server.repositories["me/open"].files, "me/none" in server.repositories) == ({}, False)
    assert output(results["publish"])["path"] is None
    files = server.repositories["me/merged"].files
    assert [name in files for name in ("model.safetensors", "LICENSE", "adapter_config.json")] == [True, True, False]


def test_what_is_published_holds_no_path_of_this_machine(done):
    _, folder, server = done
    above_the_base = str(Path(etude.Run(folder / "run").settings.model).parent).encode()
    assert above_the_base in server.repositories["me/agent"].files["adapter_config.json"]
    for name in "me/merged", "me/adapter":
        files = server.repositories[name].files
        assert b"base_model:" not in files["README.md"]
        assert [file for file, data in files.items() if above_the_base in data or bytes(folder) in data] == []


def test_an_export_is_served_by_its_hub_name_with_its_adapter_and_its_context(done):
    results, folder, _ = done
    assert results["serve"]["status"] == 0, results["serve"]["errors"]
    assert results["served"] == ["me/agent", 333, etude.Run(folder / "run").adapter_sha256]


def test_a_mistyped_run_is_not_looked_up(done):
    results, _, server = done
    assert all(
        "there is no such folder" in results[name]["errors"] for name in ("mistyped run", "mistyped beside a run")
    )
    assert "secret-plans" not in str(server.paths)


def test_an_export_plays_by_its_hub_name_as_its_run_does(done):
    results, folder, _ = done
    run, adapter, merged = (
        list(etude.read_episodes(folder / p["episodes"])) for p in output(results["load"])["policies"]
    )
    assert adapter[0].adapter_sha256 == run[0].adapter_sha256
    tokens = [[episode.traces[0].tokens for episode in episodes] for episodes in (run, adapter, merged)]
    assert tokens[0] == tokens[1] == tokens[2]


def test_it_brings_its_training_tasks_and_its_call_format(done):
    results, folder, _ = done
    assert "are training tasks" in results["seen"]["errors"]
    assert output(results["go on"])["adapter_sha256"] == etude.Run(folder / "run").adapter_sha256
    assert etude.Run(folder / "next").settings.tool_format == "terse"


def test_tasks_come_from_a_datasets_id_and_a_mistyped_file_is_not_looked_up(done):
    results, _, server = done
    assert output(results["dataset"])["policies"][0]["n"] == 3
    assert "is no file, and cannot be read as a dataset" in results["no dataset"]["errors"]
    assert (results["mistyped"]["status"], "secret-plans" in str(server.paths)) == (2, False)
