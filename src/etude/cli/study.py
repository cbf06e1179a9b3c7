"""Train variants with several seeds, and compare them."""

import argparse
from pathlib import Path

import etude
from etude.cli.output import Outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE.toml", help="the environment, the seeds and the variants")
    parser.add_argument("--out", metavar="DIR", help="gets the results (default: FILE, beside the file)")
    parser.add_argument("--runs", metavar="DIR", help="gets the runs (default: runs/FILE)")


def run(arguments: argparse.Namespace) -> Outcome:
    study = etude.study(arguments.file, out=arguments.out, runs=arguments.runs)
    return Outcome(study.as_dict(), [study, f"\nCurves: {Path(study.out) / 'curves.png'}"])
