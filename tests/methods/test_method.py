"""A method in a file of its own trains and resumes, through public names alone."""

import copy
import json
import random
from collections import Counter, defaultdict, deque
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import etude
from tests.tiny import Colours

REPLAY = f"{Path(__file__).parents[2]}/examples/replay_method.py:Replay"
QUICK = {"groups": 3, "group_size": 4, "max_turns": 2, "val_limit": 0, "eval_limit": 2, "learning_rate": 0.01}


pytestmark = pytest.mark.usefixtures("no_curve")


@pytest.fixture
def train(model, tmp_path):
    def run(method, run="run", **settings):
        return etude.train(Colours, run=tmp_path / run, method=method, **{"model": model, **QUICK, **settings})

    return run


def test_a_method_in_another_file_resumes_exactly_with_its_state_and_settings(command, model):
    flags = [f"--set={name}={value}" for name, value in QUICK.items()]
    whole = ["train", "tests.tiny:Colours", "--model", model, "--method", REPLAY, "--set=replayed=2", *flags]
    assert command(*whole, "--run", "unbroken", "--steps", 5)[0] == 0
    assert command(*whole, "--run", "broken", "--steps", 3)[0] == 0
    assert command("train", "--run", "broken", "--steps", 5)[0] == 0
    assert command(*whole[:4], *flags, "--run", "plain", "--steps", 5)[0] == 0
    unbroken, broken, plain = map(etude.Run, ("unbroken", "broken", "plain"))
    assert broken.adapter_sha256 == unbroken.adapter_sha256 != plain.adapter_sha256
    solved = [row["solved_tasks"] for row in broken.metrics()]
    assert solved == [row["solved_tasks"] for row in unbroken.metrics()] and 0 < solved[2] < solved[4]
    assert broken.settings.method_options == {"replayed": 2}
    assert "method_options was" in command("train", "--run", "broken", "--steps", 6, "--set=replayed=3")[2]
    assert "method was 'Replay'" in command(*whole[:4], *flags, "--run", "broken", "--steps", 6)[2]


def test_a_state_comes_back_with_its_types(train):
    loaded = []
    head = torch.nn.Linear(2, 1)

    class Hoarder(etude.Method):
        def __init__(self):
            self.plain = {}

        def examples(self, groups, step):
            self.plain = {
                "stream": random.Random(1).getstate(),
                "by_number": {1: {"a"}, (2, 3): None},
                "recent": deque([0.1, float("inf")], maxlen=2),
                "counts": Counter("aab"),
                "episode": groups[0][0],
                "examples": etude.grpo(groups, skip_ties=False)[:1],
            }
            loaded.append(self.plain)
            return []

        def state_dict(self):
            return self.plain | {"tensor": torch.arange(3.0), "array": np.eye(2)[::-1], "head": head.state_dict()}

        def load_state_dict(self, state):
            loaded.append(state)

    train(Hoarder, steps=1)
    train(Hoarder, steps=1)
    saved, state = loaded
    assert (state.pop("tensor").tolist(), state.pop("array").tolist()) == ([0, 1, 2], [[0, 1], [1, 0]])
    restored = torch.nn.Linear(2, 1)
    restored.load_state_dict(state.pop("head"))
    assert torch.equal(restored.weight, head.weight)
    assert state == saved and state["recent"].maxlen == 2


def test_a_method_collects_for_itself_and_its_advantages_are_stored(model, tmp_path):
    class Branching(etude.Method):
        defaults = {"groups": 1, "max_turns": 3}  # noqa: RUF012

        def collect(self, step):
            [tried] = step.roll_out(step.tasks, n=8)
            longest = max(tried, key=lambda episode: episode.turns)
            return [tried, step.fork(longest, 1, 3)]

        def examples(self, groups, step):
            step.learning_rate = 1e-3
            traces = [episode.traces[0] for episode in groups[1]]
            return [etude.Example(t, t.sampled, [2.0] * len(t.sampled), "policy_gradient") for t in traces]

    run = etude.train(Colours, run=tmp_path, model=model, method=Branching(), steps=2, val_limit=0, eval_limit=1)
    forks = [episode for episode in run.episodes() if episode.forked_at]
    assert [(fork.forked_at, fork.advantages[:2]) for fork in forks] == [(1, [0.0, 2.0])] * 6
    assert len({episode.task_id for episode in run.episodes()}) == 2
    assert all(row["learning_rate"] == 1e-3 and row["ratio_gap"] < 1e-3 for row in run.metrics())


def test_grpo_stores_each_turns_advantage(train):
    run = train("grpo", steps=1, groups=6)
    episodes = list(run.episodes())
    for start in range(0, len(episodes), 4):
        rewards = np.array([episode.reward for episode in episodes[start : start + 4]])
        expected = (rewards - rewards.mean()) / (rewards.std() + 1e-6)
        for episode, advantage in zip(episodes[start : start + 4], expected, strict=True):
            assert episode.advantages == pytest.approx([advantage] * episode.turns)
    assert any(episode.advantages[0] for episode in episodes)


