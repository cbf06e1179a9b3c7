"""The README and the docs: their code runs, on a tiny model and for a step or two, and their links lead somewhere."""

import json
import re
import shlex
import shutil
import textwrap
import tomllib
from pathlib import Path

import pytest

import etude
from docs import generate
from etude.cli import options
from etude.cli.main import build_parser
from etude.envs.sql.lookup import find_database
from etude.methods.load import declared_settings, load_method
from etude.reward_design.settings import DesignSettings
from etude.rollout.setup import Setup
from tests.release.store import QUESTIONS
from tests.rewards.judging import by_answer, completion

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SMALL = {"steps": 1, "minutes": None, "groups": 2, "group_size": 2, "eval_limit": 2, "val_limit": 2, "max_tokens": 12}


def blocks(page, language):
    found = re.findall(rf"(?ms)^ *```{language}\n(.*?)^ *```", (ROOT / page).read_text())
    return list(map(textwrap.dedent, found))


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
    """An empty folder, but that hub names lead to a tiny model. OpenAI is a local stand-in, and every job is short."""
    monkeypatch.chdir(tmp_path)
    for size in "135M", "360M", "1.7B":
        shutil.copytree(model, f"HuggingFaceTB/SmolLM2-{size}-Instruct")
    shutil.copytree(model, "ibm-granite/granite-4.0-350m")
    server.answer = lambda request: by_answer(request) if "response_format" in request else completion("Hello.")
    monkeypatch.setenv("OPENAI_BASE_URL", server.policy.partition("@")[2])

    def short(env, data=None, *layers, of=Setup.of):
        usual = of(env, data, *layers).settings
        return of(env, data, *layers, SMALL, {"warm_start_steps": min(usual.warm_start_steps, 1)})

    monkeypatch.setattr(Setup, "of", short)


@pytest.fixture
def shop(home):
    """The files that the manual's commands name."""
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copy(find_database(None, None).path, "shop.sqlite")
    Path("questions.csv").write_text(QUESTIONS)


def execute(page):
    """Run a page's Python as one script, with only the task files that its prose names. Returns the script's names."""
    prose = re.sub(r"(?ms)^ *```.*?^ *```", "", (ROOT / page).read_text())
    for file, numbers in ("train.jsonl", range(10)), ("test.jsonl", range(10, 12)):
        if f"`{file}`" in prose:
            rows = ({"question": f"Where is book {n}?", "answer": "A1"} for n in numbers)
            Path(file).write_text("\n".join(map(json.dumps, rows)))
    names = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, f"<{page}>", "exec"), names)  # in brackets, or `inspect` would read the page as source
    return names


def trains_and_reports(names, printed):
    assert names["run"].summary["steps"] == 1 and str(names["run"].path) in printed


def trains_in_both_loops(names, printed):
    assert "brevity" in names["run"].metrics()[0]["components"] and Path("adapter/adapter_config.json").exists()


def trains_under_its_own_judge(names, printed):
    assert 0 < etude.Run("runs/catalogue").metrics()[0]["components"]["judge"] < 1


def logs_an_episode_with_its_feedback(names, printed):
    etude.import_logs("logs.jsonl", "episodes.jsonl")
    assert [(e.task_id, e.reward) for e in etude.read_episodes("episodes.jsonl")] == [("ticket-7", 1)]


def pays_for_partial_progress(names, printed):
    policy = etude.ScriptedPolicy(["More tea."])
    [[episode]] = etude.roll_out(names["Slogan"], [{"product": "tea"}], policy, group_size=1)
    assert [c.met for c in episode.constraints] == [True, False, True] and episode.reward > 0 and not episode.success


def uses_a_suite_a_dataset_and_a_user(names, printed):
    assert names["sums"].success == 1 and "brief" in names["run"].metrics()[0]["components"]
    assert printed.endswith("1.0\n")


def makes_a_world(names, printed):
    assert names["Reference"]().agents == 2


def trains_by_each_method(names, printed):
    def rl_episodes(run):
        return list(etude.read_episodes(f"runs/{run}/episodes/rl-000001.jsonl"))

    assert all(min(episode.advantages) >= 0 for episode in rl_episodes("winners"))
    assert all(episode.advantages[0] == pytest.approx(episode.reward - 0.3) for episode in rl_episodes("fixed"))
    assert sum(episode.forked_at is not None for episode in rl_episodes("branching")) == 8
    assert etude.Run("runs/distilled").metrics()[-1]["grad_norm"] > 0


def asks_and_shows_a_table(names, printed):
    assert names["result"].votes == 8 and printed.strip()
    policy = etude.ScriptedPolicy([("answer", {"warehouses": ["Oslo", "Lima", "Oslo"]})])
    result = etude.Agent("runs/sql", env=names["Stock"], policy=policy).ask("Where is it?")
    assert result.shown["warehouses"].rows == [["Lima"], ["Oslo"]]


