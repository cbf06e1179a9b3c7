"""Writes a small sample of all that users store: python -m tests.release.store tests/release/stored/VERSION

Run it once for each release that changes a format. What it wrote for earlier ones is never edited.
"""

import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import torch

from etude.cli.main import main
from tests.envs.email.mails import ANN, mbox, raw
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


def store():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 4}
    make_model("model", stored=torch.bfloat16, **sizes)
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
    here = f"{Path.cwd()}/"
    for file in Path().rglob("*.json*"):  # so that the folder can move
        file.write_text(file.read_text().replace(here, ""))
    with closing(sqlite3.connect("mail.sqlite", isolation_level=None)) as mail:
        mail.execute("UPDATE mails SET origin = replace(origin, ?, '')", [here])
        mail.execute("VACUUM")
    for file in *Path().rglob(".lock"), *Path().glob("design/work/probes-*"), Path("run/curve.png"):
        file.unlink()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    os.chdir(sys.argv[1])
    store()
