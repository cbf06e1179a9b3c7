"""The loop: it learns, and holds invariants 4 to 7."""

import errno
import gc
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import filelock
import pytest
import safetensors.torch
import torch

import etude
from etude.evaluation.playing import awaited_once
from etude.training import job
from etude.training.checkpoint import Checkpoint
from tests.tiny import Colours, Library

QUICK = {"groups": 2, "group_size": 4, "max_turns": 2, "val_limit": 4, "eval_limit": 4, "learning_rate": 0.01}


pytestmark = pytest.mark.usefixtures("no_curve")


@pytest.fixture
def train(model, tmp_path):
    def run(env=Colours, tasks=None, run="run", **settings):
        return etude.train(env, tasks, run=tmp_path / run, **{"model": model, **QUICK, **settings})

    return run


def assert_same_run(first, second):
    a, b = Checkpoint.load(first.path), Checkpoint.load(second.path)
    torch.testing.assert_close((a.learner, a.best), (b.learner, b.best), atol=0, rtol=0)
    measured = {"seconds", "peak_memory_mb", "start_validation"}
    assert a.state.model_dump(exclude=measured) == b.state.model_dump(exclude=measured)
    assert [(e.task_id, e.traces) for e in first.episodes()] == [(e.task_id, e.traces) for e in second.episodes()]
    figures = [[(row["step"], row["learning_rate"], row["loss"]) for row in run.metrics()] for run in (first, second)]
    assert figures[0] == figures[1]
    weights = [safetensors.torch.load_file(run.adapter / "adapter_model.safetensors") for run in (first, second)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)


