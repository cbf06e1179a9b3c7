"""Read the paper trail of a design, or decide on the reward that waits for approval."""

import argparse
from pathlib import Path

from etude.cli.output import Outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("design", metavar="DIR", type=Path, help="the folder of `etude design`")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--accept", action="store_true", help="use the reward that waits")
    choice.add_argument("--reject", action="store_true", help="pass it over for the next best")
    choice.add_argument(
        "--edit", metavar="FILE", nargs="?", const="", help="use this program instead (default: DIR/pending.toml)"
    )
    parser.add_argument("--why", metavar="TEXT", default="", help="your reason, for the trail")


def run(arguments: argparse.Namespace) -> Outcome:
    from etude.reward_design.approval import Action, decide
    from etude.reward_design.trail import Trail

    if not (arguments.accept or arguments.reject or arguments.edit is not None):
        trail = Trail.read(arguments.design)
        parts = [f"Goal: {trail.job.get('goal')}\n", *(f"{version}\n" for version in trail.versions), *trail.notes]
        return Outcome(trail.model_dump(mode="json"), parts)
    action: Action = "edit"
    if arguments.accept:
        action = "accept"
    elif arguments.reject:
        action = "reject"
    version = decide(arguments.design, action, Path(arguments.edit) if arguments.edit else None, arguments.why)
    said = f"Version {version.number}: {action}. If the design has stopped, run its command again."
    return Outcome({"version": version.number, "action": action}, [said])
