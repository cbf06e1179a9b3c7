"""What each release stored opens whole. `store.py` wrote these folders. Never edit them to mend a failure."""

import json
import shutil
from pathlib import Path

import pytest

import etude
from tests.envs.email.mails import ANN, found, mbox, raw, result
from tests.release.store import DESIGN, TRAIN


@pytest.fixture(autouse=True, params=sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def holds(new, old):
    """Later releases may add fields."""
    if isinstance(old, dict):
        return all(name == "format" or (name in new and holds(new[name], value)) for name, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


def test_a_run_keeps_its_settings_metrics_and_every_field_of_its_episodes():
    run, files = etude.Run("run"), sorted(Path("run").glob("e*/*.jsonl"))
    assert holds(run.settings.model_dump(mode="json"), json.loads(Path("run/run.json").read_text())["settings"])
    assert holds(run.metrics(), lines(Path("run/metrics.jsonl")))
    assert (run.env, run.summary["steps"], len(list(run.episodes())), len(files)) == ("sql", 2, 5, 9)
    for file in files:
        assert holds([episode.model_dump(mode="json") for episode in etude.read_episodes(file)], lines(file))


def test_its_adapter_writes_the_tokens_that_it_wrote_then():
    [then], [now] = etude.read_episodes("run/eval/final.jsonl"), etude.evaluate("sql", policy="run").policies[0].played
    assert now.traces[0].tokens == then.traces[0].tokens
    assert now.traces[0].logprobs == pytest.approx(then.traces[0].logprobs, abs=1e-4)


def test_it_is_asked_by_a_vote_at_the_default_threshold():
    agent = etude.Agent("run")
    answer = agent.ask("How many customers are there?")
    assert (agent.min_agreement, len(answer.episode.vote.ballots)) == (0.6, 8) and answer.episode.completion_tokens
    assert etude.LocalPolicy("run").adapter_sha256 == etude.Run("run").adapter_sha256  # a threshold is found by either
    with pytest.raises(etude.EtudeError, match="no copy of its validation tasks"):
        etude.calibrate("run")


def test_it_resumes_replays_and_shows(command):
    before = etude.Run("run").metrics()
    assert command("replay", "run", "--env", "sql", "--json")[1]["diverged"] == 0
    assert command("view", "run", "--export", "report.html")[0] == 0
    assert command(*TRAIN, "--steps", 3, "--json")[1]["steps"] == 3
    assert etude.Run("run").metrics()[:-1] == before
    assert command("train", "--run", "run", "--steps", 4, "--json")[1]["steps"] == 4


def test_it_goes_on_from_its_own_settings_once_it_is_given_its_tasks(command):
    assert "tasks were different" in command("train", "--run", "run", "--steps", 3)[2]
    assert command("train", "--run", "run", "--steps", 3, "--tasks", "questions.csv", "--json")[1]["steps"] == 3


def test_a_mail_store_is_searched_read_and_added_to(command):
    assert (sorted(found("mail.sqlite", "lease")), found("mail.sqlite", "noon")) == ([1, 2], [3])
    assert "The lease ends on May 3." in result("mail.sqlite", "read", id=1)
    Path("more.mbox").write_bytes(Path("mail.mbox").read_bytes() + mbox(raw("Keys", "Under the mat.", day=4)))
    added = command("import", "mail", "more.mbox", "--out", "mail.sqlite", "--owner", ANN, "--json")[1]
    assert (added["imported"], added["duplicates"]) == (1, 3)


def test_a_design_keeps_its_program_and_trail_and_resumes(command):
    [component] = etude.read_program("design").components
    assert (component.expression, component.weight, component.scope) == ("decrease(table_distance)", 0.2, "team")
    trail = json.loads(Path("design/trail.json").read_text())
    assert trail["versions"] and holds(command("review", "design", "--json")[1]["versions"], trail["versions"])
    assert command(*DESIGN)[0] == 0