class Hasty(Colours):
    """Name it."""

    def reference(self):
        """Mostly answers without looking, which its pupil cannot get right."""
        if self.task["serial"][-1] in "0369":
            yield "peek", {}
        yield "say", {"colour": self.task["colour"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    "recipe", [{"method": "grpo", "group_size": 8, "learning_rate": 3e-4}, {"method": "explore", "learning_rate": 7e-4}]
)
def test_rl_teaches_a_model_that_guesses_to_look_before_it_answers(train, recipe):
    warm_start = {"warm_start_steps": 100, "warm_start_batch": 16, "warm_start_learning_rate": 0.005}
    run = train(Hasty, steps=24, groups=6, eval_limit=None, val_limit=0, **recipe, **warm_start)
    summary, rows = run.summary, run.metrics()
    assert rows[99]["loss"] < rows[0]["loss"] / 10
    assert summary["success"]["warm_start"] <= 0.4
    assert summary["success"]["final"] >= 0.9
    assert summary["gains"]["final_over_warm_start"]["ci95"][0] > 0
    assert summary["ci95"]["base"][0] <= summary["success"]["base"] <= summary["ci95"]["base"][1]
    assert max(row["ratio_gap"] or 0 for row in rows) < 1e-3
    [score] = etude.evaluate(Hasty, policy=run).policies
    assert score.success == summary["success"]["final"]
    assert [step.tool for step in score.played[0].steps] == ["peek", "say"]


def test_on_step_gets_each_row_after_its_step_is_saved(train, tmp_path):
    seen = []

    def watch(row):
        seen.append((row | {"format": 1}, Checkpoint.load(tmp_path / "run").state.steps))

    run = train(steps=2, warm_start_steps=1, val_limit=0, on_step=watch)
    assert seen == list(zip(run.metrics(), [0, 1, 2], strict=True))


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_a_resumed_run_equals_an_unbroken_one(train, optimizer):
    settings = {"optimizer": optimizer, "warm_start_steps": 2, "kl": 0.1, "validate_every": 3, "epochs": 2}
    assert train(run="broken", steps=2, **settings).summary["steps"] == 2
    assert_same_run(train(run="broken", steps=4, **settings), train(steps=4, **settings))


def test_a_sampled_validation_that_fills_the_tape_does_not_change_the_next_step(train):
    settings = {"eval_temperature": 0.7, "reuse_mb": 1, "validate_every": 1, "warm_start_steps": 1}
    train(run="broken", steps=1, **settings)
    assert_same_run(train(run="broken", steps=3, **settings), train(steps=3, **settings))


def test_a_resume_at_the_end_of_an_epoch_trains_the_next(train):
    tasks = {"tasks": Colours.tasks(None, "train")[:6], "eval_tasks": Colours.tasks(None, "test")}
    train(steps=3, val_limit=0, revisit=0, **tasks)
    run = train(steps=6, val_limit=0, revisit=0, **tasks)
    assert [row["step"] for row in run.metrics()] == [1, 2, 3, 4, 5, 6]
    assert sorted(episode.task_id for episode in run.episodes()) == sorted("012345" * 8)


@pytest.mark.slow
def test_a_step_of_ties_counts_and_the_run_says_why_nothing_is_learned(train):
    class Flat(Colours):
        def success(self, episode):
            return False

    train(Flat, run="broken", steps=2, max_turns=9)
    run = train(Flat, run="broken", steps=3, max_turns=9)
    assert [(row["usable_groups"], row["trained_tokens"]) for row in run.metrics()] == [(0, 0)] * 3
    assert_same_run(run, train(Flat, steps=3, max_turns=9))
    assert "add a partial reward" in run.summary["diagnosis"]


@pytest.mark.parametrize("doomed", range(3, 16))
def test_a_full_disk_at_any_write_loses_at_most_one_step(train, monkeypatch, doomed, tmp_path):
    settings = {"steps": 2, "warm_start_steps": 1, "validate_every": 1, "val_limit": 2, "eval_limit": 2}
    writes, fsync = iter(range(10**6)), os.fsync

    def failing(descriptor):
        if next(writes) == doomed:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(etude.EtudeError, match="the disk is full"):
        patch.setattr(os, "fsync", failing)
        train(run="broken", **settings)
    state, played = Checkpoint.load(tmp_path / "broken").state, list(tmp_path.glob("broken/episodes/*.jsonl"))
    assert len(played) - (state.steps + state.warm_start_steps) <= 1
    assert_same_run(train(run="broken", **settings), train(**settings))


class Signalling(Colours):
    """Name the hidden colour."""

    def close(self):
        if (order := os.environ.get("SIGNAL_AFTER_STEP_ONE")) and Path(order.split(":")[1]).exists():
            del os.environ["SIGNAL_AFTER_STEP_ONE"]
            os.kill(os.getpid(), int(order.split(":")[0]))


@pytest.mark.slow
@pytest.mark.parametrize(("number", "saved"), [(signal.SIGINT, 2), (signal.SIGTERM, 2), (signal.SIGKILL, 1)])
def test_a_signal_in_step_two_leaves_a_run_that_resumes(train, model, tmp_path, number, saved):
    flags = [f"--set={name}={value}" for name, value in QUICK.items()]
    command = [
        "train",
        f"{__file__}:Signalling",
        "--model",
        model,
        "--run",
        tmp_path / "broken",
        "--steps",
        "3",
        *flags,
    ]
    variables = {
        "SIGNAL_AFTER_STEP_ONE": f"{number:d}:{tmp_path}/broken/checkpoint.safetensors",
        "OMP_NUM_THREADS": "1",
    }
    done = subprocess.run(
        [sys.executable, "-m", "etude", *command],
        env=os.environ | variables,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it ignored
    )
    assert done.returncode == (-9 if number == signal.SIGKILL else 128 + number), done.stderr
    assert "Traceback" not in done.stderr
    assert Checkpoint.load(tmp_path / "broken").state.steps == saved
    assert_same_run(train(Signalling, run="broken", steps=3), train(Signalling, steps=3))


def test_success_at_weight_zero_steers_nothing(train):
    class Noisy(Colours):
        noise = Library.noise

    class Inverted(Noisy):
        def success(self, episode):
            return not super().success(episode)

    settings = {"steps": 4, "warm_start_steps": 2, "validate_every": 1, "weights": {"success": 0}}
    first, second = train(Noisy, run="a", **settings), train(Inverted, run="b", **settings)
    assert_same_run(first, second)
    assert first.summary["success"]["final"] == 1 - second.summary["success"]["final"]


def test_without_success_its_figures_are_null(train):
    summary = train(Library, [{"question": f"{n}?"} for n in range(10)], steps=1, max_tokens=8).summary
    assert summary["success"] == {"base": None, "warm_start": None, "final": None}
    assert summary["reward"]["final"] is not None


def test_test_tasks_reach_no_training_and_no_choice(train):
    tasks, test = Colours.tasks(None, "train")[:20], Colours.tasks(None, "test")[:4]
    copies = [{"id": f"copy{n}", "colour": t["colour"], "serial": t["serial"].upper()} for n, t in enumerate(test)]
    validation = [*tasks[:2], test[0]]
    settings = {"steps": 4, "warm_start_steps": 3, "validate_every": 2, "groups": 8}
    run = train(tasks=tasks + copies, val_tasks=validation, eval_tasks=test, **settings)
    assert {episode.task["serial"] for episode in run.episodes()} == {task["serial"] for task in tasks[2:]}
    other = train(tasks=tasks, val_tasks=tasks[:2], eval_tasks=Colours.tasks(None, "test")[9:], run="b", **settings)
    assert_same_run(run, other)


def test_splits_that_are_not_given_are_about_tenths_that_are_never_trained_on(train):
    run = train(tasks=Colours.tasks(None, "train"), steps=1, groups=60, val_limit=100, eval_limit=None)
    trained = {episode.task_id for episode in run.episodes()}
    tested = {episode.task_id for episode in etude.read_episodes(run.path / "eval/final.jsonl")}
    assert (len(trained), len(tested), trained & tested) == (45, 7, set())
    assert {episode.task_id for episode in etude.evaluate(Colours, policy=run).policies[0].played} == tested


def test_the_best_checkpoint_is_kept_when_later_ones_are_worse(train, tmp_path):
    class Fading(Library):
        @etude.reward(weight=100)
        def fade(self, episode):
            return -abs(len(list(folder.glob("episodes/*"))) - 2)

    tasks, settings = [{"question": f"{n}?"} for n in range(20)], {"validate_every": 1, "max_tokens": 8}
    folder = tmp_path / "long"
    long = train(Fading, tasks, run="long", steps=4, **settings)
    folder = tmp_path / "short"
    short = train(Fading, tasks, run="short", steps=2, **settings)
    assert long.summary["kept_step"] == 2
    assert len({(run.adapter / "adapter_model.safetensors").read_bytes() for run in (long, short)}) == 1


def test_unscored_episodes_are_counted_and_a_whole_batch_stops_the_run(train):
    class Flaky(Colours):
        @etude.reward
        def judge(self, episode):
            return 1 / (self.task["colour"] in sound)

    sound = {"red", "blue"}
    [row] = train(Flaky, steps=1, groups=12, val_limit=0).metrics()
    assert 0 < row["unscored"] < row["episodes"]
    sound = set()
    with pytest.raises(etude.EtudeError, match=r"could be scored.*judge: ZeroDivisionError"):
        train(Flaky, steps=2, groups=12, val_limit=0)


def test_minutes_end_a_run_that_has_no_steps(train):
    assert train(minutes=1e-9).summary["steps"] == 0


@pytest.mark.parametrize(("hours", "steps"), [(4.5, 0), (6.5, 2)])
def test_rl_starts_only_if_its_closing_evaluation_fits(train, monkeypatch, hours, steps):
    evaluations = []
    clock = lambda: time.monotonic() + 3600 * len(evaluations)  # noqa: E731
    monkeypatch.setattr(job, "time", SimpleNamespace(monotonic=clock, perf_counter=clock))
    monkeypatch.setattr(job, "awaited_once", lambda *given: evaluations.append(given) or awaited_once(*given))
    summary = train(warm_start_steps=1, steps=2, minutes=60 * hours).summary
    assert (summary["steps"], summary["seconds"] < 3600 * hours) == (steps, True)


def test_episodes_do_not_pile_up(train, monkeypatch):
    live = []

    def count(*_):
        gc.collect()
        live.append(sum(type(item) is etude.Episode for item in gc.get_objects()))

    monkeypatch.setattr("etude.training.reporting.metrics.diagnose", count)
    train(steps=25, max_turns=1)
    assert live[0] == live[1] == live[2] > 0


def test_a_run_folder_in_use_or_with_other_settings_or_other_files_is_refused_untouched(train, tmp_path):
    run = train(steps=1)
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers/thesis.txt").write_text("mine")

    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and path.name != ".lock"}

    before = contents()
    with filelock.FileLock(run.path / ".lock"), pytest.raises(etude.EtudeError, match="in use"):
        train(steps=2)
    with pytest.raises(etude.EtudeError, match="seed was 0 and is now 1"):
        train(steps=2, seed=1)
    with pytest.raises(etude.EtudeError, match="train tasks were different"):
        train(tasks=Colours.tasks(None, "train")[:30], steps=2)
    with pytest.raises(etude.EtudeError, match="holds other files"):
        train(run="papers")
    assert contents() == before


