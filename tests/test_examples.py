import runpy
import sys
from pathlib import Path

import pytest
import safetensors.torch

import etude
from etude.reward_design.teams.ppo import TeamLearner
from etude.reward_design.teams.settings import TeamSettings
from etude.rewards.programs.reward import Reward
from etude.rollout.setup import Setup
from etude.storage.readers.config import read_config

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_example_environment_is_short_passes_its_check_and_trains(command, model):
    env = f"{EXAMPLES}/catalogue.py:Catalogue"
    assert len((EXAMPLES / "catalogue.py").read_text().splitlines()) <= 40
    assert command("check", env, "--model", model, "--json")[1]["findings"] == []
    limits = ["--set=warm_start_steps=1", "--set=max_turns=2", "--set=max_tokens=8"]
    status, summary, _ = command("train", env, "--model", model, "--steps", 1, *limits, "--json")
    assert (status, summary["steps"], summary["test_tasks"]) == (0, 1, 10)


def test_the_hand_written_loop_changes_the_model_and_saves_it(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", ["own_loop.py", model, "2"])
    runpy.run_path(str(EXAMPLES / "own_loop.py"))
    weights = safetensors.torch.load_file(tmp_path / "runs/own-loop/adapter_model.safetensors")
    assert weights and all(weight.any() for weight in weights.values())  # half of a new adapter's matrices are zero
    assert "step 1: solved" in capsys.readouterr().out


@pytest.mark.parametrize("recipe", sorted((EXAMPLES.parent / "recipes").glob("*b.toml")), ids=lambda path: path.name)
def test_each_recipe_loads_and_replaces_its_environments_limits_for_a_tiny_model(recipe):
    given = read_config(recipe)
    assert Setup.of(recipe.stem.partition("_")[0], None, given).settings.model == given["model"]
    assert {"steps", "warm_start_steps", "max_tokens", "max_episode_tokens", "tree_tokens", "cache_mb"} <= set(given)


def test_the_spider_recipe_takes_an_hour_with_the_model_for_own_data(tmp_path):
    given = read_config(EXAMPLES.parent / "recipes/spider_cpu.toml")
    settings = Setup.of("sql", tmp_path, given).settings
    assert (settings.minutes, settings.model) == (60, "ibm-granite/granite-4.0-350m")


def test_the_manuals_pettingzoo_world_trains_on_the_manuals_kind_of_program(tmp_path):
    manual = (EXAMPLES.parent / "docs/teams.md").read_text()
    names = {}
    exec(manual.partition("```python")[2].partition("```")[0], names)
    shown = (EXAMPLES.parent / "docs/design.md").read_text().partition("```toml")[2].partition("```")[0]
    (tmp_path / "reward.toml").write_text(shown.replace("table_distance", "distance"))
    world = names["Reference"]()
    learner = TeamLearner(world, TeamSettings(copies=2), 0)
    [point] = learner.train(Reward(etude.read_program(tmp_path), world.signals), 1)
    assert (point.steps, world.actions) == (50, 50) and point.components["progress"] != 0
