import json
import shutil
from pathlib import Path

import pytest
import torch

import etude
from etude.methods.imitation import transcribed
from etude.methods.step import Favourite
from etude.rollout.setup import Setup
from etude.training.checkpoint import Checkpoint
from etude.training.judging import Judging
from tests.rewards.judging import by_answer
from tests.tiny import Colours

SMALL = {"groups": 4, "group_size": 6, "eval_limit": 12, "val_limit": 6, "max_turns": 2, "learning_rate": 0.01}


class LikesGreen(etude.Judge):
    def rate(self, case):
        return [float('say(colour="green")' in str(case.context + attempt)) for attempt in case.attempts]


class Inverted(Colours):
    """Name the hidden colour."""

    def success(self, episode):
        return not super().success(episode)


@pytest.mark.slow
def test_the_judge_alone_is_learned_and_success_steers_nothing(tmp_path, model):
    runs = [
        etude.train(
            env, run=tmp_path / env.__name__, model=model, judge=LikesGreen(), steps=8, validate_every=4, **SMALL
        )
        for env in (Colours, Inverted)
    ]
    assert len({(run.adapter / "adapter_model.safetensors").read_bytes() for run in runs}) == 1
    summary = runs[0].summary
    assert summary["reward"]["base"] < summary["reward"]["final"] == 1
    assert summary["judge"]["episodes"] > 8 * 24


def test_a_judge_stands_beside_other_components_and_never_beside_gold_ones_by_default():
    assert Setup.of("sql", None, {"judge": "j"}).weights == {"success": 0, "process": 0, "steps": 1, "judge": 1}
    assert Setup.of("sql", None, {"judge": "j"}).settings.warm_start_steps == 0
    assert {name for name, weight in Setup.of("email", None, {"judge": "j"}).weights.items() if weight} == {
        "steps",
        "judge",
    }
    assert Setup.of(Colours, None, {"judge": "j", "weights": {"success": 2}}).weights["success"] == 2


@pytest.mark.parametrize(("env", "more"), [("sql", {}), ("email", {"inbox_address": "jonas@example.com"})])
def test_tasks_without_gold_answers_train_with_a_judge(command, server, model, env, more):
    server.answer = by_answer
    Path("q.jsonl").write_text("".join(json.dumps({"question": f"Where is {n}?"} | more) + "\n" for n in range(10)))
    small = [f"--set={name}" for name in ("groups=1", "group_size=2", "max_tokens=9", "max_turns=1")]
    train = ["train", env, "--tasks", "q.jsonl", "--run", "r", "--model", model, "--steps", 1, *small, "--json"]
    assert "give --judge" in command(*train)[2]
    status, summary, _ = command(*train, "--judge", server.policy)
    assert (status, summary["success"]["final"], summary["reward"]["final"]) == (0, None, 0)
    assert all(episode.verdict and not episode.error for episode in etude.Run("r").episodes())
    calls = len(server.seen)
    assert command("ask", "r", "Where?", "--set", "votes=2", "--json")[1]["steps"]
    assert (command("eval", env, "--policy", "r")[0], len(server.seen)) == (2, calls)
    [score] = command("eval", env, "--policy", "r", "--judge", server.policy, "--json")[1]["policies"]
    assert (score["success"], next(etude.read_episodes(score["episodes"])).verdict.judge) == (None, server.policy)


@pytest.mark.parametrize("judge", [None, LikesGreen()])
def test_a_rubric_that_no_judge_would_read_is_refused(tmp_path, model, judge):
    with pytest.raises(etude.EtudeError, match="rubric"):
        etude.train(Colours, run=tmp_path, model=model, judge=judge, rubric="Be kind.")


def test_the_budget_holds_across_resumes(tmp_path, server, model):
    server.answer = by_answer
    settings = SMALL | {"prices": {"big": (1000, 0)}, "judge_cache": None, "steps": 9, "judge": server.policy}
    for budget in 6.5, 6.5, 9.5:
        with pytest.raises(etude.EtudeError, match="judge_budget"):
            etude.train(Colours, run=tmp_path, model=model, judge_budget=budget, **settings)
        assert len(server.seen) == int(budget)


