"""A reward that is designed from a goal in words, beside success alone, on the shop.

Both arms take the same steps of GRPO from one short warm start. The mask is off, since under it hardly a query fails.
Failed queries are counted in the greedy episodes of the 100 test questions.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import etude
from benchmarks.saved import saved
from etude.evaluation.statistics import mean_interval, paired_difference

GOAL = "Answer correctly, with no failed or repeated queries"
_RL = {"method": "grpo", "warm_start_steps": 0, "groups": 10, "group_size": 4, "learning_rate": 3e-4, "reuse_mb": 640}


def trained(folder: Path, **settings: Any) -> dict[str, Any]:
    """With no validation, the last step's weights are tested."""
    run = etude.train("sql", run=folder, mask=False, val_limit=0, test_base=False, **settings)
    by_task = []
    for episode in etude.read_episodes(folder / "eval" / "final.jsonl"):
        calls = [(step.tool, repr(step.arguments)) for step in episode.steps]
        failed = sum(1 for step in episode.steps if step.error)
        counts = {"failed": failed, "any_failed": failed > 0, "repeated": len(calls) - len(set(calls))}
        by_task.append({"success": bool(episode.success), **counts})
    means = {name: fmean(task[name] for task in by_task) for name in by_task[0]}
    return means | {"minutes": run.summary["seconds"] / 60, "by_task": by_task}


def designed(folder: Path, start: Path, rounds: int) -> dict[str, Any]:
    settings = {"model": str(start), "mask": False, "precision": "int8", "rounds": rounds, "candidates": 4}
    design = etude.design_reward("sql", GOAL, run=folder, **settings)
    [adopted] = [version for version in design.history if version["status"] == "adopted"]
    return {"program": str(design.reward), "source": adopted["source"], "notes": design.notes}


def compared(name: str, before: list[dict[str, Any]], after: list[dict[str, Any]]) -> dict[str, Any]:
    """The change in one figure. `ci95` is over the tasks, of each one's mean over the seeds."""

    def by_task(results: list[dict[str, Any]]) -> list[float]:
        return [fmean(task[name] for task in tasks) for tasks in zip(*(r["by_task"] for r in results), strict=True)]

    change, interval = paired_difference(by_task(before), by_task(after))
    by_seed = [new[name] - old[name] for old, new in zip(before, after, strict=True)]
    return {"figure": name, "change": change, "ci95": interval, "by_seed": by_seed, "of_seeds": mean_interval(by_seed)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for the runs and their results")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--warm-start-steps", type=int, default=6, help="after 16, few episodes have a failed query")
    parser.add_argument("--steps", type=int, default=12, help="of RL in each run")
    parser.add_argument(
        "--rounds", type=int, default=1, help="of the writer. With 0, the goal's clauses are the reward"
    )
    arguments = parser.parse_args()
    out = arguments.out
    start = out / "start"
    saved(out, "start", partial(trained, start, steps=0, warm_start_steps=arguments.warm_start_steps))
    saved(out, "design", partial(designed, out / "design", start, arguments.rounds))
    arms = {"success": {"reward": "outcome"}, "designed": {"program": etude.read_program(out / "design")}}
    results: dict[str, list[dict[str, Any]]] = {arm: [] for arm in arms}
    for seed in arguments.seeds:
        for arm, reward in arms.items():
            settings = {"model": str(start), "steps": arguments.steps, "seed": seed, **_RL, **reward}
            results[arm].append(saved(out, f"{arm}-{seed}", partial(trained, out / f"{arm}-{seed}", **settings)))
    for name in "failed", "any_failed", "repeated", "success":
        print(json.dumps(compared(name, results["success"], results["designed"])))


if __name__ == "__main__":
    main()
