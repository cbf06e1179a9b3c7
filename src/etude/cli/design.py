"""Write a reward from a goal in words, and adapt it while a team trains on it."""

import argparse
import shlex
from collections import Counter
from pathlib import Path

import etude
from etude.cli import options
from etude.cli.output import Outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "world", metavar="WORLD", help="assembly, foraging, spread, an environment, or your own as FILE.py:Class"
    )
    parser.add_argument("--goal", metavar="TEXT", help="what you want, in plain words (default: the world's own goal)")
    parser.add_argument(
        "--writer", metavar="P", help="the policy that writes rewards, or random (default: a local 1.7B)"
    )
    parser.add_argument("--reviewer", metavar="P", help="the policy that reviews them (default: the writer's model)")
    parser.add_argument(
        "--rule", metavar="EXPRESSION", action="append", default=[], help="true when a safety rule is broken"
    )
    parser.add_argument("--program", metavar="FILE", help="start from this reward program, with no search")
    parser.add_argument("--approve", action="store_true", help="wait for you to accept, edit or reject each reward")
    parser.add_argument("--run", metavar="DIR", help="the design's folder (default: runs/design-WORLD)")
    parser.add_argument("--steps", metavar="N", type=int, help="the team's total of world steps")
    parser.add_argument("--seed", metavar="S", type=int, help="fixes all that is random (default: 0)")
    parser.add_argument("--tasks", metavar="FILE", help="an environment's training tasks (default: generated)")
    options.add_data(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    from etude.reward_design.settings import DEFAULT_WRITER, DesignSettings

    flags = {name: getattr(arguments, name) for name in ("steps", "seed", "program")}
    given = options.settings(arguments, DesignSettings.model_fields, **flags)
    design = etude.design_reward(
        arguments.world,
        arguments.goal,
        run=arguments.run or Path("runs") / f"design-{arguments.world.rpartition(':')[2].lower()}",
        writer=arguments.writer or DEFAULT_WRITER,
        reviewer=arguments.reviewer,
        rules=arguments.rule,
        approve=arguments.approve,
        tasks=arguments.tasks,
        data=arguments.data,
        **given,
    )
    statuses = Counter(version["status"].replace("_", " ") for version in design.history)
    tally = ", ".join(f"{count} {status}" for status, count in statuses.items())
    parts = [
        *design.notes,
        f"\nOf {len(design.history)} versions: {tally}.",
        f"\nThe reward, in {design.path / 'reward.toml'}:\n{design.reward}\n",
    ]
    following = [["review", str(design.path)]]
    if design.ci95:
        low, high = design.ci95
        parts.append(
            f"The team succeeds in {design.success:.0%} ({low:.0%} to {high:.0%}), with a score of {design.score:.2f}."
        )
    else:
        parts.append(f"It ranks a success above a failure of the same task {design.score:.0%} of the time.")
        following.append(["train", arguments.world, "--program", str(design.path)])
    parts.append("\nNext:")
    parts += [f"  etude {shlex.join(words)}" for words in following]
    return Outcome(design.as_dict(), parts)
