"""Training on the shop by a judge alone, beside training by the gold query's result. Neither has a warm start.

The judged runs get their training and validation questions without the gold queries, and no cache of verdicts. Their
time includes loading the judge. Both arms have the same 100 test questions.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import etude
from benchmarks.saved import saved
from etude.envs.sql import SqlEnv

JUDGE = "ibm-granite/granite-4.0-350m"
_JUDGED_TIME = 1.4
"""Times the gold arm's minutes."""


def start() -> dict[str, Any]:
    report = etude.evaluate("sql", policy=etude.Settings.of().model, guide=False, latency_tasks=0)
    return {"success": report.success}


def trained(folder: Path, **arguments: Any) -> dict[str, Any]:
    if not (folder / "summary.json").exists():
        etude.train("sql", run=folder, test_base=False, warm_start_steps=0, reward="outcome", **arguments)
    summary = etude.Run(folder).summary
    figures = {"success": summary["success"]["final"], "ci95": summary["ci95"]["final"]}
    return figures | {"minutes": summary["seconds"] / 60} | {name: summary[name] for name in ("steps", "judge")}


def judged(folder: Path, judge: str, **arguments: Any) -> dict[str, Any]:
    questions = [{"id": task["id"], "question": task["question"]} for task in SqlEnv.tasks(None, "train")]
    tasks = {"tasks": questions, "eval_tasks": SqlEnv.tasks(None, "test")}
    return trained(folder, judge=judge, judge_precision="int8", judge_cache=None, **tasks, **arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for the runs and their results")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--minutes", type=float, default=7, help="of a run with the gold reward")
    parser.add_argument("--judge", default=JUDGE)
    arguments = parser.parse_args()
    out = arguments.out
    untrained = saved(out, "start", start)["success"]
    arms = {
        "gold": partial(trained, minutes=arguments.minutes),
        "judged": partial(judged, judge=arguments.judge, minutes=arguments.minutes * _JUDGED_TIME),
    }
    results: dict[str, list[dict[str, Any]]] = {arm: [] for arm in arms}
    for seed in arguments.seeds:
        for arm, train in arms.items():
            results[arm].append(saved(out, f"{arm}-{seed}", partial(train, out / f"{arm}-{seed}", seed=seed)))
    gains = {arm: fmean(result["success"] for result in own) - untrained for arm, own in results.items()}
    minutes = {arm: fmean(result["minutes"] for result in own) for arm, own in results.items()}
    share = gains["judged"] / gains["gold"] if gains["gold"] > 0 else None
    print(json.dumps({"gains": gains, "share_of_gain": share, "times_as_long": minutes["judged"] / minutes["gold"]}))


if __name__ == "__main__":
    main()
