"""Every kind of data goes through the commands as a SQLite file does."""

import os
import shutil
from pathlib import Path

import duckdb
import openpyxl
import pyarrow.csv
import pyarrow.parquet
import pytest

import etude

pytestmark = pytest.mark.slow

SMALL = ["warm_start_steps=1", "groups=2", "group_size=2", "eval_limit=2", "val_limit=0", "max_turns=1", "max_tokens=8"]
CITIES = ["Oslo", "Lima", "Pune", "Graz", "Cork"]
TABLES = {
    "customers": [["id", "name", "city"], *([n, f"Firm {n}", CITIES[n % 5]] for n in range(1, 41))],
    "orders": [
        ["id", "customer_id", "ordered", "total"],
        *([n, n * n % 37 + 1, f"{2021 + n % 3}-{n % 12 + 1:02}-15", n * 1.25] for n in range(1, 91)),
    ],
}


def make(kind, folder):
    folder.mkdir()
    for table, rows in TABLES.items():
        (folder / f"{table}.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    files = sorted(folder.iterdir())
    if kind == "parquet":
        for file in files:
            pyarrow.parquet.write_table(pyarrow.csv.read_csv(file), file.with_suffix(".parquet"))
            file.unlink()
    if kind == "excel":
        book = openpyxl.Workbook()
        for table, rows in TABLES.items():
            sheet = book.create_sheet(table)
            for row in rows:
                sheet.append(row)
        book.save(folder / "shop.xlsx")
        return folder / "shop.xlsx"
    if kind == "duckdb":
        with duckdb.connect(folder / "shop.duckdb") as connection:
            for file in files:
                connection.execute(f"CREATE TABLE {file.stem} AS FROM '{file}'")
        return folder / "shop.duckdb"
    return folder


def write_check_train_and_resume(command, model, data):
    """Returns all that the commands printed."""
    outputs = [command("tasks", "sql", "--data", data, "--out", "t.jsonl", "--limit", 40, "--json")]
    assert outputs[0][1]["written"] == 40, outputs
    assert any(" JOIN " in task["sql"] for task in etude.read_tasks("t.jsonl"))
    outputs.append(command("check", "sql", "--data", data, "--tasks", "t.jsonl", "--json"))
    assert etude.evaluate("sql", "t.jsonl", "reference", data=data).policies[0].success == 1
    train = ["train", "sql", "--data", data, "--tasks", "t.jsonl", "--run", "r", "--model", model, "--method", "grpo"]
    for steps in 0, 1:
        outputs.append(command(*train, "--steps", steps, *(f"--set={setting}" for setting in SMALL)))
    assert [status for status, _, _ in outputs] == [0, 0, 0, 0], outputs
    assert [row["step"] for row in etude.Run("r").metrics() if row["phase"] == "rl"] == [1]
    return outputs


@pytest.mark.parametrize("kind", ["csv", "parquet", "excel", "duckdb"])
def test_files_serve_every_command_and_stay_as_they_were(kind, command, model, tmp_path, no_curve, monkeypatch):
    data = make(kind, tmp_path / "data")
    before = {file: file.read_bytes() for file in (tmp_path / "data").iterdir()}
    write_check_train_and_resume(command, model, data.relative_to(tmp_path))
    assert etude.Run("r").data == str(data)
    shutil.rmtree(Path(os.environ["XDG_CACHE_HOME"]))
    monkeypatch.chdir("r")
    status, _, error = command("ask", ".", "How many orders are there?")
    assert status in (0, 1), error  # a tiny model may have no answer
    assert {file: file.read_bytes() for file in (tmp_path / "data").iterdir()} == before


def test_mysql_serves_every_command_and_its_password_reaches_no_file(mysql, command, model, no_curve, monkeypatch):
    outputs = write_check_train_and_resume(command, model, mysql.url)
    outputs.append(command("ask", "r", "How many orders are there?"))
    assert (outputs[-1][0], "MYSQL_PWD" in outputs[-1][2]) == (2, True)
    assert "sesame" not in str(outputs)
    assert not any(b"sesame" in file.read_bytes() for file in Path().rglob("*") if file.is_file())
    monkeypatch.setenv("MYSQL_PWD", "sesame")
    status, _, error = command("ask", "r", "How many orders are there?")
    assert status in (0, 1), error
