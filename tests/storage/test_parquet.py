import datetime
import decimal

import pyarrow
import pyarrow.parquet
import pytest

import etude
from etude.storage.readers import tasks
from tests.storage.test_tasks import ROWS


def read(tmp_path, rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "t.parquet")
    return etude.read_tasks(tmp_path / "t.parquet")


def test_parquet_reads_like_json_lines_without_the_index_of_pandas(tmp_path):
    assert read(tmp_path, [row | {"__index_level_0__": 7} for row in ROWS]) == ROWS


def test_values_keep_their_json_types(tmp_path):
    same = {"id": 7, "hints": [{"rank": 1.5}], "open": True, "note": None}
    [task] = read(tmp_path, [same | {"day": datetime.date(2025, 5, 3), "price": decimal.Decimal("1.10")}])
    assert (task, task.id) == (same | {"day": "2025-05-03", "price": "1.10"}, "7")


def test_a_column_that_is_not_text_is_named(tmp_path):
    with pytest.raises(etude.EtudeError, match="row 1: the column 'image'"):
        read(tmp_path, [{"image": b"\x89PNG"}])


def test_the_size_limit_holds_for_the_unpacked_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "MAX_FILE_MB", 1)
    with pytest.raises(etude.EtudeError, match="unpacked, it is larger than the limit of 1 MB"):
        read(tmp_path, [{"question": "a" * 2**16}] * 20)
