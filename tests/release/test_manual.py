"""The README and the docs: their code runs, on a tiny model and for a step or two, and their links lead somewhere."""

import json
import random
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import openai
import pytest

import etude
from etude.cli import options
from etude.cli.main import build_parser
from etude.envs.sql.lookup import find_database
from etude.reward_design.settings import DesignSettings
from etude.rollout.setup import Setup
from tests.release.store import QUESTIONS
from tests.rewards.judging import by_answer, completion

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SMALL = {"steps": 1, "minutes": None, "groups": 2, "group_size": 2, "eval_limit": 2, "val_limit": 2, "max_tokens": 12}


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


def commands(page):
    """The arguments of each `etude` command, with the block's variables filled in."""
    for block in blocks(page, "sh"):
        variables = {}
        for line in block.replace("\\\n", "").splitlines():
            words = shlex.split(re.sub(r"\$(\w+)", lambda found, known=variables: known[found[1]], line), comments=True)
            if len(words) == 1 and "=" in words[0]:
                variables.update([words[0].split("=", 1)])
            elif "etude" in words:
                yield words[words.index("etude") + 1 :]


@pytest.fixture
def home(model, server, tmp_path, monkeypatch):
    """The files that the manual supposes, where hub names lead to a tiny model and every job is short."""
    monkeypatch.chdir(tmp_path)
    for size in "135M", "1.7B":
        shutil.copytree(model, f"HuggingFaceTB/SmolLM2-{size}-Instruct")
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copy(find_database(None, None).path, "shop.sqlite")
    Path("questions.csv").write_text(QUESTIONS)
    for name, numbers in ("train", range(10)), ("test", range(10, 12)):
        rows = ({"question": f"Where is book {n}?", "answer": "A1", "product": "tea"} for n in numbers)
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    server.answer = lambda request: by_answer(request) if "response_format" in request else completion("Hello.")
    monkeypatch.setenv("OPENAI_BASE_URL", server.policy.partition("@")[2])

    def short(env, data=None, *layers, of=Setup.of):
        usual = of(env, data, *layers).settings
        return of(env, data, *layers, SMALL, {"warm_start_steps": min(usual.warm_start_steps, 1)})

    monkeypatch.setattr(Setup, "of", short)


def execute(page, **names):
    for block in blocks(page, "python"):
        exec(block, names)
    return names


@pytest.mark.parametrize("page", ["README.md", "docs/agents.md"])
def test_the_first_examples_train_and_report(home, page, capsys):
    run = execute(page)["run"]
    assert run.summary["steps"] == 1 and str(run.path) in capsys.readouterr().out


@pytest.mark.slow
def test_the_environment_trains_in_both_loops_and_under_a_judge_of_your_own(home):
    names = execute("docs/environments.md", random=random, tasks=etude.read_tasks("train.jsonl"))
    assert "brevity" in names["run"].metrics()[0]["components"] and Path("adapter/adapter_config.json").exists()
    execute("docs/judges.md", **names)
    assert 0 < etude.Run("runs/catalogue").metrics()[0]["components"]["judge"] < 1


def test_the_recorder_logs_an_episode_with_its_feedback(home):
    def run_agent(client):
        client.chat.completions.create(model="big", messages=[{"role": "user", "content": "Hi"}])

    execute("docs/logs.md", etude=etude, openai=openai, run_agent=run_agent)
    etude.import_logs("logs.jsonl", "episodes.jsonl")
    assert [(e.task_id, e.reward) for e in etude.read_episodes("episodes.jsonl")] == [("ticket-7", 1)]


def test_the_constraints_shape_a_reward_under_the_schedule(home):
    slogan = execute("docs/shaping.md", etude=etude)["Slogan"]
    [[episode]] = etude.roll_out(slogan, [{"product": "tea"}], etude.ScriptedPolicy(["More tea."]), group_size=1)
    assert [c.met for c in episode.constraints] == [True, False, True] and episode.reward > 0 and not episode.success
    [schedule] = blocks("docs/shaping.md", "toml")
    assert len(Setup.of("travel", None, tomllib.loads(schedule)).settings.schedule) == 3


def test_no_page_has_python_that_is_not_run():
    tested = {"README", "agents", "environments", "judges", "logs", "shaping", "teams"}  # the last in test_examples.py
    assert {page.stem for page in PAGES if blocks(page, "python")} == tested


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=lambda page: page.name)
def test_every_command_has_flags_and_settings_that_exist(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for words in commands(page):
        arguments = build_parser().parse_args(words)
        if hasattr(arguments, "set"):
            own = DesignSettings.model_fields if words[0] == "design" else ()
            given = options.settings(arguments, own, workers=getattr(arguments, "workers", None))
            assert words[0] == "design" or etude.Settings.of(given)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "count", "before"),
    [
        ("README.md", 4, []),
        ("docs/sql.md", 5, []),
        ("docs/commands.md", 1, ["train sql"]),
        ("docs/gate.md", 3, ["train sql --run runs/live", "train sql --run runs/new"]),
        ("docs/judges.md", 4, []),
        ("docs/logs.md", 3, ["eval sql --policy reference --out ."]),
        ("docs/travel.md", 1, []),
        ("docs/serving.md", 3, ["train sql"]),
        ("docs/viewer.md", 2, ["train sql"]),
        ("docs/audit.md", 1, []),
    ],
)
def test_a_pages_first_commands_run_in_their_order(home, command, server, monkeypatch, page, count, before):
    for line in before:
        assert command(*line.split())[0] == 0
    for file in "train.jsonl", "test.jsonl":
        Path(file).unlink()
    for file in Path().glob("0-reference.jsonl"):
        file.rename("logs.jsonl")
    shown = list(commands(page))[:count]
    assert len(shown) == count
    for words in shown:
        if words[0] == "serve" or words == ["view", "runs"]:  # these never end, and have tests of their own
            continue
        monkeypatch.setitem(SMALL, "max_tokens", 200 if words[0] == "check" else 12)  # it checks that answers fit
        status, _, errors = command(*(w.replace("localhost:8000", f"127.0.0.1:{server.server_port}") for w in words))
        assert status == 0 or (words[0], status) == ("gate", 1), errors  # two tasks prove nothing to a gate


@pytest.mark.slow
def test_the_manuals_study_runs(home, command):
    Path("rewards.toml").write_text(blocks("docs/training.md", "toml")[0])
    assert [arm["name"] for arm in command("study", "rewards.toml", "--json")[1]["arms"]] == ["outcome", "process"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"]\((?!http)([^)#\s]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
