"""Write the plans of evaluated episodes as a TravelPlanner submission."""

import argparse
from pathlib import Path

import etude
from etude.cli import options
from etude.cli.output import Outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("episodes", metavar="EPISODES", help="a file that `etude eval travel` wrote")
    parser.add_argument("--out", metavar="FILE", type=Path, required=True, help="the submission, as JSON Lines")
    parser.add_argument("--force", action="store_true", help="replace FILE if it holds anything else")


def run(arguments: argparse.Namespace) -> Outcome:
    from etude.envs.travel import export_plans
    from etude.storage.output import Output

    options.require_apart([arguments.out], [arguments.episodes])
    rows = export_plans(etude.read_episodes(arguments.episodes))
    Output(arguments.out, [arguments.episodes], arguments.force).write_rows(rows)
    data = {"written": len(rows), "delivered": sum(bool(row["plan"]) for row in rows), "out": str(arguments.out)}
    parts = [f"Wrote {len(rows)} queries to {arguments.out}, {data['delivered']} of them with a plan."]
    if any(row["idx"] != number for number, row in enumerate(rows, 1)):
        parts.append("The leaderboard matches plans by position, so it needs every query of a split.")
    return Outcome(data, parts)
