"""Learning with no demonstrations and no partial reward, on eight tasks of outside suites.

The defaults of training were tuned on the validation tasks of the first four alone.
"""

import argparse
import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import etude
from etude.rollout.setup import Setup


@dataclass(frozen=True)
class OutsideTask:
    env: str
    options: dict[str, Any]
    moves: list[str] = field(default_factory=list)
    """A game's moves, among which the best constant reply is looked for."""
    max_turns: int = 1


TASKS = {
    "word_sequence_reversal": OutsideTask("reasoning-gym:word_sequence_reversal", {"min_words": 3, "max_words": 3}),
    "needle_haystack": OutsideTask("reasoning-gym:needle_haystack", {"min_num_statements": 3, "max_num_statements": 6}),
    "chain_sum": OutsideTask("reasoning-gym:chain_sum", {"max_terms": 2, "max_digits": 2}),
    "FrozenLake": OutsideTask(
        "textarena:FrozenLake-v0-random",
        {"size": 3, "num_holes": 2},
        ["[up]", "[down]", "[left]", "[right]"],
        max_turns=8,
    ),
    "word_sorting": OutsideTask("reasoning-gym:word_sorting", {"min_words": 3, "max_words": 3}),
    "number_format": OutsideTask("reasoning-gym:number_format", {"max_num_candidates": 3}),
    "family_relationships": OutsideTask("reasoning-gym:family_relationships", {"max_family_size": 5}),
    "GuessTheNumber": OutsideTask(
        "textarena:GuessTheNumber-v0",
        {"max_number": 7, "max_turns": 3},
        [f"[{number}]" for number in range(1, 8)],
        max_turns=8,
    ),
}
_TEST_TASKS = 100


def best_constant(task: OutsideTask) -> float:
    """The test success of the game's best single move, or of the training tasks' commonest answer."""
    settings = {"options": task.options, "max_turns": task.max_turns, "eval_limit": _TEST_TASKS, "latency_tasks": 0}
    scripts: list[list[Any]] = [[move] * task.max_turns for move in task.moves]
    if not scripts:
        training = Setup.of(task.env, None, {"options": task.options}).env.tasks(None, "train")
        [(answer, _)] = Counter(str(each["answer"]) for each in training).most_common(1)
        scripts = [[("answer", {"text": answer})]]
    return max(etude.evaluate(task.env, policy=etude.ScriptedPolicy(moves), **settings).success for moves in scripts)


def measure(task: OutsideTask, arm: str, minutes: float, folder: Path) -> dict[str, Any]:
    """An arm is a method, `start` for the untrained model, or `constant`. The minutes are all spent on training."""
    if arm == "constant":
        return {"success": best_constant(task)}
    length = {"steps": 0} if arm == "start" else {"method": arm, "minutes": minutes}
    settings = {"options": task.options, "max_turns": task.max_turns, "eval_limit": _TEST_TASKS, **length}
    summary = etude.train(task.env, run=folder, val_limit=0, test_base=False, **settings).summary
    figures = {"success": summary["success"]["final"], "ci95": summary["ci95"]["final"]}
    return figures | {name: summary[name] for name in ("test_tasks", "steps")}


def main() -> None:
    arms = ("constant", "start", "grpo", "explore")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for the runs")
    parser.add_argument("--task", choices=TASKS, action="append", help="default: all")
    parser.add_argument("--arm", choices=arms, action="append", help="default: all")
    parser.add_argument("--minutes", type=float, default=5)
    arguments = parser.parse_args()
    for name in arguments.task or TASKS:
        for arm in arguments.arm or arms:
            figures = measure(TASKS[name], arm, arguments.minutes, arguments.out / f"{name}-{arm}")
            print(json.dumps({"task": name, "arm": arm, **figures}), flush=True)


if __name__ == "__main__":
    main()
