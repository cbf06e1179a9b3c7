import datetime

import datasets
import pytest

import etude
from etude.storage.readers.datasets import DatasetSource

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
