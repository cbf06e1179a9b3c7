"""How long Chromium takes to show a run of 100,000 episodes: python -m benchmarks.viewer RUN

The large run is RUN with its steps of RL repeated.
"""

import json
import math
import shutil
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

import etude
from benchmarks.serving import started
from etude.storage.atomic import write_json_lines


def enlarge(run, folder, episodes=100_000):
    shutil.copytree(run.path, folder, ignore=shutil.ignore_patterns("episodes", "*.safetensors"))
    (folder / "episodes").mkdir()
    rows = [row for row in run.metrics() if row["phase"] == "rl"]
    steps = [rows[number % len(rows)] for number in range(math.ceil(episodes / rows[0]["episodes"]))]
    for step, row in enumerate(steps, 1):
        shutil.copy(run.path / f"episodes/rl-{row['step']:06d}.jsonl", folder / f"episodes/rl-{step:06d}.jsonl")
    write_json_lines(folder / "metrics.jsonl", (row | {"step": step} for step, row in enumerate(steps, 1)))


def main(run):
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        folder = Path(scratch) / "large"
        enlarge(etude.Run(run), folder)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        began = time.perf_counter()
        with started([sys.executable, "-m", "etude", "view", folder], health="/") as (_, url):
            seconds = {"command": time.perf_counter() - began}
            pages = {"curves": "polyline", "episodes": "a.prompt", "tasks": "a.prompt", "audit": ".note"}
            for name, ready in (pages | {"episodes&words=nowhere": "text=No episode matches"}).items():
                page = browser.new_page()
                began = time.perf_counter()
                page.goto(f"{url.removesuffix('v1')}#page={name}")
                page.wait_for_selector(ready, state="attached")
                seconds[name] = time.perf_counter() - began
                page.close()
        megabytes = sum(file.stat().st_size for file in folder.glob("episodes/*")) / 2**20
        print(json.dumps({"megabytes": megabytes, "seconds": seconds}))


if __name__ == "__main__":
    main(sys.argv[1])
