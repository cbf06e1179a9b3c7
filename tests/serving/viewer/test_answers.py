"""What the viewer's server answers, without a browser."""

import json
import math
import os
import shutil
import subprocess
import sys

import httpx2
import pytest
from tokenizers import Tokenizer

import etude
from etude.core.episode import Ballot, ToolCall, Trace, Verdict, Vote
from etude.envs.travel import TravelEnv
from etude.serving.viewer import folder as folder_module
from etude.serving.viewer.answers import FOLDER_QUESTIONS
from etude.serving.viewer.catalogue import Catalogue
from etude.storage.run import append_metrics
from tests.serving.viewer.runs import FIRST_RELEASE, ask, change_json, episode_of, viewing

STEP = "episodes/rl-000001.jsonl"


def shown(run, file=STEP):
    return [episode for group in ask(run, "groups", file=file)["groups"] for episode in group["episodes"]]


def test_a_run_of_the_first_release_shows_in_full(old_run):
    assert [ask(old_run, question)["problems"] for question in FOLDER_QUESTIONS] == [[]] * len(FOLDER_QUESTIONS)
    overview = ask(old_run, "overview")
    assert [stage["name"] for stage in overview["stages"]] == ["base model", "warm start", "final"]
    assert (overview["about"]["method"], overview["kept"]["name"]) == ("grpo", "RL step 2")
    stored = sum(len(file.read_text().splitlines()) for file in old_run.glob("e*/*.jsonl"))
    assert len(ask(old_run, "episodes")["episodes"]) == stored
    [group] = ask(old_run, "groups", file=STEP)["groups"]
    assert group["label"] == "sql" and [episode["advantage"] for episode in group["episodes"]] == ["advantage 0"] * 2


def test_the_validation_curve_runs_from_the_starting_model_to_the_last_step(old_run):
    played = [episode_of("a", 1, success=True), episode_of("b", 0, success=False)]
    etude.write_episodes(old_run / "eval/validation-0-start.jsonl", played)
    run = etude.Run(old_run)
    row = {name: value for name, value in run.metrics()[-1].items() if name != "validation"}
    for step in range(3, 1001):
        append_metrics(run, row | {"step": step, "loss": step, "entropy": None})
    change_json(old_run / "summary.json", steps=1000, closing_validation={"success": 0.75, "reward": 1})
    curves = ask(old_run, "curves")["curves"]
    assert curves["validation success"] == [[-1, 0.5], [0, 0], [1, 0], [2, 0], [1000, 0.75]]
    assert len(curves["loss"]) <= 121 and (curves["loss"][0], curves["loss"][-1]) == ([1, 0], [1000, 996])


def test_a_final_result_of_other_weights_is_not_shown_but_one_without_its_adapter_is(old_run):
    change_json(old_run / "summary.json", adapter_sha256="0" * 64)
    overview = ask(old_run, "overview")
    assert [stage["name"] for stage in overview["stages"]] == ask(old_run, "tasks")["columns"]
    assert len(overview["stages"]) == 2 and "of other weights" in overview["problems"][0]
    shutil.rmtree(old_run / "adapter")
    overview = ask(old_run, "overview")
    assert len(overview["stages"]) == 3 and "adapter is not in this folder" in overview["notes"][0]


def test_new_weights_are_noticed_though_their_digest_is_cached(old_run):
    change_json(old_run / "summary.json", adapter_sha256=etude.Run(old_run).adapter_sha256)
    assert ask(old_run, "overview")["is_finished"]
    with (old_run / "adapter/adapter_model.safetensors").open("ab") as weights:
        weights.write(b" ")
    assert "of other weights" in ask(old_run, "overview")["problems"][0]


def test_a_budget_is_not_called_the_gold_answer_of_a_trip(old_run):
    change_json(old_run / "run.json", label=TravelEnv.label)
    [score] = etude.evaluate(TravelEnv, policy="reference", eval_limit=1, options={"test_tasks": 1}).policies
    [planned] = score.played
    broken = episode_of("broken", None, task=planned.task)
    etude.write_episodes(old_run / STEP, [planned, broken])
    assert [group["label"] for group in ask(old_run, "groups", file=STEP)["groups"]] == [None, None]


def test_the_audit_does_not_vouch_for_unscored_or_logged_episodes(old_run):
    run = etude.Run(old_run)
    row = run.metrics()[-1]
    for step in range(3, 7):
        append_metrics(run, row | {"step": step})
    assert ask(old_run, "overview")["audit_gap"] is None
    for step in range(7, 10):
        append_metrics(run, row | {"step": step, "unscored": row["episodes"], "first_error": "No judge."})
    assert "the last 3 steps have none" in ask(old_run, "overview")["audit_gap"]
    change_json(old_run / "run.json", tasks={"logged": {"count": 1}})
    assert "learned from logs" in ask(old_run, "overview")["audit_gap"]


