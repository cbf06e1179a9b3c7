import importlib.util
from pathlib import Path

import nbclient
import nbformat
import pytest

import etude


@pytest.mark.slow
def test_the_notebook_trains_a_tiny_model_with_a_judge_as_its_only_reward(model, tmp_path):
    notebook = nbformat.read(Path(__file__).parents[2] / "examples/sql_judge.ipynb", 4)
    nbformat.validate(notebook)
    [parameters] = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    small = {"groups": 2, "eval_limit": 3, "val_limit": 2, "max_tokens": 12, "max_turns": 2}
    parameters.source += f"\nMODEL = JUDGE = {model!r}\nWARM_START_STEPS, STEPS, SETTINGS = 1, 2, {small}"
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    rows = etude.Run(tmp_path / "runs/judged").metrics()
    assert len(rows) == 2 and any(row["trained_tokens"] for row in rows)
    assert all(row["reward"] == pytest.approx(row["components"]["judge"]) for row in rows)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert any("runs/judged" in output.get("text", "") for output in outputs)
    assert importlib.util.find_spec("ipywidgets") or "RL 2/2" in str(outputs)
