import json

import pytest

import etude
from tests.storage.test_tasks import ROWS, read

NAMES = list(ROWS[0])
BY_COLUMN = {name: {str(number): row[name] for number, row in enumerate(ROWS)} for name in NAMES}
CELLS = [list(row.values()) for row in ROWS]
LAYOUTS = {
    "pandas columns": BY_COLUMN,
    "pandas index": dict(enumerate(ROWS)),
    "pandas split": {"columns": NAMES, "index": [0, 1], "data": CELLS},
    "pandas table": {
        "schema": {"fields": [{"name": name} for name in ("index", *NAMES)], "primaryKey": ["index"]},
        "data": [{"index": number} | row for number, row in enumerate(ROWS)],
    },
    "lists by column": {name: [row[name] for row in ROWS] for name in NAMES},
    "unknown wrapper": {"version": 2, "results": ROWS},
    "nested wrapper": {"dataset": {"title": "Shop", "entries": ROWS}},
    "wrapper with authors": {"authors": [{"name": "Shop"}], "tasks": ROWS},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_tasks_of_the_plain_array(tmp_path, layout):
    found = read(tmp_path, "t.json", json.dumps(LAYOUTS[layout]))
    assert (found, [task.id for task in found]) == (ROWS, ["0", "1"])


@pytest.mark.parametrize("value", [BY_COLUMN, {"results": ROWS}])
def test_a_layout_is_found_under_the_suffix_of_json_lines_too(tmp_path, value):
    assert read(tmp_path, "t.jsonl", json.dumps(value)) == ROWS


def test_keys_that_name_tasks_are_their_ids(tmp_path):
    found = read(tmp_path, "t.json", json.dumps({"easy": ROWS[0], "hard": ROWS[1]}))
    assert (found, [task.id for task in found]) == (ROWS, ["easy", "hard"])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"examples": ROWS[:1], "items": ROWS[1:]}, "'examples' and 'items' could each hold the tasks"),
        ({"train": ROWS, "test": ROWS}, "'train' and 'test' could each"),
        ({"data": [{"text": "a"}], "more": [{"text": "b"}]}, "'data' and 'more' could each"),
        ({"version": 2, "results": [{"text": "a"}]}, "one task, or hold the tasks under 'results'"),
        ({"prompt": "Write SQL.", "examples": ROWS}, "one task, or hold the tasks under 'examples'"),
        ({"version": 2, "questions": ["Who?", "Why?"]}, "'questions' must list the tasks"),
        ({"question": ["Who?", "Why?"], "sql": ["SELECT 1"]}, "the lists of one task, or list many"),
        ({"north": {"east": 1}, "south": {"east": 2}}, "could name the tasks or their fields"),
        ({"train": BY_COLUMN}, "'train' could be one task, or hold many"),
        ({"part1": {"rows": ROWS}, "part2": {"rows": ROWS}}, "'part1' and 'part2' could be one task, or hold many"),
        ({"tasks": []}, "holds no tasks"),
        (CELLS, "item 1: a task must be an object with named fields"),
    ],
)
def test_a_layout_that_could_be_read_in_two_ways_is_refused(tmp_path, value, message):
    with pytest.raises(etude.EtudeError, match=message):
        read(tmp_path, "t.json", json.dumps(value))


def test_a_key_that_stands_twice_hides_no_value(tmp_path):
    with pytest.raises(etude.EtudeError, match="line 1: the key 'answer' appears twice"):
        read(tmp_path, "t.jsonl", '{"question": "Who?", "answer": "Ana", "answer": "Bo"}')


@pytest.mark.parametrize(
    "task",
    [
        ROWS[0],
        {"question": "Which?", "choices": [{"text": "a"}, {"text": "b"}]},
        {"messages": [{"role": "user", "content": "Hi"}]},
        {"numbers": [3, 1], "target": 4},
    ],
)
def test_a_single_task_stays_one(tmp_path, task):
    assert read(tmp_path, "t.json", json.dumps(task)) == [task]