@pytest.mark.parametrize(("call", "imitated"), [(("say", {"colour": "red"}), True), (("peek", {}), False)])
def test_without_success_a_demonstration_must_finish_and_has_no_reward_until_judged(tmp_path, model, call, imitated):
    class Shown(Colours):
        def reference(self):
            yield from [call] * 2

    run = etude.train(Shown, run=tmp_path, model=model, judge=LikesGreen(), steps=0, warm_start_steps=1, **SMALL)
    assert bool(run.metrics()[0]["trained_tokens"]) == imitated
    assert {episode.reward for episode in run.episodes()} == {None}


class Hinted(Colours):
    """Name the hidden colour."""

    def prompt(self):
        return f"Go {self.task['serial']}"

    def likely_values(self, tool, argument):
        return None


class HintedInverted(Hinted):
    """Name the hidden colour."""

    def success(self, episode):
        return not super().success(episode)


def test_best_of_imitates_a_favourite_that_the_policy_does_not_play(tmp_path, model):
    settings = SMALL | {"groups": 2, "group_size": 2, "val_limit": 0, "eval_limit": 2, "test_base": False}
    run = etude.train(Hinted, run=tmp_path, model=model, judge=LikesGreen(), steps=2, **settings)
    found = [episode for file in (tmp_path / "found").iterdir() for episode in etude.read_episodes(file)]
    assert run.settings.method == "best_of" and sum(row["replayed"] for row in run.metrics())
    assert {episode.answer for episode in found} == {"green"}
    with pytest.raises(etude.EtudeError, match="needs a judge"):
        etude.train(Hinted, run=tmp_path / "unjudged", model=model, method="best_of")


def test_a_local_judges_own_attempt_competes_and_is_trained_in_the_policys_tokens(tmp_path, model, monkeypatch):
    judge = shutil.copytree(model, tmp_path / "judge")

    def its_own(self, pool):
        return next(Favourite(episode, 1.0) for episode in pool if episode.policy == str(judge))

    monkeypatch.setattr(Judging, "favourite", its_own)
    settings = SMALL | {"groups": 1, "group_size": 2, "val_limit": 0, "eval_limit": 1, "test_base": False}
    run = etude.train(Hinted, run=tmp_path / "run", model=model, judge=str(judge), steps=1, **settings)
    [found] = etude.read_episodes(run.path / "found/rl-000001.jsonl")
    assert found.verdict and found.traces == transcribed(found, etude.LocalPolicy(model))


@pytest.mark.slow
def test_a_distilled_run_resumes_exactly_and_success_reaches_no_part_of_it(tmp_path, model, monkeypatch, no_curve):
    monkeypatch.setattr("etude.rewards.judges.distilled._FEWEST_EXAMPLES", 4)
    settings = SMALL | {"groups": 2, "group_size": 3, "eval_limit": 2, "val_limit": 3, "validate_every": 2}
    settings |= {"model": model, "judge": model, "judge_cache": None, "test_base": False}
    whole = etude.train(Hinted, run=tmp_path / "whole", steps=4, **settings)
    etude.train(HintedInverted, run=tmp_path / "resumed", steps=2, **settings)
    resumed = etude.train(HintedInverted, run=tmp_path / "resumed", steps=4, **settings)
    first, second = (Checkpoint.load(run.path) for run in (whole, resumed))
    assert all(torch.equal(tensor, second.learner[name]) for name, tensor in first.learner.items())
    assert (first.state.judge, whole.adapter_sha256) == (second.state.judge, resumed.adapter_sha256)
    assert first.state.judge.penalties is not None and whole.summary["judge"]["estimated"]
    trained_on = {episode.messages[1]["content"] for episode in whole.episodes()}
    assert {example.text.request for example in first.state.judge.memory.examples} <= trained_on
