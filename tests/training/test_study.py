import json
import shutil
from pathlib import Path
from statistics import fmean

import pytest

import etude
from tests.tiny import Colour, Colours

pytestmark = pytest.mark.slow

STUDIES = Path(__file__).parents[2] / "benchmarks" / "studies"
WEIGHTS = "adapter_model.safetensors"

PLAN = """
env = "tests.tiny:Colours"
seeds = [0, 1]
[settings]
model = "MODEL"
steps = 1
groups = 2
group_size = 2
eval_limit = 6
val_limit = 3
max_turns = 2
latency_tasks = 1
[variants.still]
learning_rate = 0
[variants.taught]
warm_start_steps = 2
"""


def test_a_study_compares_variants_and_resumes_from_its_result_files(command, model):
    Path("s.toml").write_text(PLAN.replace("MODEL", str(model)))
    status, first, _ = command("study", "s.toml", "--json")
    still, taught = first["arms"]
    assert (status, still["delta"], Path("s/curves.png").exists()) == (0, None, True)
    assert taught["delta"] == pytest.approx(fmean(taught["by_seed"]) - fmean(still["by_seed"]))
    assert taught["components"]["success"] == pytest.approx(taught["success"])
    shutil.rmtree("runs")
    Path("s/still-1.json").unlink()
    assert "taught" in command("study", "s.toml")[1]
    assert [path.name for path in Path("runs/s").iterdir()] == ["still-1"]
    Path("s.toml").write_text(Path("s.toml").read_text().replace("rate = 0", "rate = 1"))
    assert "another learning_rate" in command("study", "s.toml")[2]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("warm_start_steps", "warm_start_step", "variant 'taught': Unknown setting"),
        ("seeds", "seed", "Did you mean 'seeds'"),
        ("[0, 1]", "[0, 0]", "distinct"),
        ("variants.still", 'variants."../up"', "its name may hold"),
        ("seeds = [0, 1]", "[start]", "takes no `warm_start_steps`"),
        ('env = "tests.tiny:Colours"', "", "needs an `env`"),
    ],
)
def test_a_mistake_in_any_variant_is_named_before_the_first_run(command, old, new, message):
    Path("s.toml").write_text(PLAN.replace(old, new))
    status, _, error = command("study", "s.toml")
    assert (status, message in error, Path("runs").exists()) == (2, True, False)


def test_variants_go_on_from_one_start_whose_compute_they_count(command, model):
    plan = PLAN.replace("MODEL", str(model)).replace("[0, 1]", "[0]").replace("[variants.taught]", "[start]")
    Path("s.toml").write_text(plan + "[variants.moved]\n")
    arms = command("study", "s.toml", "--json")[1]["arms"]
    start = etude.Run("runs/s/start")
    still = etude.Run("runs/s/still-0")
    assert (still.summary["success"]["base"], still.summary["gains"], still.summary["test_tasks"]) == (None, {}, 6)
    assert still.summary["warm_start_steps"] == 0 < start.summary["flops"]
    assert (still.adapter / WEIGHTS).read_bytes() == (start.adapter / WEIGHTS).read_bytes()
    assert arms[0]["flops"] == start.summary["flops"] + still.summary["flops"]
    assert arms[0]["peak_memory_mb"] == still.summary["peak_memory_mb"]
    Path("s.toml").write_text(plan.replace("warm_start_steps = 2", "warm_start_steps = 3"))
    assert "another start" in command("study", "s.toml")[2]


def test_a_study_without_validation_plots_training_against_steps_and_compute(command, model, monkeypatch):
    drawn = []
    monkeypatch.setattr("etude.evaluation.plot.write_png", lambda figure, _: drawn.extend(figure.axes))
    plan = PLAN.replace("MODEL", str(model)).replace("[0, 1]", "[0]").replace("val_limit = 3", "val_limit = 0")
    Path("s.toml").write_text(plan)
    assert command("study", "s.toml")[0] == 0
    assert [(axes.get_title(), axes.get_xlabel()) for axes in drawn[-2:]] == [
        ("Success in training", "RL step"),
        ("Success in training", "TFLOP"),
    ]


class Guessing(etude.Env):
    """Name a colour."""

    def prompt(self) -> str:
        return f"Go {self.task['serial']}"

    @etude.tool(final=True)
    def say(self, colour: Colour) -> None:
        pass

    @etude.reward
    def warmth(self, episode):
        return 2 + len(self.task["colour"]) + len(episode.answer or "")

    @classmethod
    def tasks(cls, data, split):
        return [task | {"slice": task["colour"]} for task in Colours.tasks(data, split)]


