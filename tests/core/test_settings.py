"""Each part takes its own settings and refuses the rest, and each value knows where it came from."""

from pathlib import Path

import pytest

import etude
from tests.tiny import Colours

TASKS = [{"colour": "red"}]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda m: etude.Learner(etude.LocalPolicy(m), lora_rank=64),
            "lora_rank.* a local model. Give it to LocalPolicy",
        ),
        (lambda m: etude.LocalPolicy(m, max_turns=1), "max_turns.* episodes. Give it to roll_out or train"),
        (lambda m: etude.load_policy(m, learning_rate=1), "the learner. Give it to Learner or train"),
        (lambda m: etude.load_judge(m, steps=1), "load_judge doesn't take steps"),
        (lambda m: etude.roll_out(Colours, TASKS, m, kl=0.1), "roll_out doesn't take kl"),
        (lambda m: etude.evaluate(Colours, TASKS, m, temperature=1), "evaluate doesn't take temperature"),
        (lambda m: etude.train(Colours, model=m, shots="shots.jsonl"), "shots.* Give it to evaluate"),
        (lambda m: etude.audit(Colours, workers=2), "audit doesn't take workers"),
        (lambda m: etude.design_reward("assembly", run="d", warm_start_steps=2), "design doesn't take"),
        (lambda m: etude.load_policy(m, model="nope"), "load_policy doesn't take model"),
        (lambda m: etude.roll_out(Colours, TASKS, m, model="nope"), "roll_out doesn't take model"),
        (lambda m: etude.roll_out(Colours, TASKS, m, eval_temperature=5), "eval_temperature.* train or evaluate"),
        (lambda m: etude.evaluate(Colours, TASKS, m, model="nope"), "only if it is given no policy"),
        (lambda m: etude.load_judge(m, judge="nope"), "load_judge doesn't take judge"),
        (lambda m: etude.LocalPolicy(m, lora_rnak=4), "Did you mean 'lora_rank'"),
    ],
)
def test_another_parts_setting_is_refused_with_where_it_belongs(model, call, message):
    with pytest.raises(etude.EtudeError, match=message):
        call(model)


def test_a_loaded_policy_refuses_a_setting_that_it_was_not_loaded_with(model):
    policy = etude.LocalPolicy(model, max_context=512)
    assert etude.load_policy(policy, max_context=512, grammar=True, seed=3) is policy
    with pytest.raises(etude.EtudeError, match="loaded already, with grammar = True"):
        etude.roll_out(Colours, TASKS, policy, grammar=False)
    with pytest.raises(etude.EtudeError, match="loaded already, with max_context = 512"):
        etude.evaluate(Colours, TASKS, policy, max_context=8)


def test_a_stored_adapter_refuses_another_shape_and_still_starts_a_run(model, tmp_path):
    folder = tmp_path / "adapter"
    etude.LocalPolicy(model, lora_rank=2, lora_targets=["v_proj", "q_proj"]).save(folder)
    assert etude.LocalPolicy(folder, lora_targets=["v_proj", "q_proj"]).settings.lora_rank == 2
    for name, value in {"lora_rank": 16, "lora_alpha": 1, "lora_targets": ["q_proj"]}.items():
        with pytest.raises(etude.EtudeError, match=f"has {name} = "):
            etude.LocalPolicy(folder, **{name: value})
    with pytest.raises(etude.EtudeError, match="has lora_rank = 2"):
        etude.train(Colours, run=tmp_path / "run", model=str(folder), lora_rank=64)
    run = etude.train(Colours, run=tmp_path / "run", model=str(folder), steps=0, eval_limit=1, max_turns=1)
    assert etude.LocalPolicy(run).settings.lora_rank == 2


def test_a_command_refuses_a_foreign_set_and_takes_its_share_of_a_config_file(command):
    play = ["play", "tests.tiny:Colours", "--task", 0, "--call", "peek", "{}", "--call", "peek", "{}"]
    status, _, errors = command(*play, "--set", "learning_rate=1")
    assert (status, "play doesn't take learning_rate" in errors) == (2, True)
    assert "Give it to `etude train`." in errors
    errors = command("eval", "tests.tiny:Colours", "--policy", "reference", "--set", "model=nope")[2]
    assert "eval doesn't take model" in errors
    Path("recipe.toml").write_text("learning_rate = 1\nmax_turns = 1")
    status, played, errors = command(*play, "--config", "recipe.toml", "--json")
    assert (status, played["end"], "no use for learning_rate" in errors) == (0, "max_turns", True)


def test_a_run_records_where_each_value_came_from(model, tmp_path):
    class Brief(Colours):
        defaults = {"max_turns": 1, "groups": 3, "group_size": 3}  # noqa: RUF012

    class Wide(etude.Method):
        defaults = {"groups": 5}  # noqa: RUF012

        def examples(self, groups, step):
            return []

    run = etude.train(Brief, run=tmp_path, model=model, method=Wide, steps=0, group_size=2, eval_limit=1)
    origins = [run.manifest["origins"].get(name) for name in ("max_turns", "groups", "group_size", "kl")]
    assert origins == ["the environment", "the method", "given", None]
    Brief.defaults = {"groups": 0}
    with pytest.raises(etude.EtudeError, match=r"groups = 0.* It comes from the environment"):
        etude.check(Brief)
