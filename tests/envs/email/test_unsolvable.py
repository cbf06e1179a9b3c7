"""A task that no agent could solve can be played, and gets no verdict and no reward."""

import json
from pathlib import Path

import pytest

import etude
from etude.envs.email import EmailEnv
from tests.envs.email.mails import ANN, play, raw, store

SOUND = {"question": "When is the Orion demo?", "answer": "May 3", "inbox_address": ANN, "message_ids": ["<a@x>"]}
UNSOLVABLE = [
    (SOUND | {"inbox_address": "x@y.z"}, "no mailbox is x@y.z's"),
    (SOUND | {"inbox_address": "x@y.z", "answer": None}, "no mailbox is x@y.z's"),
    (SOUND | {"message_ids": ["<c@x>"]}, "in another mailbox"),
    (SOUND | {"query_date": "2024-04-04"}, "after the query_date"),
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mail")
    store(folder, raw("Pay", "Paid on May 3.", Message_ID="<c@x>"), owner="cy@example.com")
    return store(folder, raw("Orion demo", "It is on May 3.", day=5, Message_ID="<a@x>"))


@pytest.mark.parametrize(("task", "reason"), UNSOLVABLE)
@pytest.mark.parametrize("last", [("give_up", {}), ("answer", {"text": "May 3", "sources": ["2"]})])
def test_it_is_played_to_the_end_and_left_unscored_with_the_reason(data, task, reason, last):
    episode = play(data, ("search", {"query": "Orion"}), last, task=task)
    assert (episode.end, len(episode.steps)) == ("final", 2)
    assert (episode.success, episode.reward, episode.components, episode.metrics) == (None, None, {}, {})
    assert reason in episode.error


@pytest.mark.parametrize("task", [task for task, _ in UNSOLVABLE])
def test_it_stays_among_the_tasks_so_that_a_stored_split_holds(data, task):
    assert EmailEnv.prepare(task, data) == task


@pytest.mark.parametrize(
    "task", [SOUND, SOUND | {"message_ids": ["<c@x>", "<a@x>"]}, SOUND | {"answer": None, "query_date": "2024-04-04"}]
)
def test_a_task_is_scored_if_it_needs_no_hidden_mail(data, task):
    [[episode]] = etude.roll_out("email", [task], "reference", data=data, group_size=1)
    assert episode.success and episode.reward > 0


def test_the_command_plays_it(command, data):
    file = Path("tasks.jsonl")
    file.write_text(json.dumps(SOUND | {"id": "a", "query_date": "2024-04-04"}))
    words = "play", "email", "--data", data, "--tasks", file, "--task", "a", "--call", "give_up", "{}", "--json"
    episode = command(*words)[1]
    assert (episode["end"], episode["reward"]) == ("final", None)


def test_it_is_left_out_of_the_success_rate(data):
    tasks = [SOUND, *(task | {"question": f"Question {n}?"} for n, (task, _) in enumerate(UNSOLVABLE))]
    [score] = etude.evaluate("email", policy="reference", tasks=tasks, data=data).policies
    assert (score.success, score.unscored) == (1, len(UNSOLVABLE))


def test_it_has_no_reward_for_a_judge_to_add_to(data):
    task = {"question": "When is it?", "inbox_address": "x@y.z"}
    policy = etude.ScriptedPolicy([("give_up", {})])
    settings = {"reward": "outcome", "weights": {"success": 0}, "group_size": 1}
    [[episode]] = etude.roll_out("email", [task], policy, data=data, **settings)
    assert (episode.end, episode.reward) == ("final", None)
