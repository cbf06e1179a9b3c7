"""Run stored calls against an environment again, and show what differs."""

import argparse
import os
from dataclasses import asdict
from pathlib import Path

import etude
from etude.cli import options
from etude.cli.output import Outcome

_MOST_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("episodes", metavar="EPISODES", help="an episode file, or a run folder")
    parser.add_argument("--env", metavar="ENV", help="a built-in name or FILE.py:Class (default: the run's)")
    options.add_data(parser)
    parser.add_argument("--tasks", metavar="FILE", help="the tasks, if the episodes don't hold theirs")
    parser.add_argument("--out", metavar="FILE", type=Path, help="gets the new episodes, scored anew")
    parser.add_argument("--failures", metavar="FILE", type=Path, help="a new file for the tasks that fail or differ")
    parser.add_argument("--force", action="store_true", help="replace the episodes that --out holds")
    parser.add_argument("--fault", choices=("error", "timeout", "empty"), help="inject this at a call of each episode")
    parser.add_argument("--policy", metavar="P", help="plays on after the fault (default: the stored calls go on)")
    parser.add_argument("--seed", metavar="S", type=int, help="fixes which calls get the fault (default: 0)")


def run(arguments: argparse.Namespace) -> Outcome:
    from etude.storage.episodes import require_episode_file
    from etude.storage.output import Output

    options.require_apart([arguments.out, arguments.failures], [arguments.episodes, arguments.tasks])
    sources = [arguments.episodes, arguments.tasks, arguments.data]
    out = Output(arguments.out, sources, arguments.force) if arguments.out else None
    failures = Output(arguments.failures, sources) if arguments.failures else None
    if out:
        require_episode_file(out.path)
        if out.is_taken:  # each replay has its own timings, so it never writes the same again
            raise out.refusal()
    if failures and failures.is_taken:
        raise etude.EtudeError(f"{arguments.failures} exists. Give --failures a new file.")
    given = {name: getattr(arguments, name) for name in ("data", "tasks", "fault", "policy")}
    result = etude.replay(
        arguments.episodes, arguments.env, **given, **options.settings(arguments, seed=arguments.seed)
    )
    lines = []
    for found in result.differences[:_MOST_SHOWN]:
        start = max(len(os.path.commonprefix([found.stored, found.replayed])) - 60, 0)  # noqa: RUF071
        lines.append(f"Episode {found.number} ({found.episode}), task {found.task_id}: {found.where}")
        lines.append(f"  was  {found.stored[start : start + 200]!r}")
        lines.append(f"  now  {found.replayed[start : start + 200]!r}")
    more = " --json names them all." if len(result.differences) > _MOST_SHOWN else ""
    lines.append(f"Replayed {len(result.episodes)} episodes, and {len(result.differences)} differ.{more}")
    if arguments.fault:
        lines.append(f"{result.injected} got the fault, and were compared up to it.")
    before = result.reward_before
    after = result.reward_after
    if result.rescored and before is not None and after is not None:
        lines.append(f"{result.rescored} rewards changed. The mean went from {before:.3f} to {after:.3f}.")
    if out:
        out.write_episodes(result.episodes)
    if failures:
        failures.write_rows(result.failures)
        lines.append(f"Wrote {len(result.failures)} tasks to {arguments.failures}.")
    data = {name: getattr(result, name) for name in ("rescored", "injected", "reward_before", "reward_after")}
    counts = {"replayed": len(result.episodes), "diverged": len(result.differences), "failures": len(result.failures)}
    return Outcome(
        counts | data | {"differences": list(map(asdict, result.differences))}, lines, bool(result.differences)
    )
