import datetime
from pathlib import Path

import datasets
import pytest

import etude
from etude.storage.readers.datasets import DatasetSource
from tests.tiny import Colours

ROWS = [
    {"prompt": [{"role": "user", "content": f"Größe {n}?"}], "day": datetime.date(2025, 5, n + 1)} for n in range(4)
]


@pytest.fixture(autouse=True)
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    splits = {"train": ROWS[:3], "dev": ROWS[3:]}
    datasets.DatasetDict({name: datasets.Dataset.from_list(rows) for name, rows in splits.items()}).save_to_disk(
        "my data"
    )


def days(source, **options):
    return [int(task["day"][-2:]) for task in etude.read_tasks(source, **options)]


def test_a_saved_dataset_reads_as_the_same_rows_in_json_would():
    task = etude.read_tasks("my data")[1]
    assert (task, task.id, task.origin) == (ROWS[1] | {"day": "2025-05-02"}, "1", "my data:train, row 2")


def test_the_split_is_the_one_named_or_the_only_one_or_that_for_the_purpose():
    assert days("my data:dev") == days("my data/dev") == days("my data", split="validation") == [4]
    assert days("my data:train[1:]") == [2, 3]
    assert days("my data[:1]") == [1]


@pytest.mark.parametrize(
    ("source", "split", "message"),
    [
        ("my data", "test", "has no split 'test'. It has: train, dev"),
        ("my data:trian", "train", "has no split 'trian'"),
        ("my data:main:train", "train", "has no configurations"),
        ("my data[9:]", "train", "holds no tasks"),
    ],
)
def test_a_part_that_the_dataset_lacks_is_named(source, split, message):
    with pytest.raises(etude.EtudeError, match=message):
        etude.read_tasks(source, split)


def test_damage_pictures_and_too_much_are_refused(tmp_path, monkeypatch):
    from PIL import Image

    datasets.Dataset.from_dict({"photo": [Image.new("L", (1, 1))]}).save_to_disk("photos")
    with pytest.raises(etude.EtudeError, match="the column 'photo'"):
        etude.read_tasks("photos")
    monkeypatch.setattr("etude.storage.readers.tasks.MAX_FILE_MB", 0)
    with pytest.raises(etude.EtudeError, match="larger than the limit"):
        etude.read_tasks("my data")
    next((tmp_path / "my data" / "train").glob("*.arrow")).write_bytes(b"damaged")
    with pytest.raises(etude.EtudeError, match="cannot be read as a dataset"):
        etude.read_tasks("my data")


def test_only_what_cannot_be_a_path_is_taken_for_an_id(tmp_path):
    (tmp_path / "data").mkdir()
    assert [DatasetSource.of(name) for name in ("tasks", "data/tasks", "other/tasks.jsonl", "a/b/c")] == [None] * 4
    assert DatasetSource.of("openai/gsm8k:main:test[:5]") == ("openai/gsm8k", "main", "test", slice(None, 5))
    assert DatasetSource.of("hf:data/tasks:test") == ("data/tasks", None, "test", slice(None))


def save_colours(folder, count):
    datasets.DatasetDict(test=datasets.Dataset.from_list(Colours.tasks(None, "test")[:count])).save_to_disk(folder)


def test_what_is_played_from_a_split_of_a_private_dataset_is_private():
    save_colours("colours", 2)
    Path("colours").chmod(0o700)
    etude.evaluate(Colours, tasks="colours:test[:1]", policy="reference", out="played", latency_tasks=0)
    assert Path("played").stat().st_mode & 0o077 == 0


@pytest.mark.slow
def test_a_study_finds_a_dataset_beside_its_file_and_notices_an_edit(model):
    save_colours("study/data/colours", 2)
    settings = f'model = "{model}"\nsteps = 0\nmax_turns = 1\nlatency_tasks = 0\nval_limit = 0\ntest_base = false'
    plan = f'env = "tests.tiny:Colours"\neval_tasks = "data/colours:test"\n[variants.only]\n{settings}'
    Path("study/s.toml").write_text(plan)
    etude.study("study/s.toml")
    assert etude.Run("runs/s/only-0").summary["test_tasks"] == 2
    save_colours("study/data/colours", 3)
    with pytest.raises(etude.EtudeError, match="before its eval_tasks changed"):
        etude.study("study/s.toml")
