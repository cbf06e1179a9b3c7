"""Write new tasks from your data."""

import argparse
from collections import Counter
from pathlib import Path

import etude
from etude.cli import options
from etude.cli.output import Outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_env(parser)
    parser.add_argument("--out", metavar="FILE", type=Path, required=True, help="a new JSON Lines file")
    parser.add_argument("--split", choices=("train", "test"), default="train", help="the two never share a task")
    parser.add_argument("--limit", metavar="N", type=int, help="write a fixed sample of this many")
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")


def run(arguments: argparse.Namespace) -> Outcome:
    from etude.core.setup import Setup
    from etude.evaluation.splits import sample
    from etude.storage.atomic import write_json_lines
    from etude.storage.gather import gather

    out: Path = arguments.out
    setup = Setup.of(arguments.env, arguments.data, options.settings(arguments, eval_limit=arguments.limit))
    if out.suffix.lower() in (".csv", ".tsv"):
        raise etude.EtudeError(f"{out}: tasks are written as JSON Lines. Name the file {out.with_suffix('.jsonl')}.")
    if out.is_file() and _is_data(out, arguments.data):
        raise etude.EtudeError(f"{out} holds data, and is never replaced by tasks. Give --out another file.")
    if out.is_file() and out.stat().st_size and not arguments.force:
        raise etude.EtudeError(f"{out} exists. Name a new file, or replace it with --force.")
    gathered = gather(setup, None, arguments.split)
    tasks = sample(gathered.tasks, setup.settings.eval_limit)
    write_json_lines(out, (task.stored() for task in tasks))
    reasons = gathered.rejected + Counter(str(reason) for _, reason in gathered.skipped)
    data = {"written": len(tasks), "rejected": reasons.total(), "reasons": dict(reasons), "out": str(out)}
    rejections = [f"Rejected {count}: {reason}." for reason, count in reasons.most_common()]
    return Outcome(data, [*rejections, f"Wrote {len(tasks)} tasks to {out}."])


def _is_data(file: Path, data: str | None) -> bool:
    with file.open("rb") as opened:
        return opened.read(15) == b"SQLite format 3" or (data is not None and Path(data).resolve() == file.resolve())
