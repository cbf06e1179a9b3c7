"""What each release stored opens whole. `store.py` wrote these folders. Never edit them to mend a failure."""

import json
import shutil
import tomllib
from dataclasses import asdict
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
from packaging.version import Version

import etude
from etude.evaluation.splits.splits import Splits
from etude.evaluation.votes.threshold import read_threshold
from etude.methods.best_of import BestOf
from etude.methods.explore import Explore
from etude.policies.exported import Export
from etude.rollout.setup import Setup
from etude.storage.sides import sides_of
from etude.training.checkpoint import Checkpoint
from etude.training.manifest import has_seeded_split, stored_splits
from etude.training.method_state import decode_state, encode_state
from tests.envs.email.mails import ANN, found, mbox, raw, result
from tests.release.lock import Lock, locks
from tests.release.store import DESIGN, TRAIN

STORED = Path(__file__).parent / "stored"
RELEASES = sorted((folder.name for folder in STORED.iterdir()), key=Version)

pytestmark = pytest.mark.usefixtures("no_curve")
first_release = pytest.mark.parametrize("release", RELEASES[:1], indirect=True)
later_releases = pytest.mark.parametrize("release", RELEASES[1:], indirect=True)


@pytest.fixture(autouse=True, params=RELEASES)
def release(request, tmp_path, monkeypatch):
    """The version whose sample the working directory is a copy of."""
    shutil.copytree(STORED / request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return request.param


def content(path):
    return json.loads(Path(path).read_text())


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def holds(new, old):
    """Later releases may add fields."""
    if isinstance(old, dict):
        return all(name == "format" or (name in new and holds(new[name], value)) for name, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


def assert_whole_episodes(file):
    assert holds([episode.model_dump(mode="json") for episode in etude.read_episodes(file)], lines(file))


def open_whole_run(name):
    """The run and the number of its episode files, once all that Etude reads of it is compared with its files."""
    run = etude.Run(name)
    assert holds(run.settings.model_dump(mode="json"), content(run.path / "run.json")["settings"])
    assert holds(run.metrics(), lines(run.path / "metrics.jsonl"))
    assert holds(run.summary, content(run.path / "summary.json"))
    checkpoint = Checkpoint.load(run.path)
    with safetensors.safe_open(run.path / "checkpoint.safetensors", "pt") as file:
        assert holds(checkpoint.state.model_dump(mode="json"), json.loads(file.metadata()["state"]))
    files = [file for folder in ("episodes", "eval", "found") for file in run.path.glob(f"{folder}/*.jsonl")]
    for file in files:
        assert_whole_episodes(file)
    return run, len(files)


def assert_same_tokens(now, then):
    assert then
    for new, old in zip(now, then, strict=True):
        assert new.traces[0].tokens == old.traces[0].tokens
        assert new.traces[0].logprobs == pytest.approx(old.traces[0].logprobs, abs=1e-4)


@pytest.mark.parametrize("release", RELEASES[-1:], indirect=True)
def test_the_package_and_its_code_have_one_version_which_no_sample_is_newer_than(release):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert project["version"] == etude.__version__
    assert Version(release) <= Version(etude.__version__)


def test_a_run_keeps_its_settings_metrics_and_every_field_of_its_episodes(release):
    run, files = open_whole_run("run")
    is_first = release == "0.1.0"
    assert (run.env, run.summary["steps"], len(list(run.episodes())), files) == ("sql", 2, 5, 9 if is_first else 10)
    assert run.manifest["versions"]["etude"] == release
    assert (has_seeded_split(run.path), run.settings.method) == (is_first, "grpo" if is_first else "explore")
    assert [run.settings.mask, run.settings.hints, run.settings.native_turns] == [not is_first] * 3


def test_its_adapter_writes_the_tokens_that_it_wrote_then():
    now = etude.evaluate("sql", policy="run").policies[0].played
    assert_same_tokens(now, list(etude.read_episodes("run/eval/final.jsonl")))


def test_it_is_asked_by_a_vote_at_the_default_threshold(release):
    agent = etude.Agent("run")
    answer = agent.ask("How many customers are there?")
    assert (agent.min_agreement, len(answer.episode.vote.ballots)) == (0.6, 8) and answer.episode.completion_tokens
    assert etude.LocalPolicy("run").adapter_sha256 == etude.Run("run").adapter_sha256  # a threshold is found by either
    with pytest.raises(etude.EtudeError, match="no copy of its validation" if release == "0.1.0" else "there are 1"):
        etude.calibrate("run")


def test_it_resumes_replays_and_shows(command):
    before = etude.Run("run").metrics()
    assert command("replay", "run", "--env", "sql", "--json")[1]["diverged"] == 0
    assert command("view", "run", "--export", "report.html")[0] == 0
    assert command(*TRAIN, "--steps", 3, "--json")[1]["steps"] == 3
    assert etude.Run("run").metrics()[:-1] == before
    assert command("train", "--run", "run", "--steps", 4, "--json")[1]["steps"] == 4


@first_release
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
    trail = content("design/trail.json")
    assert trail["versions"] and holds(command("review", "design", "--json")[1]["versions"], trail["versions"])
    assert command(*DESIGN)[0] == 0


@later_releases
@pytest.mark.parametrize(("name", "method", "files"), [("searched", Explore, 8), ("judged", BestOf, 6)])
def test_a_run_keeps_its_tasks_their_sides_and_its_methods_state(name, method, files):
    run, opened = open_whole_run(name)
    assert (opened, len(list(run.episodes()))) == (files, 8)
    splits = stored_splits(run, Setup.of(Lock))
    assert [list(map(dict, tasks)) for tasks in (splits.train, splits.validation, splits.test)] == [
        locks(0, 4),
        locks(4, 6),
        locks(6, 8),
    ]
    for folder in run.path, run.adapter:
        sides = {side: sorted(keys) for side, keys in vars(sides_of(folder)).items()}
        assert holds(sides, content(run.path / "tasks/sides.json"))

    restored = method()
    restored.load_state_dict(decode_state(Checkpoint.load(run.path).method))
    now = encode_state(restored.state_dict())["structure"]
    then = safetensors.torch.load_file(run.path / "checkpoint.safetensors")["method/structure"]
    assert holds(json.loads(bytes(now.tolist())), json.loads(bytes(then.tolist())))
    assert restored.state_dict()["buffer"]


@later_releases
def test_a_run_asks_at_its_threshold_and_goes_on_with_the_successes_that_it_kept():
    threshold = read_threshold("searched", etude.Run("searched").adapter_sha256)
    assert holds(threshold.model_dump(), content("searched/threshold.json"))
    agent = etude.Agent("searched")
    assert (agent.min_agreement, len(agent.ask("Which code?", lock=9).episode.vote.ballots)) == (1, 3)

    before = etude.Run("searched").metrics()
    *earlier, last = etude.train(run="searched", steps=3).metrics()
    assert earlier == before
    assert sorted(last["replayed_tasks"]) == [task["id"] for task in locks(0, 4)]  # the step itself plays two


@later_releases
def test_a_judged_run_keeps_its_advantages_and_goes_on_with_what_its_judge_spent_and_taught():
    episodes = list(etude.Run("judged").episodes())
    for pair in zip(episodes[::2], episodes[1::2], strict=True):
        worse, better = sorted(pair, key=lambda episode: episode.verdict.score)
        assert worse.advantages[0] < 0 < better.advantages[0]

    usage, taught = content("judged/judge.json")["usage"], Checkpoint.load(Path("judged")).state.judge.memory.examples
    judge = etude.load_judge("model")
    assert etude.train(run="judged", judge=judge, steps=3).summary["steps"] == 3
    assert judge.usage.episodes > usage["episodes"] and judge.usage.prompt_tokens > usage["prompt_tokens"]
    assert taught and Checkpoint.load(Path("judged")).state.judge.memory.examples[: len(taught)] == taught


@later_releases
@pytest.mark.parametrize("kind", ["adapter", "merged"])
def test_an_export_writes_the_tokens_of_its_run_and_knows_its_tasks(kind):
    folder, then = f"exports/{kind}", list(etude.read_episodes("searched/eval/final.jsonl"))
    assert holds(Export.read(folder).model_dump(mode="json"), content(f"{folder}/etude.json"))
    assert sides_of(folder) == sides_of("searched")
    shutil.rmtree("searched")
    assert_same_tokens(etude.evaluate(Lock, locks(6, 8), folder).policies[0].played, then)
    # Its digests still name the same tasks, so a run that starts from it is not trained on the test tasks.
    setup = Setup.of(Lock)
    splits = Splits.of(setup, locks(0, 8), None, None, sides_of(folder))
    assert (list(map(dict, splits.train)), list(map(dict, splits.test))) == (locks(0, 4), locks(6, 8))


@later_releases
def test_recorded_logs_import_as_they_did():
    assert_whole_episodes("imported.jsonl")
    counts = etude.import_logs("logs.jsonl", "again.jsonl")
    assert (counts.imported, counts.tasks, counts.skipped) == (8, 4, 0)
    assert holds(lines("again.jsonl"), lines("imported.jsonl"))


@later_releases
def test_a_run_from_logs_goes_on_and_judges_none_of_them_again():
    run, _ = open_whole_run("offline")
    assert_whole_episodes("offline/judged-logs.jsonl")
    before, usage = run.metrics(), content("offline/judge.json")["usage"]
    judge = etude.load_judge("reward-model")
    assert etude.train(run="offline", judge=judge, steps=2).metrics()[:-1] == before
    assert holds(asdict(judge.usage), usage)


@later_releases
def test_a_reward_model_gives_the_scores_that_it_gave_then():
    then = [episode.verdict.score for episode in etude.read_episodes("offline/judged-logs.jsonl")]
    now = [episode.verdict.score for episode in etude.score("imported.jsonl", "reward-model").episodes]
    assert now == pytest.approx(then, abs=1e-4)
    assert max(then) - min(then) > 0.01
