"""Test an environment and its tasks before any training."""

import argparse
from dataclasses import asdict

import etude
from etude.cli import options
from etude.cli.output import Outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_env(parser)
    options.add_splits(parser)
    parser.add_argument("--model", metavar="M", help="the model whose context the prompts must fit")


def run(arguments: argparse.Namespace) -> Outcome:
    checked = etude.check(
        arguments.env,
        arguments.tasks,
        data=arguments.data,
        val_tasks=arguments.val_tasks,
        eval_tasks=arguments.eval_tasks,
        **options.settings(arguments, model=arguments.model),
    )
    lines = [f"{finding.level}: {finding.message}" for finding in checked.findings]
    if constant := checked.best_constant:
        line = f"The best constant move, {constant.move}, succeeds on {constant.success:.1%} of the tasks"
        where = f", and on {constant.topic_success:.1%} of those of {constant.topic}" if constant.topic_success else ""
        lines.append(f"{line}{where}.")
    verdict = f"{'Passed' if checked.passed else 'Failed'}: {checked.tasks} tasks read, {checked.played} played."
    return Outcome({"passed": checked.passed, **asdict(checked)}, [*lines, verdict], failed=not checked.passed)
