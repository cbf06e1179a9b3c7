"""Constraints as reward terms in any environment, and schedules of reward and difficulty."""

import pytest

import etude
from etude.core.task import as_task
from etude.rollout.batch import play_groups
from etude.rollout.setup import Setup
from tests.tiny import Colours

TASKS = [{"colour": "red", "serial": n, "difficulty": 1 + n % 2} for n in range(12)]
QUICK = {"groups": 2, "group_size": 2, "max_turns": 2, "val_limit": 0, "eval_limit": 1, "audit": "off"}


class Slogan(etude.Env):
    categories = ("form", "content")

    def prompt(self):
        return "Write a slogan."

    def well_formed(self, episode):
        return bool(episode.answer)

    def constraints(self, episode):
        yield etude.Constraint("short", "form", len(episode.answer) < 12, "It is too long.")
        yield etude.Constraint("loud", "form", episode.answer.endswith("!"))
        yield etude.Constraint("named", self.task.get("category", "content"), "tea" in episode.answer)
        assert "crash" not in episode.answer


class Ruled(Colours):
    categories = ("rules",)

    def constraints(self, episode):
        yield etude.Constraint("peeked", "rules", len(episode.steps) > 1)


def play(text, task=None, **settings):
    ((episode,),) = etude.roll_out(Slogan, [task or {}], etude.ScriptedPolicy([text]), group_size=1, **settings)
    return episode


@pytest.fixture
def train(model, tmp_path, no_curve):
    return lambda env=Ruled, **settings: etude.train(env, TASKS, run=tmp_path, **{"model": model} | QUICK | settings)


@pytest.mark.parametrize(
    ("text", "rewards"), [("More tea!", [5, 3, 1]), ("More tea", [2.5, 1, 0]), ("More", [0.5, 0, 0]), ("", [0, 0, 0])]
)
def test_presets_weigh_micro_macro_and_pass_terms_behind_the_schema_gate(text, rewards):
    assert [play(text, reward=name).reward for name in ("dense", "category", "sparse")] == rewards
    assert play(text).success == (rewards[0] == 5)


def test_a_checker_that_raises_gives_no_pass_and_no_reward():
    policy = etude.ScriptedPolicy(lambda env: [env.task["text"]])
    (score,) = etude.evaluate(Slogan, [{"text": "tea!"}, {"text": "tea crash!"}], policy).policies
    assert (score.success, score.unscored) == (0.5, 1)


def test_a_constraint_in_an_unknown_category_is_named():
    with pytest.raises(etude.EtudeError, match="Did you mean 'content'"):
        play("tea!", {"category": "contents"})


def test_constraints_may_be_async_and_a_call_after_the_final_one_spoils_nothing():
    class Later(Ruled):
        async def constraints(self, episode):
            yield etude.Constraint("twice", "rules", False)
            yield etude.Constraint("twice", "rules", True)

    policy = etude.ScriptedPolicy([[("say", {"colour": "red"}), ("peek", {})]])
    ((episode,),) = etude.roll_out(Later, TASKS[:1], policy, group_size=1)
    assert (episode.components["rules_micro"], episode.metrics["twice"]) == (0.5, 0)


def test_a_judge_turns_off_the_constraints_of_an_unlabelled_task_and_its_defaults_reach_the_options():
    class Labelled(Slogan):
        label, judged_defaults = "gold", {"options": {"peek": False}}
        peek: bool = True

    setup = Setup.of(Labelled, None, {"judge": "some/model"})
    ((episode,),) = play_groups(setup, [as_task({}, 0)], etude.ScriptedPolicy(["crash"]), 1, 1, 0)
    assert (setup.env.peek, episode.error, episode.components) == (False, None, {})


def test_verdicts_are_stored_with_the_episode(tmp_path):
    etude.write_episodes(tmp_path / "e.jsonl", [play("Far too much tea!")])
    (episode,) = etude.read_episodes(tmp_path / "e.jsonl")
    assert episode.constraints[0] == etude.Constraint("short", "form", False, "It is too long.")


def test_stages_change_the_weights_and_open_harder_tasks_across_a_resume(train):
    schedule = [{"reward": "dense", "difficulty": 1, "steps": 2}, {"reward": "sparse"}]
    train(schedule=schedule, steps=1, groups=6)
    run = train(schedule=schedule, steps=4, groups=6)
    early, late = list(run.episodes())[:24], list(run.episodes())[24:]
    assert [row["stage"] for row in run.metrics()] == [0, 0, 1, 1]
    assert {(e.weights["rules_micro"], e.task["difficulty"]) for e in early} == {(1, 1)}
    assert {(e.weights["rules_micro"], e.task["difficulty"]) for e in late} == {(0, 1), (0, 2)}
    assert etude.replay(run, Ruled).rescored == 0 < etude.replay(run, Ruled, reward="dense").rescored


@pytest.mark.parametrize(("wins", "stages"), [(True, [0, 0, 0, 1]), (False, [0, 0, 0, 0])])
def test_a_stage_ends_once_its_success_has_held_for_three_steps(train, wins, stages):
    env = type("Fixed", (Ruled,), {"success": lambda self, episode: wins})
    run = train(env, schedule=[{"success": 0.5}, {"reward": "sparse"}], steps=4)
    assert [row["stage"] for row in run.metrics()] == stages


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ([{"reward": "dense"}, {"reward": "sparse"}], "never ends"),
        ([{"steps": 1}, {"reward": "spars"}], "Did you mean 'sparse'"),
        ([{"steps": 1}, {"difficulty": 0}], "every training task is harder"),
        ([{"success": 0.5, "weights": {"success": 0}}, {}], "success has no weight"),
    ],
)
def test_a_mistake_in_a_schedule_is_named_before_training(train, tmp_path, schedule, message):
    with pytest.raises(etude.EtudeError, match=message):
        train(schedule=schedule)
    assert not list(tmp_path.iterdir())
