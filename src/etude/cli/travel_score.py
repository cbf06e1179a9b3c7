"""Score a TravelPlanner submission, with the benchmark's six metrics."""

import argparse
from collections import Counter

from etude.cli.output import Outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", metavar="DIR", required=True, help="TravelPlanner's database folder")
    parser.add_argument("--tasks", metavar="FILE", required=True, help="the queries")
    parser.add_argument("--plans", metavar="FILE", required=True, help="the submission: an idx and a plan in each row")
    parser.add_argument("--strict", action="store_true", help="close the holes in the benchmark's own checks")


def run(arguments: argparse.Namespace) -> Outcome:
    from etude.envs.travel import score_plans

    scores = score_plans(arguments.data, arguments.tasks, arguments.plans, strict=arguments.strict)
    plans = scores["plans"]
    lines = [f"{len(plans)} queries, in {scores['mode']} mode"]
    lines += [f"{name.replace('_', ' '):<19}{value:6.1%}" for name, value in scores.items() if type(value) is float]
    failures = Counter(name for plan in plans for name in plan["reasons"])
    if failures:
        lines.append("\nPlans that fail each constraint:")
    for name, count in failures.most_common():
        first = next(plan for plan in plans if name in plan["reasons"])
        lines.append(f"{count:>5}  {name}. In idx {first['idx']}: {first['reasons'][name]}")
    return Outcome(scores, lines)
