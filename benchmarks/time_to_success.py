"""The training time until half of the demo's held-out tasks are solved, by RL alone, in Etude and in TRL.

Both sides get the SQL environment's prompt, tools and reward, and the same adapter and rate. Each time that a
side's training time has grown by half, Etude's engine tests its weights as that side samples, with the grammar or
without. Tests and loading aren't timed. TRL has no limit on the tokens sampled in an episode, so neither has one.
An episode has up to 2 turns of 64 tokens, which hold any reference solution.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import etude
from benchmarks import workload as work
from benchmarks.process import Figures, apart
from etude.envs.sql import SqlEnv
from etude.rollout.batch import play_groups
from etude.rollout.gather import usable
from etude.rollout.setup import Setup

_GOAL = 0.5
_FIRST_TEST_S = 300
_LIMITS = {"max_turns": 2, "max_tokens": 64, "max_episode_tokens": None}
_SETUP = Setup.of(SqlEnv, None, {"learning_rate": 1e-3}, _LIMITS)
_SETTINGS = _SETUP.settings


class Race:
    """Counts the time spent in training."""

    def __init__(self, seconds: float) -> None:
        self._limit, self._spent, self._steps = seconds, 0.0, 0
        self.sampled_tokens = 0
        self._tests: list[tuple[float, float]] = []
        self._since = time.perf_counter()

    def start(self) -> None:
        self._since = time.perf_counter()

    def over(self, policy: Callable[[], etude.Policy]) -> bool:
        """Call it after each step."""
        self._spent, self._steps = self._spent + time.perf_counter() - self._since, self._steps + 1
        if self._spent >= min(self._limit, 1.5 * self._tests[-1][0] if self._tests else _FIRST_TEST_S):
            report = etude.evaluate(SqlEnv, policy=policy(), latency_tasks=0, **_LIMITS)
            self._tests.append((self._spent, report.success))
            print(f"step {self._steps}: {self._tests[-1]}", file=sys.stderr)
        self.start()
        return bool(self._tests) and (self._tests[-1][1] >= _GOAL or self._spent >= self._limit)

    def figures(self) -> Figures:
        seconds, success = self._tests[-1]
        return {
            "reached": success >= _GOAL,
            "seconds": seconds,
            "success": success,
            "steps": self._steps,
            "sampled_tokens": self.sampled_tokens,
            "tests": self._tests,
        }


def etude_side(grammar: bool, seconds: float) -> Figures:
    policy, tasks = etude.LocalPolicy(device="cpu", grammar=grammar), SqlEnv.tasks(None, "train")
    learner, race = etude.Learner(policy, learning_rate=_SETTINGS.learning_rate), Race(seconds)
    for step in range(10**6):
        chosen = [tasks[(step * work.GROUPS + number) % len(tasks)] for number in range(work.GROUPS)]
        groups = etude.roll_out(SqlEnv, chosen, policy, seed=step, **_LIMITS)
        race.sampled_tokens += sum(episode.completion_tokens for group in groups for episode in group)
        learner.update(etude.grpo(groups))
        if race.over(lambda: policy):
            break
    return race.figures()


def trl_side(seconds: float) -> Figures:
    """It gets Etude's terse call syntax, which is a third as long as a JSON template's."""
    from benchmarks import peer
    from etude.rendering.calls import Terse

    tasks, schemas = usable(_SETUP, None, "train"), [tool.schema for tool in _SETUP.tools.values()]
    envs, race = [_SETUP.make(task) for task in tasks], Race(seconds)

    def read(ids: list[int]) -> dict[str, Any]:
        race.sampled_tokens += len(ids)
        text = tokenizer.decode(ids, skip_special_tokens=True)
        call = next(iter(Terse().read(text, schemas)[1]), etude.Call("no_call", {}))
        ends = call.name == "submit" and isinstance(call.arguments, dict)
        return {"content": text} | ({} if ends else peer.calling("act", {"move": [call.name, call.arguments]}))

    def act(move: list) -> str:
        """Make any call, and give what Etude would show.

        Args:
            move: The tool and its arguments.
        """
        script = etude.ScriptedPolicy(["" if move[0] == "no_call" else tuple(move)])
        return play_groups(_SETUP, tasks[:1], script, 1, 0, 0, scored=False)[0][0].messages[-1]["content"]

    def reward(completions: list[Any], number: list[int], **_: Any) -> list[float]:
        """The environment's own, from playing the same calls again."""
        rewards = []
        for messages, task in zip(completions, number, strict=True):
            turns = (Terse().read(m["content"], schemas)[1][:1] for m in messages if m.get("role") == "assistant")
            script = etude.ScriptedPolicy([(call.name, call.arguments) for calls in turns for call in calls])
            rewards.append(play_groups(_SETUP, [tasks[task]], script, 1, 0, 0)[0][0].reward)
        return rewards

    def tested(model: Any) -> etude.Policy:
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder)
            return etude.LocalPolicy(folder, device="cpu", grammar=False)

    tokenizer = peer.tool_tokenizer(read)
    system = f"{Terse().describe(schemas)}\n\n{envs[0].system()}"
    rows = [
        {"prompt": work.messages({"system": system, "question": e.prompt()}), "number": n} for n, e in enumerate(envs)
    ]
    adapter = {"r": _SETTINGS.lora_rank, "lora_alpha": _SETTINGS.lora_alpha, "target_modules": "all-linear"}
    settings = {"max_steps": 10**6, "learning_rate": _SETTINGS.learning_rate, "max_completion_length": 256}
    settings |= {"generation_kwargs": {"max_new_tokens": _SETTINGS.max_tokens}}
    settings |= {"max_tool_calling_iterations": _SETTINGS.max_turns - 1}
    parts = {"tools": [act], "processing_class": tokenizer}
    peer.train(rows, reward, 4, lambda model: race.over(lambda: tested(model)), adapter, settings, race.start, **parts)
    return race.figures()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="the most for Etude with the grammar")
    parser.add_argument(
        "--others", type=float, help="the most minutes for each other side (default: 8 times Etude's, if it got there)"
    )
    arguments = parser.parse_args()
    ours = apart(etude_side, True, arguments.minutes * 60)
    print(json.dumps({"etude": ours}), flush=True)
    seconds = arguments.others * 60 if arguments.others else (8 if ours["reached"] else 1) * ours["seconds"]
    print(json.dumps({"etude_without_grammar": apart(etude_side, False, seconds)}), flush=True)
    theirs = apart(trl_side, seconds)
    ratio = theirs["seconds"] / ours["seconds"] if ours["reached"] else None
    print(json.dumps({"trl": theirs, "ratio" if theirs["reached"] else "ratio_at_least": ratio}))


if __name__ == "__main__":
    main()
