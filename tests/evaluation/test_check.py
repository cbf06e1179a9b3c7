import pytest

import etude
from tests.tiny import Colours


def findings(model, env, *tasks, **settings):
    checked = etude.check(env, *tasks, model=model, **settings)
    return checked.passed, [finding.kind for finding in checked.findings]


def test_a_sound_environment_passes(model):
    assert findings(model, Colours) == (True, [])


@pytest.mark.parametrize(
    ("members", "passes", "kinds"),
    [
        ({"reference": lambda self: [("say", {"colour": "red"})]}, False, ["reference_fails", "flat_reward"]),
        ({"success": lambda self, episode: True}, False, ["idle_succeeds", "flat_reward"]),
        ({"success": lambda self, episode: 1 / 0}, False, ["broken", "broken"]),
        ({"defaults": {"weights": {"success": 0}}}, False, ["flat_reward"]),
        ({"prompt": lambda self: "long " * 3000}, False, ["prompt_too_long"]),
        ({"defaults": {"max_tokens": 2}}, False, ["solution_too_long"]),
        ({"reference": None}, True, ["no_reference"]),
        ({"success": None}, False, ["no_reward"]),
    ],
)
def test_each_kind_of_breakage_is_found(model, members, passes, kinds):
    assert findings(model, type("Broken", (Colours,), members)) == (passes, kinds)


def test_a_task_in_both_splits_is_found_under_another_id(model):
    tasks, test = [{"id": "a", "colour": "red"}], [{"id": "b", "colour": "red"}, {"id": "a", "colour": "blue"}]
    [finding] = etude.check(Colours, tasks, eval_tasks=test, model=model).findings
    assert (finding.kind, finding.level, finding.tasks) == ("overlap", "error", ["b"])


def test_held_out_tasks_alone_are_compared_with_the_generated_training_tasks(model):
    test = [Colours.tasks(None, split)[0] for split in ("test", "train")]
    checked = etude.check(Colours, eval_tasks=test, model=model)
    assert (checked.tasks, [(finding.kind, finding.tasks) for finding in checked.findings]) == (2, [("overlap", ["1"])])
    barren = type("Barren", (Colours,), {"tasks": classmethod(lambda cls, data, split: [])})
    assert findings(model, barren, eval_tasks=test) == (True, ["not_measured"])


@pytest.mark.parametrize(
    ("gold", "passes", "kind"), [("SELECT x", False, "broken_task"), ("SELECT NULL", True, "skipped")]
)
def test_a_gold_query_that_fails_is_an_error_and_a_rare_empty_one_a_warning(model, gold, passes, kind):
    tasks = [{"question": "?", "sql": f"SELECT {n}"} for n in range(1, 20)] + [{"question": "?", "sql": gold}]
    assert findings(model, "sql", tasks) == (passes, [kind])
