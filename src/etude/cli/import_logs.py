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
        help="a JSON or Parquet file of chats, requests or traces, or a folder of them",
    )
    parser.add_argument("--out", metavar="FILE", type=Path, required=True, help="gets the episodes")
    parser.add_argument("--force", action="store_true", help="replace FILE if it holds other episodes")


def run(arguments: argparse.Namespace) -> Outcome:
    from etude.logs.gaps import described

    result = etude.import_logs(arguments.sources, arguments.out, force=arguments.force)
    summary = (
        f"{arguments.out}: {result.imported:,} episodes of {result.tasks:,} tasks, with {result.tool_calls:,} calls. "
        f"{result.rewarded:,} have a reward. {result.merged:,} records were merged, and {result.skipped:,} skipped."
    )
    lines = skipped(result.faults) + described(result.missing, result.imported)
    if result.given:
        lines.append(f"{result.given:,} assistant messages are examples or other context, and won't be trained.")
    return Outcome(vars(result) | {"out": str(arguments.out)}, [*lines, summary])
