"""Turn an agent's logs into episodes."""

import argparse
from pathlib import Path

import etude
from etude.cli.output import Outcome, skipped


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        metavar="SOURCE",
        nargs="+",
        help="OpenAI chat JSON Lines, tau-bench trajectories or OpenTelemetry spans, or a folder of them",
    )
    parser.add_argument("--out", metavar="FILE", type=Path, required=True, help="gets the episodes")


def run(arguments: argparse.Namespace) -> Outcome:
    result = etude.import_logs(arguments.sources, arguments.out)
    summary = (
        f"{arguments.out}: {result.imported:,} episodes of {result.tasks:,} tasks, with {result.tool_calls:,} calls. "
        f"{result.rewarded:,} have a reward. {result.merged:,} records were merged, and {result.skipped:,} skipped."
    )
    return Outcome(vars(result) | {"out": str(arguments.out)}, [*skipped(result.faults), summary])