@pytest.fixture
def drawn(monkeypatch):
    """The panels of the last figure."""
    panels = []

    def keep(figure, _):
        panels[:] = figure.axes

    monkeypatch.setattr("etude.evaluation.plot.write_png", keep)
    return panels


def test_a_study_with_only_a_reward_shows_it_and_is_not_fooled_by_richer_weights(command, model, drawn):
    plan = PLAN.replace("MODEL", str(model)).replace("[0, 1]", "[0]").replace("latency_tasks = 1", "latency_tasks = 0")
    plan = plan.replace("tests.tiny:Colours", "tests.training.test_study:Guessing")
    plan = plan.replace("[settings]", "[settings]\nvalidate_every = 1")
    richer = "[variants.richer]\nlearning_rate = 0\nweights = { warmth = 3 }\n"
    Path("s.toml").write_text(plan.partition("[variants.taught]")[0] + richer)
    status, study, _ = command("study", "s.toml", "--json")
    still, richer = study["arms"]
    assert (status, study["metric"], still["success"]) == (0, "reward", None)
    assert still["reward_ci95"][0] < still["reward"] == etude.Run("runs/s/still-0").summary["reward"]["final"]
    assert (richer["reward"], richer["reward_delta"]) == pytest.approx((3 * still["reward"], 0))
    assert richer["reward_delta_ci95"][0] < 0 < richer["reward_delta_ci95"][1]
    assert [axes.get_title() for axes in drawn[:2]] == ["Reward in validation", "Reward in training"]
    assert all(len(line.get_ydata()) and min(line.get_ydata()) > 2 for axes in drawn for line in axes.lines)
    table = command("study", "s.toml")[1]
    assert (f"{still['reward']:.2f}" in table, "+0.00" in table, "other weights" in table) == (True, True, True)


def stored_study(change=None):
    """A copy of results that 0.1.0 stored, after `change(variant, result)` on each."""
    shutil.copy(STUDIES / "sql_rewards.toml", "s.toml")
    for file in Path(shutil.copytree(STUDIES / "sql_rewards", "s")).glob("*.json"):
        result = json.loads(file.read_text())
        if change:
            change(file.stem.partition("-")[0], result)
        file.write_text(json.dumps(result))


def test_stored_results_open(command, drawn):
    stored_study()
    status, study, _ = command("study", "s.toml", "--json")
    process = study["arms"][1]
    assert (status, study["metric"], process["delta"]) == (0, "success", pytest.approx(7 / 300))
    assert (process["reward_delta"], "other weights" in process["reward_note"]) == (None, True)


@pytest.mark.parametrize("solved", [False, True])
def test_no_interval_collapses_where_every_task_agrees(command, drawn, solved):
    def agree(_, result):
        result["success"]["final"] = float(solved)
        for row in result["tasks"].values():
            row[0] = solved

    stored_study(agree)
    arm = command("study", "s.toml", "--json")[1]["arms"][1]
    widths = [high - low for low, high in (arm["ci95"], arm["delta_ci95"], arm["slices"]["multi-step"]["ci95"])]
    assert (widths, arm["seed_ci95"]) == (pytest.approx([0.037, 0.074, 0.082], abs=1e-3), None)


def test_stored_results_with_only_a_reward_pair_and_a_broken_episode_is_no_success_rate(command, drawn):
    def only_reward(variant, result):
        result["given"]["reward"] = "outcome"
        result["success"] = dict.fromkeys(result["success"])
        result["tasks"] = {id: [None, 0.75 if variant == "process" else 0.25, None] for id in result["tasks"]}
        result["tasks"]["test-0"] = [False, None, None]

    stored_study(only_reward)
    Path("s.toml").write_text(Path("s.toml").read_text().replace('reward = "process"', 'reward = "outcome"'))
    study = command("study", "s.toml", "--json")[1]
    arm = study["arms"][1]
    assert (study["metric"], arm["success"], arm["reward_delta"], arm["unscored"]) == ("reward", None, 0.5, 3)
    assert 0.4 < arm["reward_delta_ci95"][0] < 0.5 < arm["reward_delta_ci95"][1] < 0.6


def test_a_result_of_an_earlier_task_file_is_refused(command, model):
    settings = f'model = "{model}"\nsteps = 0\nmax_turns = 1\nlatency_tasks = 0'
    Path("s.toml").write_text(f'env = "tests.tiny:Colours"\ntasks = "t.json"\n[variants.only]\n{settings}')
    Path("t.json").write_text(json.dumps(Colours.tasks(None, "train")))
    assert command("study", "s.toml")[0] == 0
    Path("t.json").write_text(json.dumps(Colours.tasks(None, "test")))
    assert "before its tasks changed" in command("study", "s.toml")[2]
