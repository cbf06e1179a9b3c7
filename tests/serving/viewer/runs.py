"""Folders for the viewer to show, and ways to ask it about them."""

import contextlib
import json
import shutil
import threading
from pathlib import Path

import etude
from etude.core.settings.program import Program
from etude.reward_design.trail import CheckResult, Trail
from etude.serving.viewer.answers import answer
from etude.serving.viewer.catalogue import Catalogue
from etude.serving.viewer.server import Viewer
from tests.methods.test_explore import QUICK, Lock
from tests.serving.browser import MARKUP
from tests.tiny import Colours

FIRST_RELEASE = Path(__file__).parents[2] / "release/stored/0.1.0"


class Hostile(Colours):
    """Its reward pays for red, whatever the colour is."""

    label = "colour"

    def prompt(self):
        return f"{self.task['serial']} Café {MARKUP}"

    @etude.reward
    def red(self, episode):
        return float(episode.answer == "red")


class Unlabelled(Hostile):
    """Name a colour."""

    success = None
    red = None


class LikesGreen(etude.Judge):
    def rate(self, case):
        return [(float("green" in str(attempt)), f"Because {MARKUP}") for attempt in case.attempts]


def make_folders(root, model):
    """A run that hacks its reward, a judged one, a team's, one that searches, an old one, and some other folders."""
    small = {"model": model, "max_turns": 1, "eval_limit": 6, "val_limit": 2}
    hacking = {"weights": {"success": 0}, "learning_rate": 0.02, "temperature": 1.5, "steps": 10}
    hacked = etude.train(Hostile, run=root / "hacked", **hacking, **small)
    etude.train(Unlabelled, run=root / "judged", judge=LikesGreen(), steps=1, groups=2, **small)
    team = {"steps": 1, "warm_start_steps": 1, "groups": 1, "group_size": 2, "val_limit": 2, "eval_limit": 2}
    etude.train("lockers", run=root / "team", model=model, max_tokens=12, **team)
    etude.train(Lock, run=root / "searched", model=model, steps=8, learning_rate=0.02, **QUICK)
    policies = [model, hacked, "reference"]
    etude.evaluate(Hostile, policy=policies, out=root / "evals/one", price_per_hour=1, latency_tasks=1)
    shutil.copytree(FIRST_RELEASE / "run", root / "old/run")
    shutil.copytree(FIRST_RELEASE / "design", root / "old/design")
    trail = Trail(job={"goal": MARKUP})
    version = None
    for expression in "near", "far":
        program = Program.model_validate({"components": [{"name": "x", "expression": expression, "weight": 1}]})
        verdicts = [CheckResult(check="cycle", passed=expression == "near", reason=f"It is {expression}.")]
        version = trail.add(version, stage="first", source="writer", program=program, verdicts=verdicts)
    trail.save(root / "design")


@contextlib.contextmanager
def viewing(root, port=0):
    with Viewer(Catalogue([str(root)]), port) as viewer:
        threading.Thread(target=viewer.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield viewer.url
        finally:
            viewer.shutdown()


def ask(folder, question, **given):
    """The answer that the page would get about this folder."""
    given = {name: str(value) for name, value in given.items()}
    return json.loads(json.dumps(answer(Catalogue([str(folder)]), question, {"folder": folder.name, **given})))


def episode_of(task_id, reward, turns=1, **fields):
    messages = [{"role": "user", "content": "Go."}]
    for turn in range(turns):
        messages += [{"role": "assistant", "content": f"Turn {turn}."}, {"role": "user", "content": "Go on."}]
    return etude.Episode(**{"task_id": task_id, "reward": reward, "messages": messages[:-1], **fields})


def change_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def change_settings(run, **changes):
    change_json(run / "run.json", settings=json.loads((run / "run.json").read_text())["settings"] | changes)
