"""Build a mail store, or add to one."""

import argparse
from pathlib import Path

from etude.cli.output import Outcome, skipped


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        metavar="SOURCE",
        nargs="+",
        type=Path,
        help="an mbox, a Maildir, .eml files or a folder of any of them, or the Enron corpus or its emails.csv",
    )
    parser.add_argument("--out", metavar="STORE", type=Path, required=True, help="a SQLite file")
    parser.add_argument("--owner", metavar="ADDRESS", help="whose mail it is (default: the address that it names most)")


def run(arguments: argparse.Namespace) -> Outcome:
    from etude.envs.email import import_mail
    from etude.evaluation.progress import Bar

    with Bar("Importing", 100) as bar:
        result = import_mail(
            arguments.sources,
            arguments.out,
            owner=arguments.owner,
            progress=lambda share, so_far: bar.reach(int(100 * share), f"{so_far.imported:,} new mails"),
        )
    guessed = "" if arguments.owner else " (guessed; --owner sets it)"
    lines = skipped(result.faults)
    if result.undated:
        lines.append(f"{result.undated:,} messages have no readable date, so every task sees them.")
    lines += [
        *(f"Read {count:,} messages into the mailbox of {owner}{guessed}." for owner, count in result.owners.items()),
        f"{arguments.out}: {result.imported:,} new, {result.duplicates:,} already there, {result.skipped:,} skipped.",
    ]
    return Outcome(vars(result) | {"out": str(arguments.out)}, lines)