def test_an_evaluations_columns_are_its_policies_and_gains_pair_by_task(tmp_path):
    outcomes = [("me/small", {"a": True, "b": False}), ("big", {"b": True, "a": True}), ("me/small", {"b": False})]
    for number, (policy, solved) in enumerate(outcomes):
        played = [episode_of(task, 0, success=success, policy=policy) for task, success in solved.items()]
        etude.write_episodes(tmp_path / f"{number}-x.jsonl", played)
    assert ask(tmp_path, "tasks")["columns"] == ["me/small (1)", "big", "me/small (3)"]
    assert [stage["gain"] and stage["gain"]["delta"] for stage in ask(tmp_path, "overview")["stages"]] == [None, 0.5, 0]


@pytest.mark.parametrize("end", ["max_turns", "max_tokens", "context_full"])
def test_the_search_finds_each_text_that_an_episode_shows(old_run, end):
    call = {
        "id": "1",
        "type": "function",
        "function": {"name": "look", "arguments": json.dumps({"at": "Straße\nwest"})},
    }
    messages = [
        {"role": "developer", "content": "Be brief.", "agent": "scout"},
        {"role": "user", "content": "ÉCOLE train-12345678?", "agent": "scout"},
        {"role": "assistant", "reasoning_content": "Hmm", "tool_calls": [call], "agent": "scout"},
        {"role": "tool", "content": "Nothing", "agent": "scout"},
    ]
    ballots = [Ballot(outcome=0, temperature=0, end="final", violations=1)]
    episode = episode_of(
        "wanted",
        0.12349,
        messages=messages,
        agents={"scout": ["look"]},
        task={"gold": ["Zürich", 1.5]},
        steps=[ToolCall(turn=0, tool="look", arguments={}, result="", error=True, violation=True, reward=1234567.8)],
        end=end,
        success=True,
        returned_answer="Paris",
        components={"brevity": 2 / 3},
        weights={"brevity": 0.25},
        credit={"scout": 1e-7},
        metrics={"well_formed": 0},
        advantages=[0.987],
        constraints=[etude.Constraint("budget", "hard", False, "Too dear.")],
        verdict=Verdict(judge="j", group="g", score=0.5, reason="Vague."),
        vote=Vote(ballots=ballots, winner=0, greedy=episode_of("t", 0)),
    )
    etude.write_episodes(old_run / STEP, [episode])
    [seen] = shown(old_run)
    texts = [seen["place"], seen["headline"], seen["advantage"], *seen["tags"], *seen["task"][0]]
    texts += [text for text, _ in seen["reasons"]] + [f"{line['role']} {line['text']}" for line in seen["lines"]]
    assert len(texts) > 20
    for text in texts:
        assert "wanted" in [one["task_id"] for one in ask(old_run, "episodes", words=text)["episodes"]], text
    assert ask(old_run, "episodes", words="wanted logprobs")["episodes"] == []


def test_a_page_of_episodes_reads_only_its_own_and_pages_cover_all_once(old_run, monkeypatch):
    etude.write_episodes(old_run / STEP, [episode_of(str(number), 0) for number in range(100)])
    parsed = []
    real = folder_module.parse_episode
    monkeypatch.setattr(folder_module, "parse_episode", lambda *line: parsed.append(1) or real(*line))
    seen = []
    start = {}
    while start is not None:
        found = ask(old_run, "episodes", where="episodes/rl", **start)
        seen += [(episode["file"], episode["line"]) for episode in found["episodes"]]
        assert len(parsed) == len(seen)
        start = found["next"] and dict(zip(("file", "line"), found["next"], strict=True))
    assert len(set(seen)) == len(seen) == 102
    assert ask(old_run, "episodes", words="unheard-of")["episodes"] == [] and len(parsed) == 102


def test_tokens_get_their_text_only_from_a_tokenizer_that_reads_the_prompt(old_run, model):
    tokenizer = Tokenizer.from_file(f"{model}/tokenizer.json")
    trace = Trace()
    trace.add_context(tokenizer.encode("user Go.").ids)
    trace.add_turn(tokenizer.encode("redé!").ids, [math.log(0.9), math.log(0.5), math.log(0.5), None])
    other = Trace(tokens=[7, 8], logprobs=[None, 0], spans=[{"turn": 0, "start": 1, "stop": 2}])
    etude.write_episodes(old_run / STEP, [episode_of("t", 0, traces=[one], policy=model) for one in (trace, other)])
    assert [episode["confidence"] for episode in shown(old_run)] == [
        {"turns": {"0": [["red", 0.9], ["é", 0.25], ["!", None]]}, "has_text": True},
        {"turns": {"0": [["8 ", 1]]}, "has_text": False},
    ]