OUTCOMES = {
    "README.md": trains_and_reports,
    "docs/asking.md": asks_and_shows_a_table,
    "docs/agents.md": trains_and_reports,
    "docs/environments.md": trains_in_both_loops,
    "docs/judges.md": trains_under_its_own_judge,
    "docs/logs.md": logs_an_episode_with_its_feedback,
    "docs/methods.md": trains_by_each_method,
    "docs/shaping.md": pays_for_partial_progress,
    "docs/suites.md": uses_a_suite_a_dataset_and_a_user,
    "docs/teams.md": makes_a_world,
}
SLOW = {"README.md", "docs/asking.md", "docs/environments.md", "docs/methods.md", "docs/suites.md"}
NEEDS_A_RUN = {"docs/asking.md"}


def pages_with_python():
    """The tutorial has a test file of its own."""
    for page in PAGES:
        name = page.relative_to(ROOT).as_posix()
        if blocks(page, "python") and name != "docs/tutorial.md":
            yield pytest.param(name, marks=[pytest.mark.slow] if name in SLOW else [])


@pytest.mark.parametrize("page", list(pages_with_python()))
def test_a_pages_python_runs_as_printed(home, page, capsys):
    if page in NEEDS_A_RUN:
        etude.train("sql")
    names = execute(page)
    OUTCOMES[page](names, capsys.readouterr().out)


def test_the_method_that_the_manual_prints_is_the_example_file():
    [printed] = [block for block in blocks("docs/methods.md", "python") if "class Replay" in block]
    assert (ROOT / "examples/replay_method.py").read_text().endswith(printed)


def test_the_manuals_schedule_has_its_three_stages():
    [schedule] = blocks("docs/shaping.md", "toml")
    assert len(Setup.of("travel", None, tomllib.loads(schedule)).settings.schedule) == 3


def test_the_generated_pages_are_current():
    stale = [name for name, text in generate.pages().items() if (ROOT / "docs" / name).read_text() != text]
    assert not stale, "Run `make docs`."


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/architecture.md"])
def test_every_path_that_contributors_are_sent_to_exists(page):
    paths = re.findall(r"`((?:src|tests)/[\w./]*)`", (ROOT / page).read_text())
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=lambda page: page.name)
def test_every_command_has_flags_and_settings_that_exist(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for words in commands(page):
        arguments = build_parser().parse_args(words)
        if hasattr(arguments, "set"):
            own = DesignSettings.model_fields if words[0] == "design" else ()
            if getattr(arguments, "method", None):
                own = declared_settings(load_method(arguments.method))
            given = options.settings(arguments, own, workers=getattr(arguments, "workers", None))
            assert words[0] == "design" or etude.Settings.of({name: given[name] for name in given.keys() - set(own)})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "count", "before"),
    [
        ("README.md", 4, []),
        ("docs/sql.md", 4, []),
        ("docs/commands.md", 1, ["train sql"]),
        ("docs/gate.md", 3, ["train sql --run runs/live", "train sql --run runs/new"]),
        ("docs/judges.md", 4, []),
        ("docs/logs.md", 3, ["eval sql --policy reference --out ."]),
        ("docs/travel.md", 1, []),
        ("docs/serving.md", 3, ["train sql"]),
        ("docs/viewer.md", 2, ["train sql"]),
        ("docs/audit.md", 1, []),
        ("docs/methods.md", 2, []),
        ("docs/suites.md", 5, []),
    ],
)
def test_a_pages_first_commands_run_in_their_order(shop, command, server, monkeypatch, page, count, before):
    if page == "docs/judges.md":  # a reward model needs groups whose episodes differ, which two may not do
        monkeypatch.setitem(SMALL, "group_size", 5)
    for line in before:
        assert command(*line.split())[0] == 0
    for file in Path().glob("0-reference.jsonl"):
        file.rename("logs.jsonl")
    shown = [words for words in commands(page) if "me/sql-agent" not in words][:count]  # no test may reach the Hub
    assert len(shown) == count
    for words in shown:
        if words[0] == "serve" or words == ["view", "runs"]:  # these never end, and have tests of their own
            continue
        monkeypatch.setitem(SMALL, "max_tokens", 200 if words[0] == "check" else 12)  # it checks that answers fit
        status, _, errors = command(*(w.replace("localhost:8000", f"127.0.0.1:{server.server_port}") for w in words))
        # Two tasks prove nothing to a gate, and a tiny model may have no answer.
        assert status == 0 or (words[0], status) in (("gate", 1), ("ask", 1)), errors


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
