"""Without an extra, a command that needs it says how to install it."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import etude
from tests.tiny import Colours

ROOT = Path(__file__).parents[2]
MODULES = (
    "accelerate datasets duckdb gguf langdetect mcp mpe2 openpyxl pettingzoo psycopg pyarrow pymysql ray starlette "
    "tensorboard reasoning_gym textarena uvicorn"
).split()
WITHOUT = f"""
import shlex, sys
sys.modules.update(dict.fromkeys({MODULES}))
from etude.cli.main import main
for line in sys.argv[1:]:
    print(f"status {{main(shlex.split(line))}}", file=sys.stderr)
"""
NEEDS = [
    ("datasets", "check lockers --tasks owner/name"),
    ("duckdb", "check sql --data shop.duckdb"),
    ("excel", "check lockers --tasks tasks.xlsx"),
    ("export", "export run --out out --format gguf"),
    ("mcp", f"check mcp --data {ROOT}/examples/stock_server.py"),
    ("mysql", "check sql --data mysql://127.0.0.1:1/none"),
    ("parquet", "check lockers --tasks tasks.parquet"),
    ("postgres", "check sql --data postgresql://127.0.0.1:1/none"),
    ("ray", "train lockers --model run --run ray --workers 1"),
    ("reasoning-gym", "check reasoning-gym:chain_sum"),
    ("retention", "eval lockers --policy run --limit 1 --retention french.jsonl --set retention_tokens=4"),
    ("serve", "serve run --port 0"),
    ("serve", "train agent.py:agent --tasks french.jsonl --model run --run own"),
    ("teams", "design spread --goal Spread --writer run --run spread"),
    ("tensorboard", "train lockers --model run --run board --tensorboard board"),
    ("textarena", "check textarena:GuessTheNumber-v0"),
]


@pytest.mark.slow
def test_each_missing_extra_gives_its_install_command(model, tmp_path):
    etude.train(Colours, model=model, run=tmp_path / "run", steps=0, eval_limit=1, max_turns=1)
    (tmp_path / "agent.py").write_text("async def agent(task, client):\n    return True\n")
    (tmp_path / "french.jsonl").write_text(
        '{"key": 1, "prompt": "Hi", "instruction_id_list": ["language:response_language"],'
        ' "kwargs": [{"language": "fr"}]}'
    )
    lines = [line for _, line in NEEDS]
    errors = subprocess.run(
        [sys.executable, "-c", WITHOUT, *lines], cwd=tmp_path, capture_output=True, text=True
    ).stderr
    assert re.findall(r"pip install 'etude\[([\w-]+)]'\nstatus 2", errors) == [extra for extra, _ in NEEDS], errors
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(extras) - {"dev", "bench"} == set(dict(NEEDS))