def test_every_stored_file_has_a_version_and_none_is_a_pickle(train):
    run = train(steps=1, warm_start_steps=1)
    assert {path.suffix for path in run.path.rglob("*") if path.is_file()} <= {".json", ".jsonl", ".safetensors", ""}
    records = [json.loads(path.read_text()) for path in run.path.glob("*.json")]
    for path in (run.path / "metrics.jsonl", *run.path.glob("e*/*.jsonl")):
        records += map(json.loads, path.read_text().splitlines())
    assert {record["format"] for record in records} == {Checkpoint.load(run.path).state.format} == {1}
    (run.path / "checkpoint.safetensors").write_bytes(b"\x80\x04K\x01.")
    with pytest.raises(etude.EtudeError, match=r"checkpoint\.safetensors is damaged"):
        train(steps=2, warm_start_steps=1)
    (run.path / "run.json").write_text('{"format": 2}')
    with pytest.raises(etude.EtudeError, match="newer Etude"):
        etude.Run(run.path)


def test_a_run_can_start_another_and_teach_another(train):
    first = train(steps=0, warm_start_steps=40, warm_start_learning_rate=0.01)
    second = train(run="next", model=first, steps=1, kl=0.1, skip_ties=False)
    assert second.summary["success"]["base"] == first.summary["success"]["final"]
    assert second.metrics()[0]["kl"] == pytest.approx(0, abs=1e-8)
    pupil = train(run="pupil", teacher=str(first.path), steps=0, warm_start_steps=2)
    assert all(row["trained_tokens"] for row in pupil.metrics())


def test_a_run_that_starts_from_another_keeps_its_call_format(train):
    first = train(run="first", steps=0, tool_format="terse")
    assert train(steps=0, model=first).settings.tool_format == "terse"
