"""The training time until half of the test tasks of `needle_haystack` are solved, by RL alone, in Etude and in TRL.

Etude runs on its defaults. TRL gets the same prompt, reward, adapter and batch, and tries three learning rates. Its
prompt ends with the opening of the call, which Etude's grammar forces, and its completions have 8 tokens, which hold
any answer. Tests are greedy. They and the loading aren't timed.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import etude
from benchmarks import workload as work
from benchmarks.outside_tasks import TASKS
from benchmarks.process import Figures, apart
from etude.core.task import Task
from etude.methods.explore import Explore
from etude.methods.step import Groups
from etude.rollout.batch import play_groups
from etude.rollout.gather import usable
from etude.rollout.setup import Setup

_GOAL = 0.5
_TEST_TASKS = 100
_GROWTH = 1.25
_LEAST_WORTH_TESTING = 0.1
_LEARNING_RATES = (1e-3, 3e-4, 1e-4)
_OPENING = 'answer(text="'
_COMPLETION_TOKENS = 8
_NEEDLE = TASKS["needle_haystack"]
_SETUP = Setup.of(_NEEDLE.env, None, Explore.base_defaults, {"options": _NEEDLE.options})


class Race:
    """Counts the time spent in training. It tests when that has grown by a quarter, once a tenth of a step succeeds."""

    def __init__(self, seconds: float) -> None:
        self._limit = seconds
        self._spent = 0.0
        self._steps = 0
        self._tests: list[tuple[float, float]] = []
        self._since = time.perf_counter()

    def start(self) -> None:
        self._since = time.perf_counter()

    def is_over(self, step_success: float, test: Callable[[], float]) -> bool:
        """Call it after each step."""
        self._spent += time.perf_counter() - self._since
        self._steps += 1
        is_late = self._spent >= self._limit
        is_due = not self._tests or self._spent >= _GROWTH * self._tests[-1][0]
        if is_late or (is_due and step_success >= _LEAST_WORTH_TESTING):
            self._tests.append((self._spent, test()))
        print(f"step {self._steps} at {self._spent:.0f} s: {step_success:.2f}, tests {self._tests}", file=sys.stderr)
        self.start()
        return is_late or any(success >= _GOAL for _, success in self._tests)

    def figures(self) -> Figures:
        seconds, success = self._tests[-1]
        return {"reached": success >= _GOAL, "seconds": seconds, "steps": self._steps, "tests": self._tests}


class _RaceOverError(BaseException):
    """Leaves `etude.train` with no closing test."""


def _test_tasks() -> list[Task]:
    return usable(_SETUP, None, "test")[:_TEST_TASKS]


def _success(groups: Groups) -> float:
    episodes = [episode for group in groups for episode in group]
    return sum(bool(episode.success) for episode in episodes) / len(episodes)


def etude_side(seconds: float, seed: int) -> Figures:
    race = Race(seconds)
    tests = _test_tasks()

    class Raced(Explore):
        _last: Groups | None = None

        def collect(self, step: etude.Step) -> Groups:
            if self._last is None:
                race.start()
            elif race.is_over(_success(self._last), lambda: _success(play_groups(_SETUP, tests, step.policy, 1, 0, 0))):
                raise _RaceOverError
            self._last = super().collect(step)
            return self._last

    with tempfile.TemporaryDirectory() as folder, suppress(_RaceOverError):
        settings = {"options": _NEEDLE.options, "steps": 10_000, "val_limit": 0, "test_base": False, "seed": seed}
        etude.train(_NEEDLE.env, run=folder, method=Raced(), **settings)
    return race.figures()


def trl_side(seconds: float, seed: int, learning_rate: float) -> Figures:
    import torch
    import transformers

    from benchmarks import peer
    from etude.rendering.template import Template

    settings = _SETUP.settings
    tokenizer = transformers.AutoTokenizer.from_pretrained(work.MODEL, padding_side="left")
    template = Template(tokenizer, settings)
    tasks = usable(_SETUP, None, "train")
    tests = _test_tasks()
    race = Race(seconds)
    last_rewards: list[float] = []

    def prompt(task: Task) -> str:
        [[episode]] = play_groups(_SETUP, [task], etude.ScriptedPolicy([("answer", {"text": ""})]), 1, 0, 0)
        [trace] = template.traces(episode)
        return str(tokenizer.decode(trace.tokens[: trace.spans[0].start])) + _OPENING

    def succeeds(task: Task, completion: str) -> float:
        script = etude.ScriptedPolicy([("answer", {"text": completion.partition('"')[0]})])
        return _success(play_groups(_SETUP, [task], script, 1, 0, 0))

    def reward(completions: Sequence[str], number: Sequence[int], **_: Any) -> list[float]:
        last_rewards[:] = [succeeds(tasks[own], text) for own, text in zip(number, completions, strict=True)]
        return list(last_rewards)

    @torch.no_grad()
    def test(model: Any) -> float:
        batch = tokenizer(list(map(prompt, tests)), return_tensors="pt", padding=True)
        written = model.generate(**batch, max_new_tokens=_COMPLETION_TOKENS, do_sample=False, use_cache=True)
        texts = tokenizer.batch_decode(written[:, batch.input_ids.shape[1] :], skip_special_tokens=True)
        return sum(map(succeeds, tests, texts)) / len(tests)

    def after_step(model: Any) -> bool:
        return race.is_over(sum(last_rewards) / len(last_rewards), lambda: test(model))

    rows = [{"prompt": prompt(task), "number": number} for number, task in enumerate(tasks)]
    adapter = {"r": settings.lora_rank, "lora_alpha": settings.lora_alpha, "target_modules": "all-linear"}
    own = {
        "max_steps": 10_000,
        "seed": seed,
        "learning_rate": learning_rate,
        "max_completion_length": _COMPLETION_TOKENS,
        "num_generations": settings.group_size,
        "gradient_accumulation_steps": settings.groups,
    }
    peer.train(rows, reward, settings.group_size, after_step, adapter, own, race.start, processing_class=tokenizer)
    return race.figures()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10, help="the most for one side at one learning rate")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    seconds = arguments.minutes * 60
    ours = apart(etude_side, seconds, arguments.seed)
    print(json.dumps({"etude": ours}), flush=True)
    has_reached = False
    for learning_rate in _LEARNING_RATES:
        theirs = apart(trl_side, seconds, arguments.seed, learning_rate)
        print(json.dumps({"trl": theirs, "learning_rate": learning_rate}), flush=True)
        if theirs["reached"]:  # a later rate need run only until it has lost
            has_reached = True
            seconds = min(seconds, theirs["seconds"])
    if ours["reached"]:
        print(json.dumps({"ratio" if has_reached else "ratio_at_least": seconds / ours["seconds"]}))


if __name__ == "__main__":
    main()
