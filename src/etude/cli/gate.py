"""Decide from two evaluations whether a candidate may replace the baseline."""

import argparse
from pathlib import Path

import etude
from etude.cli import options
from etude.cli.output import Outcome
from etude.storage.atomic import write_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("baseline", metavar="BASELINE", help="episodes, a run, or JSON Lines with task_id and success")
    parser.add_argument("candidate", metavar="CANDIDATE", help="the same, of the policy that would replace it")
    parser.add_argument("--margin", metavar="M", type=float, default=0.05, help="the drop to rule out (default: 0.05)")
    parser.add_argument("--metric", choices=("success", "reward"), help="default: success, if both sides have it")
    parser.add_argument("--max-latency", metavar="S", type=float, help="the budget for the median episode, in seconds")
    parser.add_argument("--max-cost", metavar="C", type=float, help="the budget for 1,000 episodes")
    parser.add_argument("--slice", metavar="FIELD", action="append", default=[], help="also report by this task field")
    parser.add_argument(
        "--retention", metavar=("OLD", "NEW"), nargs=2, help="two files of retention episodes, which must pass too"
    )
    parser.add_argument("--markdown", metavar="FILE", type=Path, help="write the decision here as Markdown")
    parser.add_argument("--junit", metavar="FILE", type=Path, help="write it here as JUnit XML")
    options.add_judge(parser)
    options.add_settings(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    from rich.table import Column, Table
    from rich.text import Text

    from etude.evaluation.gate.decision import table

    inputs = [arguments.baseline, arguments.candidate, *(arguments.retention or ())]
    options.require_apart([arguments.markdown, arguments.junit], inputs)
    _require_replaceable(arguments.markdown, (".md", ".markdown", ""))
    _require_replaceable(arguments.junit, (".xml",))
    limits = {name: getattr(arguments, name) for name in ("margin", "metric", "max_latency", "max_cost", "retention")}
    settings = options.settings(arguments, **options.judge_flags(arguments))
    decision = etude.gate(arguments.baseline, arguments.candidate, slices=arguments.slice, **limits, **settings)
    if arguments.markdown:
        write_bytes(arguments.markdown, decision.markdown().encode())
    if arguments.junit:
        write_bytes(arguments.junit, decision.junit().encode())
    header, *rows = table(decision)
    shown = Table(header[0], *(Column(title, justify="right") for title in header[1:]), box=None, pad_edge=False)
    for row in rows:
        shown.add_row(*map(Text, row))
    checks = [f"{'ok  ' if check.passed else 'FAIL'}  {check.message}" for check in decision.checks]
    parts = [shown, "", *checks, f"\n{decision.conclusion.capitalize()}."]
    return Outcome(decision.as_dict(), parts, failed=not decision.passed)


def _require_replaceable(file: Path | None, suffixes: tuple[str, ...]) -> None:
    """A report may replace only an empty file, or one of its own kind."""
    if file and file.is_file() and file.stat().st_size and file.suffix.lower() not in suffixes:
        raise etude.EtudeError(f"{file} exists, and is no {suffixes[0]} file. Give the report another name.")
