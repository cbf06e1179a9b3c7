"""Set the agreement below which a run's agent says that it doesn't know."""

import argparse

import etude
from etude.cli import options
from etude.cli.output import Outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument("--tasks", metavar="FILE", help="your own labelled questions (default: its validation tasks)")
    options.add_moved_env(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    settings = options.settings(arguments)
    threshold = etude.calibrate(arguments.run, arguments.tasks, env=arguments.env, data=arguments.data, **settings)
    return Outcome(threshold.as_dict(), [str(threshold)], failed=not threshold.reached)
