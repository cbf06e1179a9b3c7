"""Writes a small sample of all that users store: python -m tests.release.store tests/release/stored/VERSION

Run it once for each release that changes a format. What it wrote for earlier ones is never edited.
"""

import json
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from itertools import product
from pathlib import Path

import httpx2
import openai
import torch
import transformers

import etude
from etude.cli.main import main
from etude.rollout.setup import Setup
from tests.envs.email.mails import ANN, mbox, raw
from tests.release.lock import Lock, locks
from tests.tiny import make_model

QUESTIONS = """\
question,sql
How many customers are there?,SELECT COUNT(*) FROM customers
How many orders are there?,SELECT COUNT(*) FROM orders
How many products are there?,SELECT COUNT(*) FROM products
What is the highest price?,SELECT MAX(price) FROM products
What is the lowest price?,SELECT MIN(price) FROM products
"""
PROGRAM = """\
format = 1

[[components]]
name = "progress"
expression = "decrease(table_distance)"
weight = 0.2
scope = "team"
reason = "Screws must get to the table."
"""
TRAIN = (
    "train sql --model model --tasks questions.csv --run run --set warm_start_steps=1 --set warm_start_batch=1 "
    "--set groups=1 --set group_size=2 --set max_turns=2 --set max_tokens=12 --set lora_rank=1 --set validate_every=1 "
    "--set skip_ties=false --set kl=0.1 --set options.schema_chars=0 --set lora_targets=q_proj,down_proj "
    "--set warm_start_learning_rate=0.05"
).split()
DESIGN = (
    "design assembly --program reward.toml --run design --writer model --set calls=0 --set steps=400 --set copies=2 "
    "--set hidden=4 --set test_episodes=2 --set animate=false"
).split()
LOCK = {"model": "model", "steps": 2, "groups": 2, "group_size": 2, "max_turns": 1, "max_tokens": 24, "lora_rank": 1}
LOCK |= {"lora_targets": ["q_proj", "down_proj"], "learning_rate": 0.02, "validate_every": 2}
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}


def store():
    make_model("model", stored=torch.bfloat16, head_dim=4, **SIZES)
    store_built_in_environments()
    store_own_environment()
    store_logs()
    remove_scratch_files()
    make_paths_relative()


def store_built_in_environments():
    """A run of `sql`, a design and a mail store."""
    Path("questions.csv").write_text(QUESTIONS)
    Path("reward.toml").write_text(PROGRAM)
    Path("mail.mbox").write_bytes(
        mbox(
            raw("Lease", "The lease ends on May 3.", Message_ID="<lease@example.com>"),
            raw("Re: Lease", "It costs 900 a month.", day=2, In_Reply_To="<lease@example.com>"),
            raw("Lunch", "Shall we meet at noon?", day=3),
        )
    )
    for command in [*TRAIN, "--steps", "2"], DESIGN, f"import mail mail.mbox --out mail.sqlite --owner {ANN}".split():
        assert main(command) == 0


def store_own_environment():
    """A run whose search finds successes, with its threshold and its exports, and a run under a local judge."""
    tasks = {"tasks": locks(0, 4), "val_tasks": locks(4, 6), "eval_tasks": locks(6, 8)}
    etude.train(Lock, run="searched", search=8, **tasks, **LOCK)
    etude.calibrate("searched", locks(10, 30), votes=3)
    etude.export("searched", "exports/adapter")
    etude.export("searched", "exports/merged", format="merged")
    etude.train(Lock, run="judged", judge="model", method="best_of", search=4, **tasks, **LOCK)


def store_logs():
    """Recorded logs, their episodes, a reward model of those, and a run from the logs with that model as its judge."""
    record_logs("logs.jsonl")
    etude.import_logs("logs.jsonl", "imported.jsonl")
    tokenizer = transformers.AutoTokenizer.from_pretrained("model", pad_token="<|im_end|>")
    tokenizer.save_pretrained("encoder")
    config = transformers.BertConfig(vocab_size=len(tokenizer), num_attention_heads=2, initializer_range=0.3, **SIZES)
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained("encoder")
    etude.train_reward_model("imported.jsonl", "reward-model", encoder="encoder", learning_rate=0.01)
    shutil.rmtree("encoder")
    settings = {name: LOCK[name] for name in ("model", "groups", "lora_rank", "lora_targets")}
    etude.train(from_logs="imported.jsonl", run="offline", judge="reward-model", steps=1, **settings)


def record_logs(file):
    """An agent tries a right and a wrong code on each of four locks. Its endpoint is a function."""

    def endpoint(request):
        function = {"name": "dial", "arguments": json.dumps({"code": code})}
        message = {"role": "assistant", "tool_calls": [{"id": "call-1", "type": "function", "function": function}]}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls"}
        usage = {"prompt_tokens": 30, "completion_tokens": 5, "total_tokens": 35}
        return httpx2.Response(200, json={"id": f"reply-{episode}", "choices": [choice], "usage": usage})

    recorder = etude.Recorder(file)
    http = httpx2.Client(transport=httpx2.MockTransport(endpoint))
    client = recorder.wrap(openai.OpenAI(base_url="http://127.0.0.1/v1", api_key="unset", http_client=http))
    tools = [tool.schema for tool in Setup.of(Lock).tools.values()]
    for task, code in product(locks(0, 4), ["37", "90"]):
        with recorder.episode(f"{task['id']}-{code}", task_id=task["id"], task=task) as episode:
            messages = [{"role": "user", "content": Lock(task).prompt()}]
            client.chat.completions.create(model="scripted", messages=messages, tools=tools)
        recorder.feedback(episode, reward=code == task["code"], success=code == task["code"])


def remove_scratch_files():
    for file in *Path().rglob(".lock"), *Path().glob("design/work/probes-*"), *Path().glob("*/curve.png"):
        file.unlink()


def make_paths_relative():
    """So that the folder can move."""
    here = f"{Path.cwd()}/"
    for file in Path().rglob("*.json*"):
        file.write_text(file.read_text().replace(here, ""))
    with closing(sqlite3.connect("mail.sqlite", isolation_level=None)) as mail:
        mail.execute("UPDATE mails SET origin = replace(origin, ?, '')", [here])
        mail.execute("VACUUM")
    own_paths = [os.fsencode(path) for path in (Path.cwd(), Path(__file__).parents[2], sys.prefix)]
    for file in filter(Path.is_file, Path().rglob("*")):
        assert not any(path in file.read_bytes() for path in own_paths), f"{file} holds a path of this machine"


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    os.chdir(sys.argv[1])
    with tempfile.TemporaryDirectory() as cache:  # so that no verdict comes from an earlier sample
        os.environ["XDG_CACHE_HOME"] = cache
        store()