def subclass(**members):
    return type("Mine", (etude.Method,), {"examples": lambda self, groups, step: [], **members})


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("gpro", {}, "Did you mean 'grpo'"),
        ("offline", {}, "--from-logs"),
        (Colours, {}, "not a subclass of etude.Method"),
        (type("Mine", (etude.Method,), {}), {}, "needs an `examples"),
        (subclass(state_dict=lambda self: {}), {}, "needs both"),
        (subclass(__annotations__={"kl": float}, kl=0.1), {}, "declares 'kl'"),
        (REPLAY, {"replayed": "many"}, "Setting replayed = 'many'"),
        (REPLAY, {"method_options": {"replayd": 1}}, "Did you mean 'replayed'"),
        ("grpo", {"replayed": 1}, "Unknown setting 'replayed'"),
        (subclass(examples=lambda self, groups, step: groups), {}, "Return a list of etude.Example"),
        (subclass(collect=lambda self, step: step.roll_out()[0]), {}, "list of lists of episodes"),
        (subclass(collect=lambda self, step: step.roll_out(["test-0"])), {}, "only training tasks"),
        (subclass(collect=lambda self, step: step.metrics.update(loss=1) or []), {}, "figure of Etude's own"),
        (subclass(collect=lambda self, step: setattr(step, "learning_rate", np.nan) or []), {}, "rate .* is nan"),
    ],
)
def test_a_mistake_in_a_method_is_named(train, method, settings, message):
    with pytest.raises(etude.EtudeError, match=message):
        train(method, steps=1, test_base=False, **settings)


@pytest.mark.parametrize(
    ("value", "message"),
    [(object(), "the type object"), (defaultdict(int), r"defaultdict. Store `dict"), (np.array(["a"]), "an array of")],
)
def test_a_state_that_cannot_be_saved_is_refused_before_the_first_step(train, value, message):
    steps = []
    method = subclass(
        collect=lambda self, step: steps.append(step) or [], state_dict=lambda self: {"x": value}, load_state_dict=print
    )
    with pytest.raises(etude.EtudeError, match=message):
        train(method, steps=1, test_base=False)
    assert not steps


def test_an_episode_that_a_method_leaves_out_is_stored_with_no_advantage(train):
    run = train(subclass(examples=lambda self, groups, step: etude.grpo(groups)[:1]), steps=1, groups=6)
    assert sum(any(episode.advantages) for episode in run.episodes()) == 1


def test_grpo_follows_the_runs_settings_inside_a_method_unless_it_is_given_others(train):
    made = {}

    def examples(self, groups, step):
        made.update(groups=groups, following=etude.grpo(groups), own=etude.grpo(groups, negative_weight=1))
        return []

    train(subclass(examples=examples), steps=1, groups=6, negative_weight=0, skip_ties=False)
    assert len(made["following"]) == 24
    assert min(min(example.weights) for example in made["following"]) == 0
    for with_negatives in (made["own"], etude.grpo(made["groups"])):
        assert min(min(example.weights) for example in with_negatives) < 0


def test_arrays_are_taken_as_targets_and_an_example_without_any_is_left_out(train):
    def examples(self, groups, step):
        trace = groups[0][0].traces[0]
        imitated = etude.Example(trace, np.array(trace.written), torch.ones(len(trace.written)))
        step.metrics["written"] = len(trace.written)
        return [imitated, etude.Example(trace, [], [], "policy_gradient")]

    [row] = train(subclass(examples=examples), steps=1, kl=0.1).metrics()
    assert (row["trained_tokens"], row["kl"]) == (row["written"], None)


def test_an_earlier_steps_tokens_need_the_offline_loss(train):
    class Stale(etude.Method):
        old_loss: str = "policy_gradient"
        old = ()

        def examples(self, groups, step):
            old = [replace(example, loss=self.old_loss) for example in self.old]
            self.old = etude.grpo(copy.deepcopy(groups))
            return self.old + old

    with pytest.raises(etude.EtudeError, match='use the loss "offline"'):
        train(Stale, steps=2, groups=6)
    assert len(train(Stale, "offline", steps=2, groups=6, old_loss="offline").metrics()) == 2


def test_a_run_goes_on_from_what_it_stored_in_another_folder_and_without_its_task_file(command, model, monkeypatch):
    Path("tasks.json").write_text(json.dumps(Colours.tasks(None, "train")))
    Path("model").symlink_to(model)
    flags = [f"--set={name}={value}" for name, value in (QUICK | {"val_limit": 3}).items()]
    whole = ["train", "tests.tiny:Colours", "--tasks", "tasks.json", "--model", "model", *flags]
    for run, steps in ("unbroken", 3), ("broken", 1):
        assert command(*whole, "--run", run, "--steps", steps)[0] == 0
    Path("tasks.json").unlink()
    monkeypatch.chdir("unbroken")
    assert command("train", "--run", "../broken", "--steps", 3, "--json")[1]["steps"] == 3
    assert etude.Run("../broken").adapter_sha256 == etude.Run(".").adapter_sha256
    assert "the folder of a run to go on" in command("train", "--run", "absent")[2]
