import json
import shutil
from pathlib import Path

import pytest

from etude.envs.sql import shop

COLOURS = "tests.tiny:Colours"
ROW = {"question": "How many customers?", "sql": "SELECT COUNT(*) FROM customers"}


def test_train_then_eval_then_ask(command, model):
    Path("settings.toml").write_bytes(b"\xef\xbb\xbfgroups = 2\r\nmax_tokens = 8\r\n[weights]\r\nprocess = 0.25\r\n")
    assert (
        command("tasks", "sql", "--data", shop.path(), "--out", "t.jsonl", "--limit", 30, "--json")[1]["written"] == 30
    )
    train = ["train", "sql", "--data", shop.path(), "--tasks", "t.jsonl", "--run", "r", "--model", model]
    train += ["--config", "settings.toml", "--set", "warm_start_steps=1", "--set", "test_base=true"]
    status, summary, progress = command(*train, "--steps", 1, "--json")
    assert (status, summary["steps"], set(summary["success"])) == (0, 1, {"base", "warm_start", "final"})
    assert summary["seconds"] > 0
    assert (Path(summary["adapter"]) / "adapter_model.safetensors").is_file()
    assert all(word in progress for word in ("left", "reward", "success", "tied", "tokens/s"))
    assert Path("r/curve.png").read_bytes().startswith(b"\x89PNG")

    status, ending, _ = command(*train, "--steps", 2)
    assert all(part in ending for part in ("2 RL steps", "warm_start", "agent ", "curve.png", "etude ask r"))

    status, report, _ = command("eval", "sql", "--policy", "r", "--policy", "reference", "--limit", 2, "--json")
    trained, reference = report["policies"]
    assert {"policy", "n", "success", "ci95", "turns", "latency_p50_s", "cost_per_1k", "episodes"} <= set(trained)
    assert (trained["n"], trained["cost_per_1k"], reference["success"]) == (2, None, 1)
    assert len(Path(reference["episodes"]).read_text().splitlines()) == 2

    status, asked, _ = command("ask", "r", "How many customers?", "--json")
    assert (status, asked["votes"]) == (1 if asked["answer"] is None else 0, 8)
    assert asked["steps"]


def test_play_runs_the_calls_on_a_task_by_row_number(command):
    Path("t.csv").write_text(f"Question;SQL\nNothing;SELECT 1 WHERE 0\n{ROW['question']};{ROW['sql']}\n")
    calls = ["--call", "run_sql", "{oops", "--call", "submit", json.dumps({"sql": "SELECT COUNT(id) FROM customers"})]
    status, played, _ = command("play", "sql", "--tasks", "t.csv", "--task", 1, *calls, "--json")
    assert (status, played["success"], played["reward"], played["end"]) == (0, True, 1.5, "final")
    assert [(step["tool"], step["error"]) for step in played["steps"]] == [("run_sql", True), ("submit", False)]
    assert played["steps"][1]["result"] == "240"
    assert "gold result is empty" in command("play", "sql", "--tasks", "t.csv", "--task", 0)[2]


def test_output_is_never_markup_or_control_codes_and_prints_stay_out_of_json(command):
    Path("noisy.py").write_text(
        "import etude, os\nprint('hello')\n"
        "class Noisy(etude.Env):\n"
        "    def prompt(self):\n        os.write(1, b'raw')\n        return '[/bold]\\x1b[2J'\n"
    )
    Path("t.jsonl").write_text("{}")
    play = ["play", "noisy.py:Noisy", "--tasks", "t.jsonl", "--task", 0, "--say", "hi"]
    assert command(*play, "--json")[1]["answer"] == "hi"
    assert "[/bold]\\x1b[2J" in command(*play)[1]


def test_check_exits_with_1_on_a_finding(command, model):
    Path("t.jsonl").write_text(json.dumps(ROW))
    status, checked, _ = command("check", "sql", "--tasks", "t.jsonl", "--model", model, "--json")
    assert (status, checked["passed"], checked["tasks"], checked["findings"]) == (0, True, 1, [])
    status, checked, _ = command(
        "check", "sql", "--tasks", "t.jsonl", "--eval-tasks", "t.jsonl", "--model", model, "--json"
    )
    assert (status, checked["passed"], checked["findings"][0]["kind"]) == (1, False, "overlap")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train sql --data missing.db", "missing.db: no such database"),
        ("train sql --data text.db", "text.db: corrupt, or not a SQLite database"),
        ("check sql --data damaged.db --tasks good.jsonl", "damaged.db: corrupt"),
        ("train sql --tasks bad.jsonl", "bad.jsonl, line 2: the task has no 'sql'"),
        ("train sql --tasks missing.csv", "missing.csv: cannot be read"),
        ("train env.py:Untyped", "Untyped.find: the parameter 'words' has no type hint"),
        ("train env.py:Untped", "Did you mean 'Untyped'"),
        ("train broken.py:Env", "broken.py, line 2: cannot be imported. ZeroDivisionError"),
        ("train sqll", "Did you mean 'sql'"),
        (f"train {COLOURS} --model ./nowhere", "Cannot load the model './nowhere'"),
        (f"train {COLOURS} --model not!a!name", "Cannot load the model 'not!a!name'"),
        (f"train {COLOURS} --model reference", "Only a local model can be trained"),
        (f"train {COLOURS} --run good.jsonl", "Cannot write good.jsonl"),
        ("train sql --set step=3", "Did you mean 'steps'"),
        ("train sql --set run=x", "Unknown setting 'run'"),
        ("train sql --set options=3", "Setting options = 3"),
        ("train sql --steps -1", "steps = -1"),
        ("train sql --config bad.jsonl", "bad.jsonl: not valid TOML"),
        (f"eval {COLOURS} --policy openai:m@localhost", "openai:MODEL@BASE_URL"),
        (f"eval {COLOURS} --policy reference --price referenc 1 1", "Did you mean 'reference'"),
        (f"tasks {COLOURS} --out good.jsonl", "good.jsonl exists"),
        (f"play {COLOURS} --task nope", "No task has the id 'nope'"),
        ("ask nowhere why", "not a run folder"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(command, arguments, message):
    Path("text.db").write_text("not a database\n" * 100)
    with Path(shutil.copy(shop.path(), "damaged.db")).open("r+b") as file:
        file.seek(4096 * 8)
        file.write(b"\xff" * 4096)
    Path("good.jsonl").write_text(json.dumps(ROW))
    Path("bad.jsonl").write_text(json.dumps(ROW) + '\n{"question": "?"}')
    Path("broken.py").write_text("import etude\n1 / 0")
    source = (
        "import etude\nclass Untyped(etude.Env):\n  def prompt(self): ...\n  @etude.tool\n  def find(self, words): ..."
    )
    Path("env.py").write_text(source)
    status, out, err = command(*arguments.split(), "--json")
    assert (status, out) == (2, "")
    assert message in err
    assert not Path("missing.db").exists()
