import json

from etude.storage.atomic import append_json_line, write_json_lines


def test_any_text_comes_back_from_a_line_that_was_written_or_appended(tmp_path):
    row = {"text": "caf\xe9 \ud83d \\ \u2028\n"}
    write_json_lines(tmp_path / "rows.jsonl", [row])
    append_json_line(tmp_path / "rows.jsonl", row)
    assert [json.loads(line) for line in (tmp_path / "rows.jsonl").read_bytes().splitlines()] == [row, row]
