"""A figure belongs to the weights that earned it, and a run never hands back less than it was given."""

import hashlib
import json
import shutil

import pytest
import safetensors.torch

import etude
from tests.tiny import Colours, make_model
from tests.training.quiz import QUICK, Quiz, questions


class Noisy(Quiz):
    @etude.reward
    def noise(self, episode):
        return sum(map(ord, str(episode.messages))) % 7


LEARNING = {"env": Noisy, "val_limit": 0, "eval_tasks": questions(range(100, 130)), "group_size": 4, "max_tokens": 24}


def interrupt(row):
    raise KeyboardInterrupt


def test_each_result_carries_the_digest_of_its_adapter(quiz):
    run = quiz(questions(range(9)), steps=1, **LEARNING)
    digest = hashlib.sha256((run.adapter / "adapter_model.safetensors").read_bytes()).hexdigest()
    tested = [
        *etude.read_episodes(run.path / "eval/final.jsonl"),
        *etude.evaluate(Noisy, policy=run).policies[0].played,
    ]
    assert {run.summary["adapter_sha256"], *(episode.adapter_sha256 for episode in tested)} == {digest}
    assert next(etude.read_episodes(run.path / "eval/base.jsonl")).adapter_sha256 != digest


@pytest.mark.parametrize("how", ["interrupted", "replaced by hand", "interrupted under 0.1.0"])
def test_results_of_an_earlier_adapter_reach_neither_the_gate_nor_the_card(quiz, tmp_path, how):
    run = quiz(questions(range(9)), steps=1, **LEARNING)
    finished = shutil.copytree(run.path, tmp_path / "finished")
    assert etude.gate(finished, run, margin=0.5).passed
    assert "held-out tasks" in (etude.export(run, tmp_path / "before").path / "README.md").read_text()
    with pytest.raises(KeyboardInterrupt):
        quiz(questions(range(9)), steps=3, on_step=interrupt, **LEARNING)
    if how != "interrupted":
        summary = json.loads((finished / "summary.json").read_text())
        if how.endswith("0.1.0"):
            del summary["adapter_sha256"]
        (run.path / "summary.json").write_text(json.dumps(summary))
        shutil.copy(finished / "eval/final.jsonl", run.path / "eval")
    for candidate in (run, run.path / "eval/final.jsonl"):
        with pytest.raises(etude.EtudeError, match="again to go on"):
            etude.gate(finished, candidate, margin=0.5)
    assert "held-out tasks" not in (etude.export(run, tmp_path / "after").path / "README.md").read_text()


def test_the_gate_fails_an_evaluation_of_a_run_that_has_trained_on_since(quiz):
    run = quiz(questions(range(9)), steps=1, **LEARNING)
    played = etude.evaluate(Noisy, policy=run, latency_tasks=0).policies[0].played
    assert etude.gate(played, played, margin=0.5).passed
    quiz(questions(range(9)), steps=2, **LEARNING)
    [reason] = etude.gate(played, played, margin=0.5).reasons
    assert "other weights" in reason


class Misled(Colours):
    """Name the hidden colour."""

    @etude.reward(weight=5)
    def haste(self, episode):
        return -episode.turns

    def reference(self):
        yield "say", {"colour": "red"}


@pytest.fixture(scope="module")
def able(model, tmp_path_factory):
    settings = {"warm_start_steps": 60, "warm_start_batch": 8, "warm_start_learning_rate": 0.005, "max_turns": 2}
    run = etude.train(Colours, run=tmp_path_factory.mktemp("able") / "run", model=model, steps=0, **settings)
    assert run.summary["success"]["final"] == 1
    return run


@pytest.mark.parametrize(
    "harm",
    [
        {"steps": 2, "learning_rate": 0.5, "temperature": 4, "group_size": 8},
        {"steps": 0, "warm_start_steps": 4, "warm_start_learning_rate": 0.5},
    ],
)
def test_the_starting_model_is_handed_back_when_training_made_it_worse(quiz, able, harm):
    run = quiz(None, env=Misled, model=able, max_turns=2, max_tokens=32, **harm)
    assert (run.summary["success"]["final"], run.summary["kept_start"]) == (1, True)
    assert "worse in validation than the starting model" in run.summary["diagnosis"]
    assert run.summary["adapter_sha256"] == able.summary["adapter_sha256"]


def test_the_curve_has_the_starting_and_the_closing_validation(model, tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr("etude.training.reporting.curve.write_png", lambda figure, _: figures.append(figure))
    etude.train(Quiz, questions(range(30)), run=tmp_path / "run", model=model, steps=3, validate_every=2, **QUICK)
    [line] = [line for line in figures[0].axes[0].lines if line.get_label() == "validation"]
    assert len(set(line.get_xdata())) == 3


def test_other_base_weights_at_the_same_path_are_refused(quiz, tmp_path):
    base = make_model(tmp_path / "base")
    run = quiz(questions(range(9)), model=base, steps=1)
    weights = safetensors.torch.load_file(f"{base}/model.safetensors")
    safetensors.torch.save_file({name: 1.5 * w for name, w in weights.items()}, f"{base}/model.safetensors")
    with pytest.raises(etude.EtudeError, match="began on other weights"):
        quiz(questions(range(9)), model=base, steps=2)
    with pytest.raises(etude.EtudeError, match="has other weights than"):
        etude.load_policy(run)
    assert run.summary["steps"] == 1


def test_a_resume_refuses_answers_that_changed_only_in_letter_case(quiz):
    quiz([row | {"answer": "paris"} for row in questions(range(9))], steps=1)
    with pytest.raises(etude.EtudeError, match="tasks were different"):
        quiz([row | {"answer": "Paris"} for row in questions(range(9))], steps=2)


def test_a_resume_refuses_another_success_method(quiz):
    quiz(questions(range(9)), steps=1)

    def success(self, episode):
        return True

    with pytest.raises(etude.EtudeError, match="code of its `success`"):
        quiz(questions(range(9)), env=type("Quiz", (Quiz,), {"success": success}), steps=2)


@pytest.mark.parametrize(("test_base", "solves", "played"), [(False, False, 12), (False, True, 30), (True, False, 30)])
def test_a_start_that_is_not_tested_and_fails_its_first_tasks_is_validated_on_no_more(
    model, tmp_path, no_curve, test_base, solves, played
):
    class Rigged(Colours):
        def success(self, episode):
            return solves or episode.policy == "reference"

    settings = {"steps": 0, "warm_start_steps": 1, "val_limit": 30, "eval_limit": 2, "max_turns": 2}
    validation = [{"colour": "red", "serial": f"validation-{number}"} for number in range(30)]
    run = etude.train(Rigged, val_tasks=validation, model=model, run=tmp_path, test_base=test_base, **settings)
    assert len(list(etude.read_episodes(run.path / "eval/validation-0-start.jsonl"))) == played


def test_the_command_takes_the_default_methods_own_settings(model, command, no_curve):
    settings = [f"--set={each}" for each in ("search=0", "warm_start_steps=0", "val_limit=0", "eval_limit=2")]
    status, _, errors = command(
        "train", "tests.tiny:Colours", "--model", model, "--run", "run", "--steps", 0, *settings
    )
    assert status == 0, errors
    assert etude.Run("run").settings.method_options["search"] == 0
