"""A threshold is set on held-out tasks that are no test tasks, with a margin, and holds for one adapter."""

import json
import shutil
import time
from types import SimpleNamespace

import pytest

import etude
from etude.evaluation.votes import calibration
from etude.evaluation.votes.threshold import fit_threshold
from etude.rollout.gather import usable
from etude.rollout.setup import Setup
from etude.training import job
from tests.evaluation.voters import Guess, Voters, guesses
from tests.tiny import Colours

TINY = {"max_turns": 1, "max_tokens": 8, "method": "grpo", "groups": 2, "group_size": 2, "audit": "off"}


def fitted(counts, generated=False):
    tasks = guesses(*(says for says, count in counts.items() for _ in range(count)))
    winners = etude.evaluate(Guess, tasks, Voters(), votes=4).policies[0].played
    return fit_threshold(winners, etude.Settings.of(votes=4), "digest", [], generated=generated)


@pytest.mark.parametrize(
    ("counts", "generated", "expected"),
    [
        ({"aaaa": 12, "aaab": 5, "bbba": 1, "bbac": 6}, False, (0.75, 18, 17, True)),
        ({"aaaa": 10, "aabc": 10}, False, (0.5, 20, 20, True)),
        ({"aaaa": 10, "aaab": 2, "aabc": 10}, True, (0.75, 12, 12, True)),  # generated questions keep the floor
        ({"aaaa": 20}, False, (1, 20, 20, True)),  # nothing is known of a lower agreement
        ({"aaaa": 10, "aaab": 6, "bbba": 4}, False, (1, 10, 10, True)),  # 16 of 20 is 80% with no margin
        ({"aaaa": 2, "bbba": 18}, False, (1, 2, 2, False)),
        ({"aaaa": 10, "bbbb": 10}, False, (1, 20, 10, False)),
        ({"----": 20}, False, (1, 0, 0, False)),
    ],
)
def test_it_is_the_lowest_agreement_whose_answers_are_surely_right_enough(counts, generated, expected):
    threshold = fitted(counts, generated)
    assert (threshold.min_agreement, threshold.answered, threshold.right, threshold.reached) == expected
    assert ("check them" in str(threshold)) is not threshold.reached


def test_too_few_tasks_set_none():
    assert fitted({"aaaa": 19}) is None


@pytest.mark.parametrize(("seconds", "played"), [(30, 30), (15, 15), (6, 4), (1000, 50)])
def test_setting_it_keeps_to_its_time(monkeypatch, seconds, played):
    policy = Voters()
    a_second_a_vote = SimpleNamespace(perf_counter=lambda: policy.temperatures.count(0.7))
    monkeypatch.setattr(calibration, "time", a_second_a_vote)
    setup = Setup.of(Guess, None, {"votes": 2})
    tasks = usable(setup, guesses(*["aa"] * 50), "validation")
    threshold = calibration.measure_threshold(setup, tasks, policy, "digest", generated=False, seconds=seconds)
    assert policy.temperatures.count(0.7) == played
    assert (threshold and threshold.tasks) == (played if played >= 20 else None)


class Lenient(Colours):
    """Any colour is right."""

    safe_to_repeat = True

    def prompt(self):
        return self.task.get("serial", "Go")

    def allowed(self, tool, argument):
        return ["red", "blue"]

    peek = None

    def success(self, episode):
        return episode.answer is not None


def serials(name, count=20):
    return [{"colour": "red", "serial": f"{name}-{n}"} for n in range(count)]


