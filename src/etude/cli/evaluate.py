"""Compare policies on held-out tasks: success, turns, latency, tokens and cost."""

import argparse
from datetime import datetime
from pathlib import Path

import etude
from etude.cli import options
from etude.cli.output import Outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_env(parser)
    parser.add_argument(
        "--policy",
        metavar="P",
        action="append",
        required=True,
        help="a hub name, a model or run folder, openai:MODEL@BASE_URL, or reference; may be repeated",
    )
    parser.add_argument("--tasks", metavar="FILE", help="the tasks (default: the held-out ones)")
    parser.add_argument("--eval-tasks", metavar="FILE", help="the same, and wins over --tasks")
    parser.add_argument("--limit", metavar="N", type=int, help="use a fixed sample of this many tasks")
    parser.add_argument("--out", metavar="DIR", help="where the episodes go (default: a new folder in runs/evals)")
    parser.add_argument(
        "--retention",
        metavar="FILE",
        nargs="+",
        action="extend",
        default=[],
        help="also compare with the base model on IFEval, Multi-IF or NaturalPlan files, or on other environments",
    )
    options.add_judge(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    settings = options.settings(arguments, eval_limit=arguments.limit, **options.judge_flags(arguments))
    now = datetime.now()
    out = arguments.out or Path("runs/evals") / f"{now:%Y%m%d-%H%M%S}-{now.microsecond // 1000:03d}"
    tasks = arguments.eval_tasks or arguments.tasks
    inputs = {"data": arguments.data, "out": out, "retention": arguments.retention}
    report = etude.evaluate(arguments.env, tasks, arguments.policy, **inputs, **settings)
    return Outcome(report.as_dict(), [report, f"\nEpisodes and a plot: {out}"])
