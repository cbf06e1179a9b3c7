import json
import os
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest
import torch

import etude
from etude.rollout.backends.ray_workers import _Worker
from tests.scaling.vllm_stand_in import standing_in

ENV = """
import os, pathlib, signal
import etude
from tests.tiny import Colours

class Watched(Colours):
    def metrics(self, episode):
        mark = pathlib.Path(self.data or "", "kill")
        if self.data and mark.exists() and self.task["serial"] in mark.read_text().split():
            if "always" not in mark.read_text():
                mark.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return {"pid": os.getpid()}
"""
QUICK = {
    "method": "grpo",
    "groups": 4,
    "group_size": 4,
    "max_turns": 2,
    "eval_limit": 4,
    "val_limit": 0,
    "temperature": 1.5,
}
QUICK |= {"learning_rate": 0.01, "skip_ties": False, "revisit": 0}


@pytest.fixture
def train(model, tmp_path, monkeypatch):
    (tmp_path / "env.py").write_text(ENV)
    monkeypatch.chdir(Path(__file__).parents[2])
    return lambda name, **settings: etude.train(
        f"{tmp_path}/env.py:Watched", model=model, data=str(tmp_path), run=tmp_path / name, **QUICK | settings
    )


def played(run):
    return [(episode.id, episode.task_id, episode.messages) for episode in run.episodes()]


@pytest.mark.slow
def test_two_workers_play_what_one_process_does_even_if_one_is_killed_mid_step(train, tmp_path):
    alone, addresses = train("alone", steps=4), set()

    def look(row):
        for child in psutil.Process().children(recursive=True) if row["step"] == 1 else ():
            assert "dashboard.py" not in str(child.cmdline())  # it would ask cloud metadata addresses
            addresses.update(c.laddr.ip for c in child.net_connections() if c.status == psutil.CONN_LISTEN)

    (tmp_path / "kill").write_text(list(alone.episodes())[16 + 4].task["serial"])
    shared = train("shared", steps=4, workers=2, on_step=look)
    assert not (tmp_path / "kill").exists() and played(shared) == played(alone)
    assert all(row["ratio_gap"] < 1e-3 and row["lag"] == 0 for row in shared.metrics())
    pids = [episode.metrics["pid"] for episode in shared.episodes()]
    assert len(set(pids)) == 3 and os.getpid() not in pids
    assert all(len(set(pids[start : start + 4])) == 1 for start in range(0, len(pids), 4))
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@pytest.mark.slow
def test_workers_sample_ahead_through_vllm_and_a_resume_loses_no_task(train, model):
    def stop(row):
        if row["step"] == 3:
            raise KeyboardInterrupt

    with standing_in(model) as vllm:
        with pytest.raises(KeyboardInterrupt):
            train("ahead", steps=5, workers=2, steps_ahead=2, vllm=vllm.url, on_step=stop)
        assert vllm.most_at_once <= 4 and not vllm.adapters
    run = train("ahead", steps=5)
    assert [row["lag"] for row in run.metrics()] == [0, 1, 2, 0, 0]
    assert [row["ratio_gap"] > 1e-2 for row in run.metrics()] == [False, True, True, False, False]
    assert Counter(e.task_id for e in run.episodes()) == Counter(e.task_id for e in train("plain", steps=5).episodes())


@pytest.mark.slow
def test_a_cluster_is_joined_and_tasks_that_always_kill_their_worker_stop_the_run(model, tmp_path):
    (tmp_path / "env.py").write_text(ENV)
    (tmp_path / "kill").write_text("always " + " ".join(f"train-{n}" for n in range(60)))
    flags = [f"{tmp_path}/env.py:Watched", "--model", model, "--data", str(tmp_path), "--run", str(tmp_path / "run")]
    flags += ["--set=eval_limit=2"]
    script = f"""
import subprocess, sys, etude
from etude.rollout.backends.ray_cluster import cluster
flags = {flags}
with cluster(etude.Settings(workers=1)):
    import ray
    address = ray.get_runtime_context().gcs_address
    sys.exit(subprocess.call([sys.executable, "-m", "etude", "train", *flags, "--ray-address", address]))
"""
    local = {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")])}
    local["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # or the one who joins swaps loopback for this machine's address
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | local, timeout=240)
    assert done.returncode == 2 and "died 4 times on the same tasks" in done.stderr, done.stderr
    assert len([json.loads(line) for line in (tmp_path / "run/eval/base.jsonl").open()]) == 2


def test_an_address_where_nothing_listens_is_refused_at_once(train):
    with socket.socket() as idle, pytest.raises(etude.EtudeError, match=r"Cannot join Ray at 127.*refused"):
        idle.bind(("127.0.0.1", 0))
        train("run", ray_address=f"127.0.0.1:{idle.getsockname()[1]}")


def test_sampling_ahead_needs_workers(train):
    with pytest.raises(etude.EtudeError, match="Give --workers"):
        train("run", steps_ahead=1)


@pytest.mark.slow
def test_no_step_that_was_sampled_ahead_counts_in_the_next_stage(train):
    schedule = [{"weights": {"success": 2}, "steps": 2}, {"weights": {"success": 3}}]
    run = train("staged", steps=5, workers=1, steps_ahead=2, schedule=schedule)
    assert [(row["stage"], row["lag"]) for row in run.metrics()] == [(0, 0), (0, 1), (1, 0), (1, 1), (1, 2)]
    assert [episode.weights["success"] for episode in run.episodes()][::16] == [2, 2, 3, 3, 3]


def worker(**settings):
    return _Worker("tests.tiny:Colours", None, etude.Settings.of(settings), str(Path.cwd()), torch.get_num_threads())


def test_a_worker_that_cannot_reach_vllm_says_so_before_it_plays(model):
    with standing_in(model) as vllm:
        worker(model=model, vllm=vllm.url).ready()
    with pytest.raises(etude.EtudeError, match=r"On a worker: vLLM at http.* failed"):
        worker(model=model, vllm=vllm.url, retries=0).ready()


def test_a_worker_on_a_cpu_serves_a_learner_with_a_gpus_settings(model):
    assert worker(model=model, device="cuda", attention="flex").policy.engine.device.type == "cpu"
