import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

import etude
from etude.envs.sql import shop
from tests.tiny import Colours

TASKS = [
    {"id": n, "question": f"How old is {n}?", "sql": f"SELECT age FROM customers WHERE id = {n}"} for n in (1, 2, 3)
]


@pytest.fixture
def replay(command):
    shutil.copy(shop.path(), "db.sqlite")
    looks = etude.ScriptedPolicy(
        lambda env: [("run_sql", {"sql": env.task["sql"]}), ("submit", {"sql": TASKS[0]["sql"]})]
    )
    etude.write_episodes("e.jsonl", etude.evaluate("sql", TASKS, looks, data="db.sqlite").policies[0].played)
    return lambda *flags, file="e.jsonl": command(
        "replay", file, "--env", "sql", "--data", "db.sqlite", "--json", *flags
    )[:2]


def test_one_changed_row_names_the_episodes_that_saw_it(replay):
    status, result = replay()
    assert (status, result["replayed"], result["diverged"], result["rescored"]) == (0, 3, 0, 0)
    with contextlib.closing(sqlite3.connect("db.sqlite")) as connection, connection:
        connection.execute("UPDATE customers SET age = 111 WHERE id = 2")
    status, result = replay("--failures", "f.jsonl")
    [found] = result["differences"]
    assert (status, found["task_id"], found["where"], found["replayed"]) == (1, "2", "call 1, run_sql", "111")
    assert [task.id for task in etude.read_tasks("f.jsonl")] == ["2", "3"]
    assert replay("--failures", "f.jsonl")[0] == replay("--out", "e.jsonl")[0] == 2


def test_a_new_reward_is_no_difference(replay):
    status, result = replay("--set", "reward=outcome", "--out", "new.jsonl")
    assert (status, result["rescored"]) == (0, 3)
    assert [episode.reward for episode in etude.read_episodes("new.jsonl")] == [1, 0, 0]


@pytest.mark.parametrize("fault", ["error", "timeout", "empty"])
def test_a_fault_is_reproducible_and_replays(replay, fault):
    for out in "a.jsonl", "b.jsonl":
        assert replay("--fault", fault, "--out", out)[1]["injected"] == 3
    first, second = ([[(s.fault, s.result) for s in e.steps] for e in etude.read_episodes(f"{n}.jsonl")] for n in "ab")
    assert first == second
    assert all([kind for kind, _ in steps if kind] == [fault] for steps in first)
    assert replay(file="a.jsonl")[1]["diverged"] == 0


def test_a_policy_plays_on_after_the_fault(replay):
    replay("--fault", "empty", "--policy", "reference", "--out", "a.jsonl")
    assert [(e.steps[0].result, e.success) for e in etude.read_episodes("a.jsonl")] == [("", True)] * 3


def test_a_log_finds_its_tasks_by_prompt(replay):
    Path("log.jsonl").write_text(
        "".join(json.dumps({"messages": e.messages[:-1]}) + "\n" for e in etude.read_episodes("e.jsonl"))
    )
    Path("tasks.json").write_text(json.dumps(TASKS))
    etude.import_logs("log.jsonl", "logged.jsonl")
    assert replay(file="logged.jsonl")[0] == 2
    status, result = replay("--tasks", "tasks.json", file="logged.jsonl")
    assert (status, result["failures"]) == (0, 2)


@pytest.mark.parametrize(
    "limits", [{"max_turns": 2}, {"max_episode_tokens": 9}, {"max_tokens": 3}, {"faults": {"error": 0.5}}]
)
def test_a_models_episodes_replay_as_they_ended(model, limits):
    groups = etude.roll_out(Colours, [{"colour": "red"}], model, seed=0, **{"max_turns": 3} | limits)
    result = etude.replay(groups[0], Colours)
    assert (result.differences, result.rescored) == ([], 0)
    assert [(e.end, e.traces) for e in result.episodes] == [(e.end, e.traces) for e in groups[0]]


def test_faults_strike_at_their_rate_and_follow_the_seed():
    def struck(seed):
        [group] = etude.roll_out(
            Colours, [{"colour": "red"}], "reference", seed=seed, group_size=200, faults={"empty": 0.25}
        )
        return [episode.steps[0].fault for episode in group]

    assert struck(0) == struck(0) != struck(1)
    assert 30 < struck(0).count("empty") < 70


def test_scoring_that_now_breaks_is_a_difference_and_an_episode_that_broke_is_no_failure():
    class Broken(Colours):
        """Name the hidden colour."""

        def success(self, episode):
            raise KeyError("gold")

    [[sound, lost]] = etude.roll_out(Colours, [{"colour": "red"}], "reference", group_size=2)
    result = etude.replay([sound, lost.model_copy(update={"end": "error"})], Broken)
    assert [(found.kind, found.replayed) for found in result.differences] == [("error", "success: KeyError: 'gold'")]
