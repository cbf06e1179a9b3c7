import json
import math
import tracemalloc
from pathlib import Path

import pytest
import torch

import etude
from etude.core.episode import ToolCall
from etude.learning.losses import truncated
from etude.learning.objective import Objective
from etude.methods.logged_episodes import LoggedEpisodes
from etude.methods.offline import Pools, advantage_weighted, best_episodes
from etude.training.judged_logs import judged_logs
from tests.tiny import Colours, text
from tests.training.test_judged import LikesGreen

RL = {"steps": 10, "warm_start_steps": 0, "learning_rate": 0.01, "groups": 3}


def record(colour, task=0, **more):
    call = {"id": "c", "function": {"name": "say", "arguments": {"colour": colour}}}
    [[sample]] = etude.roll_out(Colours, [{"colour": "red"}], "reference", group_size=1)
    messages = [*sample.messages[:2], {"role": "assistant", "content": None, "tool_calls": [call]}]
    return {"messages": messages, "tools": sample.tools, "task_id": task, **more}


def logs(folder, alone=False, rewarded=True):
    colours = ["red", "green", "blue"] * 4
    records = [
        record(c, n if alone else n // 3, reward=int(c == "green") if rewarded else None) for n, c in enumerate(colours)
    ]
    (folder / "log.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
    return folder / "log.jsonl"


def lead(policy):
    """How much likelier the policy is to say green than red, in log-odds."""
    policy = etude.LocalPolicy(policy)
    episodes = [
        etude.Episode(task_id="0", **{k: r[k] for k in ("messages", "tools")}) for r in map(record, ("green", "red"))
    ]
    learner = etude.Learner(policy, learning_rate=0, whiten=False)
    green, red = (learner.update(etude.imitation([episode], policy)) for episode in episodes)
    return red.loss * red.trained_tokens - green.loss * green.trained_tokens


@pytest.mark.parametrize(
    ("alone", "settings"),
    [
        (False, RL),
        (True, RL),
        (False, {"steps": 0, "warm_start_steps": 10, "warm_start_learning_rate": 0.01}),
        (False, RL | {"judge": LikesGreen()}),
    ],
    ids=["groups", "one episode a task", "imitation", "judged"],
)
def test_logs_alone_teach_what_they_reward(tmp_path, model, alone, settings):
    file = logs(tmp_path, alone, "judge" not in settings)
    run = etude.train(from_logs=file, run=tmp_path / "run", model=model, **settings)
    assert lead(run) > lead(model) + 0.2


@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one_and_online_training_goes_on(command, tmp_path, model):
    train = ["train", "--from-logs", logs(tmp_path), "--model", model, "--set", "warm_start_steps=2"]
    for run, steps in ("a", 3), ("b", 1), ("b", 3):
        assert command(*train, "--run", run, "--steps", steps)[0] == 0
    assert len({Path(run, "adapter/adapter_model.safetensors").read_bytes() for run in "ab"}) == 1
    assert command("train", "--run", "b", "--steps", 4, "--json")[1]["steps"] == 4
    logs(tmp_path, alone=True)
    assert "logged tasks were different" in command(*train, "--run", "a", "--steps", 4)[2]
    assert etude.train(Colours, run="c", model="a", steps=1, eval_limit=2, val_limit=0).summary["steps"] == 1


def test_logs_without_rewards_or_of_held_out_tasks_are_refused(command, tmp_path, model):
    assert "Give --judge" in command("train", "--from-logs", logs(tmp_path, rewarded=False), "--model", model)[2]
    assert "--from-logs" in command("train")[2]
    with pytest.raises(etude.EtudeError, match="prompt of a held-out task"):
        etude.train(Colours, from_logs=logs(tmp_path), model=model)


def test_only_the_best_are_imitated_and_a_logged_call_is_trained(tmp_path, model):
    etude.import_logs(logs(tmp_path), tmp_path / "out.jsonl")
    policy = etude.LocalPolicy(model)
    episodes = LoggedEpisodes.kept(etude.read_episodes(tmp_path / "out.jsonl"))
    [example] = etude.imitation([episodes[place] for place in best_episodes(episodes)], policy)
    assert text(policy, [example.trace.tokens[n] for n in example.targets]).startswith('say(colour="green")')


def test_stored_ids_and_log_probs_are_used_and_survive_a_file(tmp_path, model):
    policy = etude.LocalPolicy(model)
    [group] = etude.roll_out(Colours, [{"colour": "red"}], policy, seed=0, max_turns=2)
    for number, episode in enumerate(group):
        episode.reward = number
    etude.write_episodes(tmp_path / "e.jsonl", group)
    before, after = (
        advantage_weighted([g], policy, "group") for g in (group, list(etude.read_episodes(tmp_path / "e.jsonl")))
    )
    assert before == after
    assert [(e.as_sampled, e.trace) for e in after] == [(True, episode.traces[0]) for episode in group]


def test_a_turns_logged_total_sets_its_importance_weight(model):
    fields = [{k: r[k] for k in ("messages", "tools")} for r in map(record, ("green", "red"))]
    group = [etude.Episode(task_id="0", reward=n, turn_logprobs=[[], [-3.0]][n], **f) for n, f in enumerate(fields)]
    examples = advantage_weighted([group], etude.LocalPolicy(model), "group")
    first, reference = len(examples[0].targets), -torch.arange(float(sum(len(e.targets) for e in examples)))
    old = Objective.of(examples, reference, etude.Settings()).behaviour_N
    assert (old[:first].tolist(), float(old[first:].sum())) == (reference[:first].tolist(), pytest.approx(-3, abs=1e-3))


def test_importance_weights_are_capped_and_have_a_floor_only_for_good_tokens():
    logprobs = torch.tensor([math.log(ratio) for ratio in (0.1, 0.1, 5, 5)], requires_grad=True)
    truncated(logprobs, torch.zeros(4), torch.tensor([1.0, -1, 1, -1]), 0.2, 0.28).sum().backward()
    assert logprobs.grad.tolist() == pytest.approx([-0.8, 0.1, -1.28, 1.28])


def test_complaints_and_turns_of_weight_0_are_not_imitated(tmp_path, model):
    cut = record("red", reward=-1)
    cut["messages"][-1]["finish_reason"] = "length"
    (tmp_path / "log.jsonl").write_text(json.dumps(cut) + "\n" + json.dumps(record("green")))
    etude.import_logs(tmp_path / "log.jsonl", tmp_path / "out.jsonl")
    episodes = LoggedEpisodes.kept(etude.read_episodes(tmp_path / "out.jsonl"))
    assert (best_episodes(episodes), len(etude.imitation(episodes, etude.LocalPolicy(model)))) == ([], 1)


def test_the_logs_stay_on_disk_and_are_read_as_a_list_is(tmp_path):
    def episode(number):
        messages = [
            {"role": "user", "content": f"{number % 50}?"},
            {"role": "assistant", "content": f"{number}" * 9000},
        ]
        return etude.Episode(task_id="t", messages=messages, reward=number)

    tracemalloc.start()
    kept = LoggedEpisodes.kept(map(episode, range(200)), tmp_path)
    chosen = best_episodes(kept), Pools.of(kept, 4, 0).groups[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (chosen, kept.tasks) == ((list(range(150, 200)), [1, 51, 101, 151]), 50)
    assert peak < 2**20 and list(tmp_path.iterdir()) == []  # their text has 4.4 MB
    assert (kept[-1], kept[3:5], len(list(kept))) == (episode(199), [episode(3), episode(4)], 200)


def test_episodes_of_one_total_form_a_group_if_their_turns_earned_differently():
    def episode(*rewards):
        steps = [ToolCall(turn=turn, tool="f", arguments={}, result="", reward=r) for turn, r in enumerate(rewards)]
        return etude.Episode(task_id="t", messages=[{"role": "assistant", "content": ""}] * 2, steps=steps, reward=1)

    for last, groups in (episode(1, 0), 0), (episode(0, 1), 1):
        assert len(Pools.of(LoggedEpisodes.kept([*[episode(1, 0)] * 70, last]), 4, 0).groups) == groups


def test_logs_are_judged_a_part_at_a_time_and_only_once(tmp_path, monkeypatch):
    monkeypatch.setattr("etude.training.judged_logs._EPISODES_AT_ONCE", 4)
    etude.import_logs(logs(tmp_path, rewarded=False), tmp_path / "out.jsonl")
    episodes = list(etude.read_episodes(tmp_path / "out.jsonl"))
    whole = etude.score(episodes, LikesGreen()).episodes
    judge = LikesGreen()
    for _ in range(2):
        assert list(judged_logs(episodes, judge, tmp_path / "judged.jsonl")) == whole
    assert judge.usage.episodes == 12
