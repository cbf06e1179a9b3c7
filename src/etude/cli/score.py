"""Score stored episodes with a judge or a reward model."""

import argparse
from dataclasses import asdict
from pathlib import Path

import etude
from etude.cli import options
from etude.cli.output import Outcome, judge_usage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("episodes", metavar="EPISODES", help="an episode file, or a run folder")
    parser.add_argument("--out", metavar="FILE", type=Path, required=True, help="gets the scored episodes")
    parser.add_argument("--force", action="store_true", help="replace FILE if it holds other episodes or scores")
    options.add_judge(parser, required=True)
    options.add_settings(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    out: Path = arguments.out
    settings = options.settings(arguments, **options.judge_flags(arguments))
    scored = etude.score(arguments.episodes, settings.pop("judge"), out=out, force=arguments.force, **settings)
    usage = asdict(scored.usage)
    lines = [f"Scored {scored.scored} episodes into {out}.", judge_usage(usage)]
    if scored.unscored:
        cause = next(episode.error or "it has no messages" for episode in scored.episodes if not episode.verdict)
        lines.append(f"{scored.unscored} are unscored. The first: {cause}")
    if scored.agreement:
        lines.append(f"It ranks a success over a failure in {scored.agreement}.")
    data = {
        "scored": scored.scored,
        "unscored": scored.unscored,
        "seconds": scored.seconds,
        "out": str(out),
        "agreement": asdict(scored.agreement) if scored.agreement else None,
        "usage": usage,
    }
    return Outcome(data, lines)
