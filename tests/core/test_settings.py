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
        (lambda m: etude.LocalPolicy(m, lora_rnak=4), "Did you mean 'lora_rank'"),
    ],
)
def test_another_parts_setting_is_refused_with_where_it_belongs(model, call, message):
    with pytest.raises(etude.EtudeError, match=message):
        call(model)


def test_a_command_refuses_a_foreign_set_and_takes_its_share_of_a_config_file(command):
    play = ["play", "tests.tiny:Colours", "--task", 0, "--call", "peek", "{}", "--call", "peek", "{}"]
    status, _, errors = command(*play, "--set", "learning_rate=1")
    assert (status, "play doesn't take learning_rate" in errors) == (2, True)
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
