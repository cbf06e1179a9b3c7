"""SIGKILL at any moment, in a write too, leaves a run that resumes to the weights of an unbroken one."""

import multiprocessing
import random
import shutil
import signal
import time

import pytest
import torch

import etude
from etude.training.checkpoint import Checkpoint
from tests.tiny import Colours
from tests.training.test_train import QUICK, assert_same_run

SETTINGS = QUICK | {"warm_start_steps": 3, "steps": 8, "validate_every": 3, "kl": 0.1}


def train(model, folder):
    torch.set_num_threads(1)
    return etude.train(Colours, model=model, run=folder, **SETTINGS)


def kill(processes, model, folder, seconds):
    """Returns the seconds that a run took if it ended first."""
    process = processes.Process(target=train, args=(model, folder))
    process.start()
    started = time.monotonic()
    process.join(seconds)
    process.kill()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return time.monotonic() - started if process.exitcode == 0 else None


@pytest.mark.slow
def test_a_run_killed_at_twenty_random_moments_always_resumes_to_the_unbroken_weights(model, tmp_path):
    processes = multiprocessing.get_context("forkserver")  # so that the moments fall in training, and not in imports
    loaded = (
        "etude.training.loop",
        "etude.training.reporting.curve",
        "transformers.models.llama.modeling_llama",
        "torch._dynamo",
    )
    processes.set_forkserver_preload([*loaded, __name__])
    length = kill(processes, model, tmp_path / "unbroken", None)
    stream, reached = random.Random(0), set()
    for number in range(20):
        folder, share = tmp_path / str(number), (number + stream.random()) / 20
        while took := kill(processes, model, folder, share * length):
            shutil.rmtree(folder)
            length = min(took, 0.9 * length)
        state = Checkpoint.load(folder).state
        reached.add(steps := state.warm_start_steps + state.steps)
        assert len(list(folder.glob("episodes/*.jsonl"))) - steps <= 1
        assert_same_run(train(model, folder), etude.Run(tmp_path / "unbroken"))
    assert len(reached) > 2
