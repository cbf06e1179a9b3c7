import itertools
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

import etude
from etude.core.episode import Trace
from etude.learning.distributed import balance
from etude.learning.examples import Example
from tests.scaling.vllm_stand_in import standing_in

ENV = "tests.tiny:Library"
SETTINGS = {
    "groups": 3,
    "group_size": 3,
    "max_turns": 2,
    "max_tokens": 16,
    "val_limit": 0,
    "tree_tokens": 160,
    "kl": 0.1,
}


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    command = [sys.executable, "-m", "torch.distributed.run", *place, "-m", "--", "etude", *map(str, arguments)]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    return subprocess.run(
        command, capture_output=True, text=True, cwd=Path(__file__).parents[2], env=os.environ | loopback, timeout=300
    )


@pytest.fixture
def pair(model, tmp_path):
    """Trains one run in this process and one under two learners, and gives each one's checkpoint and metrics."""
    tasks = tmp_path / "tasks.json"
    tasks.write_text(json.dumps([{"question": f"{n} " * (5 + 9 * n)} for n in range(8)]))

    def train(steps, shared=(), **own):
        settings = SETTINGS | dict(shared)
        etude.train(ENV, tasks, model=model, run=tmp_path / "one", steps=steps, **settings)
        flags = [f"--set={name}={value}" for name, value in (settings | own).items()]
        done = torchrun(
            "train",
            ENV,
            "--tasks",
            tasks,
            "--model",
            model,
            "--run",
            tmp_path / "two",
            "--steps",
            steps,
            "--json",
            *flags,
        )
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout)["steps"] == steps
        folders = tmp_path / "one", tmp_path / "two"
        return [(safetensors.torch.load_file(f / "checkpoint.safetensors"), etude.Run(f).metrics()) for f in folders]

    return train


def assert_alike(one, two):
    """AdamW's first moment is a running mean of the gradients themselves."""
    for kind in "exp_avg/", "adapter/":
        expected, found = (
            torch.cat([x.flatten() for name, x in sorted(side[0].items()) if name.startswith(kind)])
            for side in (one, two)
        )
        assert expected.norm() > 0 and (found - expected).norm() < 1e-4 * expected.norm()
    for name in "loss", "grad_norm", "kl", "trained_tokens":
        assert [row[name] for row in two[1]] == pytest.approx([row[name] for row in one[1]], rel=1e-3, abs=1e-6)


@pytest.mark.slow
def test_two_learners_give_the_gradient_of_one_and_resume(pair):
    assert_alike(*pair(1))
    one, two = pair(3)
    assert_alike(one, two)
    assert two[1][0]["computed_tokens"] != one[1][0]["computed_tokens"]  # both shares hold the common prefix


@pytest.mark.slow
def test_two_learners_with_sharded_weights_do_too(pair, model):
    with standing_in(model) as vllm:
        # Whitening looks at the first rows that are computed, which are others when no trunk outlasts its pass.
        shared = {"vllm": vllm.url, "epochs": 2, "whiten": False}
        assert_alike(*pair(1, shared, fsdp="true"))
        assert_alike(*pair(2, shared, fsdp="true", activation_checkpointing="true"))


@pytest.mark.slow
def test_sharded_learners_whiten_and_sample_on_a_ray_worker(pair):
    one, two = pair(1, fsdp="true", workers=1)
    assert two[1][0]["reward"] == pytest.approx(one[1][0]["reward"])
    assert one[0].keys() == two[0].keys() and any(name.startswith("inputs/") for name in two[0])


@pytest.mark.slow
def test_a_follower_can_be_stopped_when_the_first_process_refuses_its_input(model, tmp_path):
    done = torchrun("train", ENV, "--model", model, "--run", tmp_path, "--tasks", tmp_path / "absent.jsonl")
    assert done.returncode and "absent.jsonl" in done.stderr and "forcefully" not in done.stderr


def test_sharding_is_refused_without_several_learners(model, tmp_path):
    with pytest.raises(etude.EtudeError, match="torchrun"):
        etude.train(ENV, [{"question": "a"}], model=model, run=tmp_path, fsdp=True)


@given(st.lists(st.lists(st.integers(0, 1), min_size=2, max_size=9), max_size=7), st.integers(1, 3))
def test_shares_hold_each_example_once_and_no_other_cuts_are_more_even(sequences, count):
    def nodes(numbers):
        return len({tuple(sequences[n][:stop]) for n in numbers for stop in range(1, len(sequences[n]))})

    parts = balance([Example(Trace(tokens=tokens), [len(tokens) - 1], [1.0]) for tokens in sequences], count)
    order = [number for part in parts for number in part]
    assert len(parts) == count and sorted(order) == list(range(len(sequences)))
    ways = itertools.combinations_with_replacement(range(len(order) + 1), count - 1)
    best = min(max(nodes(order[a:b]) for a, b in itertools.pairwise((0, *cuts, len(order)))) for cuts in ways)
    assert max(map(nodes, parts)) == best
