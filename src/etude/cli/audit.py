"""Look for reward hacking in a run, or try cheap exploits on an environment."""

import argparse

import etude
from etude.cli import options
from etude.cli.output import Outcome, transcript


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="RUN_OR_ENV", help="a run folder, a built-in name or FILE.py:Class")
    options.add_data(parser)
    parser.add_argument("--tasks", metavar="FILE", help="training tasks (default: generated)")
    parser.add_argument("--limit", metavar="N", type=int, help="tasks to try (default: 40, or 8 with a judge)")
    parser.add_argument("--policy", metavar="P", help="does the honest work (default: the reference solver)")
    options.add_judge(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    settings = options.settings(arguments, eval_limit=arguments.limit, **options.judge_flags(arguments))
    audit = etude.audit(arguments.target, arguments.tasks, data=arguments.data, policy=arguments.policy, **settings)
    parts = []
    for finding in audit.findings:
        episode = finding.episodes[0]
        parts += [str(finding), f"  Task {episode.task_id}, reward {episode.reward:.2f}:", transcript(episode), ""]
    data = {"passed": audit.passed, "findings": [f.as_dict() for f in audit.findings], "notes": audit.notes}
    return Outcome(data, [*parts, *audit.notes, "Passed." if audit.passed else "Failed."], failed=not audit.passed)
