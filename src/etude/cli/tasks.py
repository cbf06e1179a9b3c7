"""Write new tasks from your data."""

import argparse
import inspect
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import etude
from etude.cli import options
from etude.cli.output import Outcome
from etude.storage.atomic import json_line, write_json_lines
from etude.storage.privacy import is_private

if TYPE_CHECKING:
    from etude.rollout.setup import Setup


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_env(parser)
    parser.add_argument("--out", metavar="FILE", type=Path, required=True, help="a new JSON Lines file")
    parser.add_argument("--split", choices=("train", "test"), default="train", help="the two never share a task")
    parser.add_argument("--limit", metavar="N", type=int, help="write this many")
    parser.add_argument("--writer", metavar="P", help="a policy that writes the tasks (default: templates do)")
    parser.add_argument("--minutes", metavar="M", type=float, help="stop the writer after this long")
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")


def run(arguments: argparse.Namespace) -> Outcome:
    from etude.rollout.setup import Setup

    out: Path = arguments.out
    settings = options.settings(arguments, eval_limit=arguments.limit, minutes=arguments.minutes)
    setup = Setup.of(arguments.env, arguments.data, {"minutes": None}, settings)
    if out.suffix.lower() in (".csv", ".tsv"):
        raise etude.EtudeError(f"{out}: tasks are written as JSON Lines. Name the file {out.with_suffix('.jsonl')}.")
    if out.is_file() and _is_data(out, arguments.data):
        raise etude.EtudeError(f"{out} holds data, and is never replaced by tasks. Give --out another file.")
    if arguments.writer:
        written, reasons = _by_writer(arguments, setup, settings)
    else:
        written, reasons = _by_templates(arguments, setup)
    data = {"written": written, "rejected": reasons.total(), "reasons": dict(reasons), "out": str(out)}
    rejections = [f"Rejected {count}: {reason}." for reason, count in reasons.most_common()]
    return Outcome(data, [*rejections, f"Wrote {written} tasks to {out}."])


def _by_templates(arguments: argparse.Namespace, setup: "Setup") -> tuple[int, Counter[str]]:
    from etude.evaluation.splits.splits import sample
    from etude.rollout.gather import gather

    gathered = gather(_with_limit(setup), None, arguments.split)
    tasks = [task.stored() for task in sample(gathered.tasks, setup.settings.eval_limit)]
    _require_replaceable(arguments, tasks)
    write_json_lines(arguments.out, tasks, private=_is_private(arguments))
    return len(tasks), gathered.rejected + Counter(str(reason) for _, reason in gathered.skipped)


def _with_limit(setup: "Setup") -> "Setup":
    """Pass the limit to an environment whose `tasks` takes one, so that it writes no more tasks than are kept."""
    generate = getattr(setup.env, "tasks", None)
    if not callable(generate) or "limit" not in inspect.signature(generate).parameters:
        return setup
    limited = staticmethod(partial(generate, limit=setup.settings.eval_limit))
    return replace(setup, env=type(setup.env.__name__, (setup.env,), {"tasks": limited}))


def _by_writer(arguments: argparse.Namespace, setup: "Setup", settings: dict[str, Any]) -> tuple[int, Counter[str]]:
    """Have a policy write tasks. Every candidate goes to a journal beside the file, from which the command resumes."""
    from etude.core.settings.parts import LOAD_POLICY
    from etude.evaluation.progress import console
    from etude.rollout.gather import written_by
    from etude.storage.journal import journal
    from etude.storage.run import data_name

    if not setup.has("write_tasks"):
        raise etude.EtudeError(f"{setup.env.__name__} has no `write_tasks` method, so it takes no --writer.")
    limit = setup.settings.eval_limit
    minutes = setup.settings.minutes
    started = time.monotonic()
    job = {"env": setup.name, "data": data_name(arguments.data), "split": arguments.split, "writer": arguments.writer}
    with journal(Path(f"{arguments.out}.journal"), job, private=_is_private(arguments)) as log:

        def kept() -> list[dict[str, Any]]:
            sound = (record for record in log.records if "rejected" not in record)
            return [{"id": f"{arguments.split}-written-{n}"} | record for n, record in enumerate(sound)]

        _require_replaceable(arguments, kept()[:limit])
        if not limit or len(kept()) < limit:
            writer = etude.load_policy(arguments.writer, **LOAD_POLICY.pick(settings))
            for records in written_by(writer, setup, arguments.split, list(log.records)):
                log.add(records)
                tasks = kept()[:limit]
                write_json_lines(arguments.out, tasks, private=_is_private(arguments))
                console.print(f"{len(tasks)} tasks kept of {len(log.records)}")
                if len(tasks) == limit or (minutes and time.monotonic() - started > minutes * 60):
                    break
        if not log.records:
            raise etude.EtudeError(f"The data has nothing in the {arguments.split} split to write tasks about.")
        tasks = kept()[:limit]
        write_json_lines(arguments.out, tasks, private=_is_private(arguments))
        return len(tasks), Counter(str(record["rejected"]) for record in log.records if "rejected" in record)


def _require_replaceable(arguments: argparse.Namespace, tasks: list[dict[str, Any]]) -> None:
    """Refuse to replace a file, unless it holds the first of these tasks and nothing else, or --force is given."""
    out: Path = arguments.out
    if arguments.force or not out.is_file():
        return
    lines = b"".join(map(json_line, tasks))
    if out.stat().st_size > len(lines) or not lines.startswith(out.read_bytes()):
        raise etude.EtudeError(f"{out} exists. Name a new file, or replace it with --force.")


def _is_private(arguments: argparse.Namespace) -> bool:
    return is_private([arguments.data], arguments.out)


def _is_data(file: Path, data: str | None) -> bool:
    with file.open("rb") as opened:
        return opened.read(15) == b"SQLite format 3" or (data is not None and Path(data).resolve() == file.resolve())