def test_names_come_from_the_arguments_and_colours_outlast_a_restart(old_run, tmp_path):
    runs = old_run.parent
    shutil.copytree(old_run, tmp_path / "more/old")
    assert list(Catalogue([str(runs), str(tmp_path / "more")]).folders()) == ["runs/old", "more/old"]
    assert list(Catalogue([str(old_run)]).folders()) == ["old"]
    catalogue = Catalogue([str(runs)])
    catalogue.listing()
    shutil.copytree(old_run, runs / "a/new", copy_function=shutil.copy)
    for path in (runs / "a/new").iterdir():
        os.utime(path)
    shutil.copy(old_run / "eval/base.jsonl", runs / "0-model.jsonl")
    colours = {entry["name"]: entry["colour"] for entry in catalogue.listing()}
    assert colours.keys() == {".", "a/new", "old"} and colours["old"] == 0
    (runs / "0-model.jsonl").unlink()
    assert [(entry["name"], entry["colour"]) for entry in Catalogue([str(runs)]).listing()] == [
        ("a/new", 1),
        ("old", 0),
    ]
    with pytest.raises(etude.EtudeError, match="Unknown run 'new'"):
        catalogue.folder("new")


@pytest.mark.parametrize("content", [b"", b'{"format": 1}\n', b"[]\n", b'\xff\x00{"cut', b'{"format": 9}\n'])
@pytest.mark.parametrize("file", ["run.json", "summary.json", "metrics.jsonl", "eval/base.jsonl", STEP])
def test_a_damaged_file_is_named_with_its_run_and_the_export_goes_on(old_run, command, tmp_path, file, content):
    broken = shutil.copytree(old_run, old_run.with_name("broken"))
    (broken / file).write_bytes(content)
    status, result, _ = command("view", old_run.parent, "--export", "report.html", "--json")
    assert status == 0 and "How many products" in (tmp_path / "report.html").read_text()
    assert all(problem.startswith("broken: ") for problem in result["problems"])
    assert result["problems"] or (file.endswith(".jsonl") and not content)
    if content.endswith(b"\n"):  # a row that lacks its line's end counts as cut short by a kill
        assert all(file in problem for problem in result["problems"])


def test_a_damaged_line_costs_only_its_own_episode(old_run):
    first, second = (old_run / STEP).read_text().splitlines()
    (old_run / STEP).write_text(f"{first[:100]}\n{second}\n")
    found = ask(old_run, "episodes", where="episodes/rl")
    assert [episode["line"] for episode in found["episodes"]] == [0, 1, 1]
    assert found["problems"][0].startswith(f"old: {STEP}, line 1: not an episode")


def test_a_wrong_folder_and_a_wrong_file_are_refused(old_run, command):
    assert "holds none" in command("view", old_run / "adapter")[2]
    assert "is no HTML file" in command("view", old_run, "--export", old_run / "run.json")[2]


def test_a_foreign_host_is_refused(old_run):
    with viewing(old_run) as url, httpx2.Client(base_url=url) as client:
        for host in "example.com", "localhost.example.com", "127.0.0.1.example.com:80", "":
            assert [client.get(path, headers={"Host": host}).status_code for path in ("/", "/api/folders")] == [403] * 2
        assert client.get("/", headers={"Host": "localhost:9"}).status_code == 200


def test_nothing_outside_the_folders_is_served(old_run, tmp_path):
    outside = shutil.copy(old_run / "eval/final.jsonl", tmp_path / "outside.jsonl")
    (old_run.parent / "linked").symlink_to(FIRST_RELEASE / "run")
    with viewing(old_run.parent) as url, httpx2.Client(base_url=url) as client:
        assert [entry["name"] for entry in client.get("/api/folders").json()["folders"]] == ["old"]
        asked = ("old", "../../outside.jsonl"), ("old", str(outside)), ("..", "outside.jsonl"), ("old", "run.json")
        for folder, file in asked:
            assert client.get("/api/groups", params={"folder": folder, "file": file}).status_code == 400
        for path in "/%2e%2e/outside.jsonl", "/old/run.json":
            assert (client.get(path).status_code, client.get(path).text) == (404, client.get("/").text)
        (old_run / "found").mkdir()
        (old_run / "found/rl-000001.jsonl").symlink_to(outside)
        assert "old: found/rl-000001.jsonl is a link out" in client.get("/api/episodes?folder=old").json()["error"]


@pytest.mark.slow
def test_the_viewer_starts_without_the_model_libraries():
    check = "import sys, etude.serving.viewer.server; assert not {'torch', 'transformers'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
