from pathlib import Path

import pytest

import etude
from etude.training.study.plan import read_plan


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def planned(text):
    Path("s.toml").write_text(f'env = "tests.tiny:Colours"\n{text}')
    return read_plan(Path("s.toml")).variants


def test_a_grid_is_crossed_with_each_variant_and_keeps_the_rest_of_a_table():
    variants = planned("""
[settings]
faults = { empty = 0.5 }
[variants.short]
steps = 1
[variants.long]
steps = 9
[grid]
learning_rate = [1e-4, 0.5]
faults.error = [0, 1]
""")
    assert list(variants)[:3] == [
        "short,faults.error=0,learning_rate=0.0001",
        "short,faults.error=1,learning_rate=0.0001",
        "short,faults.error=0,learning_rate=0.5",
    ]
    last = variants["long,faults.error=1,learning_rate=0.5"]
    assert (len(variants), last["steps"], last["learning_rate"]) == (8, 9, 0.5)
    assert last["faults"] == {"empty": 0.5, "error": 1}


def test_names_are_distinct_file_names_that_survive_a_reordered_and_longer_grid():
    before = planned('[grid]\nwhiten = [true]\nmodel = ["org/Model", "org/model", "../org model"]')
    after = planned('[grid]\nmodel = ["new", "../org model", "org/model", "org/Model"]\nwhiten = [false, true]')
    assert len({name.lower() for name in before}) == 3
    assert all(Path(name).name == name and after[name] == given for name, given in before.items())


def test_no_name_holds_a_secret():
    assert "hunter2" not in "".join(planned('[grid]\ndata = ["postgres://ann:hunter2@db/a", "other"]'))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[grid]\nlearning_rate = 0.1", "learning_rate must list its values"),
        ("[grid]\nlearning_rate = []", "learning_rate must list its values"),
        ("[grid]\nkl = [1, 1.0]", "kl lists a value twice"),
        ("[grid]\nlearning_rat = [1]", "Did you mean 'learning_rate'"),
        ("[grid]\ngroup_size = [4, 1]", "variant 'group_size=1': Setting group_size"),
        ("[grid]\nseed = [1, 2]", "give seeds as `seeds`"),
        ("[grid]\nkl = [0, 1]\n[variants.a]\nkl = 2", "both .grid. and the variant 'a' set kl"),
        ("[start]\n[grid]\nlora_rank = [4, 8]", "takes no `lora_rank`"),
        (f"[grid]\nsteps = {list(range(20))}\nkl = {list(range(20))}", "400 variants"),
        ("grid = [1]", "list values under .grid."),
    ],
)
def test_a_mistake_in_a_grid_is_named(text, message):
    with pytest.raises(etude.EtudeError, match=message):
        planned(text)


@pytest.mark.slow
def test_a_grid_trains_only_the_value_that_was_added(model):
    settings = f'model = "{model}"\nsteps = 0\nmax_turns = 1\nlatency_tasks = 0\neval_limit = 2\nval_limit = 0'
    plan = f'env = "tests.tiny:Colours"\n[settings]\n{settings}\n[grid]\nlearning_rate = '
    Path("s.toml").write_text(plan + "[0.001]")
    etude.study("s.toml", runs="first")
    Path("s.toml").write_text(plan + "[0.001, 0.01]")
    arms = etude.study("s.toml", runs="second").arms
    assert [arm.name for arm in arms] == ["learning_rate=0.001", "learning_rate=0.01"]
    assert [etude.Run(run).settings.learning_rate for run in Path("second").iterdir()] == [0.01]