@pytest.fixture(scope="module")
def trained(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("threshold") / "run"
    tasks = {"val_tasks": serials("validation"), "eval_tasks": serials("test", 3)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("etude.training.reporting.curve.draw_curve", lambda *_: None)
        return etude.train(Lenient, serials("train", 4), **tasks, model=model, run=folder, steps=1, votes=3, **TINY)


@pytest.fixture
def run(trained, tmp_path, no_curve):
    return etude.Run(shutil.copytree(trained.path, tmp_path / "run"))


def test_training_sets_it_on_its_validation_tasks_and_reports_its_tests_at_it(trained):
    summary = trained.summary
    threshold = summary["threshold"]
    assert (threshold["tasks"], threshold["votes"], threshold["generated"]) == (20, 8, False)
    assert threshold["adapter_sha256"] == trained.adapter_sha256
    assert summary["abstention"]["min_agreement"] == threshold["min_agreement"]
    assert (summary["votes"], summary["greedy"]["success"]["final"], summary["generated"]) == (3, 1, [])
    assert all(episode.vote for episode in etude.read_episodes(trained.final_test()))
    assert not any(episode.vote for episode in trained.episodes())
    agent = etude.Agent(trained, env=Lenient)
    assert (agent.votes, agent.min_agreement) == (8, threshold["min_agreement"])


def test_it_is_set_again_from_a_users_questions_but_never_from_test_or_training_tasks(run, command, caplog):
    with pytest.raises(etude.EtudeError, match="there are 17"):
        etude.calibrate(run, serials("mine", 17) + serials("test", 3) + serials("train", 4), env=Lenient)
    assert "Left out 4 training and 3 test tasks" in caplog.text
    (run.path.parent / "mine.json").write_text(json.dumps(serials("mine", 21)))
    env = f"{__file__}:Lenient"
    status, threshold, _ = command(
        "calibrate", "run", "--tasks", "mine.json", "--env", env, "--set", "votes=2", "--json"
    )
    assert (status, threshold["tasks"], threshold["votes"], etude.Agent(run, env=Lenient).votes) == (0, 21, 2, 2)

    tasks = serials("mine", 2) + serials("other", 3)
    [score] = etude.evaluate(Lenient, tasks, run, votes=2, latency_tasks=0, max_turns=1).policies
    assert (score.n, score.abstention.n, score.abstention.min_agreement) == (5, 3, threshold["min_agreement"])
    assert etude.train(run=run.path).summary["threshold"] == threshold  # the weights are the same, so it stays


def test_it_does_not_outlive_its_adapter(run, caplog):
    file = run.path / "threshold.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"adapter_sha256": "other", "min_agreement": 0.1}))
    agent = etude.Agent(run, env=Lenient)
    assert (agent.votes, agent.min_agreement) == (8, 0.6) and "other weights" in caplog.text
    assert etude.train(run=run.path).summary["threshold"]["adapter_sha256"] == run.adapter_sha256
    file.write_text('{"format": 1}')
    with pytest.raises(etude.EtudeError, match=r"threshold\.json is damaged"):
        etude.Agent(run, env=Lenient)


def test_generated_validation_tasks_are_known_as_such(model, tmp_path, no_curve):
    class Generating(Lenient):
        @classmethod
        def tasks(cls, data, split):
            return serials(split, 4)

    def generated(name, *tasks, **more):
        return etude.train(Generating, *tasks, run=tmp_path / name, model=model, steps=0, **more, **TINY).summary

    assert generated("own", eval_tasks=serials("test", 1))["generated"] == ["train", "validation"]
    marked = [task | {"generated": True} for task in serials("validation", 1)]
    assert generated("file", serials("train", 3), val_tasks=marked)["generated"] == ["validation"]


def test_an_environment_with_side_effects_is_not_played_for_a_threshold(model, tmp_path, no_curve):
    class Writing(Lenient):
        safe_to_repeat = False

    tasks = {"val_tasks": serials("validation"), "eval_tasks": serials("test", 1)}
    run = etude.train(Writing, serials("train", 2), **tasks, model=model, run=tmp_path / "run", steps=0, **TINY)
    assert run.summary["threshold"] is None
    with pytest.raises(etude.EtudeError, match="needs a vote"):
        etude.calibrate(run, env=Writing)


def test_a_run_with_no_time_for_it_sets_none_and_can_be_given_one_later(model, tmp_path, no_curve, caplog):
    caplog.set_level("INFO", "etude")
    tasks = {"val_tasks": serials("validation"), "eval_tasks": serials("test", 1)}
    run = etude.train(Lenient, serials("train", 2), **tasks, model=model, run=tmp_path / "run", minutes=1e-9, **TINY)
    assert run.summary["threshold"] is None and "etude calibrate" in caplog.text
    assert etude.calibrate(run, votes=2).tasks == 20


@pytest.mark.parametrize(("is_safe", "steps"), [(False, 2), (True, 1)])
def test_its_votes_come_out_of_the_runs_minutes(model, tmp_path, no_curve, monkeypatch, is_safe, steps):
    """Each evaluation takes an hour. Two come before the first step, and two are kept free for the end."""
    evaluations = []
    clock = lambda: time.monotonic() + 3600 * len(evaluations)  # noqa: E731
    wait = job.awaited_once
    monkeypatch.setattr(job, "time", SimpleNamespace(monotonic=clock, perf_counter=clock))
    monkeypatch.setattr(job, "awaited_once", lambda *given: evaluations.append(given) or wait(*given))
    settings = TINY | {"steps": 2, "minutes": 4.1 * 60, "options": {"safe_to_repeat": is_safe}}
    tasks = {"val_tasks": serials("validation"), "eval_tasks": serials("test", 1)}
    run = etude.train(Lenient, serials("train", 2), **tasks, model=model, run=tmp_path / "run", **settings)
    assert run.summary["steps"] == steps
