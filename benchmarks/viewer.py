"""How long Chromium takes to show each page of a run of 100,000 episodes: python -m benchmarks.viewer RUN

The large run is RUN with its steps of RL repeated. The pages are opened in turn, each in a new tab.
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

PAGES = {
    "overview": ("page=overview", ".verdict"),
    "episodes": ("page=episodes", "a.prompt"),
    "group": ("page=episodes&folder=large&file=episodes/rl-000001.jsonl&line=0", "article"),
    "tasks": ("page=tasks", "a.prompt"),
    "audit": ("page=audit", ".verdict, section"),
    "compare": ("page=compare", "td"),
    "curves": ("page=curves", "polyline"),
    "scores": ("page=scores", "td"),
    "search of all": ("page=episodes&words=nowhere", ".status[data-has-ended]"),
}
"""The address of each page, and an element that shows when it is ready."""

UNTIL_SHOWN = """(ready) => new Promise((done, fail) => {
  setTimeout(fail, 300000, `${ready} did not appear`);
  const look = () => document.querySelector(`${ready}, .problem`) && requestAnimationFrame(() => setTimeout(done));
  new MutationObserver(look).observe(document, {subtree: true, childList: true, attributes: true});
  look();
})"""
"""Waits for the frame that shows the element. Playwright's own wait soon looks only every half second."""


def enlarge(run, folder, episodes=100_000):
    """Returns the megabytes of its episodes. A repeated step is a hard link, so the disk holds it once."""
    shutil.copytree(run.path, folder, ignore=shutil.ignore_patterns("episodes", "found", "checkpoint.safetensors"))
    originals = shutil.copytree(run.path / "episodes", folder.with_name("originals"))
    (folder / "episodes").mkdir()
    rows = [row for row in run.metrics() if row["phase"] == "rl"]
    steps = [rows[number % len(rows)] for number in range(math.ceil(episodes / rows[0]["episodes"]))]
    for step, row in enumerate(steps, 1):
        (folder / f"episodes/rl-{step:06d}.jsonl").hardlink_to(originals / f"rl-{row['step']:06d}.jsonl")
    write_json_lines(folder / "metrics.jsonl", (row | {"step": step} for step, row in enumerate(steps, 1)))
    return sum(file.stat().st_size for file in folder.glob("episodes/*")) / 2**20


def seconds_to_show(browser, url, ready):
    with browser.new_page() as page:
        began = time.perf_counter()
        page.goto(url)
        page.evaluate(UNTIL_SHOWN, ready)
        seconds = time.perf_counter() - began
        if problems := page.locator(".problem").all_text_contents():
            raise SystemExit(f"{url} shows a problem: {problems}")
        return seconds


def main(run):
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        folder = Path(scratch) / "large"
        megabytes = enlarge(etude.Run(run), folder)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        began = time.perf_counter()
        with started([sys.executable, "-m", "etude", "view", folder], health="/") as (_, url):
            seconds = {"command": time.perf_counter() - began}
            for name, (address, ready) in PAGES.items():
                seconds[name] = seconds_to_show(browser, f"{url.removesuffix('v1')}#{address}", ready)
        print(json.dumps({"megabytes": megabytes, "seconds": seconds}))


if __name__ == "__main__":
    main(sys.argv[1])
