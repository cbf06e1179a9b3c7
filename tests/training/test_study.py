import shutil
from pathlib import Path
from statistics import fmean

import pytest

import etude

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


@pytest.mark.slow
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
        ("[variants.taught]", "[start]", "give `val_tasks`"),
        ("seeds = [0, 1]", "[start]", "takes no `warm_start_steps`"),
        ('env = "tests.tiny:Colours"', "", "needs an `env`"),
    ],
)
def test_a_mistake_in_any_variant_is_named_before_the_first_run(command, old, new, message):
    Path("s.toml").write_text(PLAN.replace(old, new))
    status, _, error = command("study", "s.toml")
    assert (status, message in error, Path("runs").exists()) == (2, True, False)


@pytest.mark.slow
def test_variants_go_on_from_one_start_whose_compute_they_count(command, model):
    plan = PLAN.replace("MODEL", str(model)).replace("[0, 1]", "[0]").replace("[variants.taught]", "[start]")
    Path("s.toml").write_text(plan + "[variants.moved]\n")
    arms = command("study", "s.toml", "--json")[1]["arms"]
    start, still = etude.Run("runs/s/start"), etude.Run("runs/s/still-0")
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
